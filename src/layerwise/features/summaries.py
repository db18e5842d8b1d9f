"""Plain features of images, volumes and sequences, for shallow models and quick checks."""

import torch
from torch import Tensor
from torch.nn import functional

from layerwise.data.ragged import filled, padding, stretched
from layerwise.data.spec import Spec
from layerwise.ops.steps import over_steps

_OCTAVES = 8


def summary_features(values: Tensor, spec: Spec) -> Tensor:
    """A few hundred numbers a row."""
    if not spec.space:
        return values
    if spec.is_sequence:
        return _of_steps(values, spec)
    pool = functional.adaptive_avg_pool2d if values.ndim == 4 else functional.adaptive_avg_pool3d
    return pool(values, 8 if values.ndim == 4 else 4).flatten(1)


def _of_steps(values: Tensor, spec: Spec) -> Tensor:
    """The shape over time; each channel's range; and its spread, in all and in each octave."""
    channels, steps = spec.shape
    mean = over_steps(values)
    centred = values - mean[..., None]
    spreads = [over_steps(centred.square())]
    if spec.kind != "audio":
        power = torch.fft.rfft(filled(centred, padding(values)), 2 * values.shape[2]).abs().square()
        edges = power.shape[2] * 0.5 ** torch.arange(_OCTAVES + 1, device=power.device)
        bins = torch.arange(power.shape[2], device=power.device)[:, None]
        shares = functional.normalize(
            power @ ((bins < edges[:-1]) & (bins >= edges[1:])).float(), 1, 2
        )
        spreads += (shares * spreads[0][..., None]).unbind(2)
    shape = stretched(values, max(1, min(steps, 64, 512 // channels))).flatten(1)
    extremes = over_steps(values, "max"), over_steps(-values, "max")
    return torch.cat([shape, mean, *extremes, *((s + 1e-4).log() / 2 for s in spreads)], dim=1)
