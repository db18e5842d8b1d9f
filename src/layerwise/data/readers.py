"""Whatever `DATA` names, as rows, labels and a key for each row."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from layerwise.data.arrays import is_array_file, read_arrays
from layerwise.data.cells import BLANK_WORDS
from layerwise.data.delimited import read_delimited
from layerwise.data.folder import read_folder
from layerwise.data.image import unreadable_images
from layerwise.data.kinds import is_image_path
from layerwise.data.notation import plain_numbers
from layerwise.data.table import find_column
from layerwise.errors import InputError, listing

_NOT_READ = (".xlsx", ".xls", ".parquet", ".json", ".jsonl", ".zip", ".gz", ".safetensors")


@dataclass(frozen=True)
class Options:
    target: str | None = None
    needs_target: bool = True  # Otherwise a table may lack that column.
    kind: str = "auto"
    path_column: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    without: Sequence[Path] = ()


@dataclass
class Data:
    """`cells` has a row for every input; `X` and `y` lack those whose file is unreadable."""

    X: Any
    y: pd.Series | None
    cells: pd.DataFrame  # A table's cells as read, or a folder's paths; for arrays, no columns.
    key: str | None = None
    notes: list[str] = field(default_factory=list)
    unreadable: dict[int, str] = field(default_factory=dict)
    numeric_y: pd.Series | None = None  # The labels, with numbers rewritten as Python reads them.
    has_header: bool = True

    @property
    def readable(self) -> np.ndarray:
        return np.delete(np.arange(len(self.cells)), list(self.unreadable))

    def column(self, name: str) -> str:
        """The table's own spelling of a column's name."""
        if (position := find_column(name, list(self.cells.columns))) is None:
            raise InputError(
                f"There is no column {name!r}; "
                f"the columns are {listing(self.cells.columns, 20) or 'not named'}."
            )
        return str(self.cells.columns[position])


def read_data(path: Path, options: Options) -> Data:
    if path.is_dir():
        paths, labels, notes = read_folder(path, options.without)
        y = pd.Series(labels, index=pd.Index(paths, name="file"), dtype=object)
        data = Data(paths, y, pd.DataFrame({"path": paths}), "path", notes)
    elif is_image_path(path):
        data = Data([str(path)], None, pd.DataFrame({"path": [str(path)]}), "path")
    elif is_array_file(path):
        data = _array_data(path)
    elif path.suffix.lower() in _NOT_READ and path.exists():
        raise InputError(
            f"{path} is a {path.suffix} file; data is read from CSV, TSV, .npy, .npz "
            "and IDX files, and folders of images."
        )
    else:
        data = _table_data(path, options)
    if isinstance(data.X, list):
        data.unreadable = unreadable_images(data.X)
        if len(data.unreadable) == len(data.X):
            raise InputError(f"No image in {path} can be read: {data.unreadable[0]}")
        data.X = [data.X[row] for row in data.readable]
        data.y = None if data.y is None else data.y.iloc[data.readable]
        data.numeric_y = None if data.numeric_y is None else data.numeric_y.iloc[data.readable]
    return data


def _array_data(path: Path) -> Data:
    X, y = read_arrays(path)
    if X.ndim < 2:
        raise InputError(
            f"{path} holds an array shaped {X.shape}; it needs a row for each example."
        )
    if y is not None and (y.size != len(X) or y.shape[:1] != X.shape[:1]):
        raise InputError(
            f"{path} has {len(X):,} rows, but its labels are shaped {y.shape}: "
            "give one label a row."
        )
    return Data(X, None if y is None else pd.Series(y.ravel()), pd.DataFrame(index=range(len(X))))


def _table_data(path: Path, options: Options) -> Data:
    sheet = read_delimited(path, options.encoding)
    notes = [f"Read {path} as {sheet.encoding}, separated by {sheet.delimiter!r}", *sheet.notes]
    X = plain_numbers(sheet.frame, sheet.delimiter, options.decimal)
    data = Data(X, None, sheet.frame, notes=notes, has_header=sheet.has_header)
    if options.target is not None and (
        options.needs_target or find_column(options.target, list(X.columns)) is not None
    ):
        name = data.column(options.target)
        blank = data.cells[name].str.strip().str.lower().isin(BLANK_WORDS)
        data.y, data.numeric_y = data.cells[name].mask(blank), X.pop(name).mask(blank)
    if options.path_column is not None:
        data.key = data.column(options.path_column)
    elif options.kind != "table":
        data.key = next(
            (name for name in X if _lists_images(X[name], path.parent, options.kind)), None
        )
    if data.key is not None:
        data.X = [str(_located(cell, path.parent)) for cell in data.cells[data.key]]
        notes.append(f"Column {data.key!r} lists the images; no other column is a feature")
    return data


def _lists_images(column: pd.Series, folder: Path, kind: str) -> bool:
    """A table of measurements may name pictures that are nowhere at hand."""
    names = [cell for cell in column.iloc[:20] if is_image_path(cell.strip())]
    return 2 * len(names) > len(column.iloc[:20]) and (
        kind == "image" or any(_located(n, folder).is_file() for n in names)
    )


def _located(cell: str, folder: Path) -> Path:
    """Beside the table, or else from the working folder."""
    path = Path(cell.strip().replace("\\", "/"))
    return path if path.exists() and not (folder / path).exists() else folder / path
