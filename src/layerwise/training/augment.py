"""Augmenting whole batches of images and volumes, and which augmentations each kind has."""

import functools
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from layerwise.data.ragged import stretched
from layerwise.data.spec import Spec
from layerwise.errors import InputError, check_choice
from layerwise.ops.noise import uniform
from layerwise.training.augment_steps import (
    SERIES_AUGMENTATIONS,
    SOUND_AUGMENTATIONS,
    augment_steps,
)

# Other changes blur a class at worst. Symmetries can turn one class into another.
SYMMETRIES = ("mirror", "flip", "reverse", "transpose")
AUGMENTATIONS = {
    "table": (),
    "image": ("nudge", "shift", "warp", "light", "erase", "mirror", "flip", "transpose"),
    "volume": ("shift", "erase", *SYMMETRIES),
    "series": SERIES_AUGMENTATIONS,
    "audio": SOUND_AUGMENTATIONS,
    "text": (),
    "features": (),  # Of a pretrained model.
}

_SHIFT = 0.16  # Of half the side.
_STRETCH, _SHEAR = 0.15, 0.2
_NUDGE = (0.07, 0.07, 0.035)
_LIGHT = 0.25
_ERASE = 0.35  # Of the side.


def named_augmentations(setting: object, spec: Spec) -> list[str] | None:
    """Those that the user's `augment` fixes, or `None` if the labels are to decide."""
    known = AUGMENTATIONS[spec.kind]
    if not isinstance(setting, list | tuple):
        return None if setting and known else []
    if setting and not known:
        raise InputError(f"augment lists augmentations, but {spec.kind} data has none.")
    for name in setting:
        check_choice(f"Each augmentation of {spec.kind} data", name, known)
    if "transpose" in setting and len(set(spec.space[-2:])) > 1:
        raise InputError("augment='transpose' needs square images.")
    return list(setting)


def worth_testing(spec: Spec, epochs: float) -> list[str]:
    """Warping suits drawn shapes but blurs photos; harsher changes pay only over many epochs."""
    if spec.is_sequence:
        return list(AUGMENTATIONS[spec.kind])
    channels, *_, height, width = spec.shape
    transpose = ["transpose"] if height == width else []
    if spec.kind == "volume":
        return ["shift", "mirror", "flip", "reverse", *transpose]
    mild = ["warp"] if channels != 3 else ["light", "erase"] if epochs >= 20 else []
    return ["shift", *mild, "mirror", "flip", *transpose]


def reflect(images: Tensor, symmetry: str) -> Tensor:
    if symmetry == "transpose":
        return images.transpose(-2, -1)
    return images.flip(-1 - SYMMETRIES.index(symmetry))


def augment(images: Tensor, augmentations: Collection[str], spec: Spec) -> Tensor:
    """Each row of a batch, changed in its own way."""
    if not augmentations:
        return images
    with torch.autocast(images.device.type, enabled=False):  # Coordinates need float32.
        if spec.is_sequence:
            changed = augment_steps(images, augmentations)
            return changed if spec.ragged else stretched(changed, images.shape[2])
        for symmetry in SYMMETRIES:
            if symmetry in augmentations:
                images = torch.where(_coin(images), images, reflect(images, symmetry))
        if "shift" in augmentations and images.ndim == 5:
            images = _shift_volumes(images)
        elif "shift" in augmentations or "warp" in augmentations:
            images = _move(images, "shift" in augmentations, "warp" in augmentations)
        if "nudge" in augmentations:
            images = _nudge(images)
        if "light" in augmentations:
            mean = images.mean((1, 2, 3), keepdim=True)
            contrast, brightness = (1 + _LIGHT * uniform(images, 2, 1, 1)).chunk(2, dim=1)
            images = torch.addcmul(mean * (brightness - contrast), images, contrast)
        if "erase" in augmentations:
            images = _erase(images)
    return images


def _move(images: Tensor, shift: bool, warp: bool) -> Tensor:
    _, _, height, width = images.shape
    aspect = height / width
    stretch, shear = _STRETCH * warp, _SHEAR * warp * min(aspect, 1 / aspect)
    ranges = (stretch, shear * aspect, _SHIFT * shift), (shear / aspect, stretch, _SHIFT * shift)
    # Whole-pixel shifts keep the fine texture that interpolation would blur.
    return _affine(images, ranges, "bilinear" if warp else "nearest")


def _nudge(images: Tensor) -> Tensor:
    """So slight, and so sharp, that the result is as likely an image as the original."""
    return _affine(images, _NUDGE, "bicubic").clamp(images.min(), images.max())


def _affine(images: Tensor, ranges: tuple[Any, ...], mode: str) -> Tensor:
    """Each image under its own map, whose entries lie within these ranges of the identity's."""
    identity = torch.eye(2, 3, device=images.device)
    maps = uniform(images, 2, 3) * _kept_on(images.device, ranges) + identity
    grid = functional.affine_grid(maps, list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, mode, "border", align_corners=False)


@functools.lru_cache(maxsize=16)
def _kept_on(device: torch.device, values: tuple[Any, ...]) -> Tensor:
    """Sending them to a GPU at each step would make the host wait for it."""
    return torch.tensor(values, dtype=torch.float32, device=device)


def _shift_volumes(volumes: Tensor) -> Tensor:
    """By whole voxels: sampling a grid in three dimensions takes longer than the step itself."""
    reach = [round(_SHIFT * side / 2) for side in volumes.shape[2:]]
    margins = [n for n in reversed(reach) for _ in range(2)]
    background = volumes[:, :, 0, 0, 0].median()
    windows = functional.pad(volumes - background, margins).add_(background)
    for axis, side in enumerate(volumes.shape[2:], 2):
        windows = windows.unfold(axis, side, 1)
    starts = zip(*(torch.randint(2 * n + 1, (len(volumes),)).tolist() for n in reach), strict=True)
    return torch.stack([row[:, i, j, k] for row, (i, j, k) in zip(windows, starts, strict=True)])


def _erase(images: Tensor) -> Tensor:
    """Cover a box in half of the images with their mean colour."""
    inside, space, ones = _coin(images), tuple(range(2, images.ndim)), [1] * (images.ndim - 1)
    for axis in space:
        positions = torch.linspace(-1, 1, images.shape[axis], device=images.device)
        positions = positions.view(-1, *ones[axis:])
        inside = inside & ((positions - uniform(images, *ones)).abs() < _ERASE)
    return torch.where(inside, images.mean(space, keepdim=True), images)


def _coin(images: Tensor) -> Tensor:
    return uniform(images, *[1] * (images.ndim - 1)) < 0
