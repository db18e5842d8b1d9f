"""Whatever `DATA` names, as rows, labels and a key for each row."""

import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from layerwise.data.arrays import is_array_file, read_arrays
from layerwise.data.cells import BLANK_WORDS, word
from layerwise.data.decoding import read_text
from layerwise.data.delimited import read_delimited, starts_with_header
from layerwise.data.folder import read_folder
from layerwise.data.media import NOUNS, kind_of_file, unreadable
from layerwise.data.notation import plain_numbers
from layerwise.data.pixels import read_pixels
from layerwise.data.recordings import read_recording
from layerwise.data.sound import read_sound
from layerwise.data.table import find_column
from layerwise.errors import InputError, listing
from layerwise.records import saved

_NOT_READ = (".xlsx", ".xls", ".parquet", ".json", ".jsonl", ".zip", ".gz", ".safetensors")


@dataclass(frozen=True)
class Dialect:
    """What the user says of a table's file; `None` leaves it to be guessed."""

    encoding: str | None = None
    decimal: str | None = None
    header: bool | None = None


@saved
@dataclass(frozen=True)
class Layout:
    """How the training table was laid out. It settles what a later, smaller file leaves unclear."""

    names: tuple[str, ...] = ()
    has_header: bool = True
    delimiter: str = ""
    decimal: str | None = None
    path_column: str | None = None
    id_column: str | None = None


@dataclass(frozen=True)
class Options:
    target: str | None = None
    needs_target: bool = True  # Otherwise a table may lack that column.
    kind: str = "auto"
    dialect: Dialect = Dialect()
    like: Layout = Layout()
    without: Sequence[Path] = ()
    reads_files: bool = False  # Whether each example in training was a file.
    channels: Sequence[str] = ()  # That each recording must have.


@dataclass
class Data:
    """`cells` has a row for every input; `X` and `y` lack those whose file is unreadable.

    `X` is a table, an array, a list of paths, or a Series of texts.
    """

    X: Any
    y: pd.Series | None
    cells: pd.DataFrame  # A table's cells as read, or a folder's paths; for arrays, no columns.
    key: str | None = None
    notes: list[str] = field(default_factory=list)
    unreadable: dict[int, str] = field(default_factory=dict)
    numeric_y: pd.Series | None = None  # The labels, with numbers rewritten as Python reads them.
    layout: Layout = Layout()

    @property
    def readable(self) -> np.ndarray:
        return np.delete(np.arange(len(self.cells)), list(self.unreadable))

    def name_of(self, position: int) -> str:
        """How the user would find one of the readable rows."""
        row = self.readable[position]
        if self.key:
            return Path(self.cells[self.key].iloc[row]).name
        return f"line {self.cells.index[row]}" if self.cells.index.name else f"row {row + 1}"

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
        paths, labels, notes = read_folder(path, options.kind, options.without)
        y = pd.Series(labels, index=pd.Index(paths, name="file"), dtype=object)
        data = Data(paths, y, pd.DataFrame({"path": paths}), "path", notes)
    elif kind_of_file(path) in ("image", "audio") or _is_one_recording(path, options):
        data = Data([str(path)], None, pd.DataFrame({"path": [str(path)]}), "path")
    elif kind_of_file(path) == "text" and (lines := _lines(path, options)) is not None:
        data = Data(lines, None, pd.DataFrame(index=lines.index))
    elif is_array_file(path):
        data = _array_data(path)
    elif path.suffix.lower() in _NOT_READ and path.exists():
        raise InputError(
            f"{path} is a {path.suffix} file; data is read from CSV, TSV, .npy, .npz, "
            "IDX and .txt files, and folders of images, sound files, texts or CSV recordings."
        )
    else:
        data = _table_data(path, options)
    if isinstance(data.X, list):
        kind = Counter(map(kind_of_file, data.X)).most_common()[0][0] or "image"
        data.unreadable = unreadable(data.X, partial(_try_reading, kind, options))
        if len(data.unreadable) == len(data.X):
            raise InputError(
                f"None of the {NOUNS[kind]} in {path} can be read: {data.unreadable[0]}"
            )
        data.X = [data.X[row] for row in data.readable]
        if kind == "text":
            data.X = pd.Series(
                [read_text(Path(p), options.dialect.encoding)[0] for p in data.X], dtype=object
            )
        data.y = None if data.y is None else data.y.iloc[data.readable]
        data.numeric_y = None if data.numeric_y is None else data.numeric_y.iloc[data.readable]
    return data


def _try_reading(kind: str, options: Options, path: Any) -> None:
    if kind == "series":
        read_recording(path).select(options.channels)
    elif kind == "text":
        read_text(Path(path), options.dialect.encoding)
    elif kind == "audio":
        read_sound(path)
    else:
        read_pixels(path, 1)


def _lines(path: Path, options: Options) -> pd.Series | None:
    """The texts of a file that has one on each line; `None` if it is a table."""
    if options.kind not in ("auto", "text") or (options.target and options.needs_target):
        return None
    text = read_text(path, options.dialect.encoding)[0]
    if not text.strip():
        raise InputError(f"{path} is empty.")
    lines = io.StringIO(text.rstrip(), newline=None).read().split("\n")
    first = [line for line in lines[:60] if line.strip()] or [""]
    names = {name.casefold() for name in options.like.names}
    if names & {cell.strip(' "').casefold() for cell in re.split("[,;\t]", first[0])}:
        return None
    if options.kind == "auto" and len(first) > 1:
        counts = ({line.count(mark) for line in first[len(first) // 4 :]} for mark in ",;\t")
        is_even = any(len(seen) == 1 and seen != {0} for seen in counts)
        if is_even or sum(map(str.isalpha, "".join(first))) < len("".join(first)) / 4:
            return None
    return pd.Series(lines, dtype=object)


def _is_one_recording(path: Path, options: Options) -> bool:
    """To a model that was trained on files, a CSV file is one of them unless it lists others."""
    if not (options.reads_files and options.kind == "series" == kind_of_file(path)):
        return False
    cells = read_delimited(path, options.dialect.encoding).frame.iloc[-1]
    return not any(kind_of_file(cell.strip()) for cell in cells)


def _array_data(path: Path) -> Data:
    X, y = read_arrays(path)
    if X.ndim < 2 or not len(X):
        raise InputError(
            f"{path} holds an array shaped {X.shape}; it needs a row for each example."
        )
    if y is not None and (y.size != len(X) or y.shape[:1] != X.shape[:1]):
        raise InputError(
            f"{path} has {len(X):,} rows, but its labels are shaped {y.shape}: "
            "give one label a row."
        )
    labels = None if y is None else pd.Series(y.ravel())
    if y is not None and y.dtype.kind in "SU":
        labels = clean_labels(pd.Series(y.ravel().astype(str), dtype=object))
    return Data(X, labels, pd.DataFrame(index=range(len(X))))


def clean_labels(column: pd.Series) -> pd.Series:
    """Blanks become NaN, and "1.0" joins "1" if both occur."""
    column = column.str.strip()
    spellings = set(column.unique())
    column = column.map(
        {cell: word(cell) if word(cell) in spellings else cell for cell in spellings}
    )
    return column.mask(column.str.lower().isin(BLANK_WORDS))


def _table_data(path: Path, options: Options) -> Data:
    dialect, like = options.dialect, options.like
    sheet = read_delimited(path, dialect.encoding)
    frame, has_header = _named(path, sheet.frame, options)
    usual = like.decimal if like.delimiter == sheet.delimiter else None
    X, decimal = plain_numbers(frame, sheet.delimiter, dialect.decimal, usual)
    data = Data(
        X,
        None,
        frame,
        notes=[f"Read {path} as {sheet.encoding}, separated by {sheet.delimiter!r}", *sheet.notes],
    )
    if decimal == ",":
        data.notes.append("The comma is the decimal mark (--decimal overrides this)")
    if not has_header:
        data.notes.append(
            f"There is no header (--header overrides this); the columns are {listing(X)}"
        )
    target = options.target
    if target is not None and (options.needs_target or find_column(target, list(X)) is not None):
        name = data.column(target)
        data.y = clean_labels(frame[name])
        data.numeric_y = X.pop(name).mask(data.y.isna())
    if like.path_column and find_column(like.path_column, list(X)) is not None:
        data.key = data.column(like.path_column)
    elif options.kind != "table":
        listed = (name for name in X if _lists_files(X[name], path.parent, options.kind))
        data.key = next(listed, None)
    if data.key is not None:
        data.X = [str(_located(cell, path.parent)) for cell in frame[data.key]]
        data.notes.append(f"Column {data.key!r} lists the files; no other column is a feature")
    data.layout = Layout(
        tuple(frame), has_header, sheet.delimiter, decimal, data.key, like.id_column
    )
    return data


def _named(path: Path, frame: pd.DataFrame, options: Options) -> tuple[pd.DataFrame, bool]:
    """The rows under their columns' names, and whether the file gave these."""
    first, like = [cell.strip() for cell in frame.iloc[0]], options.like
    has_header = options.dialect.header
    if has_header is None:
        known = options.target in first or 2 * len(set(first) & set(like.names)) > len(first)
        has_header = known or (like.has_header and starts_with_header(frame))
    if has_header:
        names, frame = [cell or f"Unnamed: {i}" for i, cell in enumerate(first)], frame.iloc[1:]
    else:  # The columns of training in their order, with or without the target; else numbered.
        features = [
            name for name in like.names if name.casefold() != (options.target or "").casefold()
        ]
        numbered = [f"column{i + 1}" for i in range(len(first))]
        names = next(n for n in (list(like.names), features, numbered) if len(n) == len(first))
    if frame.empty:
        raise InputError(f"{path} has a header but no rows.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{path} has several columns named {repeated[0]!r}: rename them.")
    return frame.set_axis(names, axis=1), has_header


def _lists_files(column: pd.Series, folder: Path, kind: str) -> bool:
    """A table of measurements may name files that are nowhere at hand."""
    names = [cell for cell in column.iloc[:20] if kind_of_file(cell.strip())]
    return 2 * len(names) > len(column.iloc[:20]) and (
        kind in ("image", "audio") or any(_located(n, folder).is_file() for n in names)
    )


def _located(cell: str, folder: Path) -> Path:
    """Beside the table, or else from the working folder."""
    path = Path(cell.strip().replace("\\", "/"))
    return path if path.exists() and not (folder / path).exists() else folder / path
