"""A file's bytes as text."""

from collections.abc import Iterator
from pathlib import Path

import charset_normalizer

from layerwise.data.media import UnreadableFile

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_text(path: Path, encoding: str | None = None) -> tuple[str, str]:
    """The text, and the name of its encoding."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UnreadableFile(f"{path}: {error.strerror}.") from error
    decoded = charset_normalizer.from_bytes(
        data, cp_isolation=[encoding] if encoding else _ENCODINGS
    ).best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise UnreadableFile(
            f"{path} is not a text file in {encoding or 'UTF-8, UTF-16 or Windows-1252'}: "
            "save it as UTF-8, or name its encoding with --encoding."
        )
    return text, decoded.encoding


def read_lines(path: Path) -> Iterator[str]:
    """Of a file in UTF-8 that may be larger than memory."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield from file
    except UnicodeDecodeError as error:
        raise UnreadableFile(
            f"{path} is not in UTF-8 ({error.reason}): pass open(path, encoding=...) instead."
        ) from None
