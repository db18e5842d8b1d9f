"""The encoder for images: arrays or files of any size and depth, brought to one stored form."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, final

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

from layerwise.data.source import Source, TensorSource, array_source
from layerwise.data.spec import Spec
from layerwise.data.spool import slices, spooled
from layerwise.encoders.base import Encoder, EncoderConfig
from layerwise.encoders.intensity import check_scale, intensity_range
from layerwise.errors import InputError, check_count
from layerwise.readers.media import each, is_path, spaced
from layerwise.readers.pixels import Pixels, pixels_of, read_pixels
from layerwise.records import saved

_LARGEST_GUESSED_SIDE = 64
_SURVEYED = 256  # Images that are looked at to choose the stored form.
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_DEEP_PER_BYTE = 257  # 65,535 / 255


@saved
@final
@dataclass(frozen=True)
class ImageEncoder(Encoder):
    kind: ClassVar[str] = "image"

    shape: tuple[int, int, int]  # Channels, height, width.
    dtype: str
    low: float  # One intensity scale serves the whole set: `low` is 0 and `high` is 1.
    high: float
    given_shape: tuple[int, ...]  # Of one row, if training was on one array; else empty.

    @classmethod
    def learn(
        cls, parts: Sequence[Any], config: EncoderConfig, largest: int = _LARGEST_GUESSED_SIDE
    ) -> "ImageEncoder":
        check_count("size", config.size, optional=True)
        side = config.size or largest
        seen = [pixels for part in parts for pixels in _survey(part, side)]
        dtypes = {_stored_type(pixels.values.dtype) for pixels in seen}
        dtype = next(name for name in ("float32", "uint16", "uint8") if name in dtypes)
        height, width = np.median([pixels.full_size for pixels in seen], axis=0)
        zoom = side / math.sqrt(height * width)
        zoom = zoom if config.size else min(zoom, 1)
        shape = (_channel_count(seen), max(1, round(height * zoom)), max(1, round(width * zoom)))
        low, high = intensity_range([_convert(pixels.values, dtype) for pixels in seen])
        given = parts[0].shape[1:] if isinstance(parts[0], np.ndarray) else ()
        Spec.of(*shape)  # Refuses a size that is beyond the limit.
        return cls(shape, dtype, low, high, given)

    @cached_property
    def spec(self) -> Spec:
        return Spec.of(
            *self.shape,
            unit="binary" if self.dtype == "uint8" or (self.low, self.high) == (0, 1) else "real",
            kind=self.kind,
        )

    @property
    def n_features_in(self) -> int:
        return self.given_shape[0] if self.given_shape else 1

    def encode(self, data: Any, owner: str = "the model") -> Source:
        low, gain, size = self.low, 1 / (self.high - self.low), max(self.shape[1:])
        if isinstance(data, np.ndarray):
            images = _channels_first(data)
            self._check_scale(images[:: max(1, len(images) // _SURVEYED, images.size // 2**22)])
            if (
                images.shape[1:] == self.shape
                and images.dtype.name == self.dtype != "float32"
                and images.dtype.isnative
            ):
                return array_source(images, low, gain)
            parts = (self._stored(part, "X") for part in slices(images, images[0].size))
        else:
            if isinstance(data[0], np.ndarray):
                self._check_scale(
                    np.concatenate(
                        [np.ravel(image)[:: 1 + image.size // 10**6] for image in data[:16]]
                    )
                )

            def stored(item: Any) -> np.ndarray:
                values = _pixels(item, size).values[None]
                is_ready = values.shape[1:] == self.shape and values.dtype == self.dtype == "uint8"
                return values if is_ready else self._stored(values, item)

            parts = (np.concatenate(each(part, stored)) for part in slices(data, self.spec.size))
        return TensorSource(torch.from_numpy(spooled(parts)), low=low, gain=gain)

    def _stored(self, images: np.ndarray, origin: Any) -> np.ndarray:
        channels, given = self.shape[0], images.shape[1]
        origin = origin if is_path(origin) else "An image"
        if images.dtype.kind == "f":
            if np.isinf(images).any():
                raise InputError(f"{origin} holds infinite pixel values.")
            images = np.nan_to_num(images, nan=self.low)
        if given != channels and given != 1 and (given, channels) != (3, 1):
            raise InputError(
                f"{origin} has {given} channels, but the other images have {channels}."
            )
        images = _convert(images, self.dtype)
        if (given, channels) == (3, 1):
            images = _convert(np.tensordot(_LUMA, images, (0, 1))[:, None], self.dtype)
        if images.shape[2:] != self.shape[1:]:
            resized = functional.interpolate(
                torch.tensor(images, dtype=torch.uint8 if self.dtype == "uint8" else torch.float32),
                self.shape[1:], mode="bilinear", antialias=True,
            )  # fmt: skip
            images = _convert(resized.numpy(), self.dtype)
        return images if images.shape[1] == channels else np.repeat(images, channels, axis=1)

    def _check_scale(self, sample: np.ndarray) -> None:
        check_scale(sample, self.low, self.high, "images", is_bounded=self.dtype != "float32")

    def decode(self, values: np.ndarray) -> np.ndarray:
        images = values.reshape(-1, *self.shape) * (self.high - self.low) + self.low
        if self.given_shape == self.shape:
            return images
        if len(self.given_shape) == 1:
            return images.reshape(len(images), -1)
        return (
            images[:, 0]
            if self.shape[0] == 1 and len(self.given_shape) != 3
            else images.transpose(0, 2, 3, 1)
        )

    def decode_drawn(self, values: np.ndarray) -> np.ndarray:
        return self.decode(values.clip(0, 1))

    def log_stretch(self, values: np.ndarray) -> np.ndarray:
        return np.full(values.shape, -math.log(self.high - self.low))

    def describe(self) -> list[str]:
        channels, height, width = self.shape
        colour = {1: "grey", 3: "colour"}.get(channels, f"{channels} channels")
        return [
            f"Working size: {width}x{height} pixels, {colour}, "
            f"intensities from {self.low:g} to {self.high:g}"
        ]


def _pixels(item: Any, at_least: int) -> Pixels:
    if is_path(item):
        return read_pixels(item, at_least)
    if isinstance(item, Image.Image):
        return pixels_of(item)
    image = np.asarray(item)
    if image.ndim < 2:
        raise InputError(f"An image must be a file's path or an array of pixels; got {item!r}.")
    values = _channels_first(image[None])[0]
    return Pixels(values, values.shape[1:])


def _survey(part: Any, side: int) -> Iterator[Pixels]:
    """Evenly spaced images, thinned so that large ones do not fill the memory."""
    part = _channels_first(part) if isinstance(part, np.ndarray) else part
    chosen = spaced(part, _SURVEYED)

    def thinned(item: Any) -> Pixels:
        values, size = (
            Pixels(item, item.shape[1:]) if isinstance(part, np.ndarray) else _pixels(item, side)
        )
        step = max(1, min(values.shape[1:]) // 256)
        return Pixels(values[:, ::step, ::step].copy(), size)

    return iter(each(chosen, thinned))


def _channels_first(images: np.ndarray) -> np.ndarray:
    if images.dtype.kind not in "biuf" or 0 in images.shape:
        raise InputError(
            f"Images must be numbers; got an array of {images.dtype}, shaped {images.shape}."
        )
    if images.ndim == 2 and (side := math.isqrt(images.shape[1])) ** 2 == images.shape[1]:
        images = images.reshape(-1, side, side)
    if images.ndim == 3:
        return images[:, None]
    if images.ndim != 4:
        raise InputError(
            "Images must be shaped (rows, height, width), with channels second or last if there "
            f"are any; got {images.shape}."
        )
    return images if images.shape[1] < images.shape[3] else images.transpose(0, 3, 1, 2)


def _stored_type(dtype: np.dtype) -> str:
    return {"bool": "uint8", "uint8": "uint8", "uint16": "uint16"}.get(dtype.name, "float32")


def _convert(images: np.ndarray, dtype: str) -> np.ndarray:
    """Between 8 and 16 bits, white stays white."""
    if images.dtype == dtype:
        return images
    if (images.dtype.name, dtype) == ("uint8", "uint16"):
        return images.astype(dtype) * _DEEP_PER_BYTE
    if (images.dtype.name, dtype) == ("uint16", "uint8"):
        images = images / _DEEP_PER_BYTE
    if dtype != "float32" and images.dtype != bool:
        images = np.rint(images).clip(0, np.iinfo(dtype).max)
    return images.astype(dtype)


def _channel_count(seen: list[Pixels]) -> int:
    def count(values: np.ndarray) -> int:
        is_grey = (
            len(values) == 3 and (values[0] == values[1]).all() and (values[0] == values[2]).all()
        )
        return 1 if is_grey else len(values)

    counts = Counter(count(pixels.values) for pixels in seen)
    return max(counts, key=lambda channels: (channels > 1, counts[channels]))
