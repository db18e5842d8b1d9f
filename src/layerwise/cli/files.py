"""Reading the data that a command names, and writing its results."""

import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from layerwise.cli.options import is_first_rank
from layerwise.data.inputs import Data, Options
from layerwise.data.readers import read_data, read_in_parts
from layerwise.data.typed import TYPED_READERS, split_sheet_name
from layerwise.errors import InputError, check_choice, warn
from layerwise.files import replacing

_NAMED_FILES = 10
_FORMULA = re.compile(r"(?s)\s*[=+\-@].+")
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+(?:[eE][-+]?\d+)?\s*")


def tell(message: str) -> None:
    if is_first_rank():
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
    return next(_announced(path, options, lambda: iter([read_data(path, options)])))


def read_parts(path: Path, options: Options) -> Iterator[Data]:
    return _announced(path, options, lambda: read_in_parts(path, options))


def _announced(path: Path, options: Options, parts: Callable[[], Iterator[Data]]) -> Iterator[Data]:
    check_choice("--decimal", options.dialect.decimal, (None, ".", ","))
    check_choice("--dates", options.dialect.dates, (None, "dmy", "mdy"))
    if (encoding := options.dialect.encoding) is not None:
        try:
            "".encode(encoding)
        except LookupError:
            raise InputError(f"--encoding {encoding!r} is not the name of an encoding.") from None
    skipped = 0
    with about(path):
        for data in parts():
            for note in data.notes:
                tell(note)
            for reason in list(data.unreadable.values())[: max(0, _NAMED_FILES - skipped)]:
                warn(f"{reason} It is skipped.")
            if data.unreadable and (skipped := skipped + len(data.unreadable)) > _NAMED_FILES:
                warn(f"{skipped - _NAMED_FILES:,} more files cannot be read, and are skipped.")
            yield data


def check_output(path: Path | None, inputs: Iterable[Path | str | None]) -> None:
    """Refuse now what would fail, or destroy an input, after the work is done."""
    if path is None:
        return
    if path.is_dir():
        raise InputError(f"{path} is a folder; --out needs a file name.")
    folder = path.resolve().parent if path.is_symlink() else path.parent
    is_stream = path.exists() and not path.is_file()
    if not (is_stream or folder.is_dir()):
        raise InputError(f"{path} cannot be written: there is no folder {folder}.")
    if not all(
        os.access(place, os.W_OK) for place in [path] * path.exists() + [folder] * (not is_stream)
    ):
        raise InputError(f"{path} cannot be written: it, or its folder, is read-only.")
    if path.is_file():
        files = (split_sheet_name(Path(other))[0] for other in inputs if other)
        if any(other.exists() and path.samefile(other) for other in files):
            raise InputError(f"{path} is an input of this command; choose another name for --out.")
    if path.suffix.lower() in TYPED_READERS:
        raise InputError(f"{path} cannot be written: tables are written as CSV.")


def write_csv(frames: pd.DataFrame | Iterable[pd.DataFrame], path: Path | None) -> None:
    count = 0
    file: Any
    with replacing(path) if path else contextlib.nullcontext(sys.stdout) as file:
        for number, frame in enumerate([frames] if isinstance(frames, pd.DataFrame) else frames):
            frame = frame.rename(columns=_as_text)
            for name in [name for name, dtype in frame.dtypes.items() if dtype.kind == "O"]:
                frame[name] = frame[name].astype(object).map(_as_text)
            text = frame.to_csv(header=not number, index=False, lineterminator="\n")
            file.write(text.encode(errors="surrogateescape") if path else text)
            count += len(frame)
    if path:
        tell(f"Wrote {count:,} rows to {path}")


def write_array(parts: Iterable[np.ndarray], path: Path) -> None:
    """Its header is written last, once the rows have been counted. NumPy leaves room for that."""
    header: dict[str, Any] = {}
    with replacing(path) as file:
        for part in parts:
            if not header:
                header = {
                    "descr": part.dtype.str,
                    "fortran_order": False,
                    "shape": (0, part.shape[1]),
                }
                np.lib.format.write_array_header_1_0(file, header)
            header["shape"] = (header["shape"][0] + len(part), part.shape[1])
            file.write(part.tobytes())
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, header)
    tell("Wrote {:,} rows of {:,} features to {}".format(*header["shape"], path))


def _as_text(cell: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running text such as `=1+1`."""
    is_formula = isinstance(cell, str) and _FORMULA.fullmatch(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell
