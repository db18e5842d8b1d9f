"""One image file to pixels, `(channels, height, width)`, with nothing lost on the way."""

import os
from typing import NamedTuple

import numpy as np
import simplejpeg
import tifffile
from PIL import Image, ImageOps

from layerwise.files import PathLike
from layerwise.limits import MOST_PIXEL_VALUES, check_limit, check_memory
from layerwise.readers.media import TIFF_SUFFIXES, UnreadableFile

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "PPM", "TIFF")
_SMALL_BYTES, _SMALL_PIXELS = 2**15, 2**16


class Pixels(NamedTuple):
    values: np.ndarray
    full_size: tuple[int, int]  # Height and width in the file; `values` may be smaller.


class Decoded(str):
    """The path of a small image, with the pixels that were read when it was checked."""

    pixels: Pixels


def read_pixels(path: PathLike, at_least: int) -> Pixels:
    """A JPEG is decoded at a fraction of its size if that leaves `at_least` pixels a side."""
    if isinstance(path, Decoded):
        return path.pixels
    try:
        name = os.fspath(path).lower()
        values = _scientific(path) if name.endswith(TIFF_SUFFIXES) else _small_jpeg(path)
        if values is not None:
            return Pixels(values, values.shape[1:])
        with Image.open(path, formats=_FORMATS) as file:
            full_side = max(file.size)
            file.draft(None, (2 * at_least, 2 * at_least))
            ImageOps.exif_transpose(file, in_place=True)
            values = _channels(file)
        _, height, width = values.shape
        factor = full_side / max(height, width)
        return Pixels(values, (round(height * factor), round(width * factor)))
    except Exception as error:  # Decoders raise all sorts on damaged files.
        reason = error.strerror if isinstance(error, OSError) and error.strerror else error
        raise UnreadableFile(
            f"{path} cannot be read as an image ({str(reason).rstrip('.')})."
        ) from error


def pixels_of(image: Image.Image) -> Pixels:
    """An image that is already open, as its file would be read."""
    upright = ImageOps.exif_transpose(image)
    upright.format = image.format
    values = _channels(upright)
    return Pixels(values, values.shape[1:])


def _small_jpeg(path: PathLike) -> np.ndarray | None:
    """Pillow spends far longer on a small file's headers than on its pixels."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (quicker)
        data = file.read(_SMALL_BYTES)
    if len(data) == _SMALL_BYTES or not data.startswith(b"\xff\xd8") or b"Exif" in data:
        return None
    try:
        height, width, space, _ = simplejpeg.decode_jpeg_header(data)
        if space not in ("Gray", "YCbCr") or height * width > _SMALL_PIXELS:
            return None
        return simplejpeg.decode_jpeg(data, "GRAY" if space == "Gray" else "RGB").transpose(2, 0, 1)
    except ValueError:
        return None


def _channels(image: Image.Image) -> np.ndarray:
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these to white.
        values = np.asarray(image)
        is_16_bit = image.mode.startswith("I;16") or image.format in ("PNG", "PPM")
        return values.astype(np.uint16 if is_16_bit else np.float32)[None]
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode in ("1", "L"):
        return np.asarray(image.convert("L"))[None]
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB")).transpose(2, 0, 1)


def _scientific(path: PathLike) -> np.ndarray | None:
    """Every page and channel at full depth; `None` for an everyday picture, which Pillow reads."""
    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        everyday = page.bitspersample <= 8 and (page.samplesperpixel == 1 or page.photometric > 1)
        if everyday and len(file.pages) == 1 and page.samplesperpixel <= 4:
            return None
        size = sum(series.size for series in file.series)
        check_limit(size, MOST_PIXEL_VALUES, "its number of values")
        check_memory(3 * sum(series.nbytes for series in file.series), "it")
        try:
            stacks = [
                np.moveaxis(series.asarray(), [series.axes.index(a) for a in "YX"], [-2, -1])
                for series in file.series
                if series.keyframe.imagewidth == page.imagewidth  # Others are thumbnails.
            ]
        except (ValueError, ImportError):
            if len(file.pages) == 1 and page.samplesperpixel == 1:
                return None  # A compression that only Pillow has built in.
            raise
    values = np.concatenate([stack.reshape(-1, *stack.shape[-2:]) for stack in stacks])
    return values if values.dtype in (np.uint8, np.uint16) else values.astype(np.float32)
