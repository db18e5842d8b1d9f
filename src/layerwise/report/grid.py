"""Rows as small pictures, and many of those as one."""

from collections.abc import Sequence
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageDraw, PngImagePlugin

_LEAST_SIDE = 56  # Smaller tiles are enlarged, pixel by pixel.
_GAP = 2
_STRIP = (112, 64)  # The width and height of a sequence's picture.
_INKS = ("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b")


def image_grid(images: np.ndarray, columns: int, captions: Sequence[object] = ()) -> Image.Image:
    """From `(images, channels, height, width)` in [0, 1]. Unless 3, channels are averaged."""
    if images.shape[1] != 3:
        images = images.mean(1, keepdims=True)
    zoom = -(-_LEAST_SIDE * (2 if captions else 1) // max(images.shape[2:]))
    tiles = np.rint(255 * images.clip(0, 1)).astype(np.uint8).repeat(zoom, 2).repeat(zoom, 3)
    above = 16 * bool(captions)
    gaps = ((0, -len(tiles) % columns), (0, 0), (above, _GAP), (0, _GAP))
    tiles = np.pad(tiles, gaps, constant_values=255)
    _, channels, height, width = tiles.shape
    grid = tiles.reshape(-1, columns, channels, height, width).transpose(0, 3, 1, 4, 2)
    grid = grid.reshape(-1, columns * width, channels)[:-_GAP, :-_GAP]
    image = Image.fromarray(grid if channels == 3 else grid[..., 0])
    for number, caption in enumerate(captions):
        corner = number % columns * width + 2, number // columns * height
        ImageDraw.Draw(image).text(corner, str(caption), "black", font_size=14)
    return image


def write_sheet(image: Image.Image, file: BinaryIO) -> None:
    """With a mark that tells it from the user's own pictures."""
    (notes := PngImagePlugin.PngInfo()).add_text("Software", "layerwise")
    image.save(file, "PNG", pnginfo=notes)


def picture(row: np.ndarray, kind: str) -> np.ndarray:
    """`(channels, height, width)` of one encoded row, a part of one, or a filter for one."""
    if kind == "image":
        return row
    if kind == "volume":  # Seen through, along each axis.
        views = [_resized(row.mean((0, axis)), (48, 48)) for axis in (1, 2, 3)]
        return stretched_contrast(np.hstack(views))[None]
    steps = row[:, ~np.isnan(row[0])]
    if not steps.size:
        steps = np.zeros((len(row), 1))
    if kind == "audio":
        return _resized(stretched_contrast(steps[-2::-1]), _STRIP)[None]
    image, (width, height) = Image.new("RGB", _STRIP, "white"), _STRIP
    heights = (1 - stretched_contrast(steps[: len(_INKS)])) * (height - 9) + 4
    for ink, line in zip(_INKS, heights, strict=False):
        points = np.column_stack([np.linspace(0, width - 1, len(line)), line])
        ImageDraw.Draw(image).line(points.ravel().tolist(), ink)
    return np.asarray(image).transpose(2, 0, 1) / 255


def stretched_contrast(values: np.ndarray) -> np.ndarray:
    return (values - values.min()) / (np.ptp(values) + 1e-12)


def _resized(values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return np.asarray(Image.fromarray(values.astype(np.float32)).resize(size, Image.Resampling.BOX))
