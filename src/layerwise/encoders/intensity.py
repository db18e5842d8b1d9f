"""One intensity scale for a whole set of images or volumes."""

from typing import Any

import numpy as np

from layerwise.errors import InputError

_MOST_GREY = 0.6  # Of a coin's variance.


def is_ink(values: Any) -> bool:
    """Whether values in [0, 1] lie mostly near its ends, so that coins describe them well."""
    mean = values.mean()
    return bool((values * (1 - values)).mean() <= _MOST_GREY * mean * (1 - mean))


def intensity_range(images: list[np.ndarray]) -> tuple[float, float]:
    values = np.concatenate([image.ravel() for image in images])
    values = values[np.isfinite(values)]
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
    if values.dtype == np.uint8:
        return 0.0, high if 0 < high < 64 else 255.0
    if low >= 0 and 0.25 < high <= 1:
        return 0.0, 1.0
    return low, high if high > low else low + 1


def check_scale(sample: np.ndarray, low: float, high: float, noun: str, is_bounded: bool) -> None:
    """Catch values that were divided by 255 for training or for prediction, but not for both."""
    if is_bounded and sample.dtype.kind != "f":
        return
    sample = sample[np.isfinite(sample)]
    if not sample.size or sample.min() < 0 or low < 0:
        return
    too_dim = high >= 8 and sample.max() <= 1 and (sample % 1.0).any()
    too_bright = not is_bounded and sample.mean() > 10 * high
    if too_dim or too_bright:
        raise InputError(
            f"These {noun} have values from {sample.min():.3g} to {sample.max():.3g}, "
            f"but those in training went from {low:.3g} to {high:.3g}: scale them as in training."
        )
