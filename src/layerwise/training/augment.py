"""Random changes to whole batches of images."""

from collections.abc import Collection

import torch
from torch import Tensor
from torch.nn import functional

# Mild changes blur a class at worst. Symmetries can turn one class into another.
MILD = ("shift", "warp", "light", "erase")
SYMMETRIES = ("mirror", "flip", "transpose")
CHANGES = MILD + SYMMETRIES

_SHIFT = 0.16  # Of half the side.
_STRETCH, _SHEAR = 0.15, 0.2
_LIGHT = 0.25
_ERASE = 0.35  # Of the side.


def reflect(images: Tensor, symmetry: str) -> Tensor:
    if symmetry == "transpose":
        return images.transpose(2, 3)
    return images.flip(3 if symmetry == "mirror" else 2)


def augment(images: Tensor, changes: Collection[str]) -> Tensor:
    """Each image of a `(rows, channels, height, width)` batch, changed in its own way."""
    if not changes:
        return images
    with torch.autocast(images.device.type, enabled=False):  # Coordinates need float32.
        for symmetry in SYMMETRIES:
            if symmetry in changes:
                images = torch.where(
                    _uniform(images, 1, 1, 1) < 0, images, reflect(images, symmetry)
                )
        if "shift" in changes or "warp" in changes:
            images = _move(images, "shift" in changes, "warp" in changes)
        if "light" in changes:
            mean = images.mean((1, 2, 3), keepdim=True)
            contrast, brightness = (1 + _LIGHT * _uniform(images, 2, 1, 1)).chunk(2, dim=1)
            images = torch.addcmul(mean * (brightness - contrast), images, contrast)
        if "erase" in changes:
            images = _erase(images)
    return images


def _uniform(images: Tensor, *shape: int) -> Tensor:
    return images.new_empty(len(images), *shape).uniform_(-1, 1)


def _move(images: Tensor, shift: bool, warp: bool) -> Tensor:
    _, _, height, width = images.shape
    aspect = height / width
    stretch, shear = _STRETCH * warp, _SHEAR * warp * min(aspect, 1 / aspect)
    ranges = images.new_tensor(
        [[stretch, shear * aspect, _SHIFT * shift], [shear / aspect, stretch, _SHIFT * shift]]
    )
    maps = _uniform(images, 2, 3) * ranges + torch.eye(2, 3, device=images.device)
    grid = functional.affine_grid(maps, list(images.shape), align_corners=False)
    # Whole-pixel shifts keep the fine texture that interpolation would blur.
    mode = "bilinear" if warp else "nearest"
    return functional.grid_sample(images, grid, mode, "border", align_corners=False)


def _erase(images: Tensor) -> Tensor:
    """Cover a box in half of the images with their mean colour."""
    inside = _uniform(images, 1, 1, 1) < 0
    for axis in (2, 3):
        positions = torch.linspace(-1, 1, images.shape[axis], device=images.device)
        positions = positions.view(-1, 1) if axis == 2 else positions
        inside = inside & ((positions - _uniform(images, 1, 1, 1)).abs() < _ERASE)
    return torch.where(inside, images.mean((2, 3), keepdim=True), images)
