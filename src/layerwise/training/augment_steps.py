"""Random changes to whole batches of series and of spectrograms."""

from collections.abc import Collection

import torch
from torch import Tensor
from torch.nn import functional

from layerwise.data.ragged import ended, filled, lengths_of, padding
from layerwise.encoders.audio import FLOOR, MIDDLE, UNIT
from layerwise.ops.noise import uniform

SERIES_AUGMENTATIONS = ("crop", "tempo", "scale", "jitter")
SOUND_AUGMENTATIONS = ("crop", "tempo", "pitch", "tone", "hiss", "volume", "mask")

_CROP, _TEMPO, _BEND = 0.1, 0.3, 0.12  # Of the length.
_SCALE, _JITTER = 0.2, 0.1
_PITCH = 0.14  # Of a band's number.
_TONE, _VOLUME = 13.0, 20.0  # Decibels.
_LOUDEST_HISS = 25.0  # Decibels below the peak.
_MASK = 0.25


def augment_steps(values: Tensor, augmentations: Collection[str]) -> Tensor:
    values, lengths = filled(values, padding(values)), lengths_of(values)
    if "crop" in augmentations or "tempo" in augmentations:
        values, lengths = _retimed(
            values, lengths, "crop" in augmentations, "tempo" in augmentations
        )
    if "scale" in augmentations:
        values = values * (1 + _SCALE * uniform(values, 1, 1))
    if "jitter" in augmentations:
        values = values + _JITTER * uniform(values, 1, 1) * torch.randn_like(values)
    if set(augmentations) & set(SOUND_AUGMENTATIONS[2:]):
        bands, level = _changed_bands(values[:, :-1], lengths, augmentations), values[:, -1:]
        if "volume" in augmentations:
            level = level + _VOLUME / (2 * UNIT) * uniform(values, 1, 1)
        values = torch.cat([bands, level], dim=1)
    return ended(values, lengths)


def _retimed(values: Tensor, lengths: Tensor, crop: bool, tempo: bool) -> tuple[Tensor, Tensor]:
    """Cropping alone takes whole steps, which keeps the highest frequencies."""
    cuts = (uniform(values, 2).clamp(min=0) * _CROP * crop * lengths[:, None]).floor()
    kept = lengths - cuts.sum(1)
    speed = (_TEMPO * tempo * uniform(values)).exp()
    new = (kept / speed).round().clamp(min=1)
    steps = torch.arange(-(-int(new.max()) // 8) * 8, device=values.device)
    progress = (steps / (new[:, None] - 1).clamp(min=1)).clamp(max=1)
    progress = progress + _BEND * tempo * uniform(values, 1) * (torch.pi * progress).sin()
    return _sampled(values, cuts[:, :1] + progress * (kept[:, None] - 1), 2), new.long()


def _sampled(values: Tensor, places: Tensor, axis: int) -> Tensor:
    """Linear interpolation along an axis, at each row's own places."""
    last = values.shape[axis] - 1
    places = places.clamp(0, last).unsqueeze(3 - axis)
    shape = list(values.shape)
    shape[axis] = places.shape[axis]
    below = (places + 1e-3).long()
    low, high = (values.gather(axis, i.clamp(max=last).expand(shape)) for i in (below, below + 1))
    return low.lerp(high, places - below)


def _changed_bands(bands: Tensor, lengths: Tensor, augmentations: Collection[str]) -> Tensor:
    count, floor = bands.shape[1], (MIDDLE - FLOOR) / UNIT
    numbers = torch.arange(count, device=bands.device)
    if "pitch" in augmentations:
        bands = _sampled(bands, numbers * (1 + _PITCH * uniform(bands, 1)), 1)
    if "tone" in augmentations:
        bands = (bands + _TONE / UNIT * _curve(bands, count)).clamp(min=floor)
    if "hiss" in augmentations:
        level = floor + (FLOOR - _LOUDEST_HISS) / UNIT * uniform(bands, 1, 1)
        bands = bands.maximum(level + _TONE / UNIT * _curve(bands, count))
    if "mask" in augmentations:
        steps = torch.arange(bands.shape[2], device=bands.device) / lengths[:, None]
        hidden = _stripe(bands, numbers / count)[:, :, None] | _stripe(bands, steps)[:, None]
        bands = bands.masked_fill(hidden, floor / 2)
    return bands


def _curve(bands: Tensor, count: int) -> Tensor:
    """A smooth random gain for each band, as another microphone or room would give."""
    return functional.interpolate(uniform(bands, 1, 4), count, mode="linear", align_corners=True).mT


def _stripe(bands: Tensor, places: Tensor) -> Tensor:
    centre, width = (uniform(bands, 2, 1).abs()).unbind(1)
    return (places - centre).abs() < _MASK / 2 * width
