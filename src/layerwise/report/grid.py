"""Many small images as one."""

import numpy as np
from PIL import Image

_LEAST_SIDE = 56  # Smaller tiles are enlarged, pixel by pixel.
_GAP, _GAP_GREY = 2, 128


def image_grid(images: np.ndarray, columns: int) -> Image.Image:
    """From `(images, channels, height, width)` in [0, 1]. Unless 3, channels are averaged."""
    if images.shape[1] != 3:
        images = images.mean(1, keepdims=True)
    zoom = -(-_LEAST_SIDE // max(images.shape[2:]))
    tiles = np.rint(255 * images.clip(0, 1)).astype(np.uint8).repeat(zoom, 2).repeat(zoom, 3)
    gaps = ((0, -len(tiles) % columns), (0, 0), (0, _GAP), (0, _GAP))
    tiles = np.pad(tiles, gaps, constant_values=_GAP_GREY)
    _, channels, height, width = tiles.shape
    grid = tiles.reshape(-1, columns, channels, height, width).transpose(0, 3, 1, 4, 2)
    grid = grid.reshape(-1, columns * width, channels)[:-_GAP, :-_GAP]
    return Image.fromarray(grid if channels == 3 else grid[..., 0])
