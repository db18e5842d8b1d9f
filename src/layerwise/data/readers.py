"""Whatever `DATA` names, as rows, labels and a key for each row."""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from layerwise.data.arrays import is_array_file, read_arrays
from layerwise.data.cells import BLANK_LABELS, word
from layerwise.data.decoding import read_lines, read_text
from layerwise.data.folder import read_folder
from layerwise.data.media import UnreadableFile, kind_of_file, spaced, tried
from layerwise.data.notation import plain_numbers
from layerwise.data.pixels import Decoded, read_pixels
from layerwise.data.recordings import read_recording
from layerwise.data.sheets import Sheet, has_units, read_sheet, sheets, starts_with_header
from layerwise.data.sound import read_sound
from layerwise.data.spool import MOST_HELD_BYTES, slices
from layerwise.data.table import find_column
from layerwise.data.typed import HEADED_SUFFIXES
from layerwise.errors import InputError, listing
from layerwise.records import saved

_NOT_READ = (".xls", ".ods", ".json", ".zip", ".gz", ".pkl", ".safetensors")
_FILES_AT_ONCE, _LINES_AT_ONCE = 2048, 2**14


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
    was_folder: bool = False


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
    start: int = 0  # How many inputs came before these, if the file is read in parts.

    @property
    def readable(self) -> np.ndarray:
        return np.delete(np.arange(len(self.cells)), list(self.unreadable))

    @property
    def files(self) -> list[str]:
        return self.X if isinstance(self.X, list) else []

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
    data = _checked(next(_opened(path, options, whole=True)), options)
    if len(data.unreadable) == len(data.cells):
        raise InputError(f"None of the files in {path} can be read: {data.unreadable[0]}")
    return data


def read_in_parts(path: Path, options: Options) -> Iterator[Data]:
    """A few megabytes at a time. A part may have no readable file."""
    start = 0
    for data in _opened(path, options, whole=False):
        is_sliced = isinstance(data.X, list | np.ndarray)
        values = 2**21 // _FILES_AT_ONCE if data.files else int(np.prod(data.X.shape[1:])) // 4
        for rows in (
            slices(range(len(data.cells)), values) if is_sliced else [range(len(data.cells))]
        ):
            span = slice(rows.start, rows.stop)
            labels = {
                k: v.iloc[span] for k in ("y", "numeric_y") if (v := getattr(data, k)) is not None
            }
            notes = [] if rows.start else data.notes
            part = dataclasses.replace(
                data,
                X=data.X[span] if is_sliced else data.X,
                cells=data.cells.iloc[span],
                notes=notes,
                start=start,
                **labels,
            )
            yield _checked(part, options)
            start += len(rows)


def _opened(path: Path, options: Options, whole: bool) -> Iterator[Data]:
    if path.is_dir():
        paths, labels, notes = read_folder(path, options.kind, options.without)
        y = pd.Series(labels, index=pd.Index(paths, name="file"), dtype=object)
        yield Data(
            paths, y, pd.DataFrame({"path": paths}), "path", notes, layout=Layout(was_folder=True)
        )
    elif kind_of_file(path) in ("image", "audio") or _is_one_recording(path, options):
        yield Data([str(path)], None, pd.DataFrame({"path": [str(path)]}), "path")
    elif kind_of_file(path) == "text" and _has_a_text_a_line(path, options):
        lines = (line.rstrip("\r\n") for line in read_lines(path, options.dialect.encoding))
        while part := list(itertools.islice(lines, None if whole else _LINES_AT_ONCE)):
            yield Data(pd.Series(part, dtype=object), None, pd.DataFrame(index=range(len(part))))
    elif is_array_file(path):
        yield _array_data(path)
    elif path.suffix.lower() in _NOT_READ and path.exists():
        raise InputError(
            f"{path} is a {path.suffix} file; data is read from CSV, TSV, xlsx, Parquet, "
            "JSON Lines (.jsonl), .npy, .npz, IDX and .txt files, and from folders."
        )
    else:
        encoding = options.dialect.encoding
        for number, sheet in enumerate(
            [read_sheet(path, encoding)] if whole else sheets(path, encoding)
        ):
            data = _table_data(path, sheet, options, is_first=not number)
            options = dataclasses.replace(options, like=data.layout)
            yield data


def _checked(data: Data, options: Options) -> Data:
    """Without the files that cannot be read."""
    if not (paths := data.files):
        return data
    kind = Counter(map(kind_of_file, spaced(paths, 200))).most_common()[0][0] or "image"
    found = tried(paths, partial(_opening, kind, options, MOST_HELD_BYTES // len(paths)))
    data.unreadable = {
        row: str(it) for row, it in enumerate(found) if isinstance(it, UnreadableFile)
    }
    readable = data.readable
    data.X = [found[row] for row in readable.tolist()]
    data.X = pd.Series(data.X, dtype=object) if kind == "text" else data.X
    data.y = None if data.y is None else data.y.iloc[readable]
    data.numeric_y = None if data.numeric_y is None else data.numeric_y.iloc[readable]
    return data


def _opening(kind: str, options: Options, room: int, path: str) -> str:
    """What stands for the file from here on: its path, or its text."""
    if kind == "text":
        return read_text(Path(path), options.dialect.encoding)
    if kind == "series":
        read_recording(path).select(options.channels)
    elif kind == "audio":
        read_sound(path)
    elif (pixels := read_pixels(path, 1)).values.shape[
        1:
    ] == pixels.full_size and pixels.values.nbytes <= room:
        (path := Decoded(path)).pixels = pixels
    return path


def _has_a_text_a_line(path: Path, options: Options) -> bool:
    """A file that ends in .txt may also be a table."""
    if options.kind not in ("auto", "text") or (options.target and options.needs_target):
        return False
    first = list(
        itertools.islice(filter(str.strip, read_lines(path, options.dialect.encoding)), 60)
    )
    if not first:
        raise InputError(f"{path} is empty.")
    names = {name.casefold() for name in options.like.names}
    cells = {cell.strip(' "\r\n').casefold() for cell in re.split("[,;\t]", first[0])}
    if len(names & cells) > max(1, len(cells) / 2):
        return False
    if options.kind == "text" or len(first) == 1:
        return True
    counts = ({line.count(mark) for line in first[len(first) // 4 :]} for mark in ",;\t")
    is_even = any(len(seen) == 1 and seen != {0} for seen in counts)
    return not is_even and sum(map(str.isalpha, "".join(first))) > len("".join(first)) / 4


def _is_one_recording(path: Path, options: Options) -> bool:
    """To a model that was trained on files, a file is one of them unless it lists others."""
    if options.kind == "text" == kind_of_file(path):
        return options.like.was_folder
    if not (options.reads_files and options.kind == "series" == kind_of_file(path)):
        return False
    cells = read_sheet(path, options.dialect.encoding).frame.iloc[-1]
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
    column = column.astype(object).str.strip()
    spellings = set(column.unique())
    column = column.map(
        {cell: word(cell) if word(cell) in spellings else cell for cell in spellings}
    )
    return column.mask(column.str.lower().isin(BLANK_LABELS))


def _table_data(path: Path, sheet: Sheet, options: Options, is_first: bool) -> Data:
    dialect, like, notes = options.dialect, options.like, sheet.notes
    if is_first:
        frame, has_header = _named(path, sheet.frame, options)
        notes = [f"Read {path} as {sheet.form}", *notes]
        if has_header and has_units(frame):
            notes.append(f"Line {frame.index[0]} gives units, and was skipped")
            frame = frame.iloc[1:]
    else:
        frame, has_header = sheet.frame.set_axis(like.names, axis=1), like.has_header
    usual = like.decimal if like.delimiter == sheet.delimiter else None
    X, decimal = plain_numbers(frame, sheet.delimiter, dialect.decimal, usual)
    data = Data(X, None, frame, notes=notes)
    if decimal == "," and is_first:
        notes.append("The comma is the decimal mark (--decimal overrides this)")
    if not has_header and is_first:
        notes.append(f"There is no header (--header overrides this); the columns are {listing(X)}")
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
        notes += [f"Column {data.key!r} lists the files; no other column is a feature"] * is_first
    data.layout = Layout(
        tuple(frame), has_header, sheet.delimiter, decimal, data.key, like.id_column
    )
    return data


def _named(path: Path, frame: pd.DataFrame, options: Options) -> tuple[pd.DataFrame, bool]:
    """The rows under their columns' names, and whether the file gave these."""
    first, like = [cell.strip() for cell in frame.iloc[0]], options.like
    has_header = path.suffix.lower() in HEADED_SUFFIXES or options.dialect.header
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
    names = [cell for cell in column.iloc[:20] if kind_of_file(str(cell).strip())]
    return 2 * len(names) > len(column.iloc[:20]) and (
        kind in ("image", "audio") or any(_located(n, folder).is_file() for n in names)
    )


def _located(cell: str, folder: Path) -> Path:
    """Beside the table, or else from the working folder."""
    path = Path(cell.strip().replace("\\", "/"))
    return path if path.exists() and not (folder / path).exists() else folder / path
