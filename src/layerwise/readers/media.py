"""Files that each hold one example: telling their kind, and reading many of them."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from layerwise.errors import InputError

TIFF_SUFFIXES = (".tif", ".tiff")
SUFFIXES = {
    "image": (*".jpg .jpeg .jfif .png .bmp .gif .webp .pgm .ppm".split(), *TIFF_SUFFIXES),  # noqa: SIM905
    "audio": (".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff"),
    "series": (".csv", ".tsv"),
    "text": (".txt", ".md"),
}
NOUNS = {"image": "images", "audio": "sound files", "series": "recordings", "text": "text files"}

_KINDS = {suffix: kind for kind, suffixes in SUFFIXES.items() for suffix in suffixes}
_SMALL_FILE_BYTES = 20_000


class UnreadableFile(InputError):
    """One file is damaged. A command skips it and goes on."""


def is_path(value: object) -> bool:
    return isinstance(value, (str, os.PathLike))


def kind_of_file(value: Any) -> str | None:
    return _KINDS.get(os.path.splitext(value)[1].lower()) if is_path(value) else None  # noqa: PTH122 (quicker)


def each(items: Sequence[Any], function: Callable[[Any], Any]) -> list[Any]:
    """Decoders release the interpreter lock, but on small files threads only fight over it."""
    first = Path(items[0]) if kind_of_file(items[0]) in ("image", "audio") else None
    if not (first and first.is_file() and first.stat().st_size > _SMALL_FILE_BYTES):
        return [function(item) for item in items]
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(function, items))


def spaced(items: Sequence[Any], most: int) -> list[Any]:
    """Evenly spaced items, from the first to the last."""
    count = min(most, len(items))
    return [items[i * (len(items) - 1) // max(1, count - 1)] for i in range(count)]


def tried(paths: Sequence[Any], read: Callable[[Any], Any]) -> list[Any]:
    """What `read` gives for each file, or else the error that says why it cannot be read."""

    def attempt(path: Any) -> Any:
        try:
            return read(path)
        except UnreadableFile as error:
            return error

    return each(paths, attempt)
