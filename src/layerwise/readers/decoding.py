"""A file's bytes as text."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import charset_normalizer

from layerwise.readers.media import UnreadableFile

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_MOST_DETECTED_BYTES = 2**24


@contextmanager
def open_text(path: Path, encoding: str | None = None) -> Iterator[tuple[TextIO, str]]:
    """The file, and the name of its encoding. A large one streams, by default as UTF-8."""
    try:
        if encoding or path.stat().st_size > _MOST_DETECTED_BYTES:
            is_utf8 = codecs.lookup(encoding or "utf-8").name == "utf-8"
            with path.open(encoding="utf-8-sig" if is_utf8 else encoding, newline="") as file:
                yield file, encoding or "utf_8"
            return
        # By default it gives up on text that is mostly symbols, as a table can be.
        decoded = charset_normalizer.from_bytes(
            path.read_bytes(), threshold=5, cp_isolation=_ENCODINGS
        ).best()
        if decoded is None:
            raise UnicodeError
        if "\0" in str(decoded):
            raise UnreadableFile(f"{path} is not a text file: it holds NUL bytes.")
        yield io.StringIO(str(decoded), newline=""), decoded.encoding
    except UnicodeError:
        raise UnreadableFile(
            f"{path} is not a text file in {encoding or 'the usual encodings'}: "
            "save it as UTF-8, or name its encoding with --encoding."
        ) from None
    except OSError as error:
        raise UnreadableFile(f"{path}: {error.strerror}.") from error


def read_text(path: Path, encoding: str | None = None) -> str:
    with open_text(path, encoding) as (file, _):
        return file.read()


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    with open_text(path, encoding) as (file, _):
        yield from file
