"""Writing a command's results, safely for its inputs and for a spreadsheet."""

import contextlib
import csv
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from layerwise.cli.telling import tell
from layerwise.errors import InputError
from layerwise.files import replacing
from layerwise.readers.typed import TYPED_READERS, split_sheet_name

_MANY_FEATURES = 8
_FORMULA = re.compile(r"(?s)\s*[=+\-@].+")
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+(?:[eE][-+]?\d+)?\s*")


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
    written = [path] * path.exists() + [folder] * (not is_stream)
    if not all(os.access(place, os.W_OK) for place in written):
        raise InputError(f"{path} cannot be written: it, or its folder, is read-only.")
    if path.is_file():
        files = (split_sheet_name(Path(other))[0] for other in inputs if other)
        if any(other.exists() and path.samefile(other) for other in files):
            raise InputError(f"{path} is an input of this command; choose another name for --out.")
    if path.suffix.lower() in TYPED_READERS:
        raise InputError(f"{path} cannot be written: tables are written as CSV.")


def is_anothers(path: Path, mark: bytes) -> bool:
    """Whether a file that the user did not name is there already, and lacks our mark."""
    if not path.is_file():
        return path.exists()
    with path.open("rb") as file:
        return mark not in file.read(400)


def write_csv(frames: pd.DataFrame | Iterable[pd.DataFrame], path: Path | None) -> None:
    count = 0
    file: Any
    with replacing(path) if path else contextlib.nullcontext(sys.stdout) as file:
        for number, frame in enumerate([frames] if isinstance(frames, pd.DataFrame) else frames):
            text = _csv_of(_guarded(frame), with_header=not number)
            file.write(text.encode(errors="surrogateescape") if path else text)
            count += len(frame)
    if path:
        tell(f"Wrote {count:,} rows to {path}")


def _csv_of(frame: pd.DataFrame, with_header: bool) -> str:
    """Arrow writes a block of features seven times as fast as pandas, but would quote all text."""
    first = 1 + max((i for i, dtype in enumerate(frame.dtypes) if dtype != "float32"), default=0)
    if (width := frame.shape[1] - first) < _MANY_FEATURES:
        return frame.to_csv(header=with_header, index=False, lineterminator="\n")
    from pyarrow import FixedSizeListArray, array, compute, list_, string

    numbers = array(frame.iloc[:, first:].to_numpy().ravel(), from_pandas=True)
    rows = FixedSizeListArray.from_arrays(numbers.cast(string()).fill_null(""), width)
    ends = compute.binary_join(rows.cast(list_(string())), ",").to_pylist()
    keys: list[str] = []
    writer = csv.writer(SimpleNamespace(write=keys.append), lineterminator="\n")
    writer.writerows(frame.iloc[:, :first].astype(object).to_numpy(na_value=""))
    header = frame.iloc[:0].to_csv(header=with_header, index=False, lineterminator="\n")
    return header + "".join(f"{key[:-1]},{end}\n" for key, end in zip(keys, ends, strict=True))


def _guarded(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.rename(columns=_as_text)
    for name in [name for name, dtype in frame.dtypes.items() if dtype.kind == "O"]:
        frame[name] = frame[name].astype(object).map(_as_text)
    return frame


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


def as_typed(cell: str) -> str:
    """A cell that `write_csv` may have guarded, as it was before."""
    return cell[1:] if re.match(r"'+[=+\-@]", cell) else cell


def _as_text(cell: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running text such as `=1+1`."""
    is_formula = isinstance(cell, str) and _FORMULA.fullmatch(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell
