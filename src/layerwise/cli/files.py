"""Reading the data that a command names, and writing its results."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from layerwise.data.readers import Data, Options, read_data
from layerwise.errors import InputError, check_choice, warn
from layerwise.files import replacing

_NAMED_FILES = 10
_FORMULA = re.compile(r"(?s)\s*[=+\-@].+")
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+(?:[eE][-+]?\d+)?\s*")


def tell(message: str) -> None:
    print(message, file=sys.stderr)


@contextmanager
def about(*paths: Path | None) -> Iterator[None]:
    """Name the file in an error that came from code that only saw its contents."""
    try:
        yield
    except InputError as error:
        names = [str(path) for path in paths if path is not None]
        if any(name in str(error) for name in names):
            raise
        raise InputError(f"{' or '.join(names)}: {error}") from error


def read(path: Path, options: Options) -> Data:
    check_choice("--decimal", options.dialect.decimal, (None, ".", ","))
    with about(path):
        data = read_data(path, options)
    for note in data.notes:
        tell(note)
    for reason in list(data.unreadable.values())[:_NAMED_FILES]:
        warn(f"{reason} It is skipped.")
    if len(data.unreadable) > _NAMED_FILES:
        warn(f"{len(data.unreadable) - _NAMED_FILES:,} more files cannot be read, and are skipped.")
    return data


def check_output(path: Path | None, inputs: Iterable[Path | None]) -> None:
    """Refuse now what would fail, or destroy an input, after the work is done."""
    if path is None:
        return
    if path.is_dir():
        raise InputError(f"{path} is a folder; --out needs a file name.")
    if not path.parent.is_dir():
        raise InputError(f"{path} cannot be written: there is no folder {path.parent}.")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"{path} cannot be written: its folder is read-only.")
    if path.exists() and any(other and other.exists() and path.samefile(other) for other in inputs):
        raise InputError(f"{path} is an input of this command; choose another name for --out.")


def write_csv(frame: pd.DataFrame, path: Path | None) -> None:
    frame = frame.rename(columns=_as_text)
    for name in [name for name, dtype in frame.dtypes.items() if dtype.kind == "O"]:
        frame[name] = frame[name].map(_as_text)
    if path is None:
        frame.to_csv(sys.stdout, index=False, lineterminator="\n")
        return
    with replacing(path) as file:
        frame.to_csv(file, index=False, lineterminator="\n", errors="surrogateescape")
    tell(f"Wrote {len(frame):,} rows to {path}")


def _as_text(cell: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running text such as `=1+1`."""
    is_formula = isinstance(cell, str) and _FORMULA.fullmatch(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell
