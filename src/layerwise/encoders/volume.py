"""The encoder for volumes and video: arrays with three axes of space or time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, final

import numpy as np
import torch
from torch.nn import functional

from layerwise.data.source import Source, TensorSource
from layerwise.data.spec import Spec
from layerwise.data.spool import spooled
from layerwise.encoders.base import Encoder, EncoderConfig
from layerwise.encoders.intensity import check_scale, intensity_range
from layerwise.errors import InputError, check_count, counted
from layerwise.readers.media import spaced
from layerwise.records import saved

_LARGEST_GUESSED_SIDE, _SURVEYED = 32, 32


@saved
@final
@dataclass(frozen=True)
class VolumeEncoder(Encoder):
    kind: ClassVar[str] = "volume"

    shape: tuple[int, ...]  # Channels, depth or frames, height, width.
    low: float  # One intensity scale serves the whole set: `low` is 0 and `high` is 1.
    high: float
    channel_axis: int | None  # In a row as it was given.

    @classmethod
    def learn(cls, parts: Sequence[Any], config: EncoderConfig) -> "VolumeEncoder":
        check_count("size", config.size, optional=True)
        given = np.shape(parts[0][0])
        axis = min((3, 0, 1), key=lambda axis: given[axis]) if len(given) == 4 else None
        seen = [_channels_first(item, axis) for part in parts for item in spaced(part, _SURVEYED)]
        sides = np.median([volume.shape[1:] for volume in seen], axis=0)
        shape = (len(seen[0]), *_working_sides(sides, config.size or _LARGEST_GUESSED_SIDE))
        return cls(shape, *intensity_range(list(map(_thinned, seen))), axis)

    @property
    def spec(self) -> Spec:
        return Spec.of(*self.shape, unit="binary" if self.low == 0 else "real", kind=self.kind)

    @property
    def n_features_in(self) -> int:
        return self.shape[0 if self.channel_axis == 0 else 1]

    def encode(self, data: Any, owner: str = "the model") -> Source:
        sample = np.concatenate([_thinned(item) for item in spaced(data, _SURVEYED)])
        check_scale(sample, self.low, self.high, "volumes", is_bounded=False)
        first = np.asarray(data[0])
        is_plain = isinstance(data, np.ndarray) and first.dtype.name in ("bool", "uint8")
        is_plain = is_plain and _channels_first(first, self.channel_axis).shape == self.shape
        volumes = (
            self._stored(_channels_first(item, self.channel_axis), is_plain) for item in data
        )
        stored = torch.from_numpy(spooled(volume[None] for volume in volumes))
        return TensorSource(stored, low=self.low, gain=1 / (self.high - self.low))

    def _stored(self, volume: np.ndarray, as_bytes: bool) -> np.ndarray:
        if len(volume) != self.shape[0]:
            raise InputError(
                f"A volume has {len(volume)} channels, but others have {self.shape[0]}."
            )
        if as_bytes:
            return volume.astype(np.uint8)
        if np.isinf(volume).any():
            raise InputError("A volume holds infinite values.")
        values = torch.from_numpy(np.nan_to_num(volume.astype(np.float32), nan=self.low))
        return functional.adaptive_avg_pool3d(values, self.shape[1:]).numpy()  # type: ignore[arg-type]

    def decode(self, values: np.ndarray) -> np.ndarray:
        volumes = values.reshape(-1, *self.shape) * (self.high - self.low) + self.low
        if self.channel_axis is None:
            return volumes[:, 0]
        return np.moveaxis(volumes, 1, 1 + self.channel_axis)

    def log_stretch(self, values: np.ndarray) -> np.ndarray:
        return np.full(values.shape, -math.log(self.high - self.low))

    def describe(self) -> list[str]:
        return [
            f"Working size: {'x'.join(map(str, self.shape[1:]))}, "
            f"{counted(self.shape[0], 'channel')}, intensities from {self.low:g} to {self.high:g}"
        ]


def _working_sides(sides: np.ndarray, side: int) -> list[int]:
    """At most `side ** 3` values. A short axis, such as a clip's few frames, is kept whole."""
    is_kept = sides <= side / 2
    room = side**3 / math.prod(sides)
    zoom = min(1.0, room ** (1 / max(1, int((~is_kept).sum()))))
    return np.where(is_kept, sides, np.maximum(1, sides * zoom)).round().astype(int).tolist()


def _thinned(volume: Any) -> np.ndarray:
    """By a prime, so that the sample does not fall on one channel or one edge."""
    return np.ravel(volume)[::7]


def _channels_first(item: Any, axis: int | None) -> np.ndarray:
    volume = np.asarray(item)
    if volume.dtype.kind not in "biuf" or not volume.size or volume.ndim != 3 + (axis is not None):
        raise InputError(
            "Volumes must be numbers shaped (rows, depth, height, width), even if there is one, "
            f"and all or none with an axis of channels; a row is {volume.dtype}, {volume.shape}."
        )
    return volume[None] if axis is None else np.moveaxis(volume, axis, 0)
