"""Whatever `DATA` names, as rows, labels and a key for each row."""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from layerwise.data.spool import MOST_HELD_BYTES, slices
from layerwise.errors import InputError
from layerwise.readers.arrays import is_array_file, read_arrays
from layerwise.readers.decoding import read_lines, read_text
from layerwise.readers.folder import read_folder
from layerwise.readers.inputs import Data, Layout, Options
from layerwise.readers.media import UnreadableFile, kind_of_file, spaced, tried
from layerwise.readers.pixels import Decoded, read_pixels
from layerwise.readers.recordings import read_recording
from layerwise.readers.sheets import Expected, read_sheet
from layerwise.readers.sound import read_sound
from layerwise.readers.tabular import clean_labels, read_table

_NOT_READ = (".xls", ".ods", ".json", ".zip", ".gz", ".pkl", ".safetensors")
_FILES_AT_ONCE, _LINES_AT_ONCE = 2048, 2**14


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
        yield from read_table(path, options, whole)


def _checked(data: Data, options: Options) -> Data:
    """Without the files that cannot be read."""
    if not (paths := data.files):
        return data
    data.listed = paths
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
    else:
        pixels = read_pixels(path, 1)
        if pixels.values.shape[1:] == pixels.full_size and pixels.values.nbytes <= room:
            path = Decoded(path)
            path.pixels = pixels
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
    cells = read_sheet(path, Expected(options.dialect.encoding)).frame.iloc[-1]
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
