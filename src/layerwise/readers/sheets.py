"""A table's file, of any format, as sheets of text cells: one, or several in turn."""

import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from layerwise.data import cells
from layerwise.errors import InputError
from layerwise.limits import MOST_COLUMNS, check_limit, check_memory
from layerwise.readers.delimited import delimited_rows
from layerwise.readers.notation import amounts
from layerwise.readers.typed import HEADED_SUFFIXES, TYPED_READERS, split_sheet_name

_FIRST_ROWS = 60
_CELLS_AT_ONCE = 2**18
_TOTALS = re.compile(r"(?i)(grand |sub)?tot(al[es]?|aal)\b|sum(me|a)?\b|gesamt|合[計计]")


@dataclass(frozen=True)
class Sheet:
    frame: pd.DataFrame  # By line. Any header is still the first sheet's first row.
    form: str  # How the file was read, in words.
    delimiter: str  # Empty if the cells had types of their own.
    notes: list[str]


@dataclass(frozen=True)
class Expected:
    """What is known of a file before it is read."""

    encoding: str | None = None
    names: Collection[str] = ()  # That its header may have.
    is_headless: bool = False
    may_be_cut_short: bool = False  # As a log may be: a last row with too few cells is left out.


def read_sheet(path: Path, expected: Expected) -> Sheet:
    parts: list[Sheet] = []
    for sheet in sheets(path, expected):
        if len(parts) == 1 and sheet.delimiter:
            advice = "save its numbers as .npy, which streams"
            check_memory(5 * path.stat().st_size, f"Reading {path}", advice)
        parts.append(sheet)
    frame = pd.concat([part.frame for part in parts]) if parts[1:] else parts[0].frame
    notes = [note for part in parts for note in part.notes]
    return Sheet(frame, parts[0].form, parts[0].delimiter, notes)


def sheets(path: Path, expected: Expected) -> Iterator[Sheet]:
    file, name = split_sheet_name(path)
    if reader := TYPED_READERS.get(file.suffix.lower()):
        form, delimiter, source = file.suffix.lower()[1:], "", reader(file, name, expected.encoding)
    else:
        form, delimiter, source = delimited_rows(path, expected.encoding)
    has_layout = file.suffix.lower() not in HEADED_SUFFIXES  # Empty rows, titles or totals.
    filled = (
        (line, row) for line, row in source if "".join(row).strip() or (row and not has_layout)
    )
    rows = dict(itertools.islice(filled, 4 * _FIRST_ROWS))
    if not rows:
        raise InputError(f"{path} is empty.")
    notes = [
        f"Line {line} is above the table, and was skipped: {''.join(rows.pop(line))[:60]!r}"
        for line in (_title_lines(rows, expected) if has_layout else [])
    ]
    top = next(iter(rows.items()))
    check_limit(len(top[1]), MOST_COLUMNS, f"The number of columns in {path}")
    size = max(_FIRST_ROWS, _CELLS_AT_ONCE // len(top[1]))
    rows.update(itertools.islice(filled, size))
    while rows:
        following = dict(itertools.islice(filled, size))
        if not following and expected.may_be_cut_short and len(rows) > 1:
            *_, before, last = rows
            if len(rows[last]) < len(rows[before]):
                del rows[last]
        frame, is_whole = _rectangle(path, rows, top), top[0] in rows and not following
        if not following and _ends_with_totals(frame, is_whole):
            notes.append(f"Line {frame.index[-1]} holds totals, and was skipped")
            frame = frame.iloc[:-1]
        if len(frame):
            # Arrow's strings take a fifth of the memory, and Python's are quicker when few.
            yield Sheet(
                frame if is_whole else frame.astype("string[pyarrow]"), form, delimiter, notes
            )
        rows, notes = following, []


def without_empty_columns(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.loc[:, (frame != "").any()]


def starts_with_header(frame: pd.DataFrame) -> bool:
    """It does, unless it has numbers wherever the rows below do, and these are no numbering."""
    first, body = frame.iloc[0], frame.iloc[1:200].astype(object)

    def numeric(values: pd.Series) -> np.ndarray:
        codes, words = cells.factorize(values.str.replace(",", ""))
        return np.append(~np.isnan(cells.numbers(words)), True)[codes]

    is_number = columns = numeric(first)
    if len(body):
        columns = np.array([numeric(c).mean() > 0.9 and (c != "").any() for _, c in body.items()])
    if not columns.any() or not is_number[columns].all():
        return True
    steps = np.diff(cells.numbers(first[columns].to_numpy()))
    if len(steps) > 1 and steps[0] and (steps == steps[0]).all():  # Such as 0, 1, 2 or years.
        return True
    # Numbers can name columns, such as wavelengths; but a name does not come up again as a value.
    repeating = [c for _, c in body.loc[:, ~columns].items() if c.nunique() < len(body) / 5]
    return bool(repeating) and not any(first[c.name] in c.to_numpy() for c in repeating)


def has_units(body: pd.DataFrame) -> bool:
    """Whether the first row below the header names the units of the columns of numbers."""
    first, below = body.iloc[0].str.strip().to_numpy(), body.iloc[1:200]
    if len(below) < 2:
        return False
    is_word = np.array(
        [
            not re.search(r"^[-+$€£(]*[.,]?\d", c) and c.lower() not in cells.BLANK_WORDS
            for c in first
        ]
    )
    written = [column[column.str.strip() != ""].str.strip() for _, column in below.items()]
    numeric = np.array([len(c) > 0 and c.str.match(r"[-+$€£(]*[.,]?\d").all() for c in written])
    named = is_word & numeric
    is_bracketed = any(re.fullmatch(r"[\[(].*[\])]", cell) for cell in first[named])
    has_numbers = any(first[numeric & ~is_word])
    recurs = any(cell in column.to_numpy() for cell, column in zip(first, written, strict=True))
    is_telling = named.sum() > 1 or is_bracketed or (named.any() and not any(first[~numeric]))
    return bool(is_telling and not has_numbers and not recurs)


def _title_lines(rows: dict[int, list[str]], expected: Expected) -> list[int]:
    lines, names = list(rows)[:_FIRST_ROWS], {name.casefold() for name in expected.names}
    if expected.is_headless:  # A row of full width is then data, however much of it is blank.
        width = np.median([len(rows[line]) for line in lines])
        return list(itertools.takewhile(lambda line: len(rows[line]) < width, lines))
    for position, line in enumerate(lines[:10]):
        cells = [cell.strip().casefold() for cell in rows[line] if cell.strip()]
        is_full = len(cells) >= max(sum(map(bool, rows[other])) for other in lines) - 1
        if is_full and 2 * len(names.intersection(cells)) > min(len(names), len(cells)) > 0:
            return lines[:position]
    filled = np.array([sum(bool(cell.strip()) for cell in rows[line]) for line in lines])
    has_unnamed_index = [not rows[line][0].strip() and all(rows[line][1:]) for line in lines]
    filled += has_unnamed_index
    return lines[: int(np.argmax(filled > np.median(filled) / 2))]


def _rectangle(path: Path, rows: dict[int, list[str]], top: tuple[int, list[str]]) -> pd.DataFrame:
    first_line, first = top
    used = max((i for i, cell in enumerate(first) if cell.strip()), default=0) + 1
    for line, row in rows.items():
        if len(row) != len(first):
            if len(row) < used or "".join(row[len(first) :]).strip():
                raise InputError(
                    f"Line {line} of {path} has {len(row)} cells, "
                    f"but line {first_line} has {len(first)}."
                )
            rows[line] = (row + [""] * len(first))[: len(first)]
    return pd.DataFrame(rows.values(), index=pd.Index(list(rows), name="line"), dtype=object)


def _ends_with_totals(frame: pd.DataFrame, is_whole: bool) -> bool:
    """A row may also just be named "total", so some column must really add up.

    Of a long file only the end is at hand, which the total must then exceed.
    """
    last = [cell.strip() for cell in frame.iloc[-1]]
    is_named = bool(_TOTALS.match(next(filter(None, last), "")))
    if not is_named and not (is_whole and not last[0] and len(frame) > 5):
        return False
    sums = 0
    for _, column in frame.items():
        options = [(c[-1], np.nansum(c[:-1])) for c in (amounts(column, mark) for mark in ".,")]
        if is_whole:
            sums += any(total and np.isclose(rest, total, 1e-3, 0) for total, rest in options)
        else:
            sums += any(abs(total) > abs(rest) for total, rest in options)
    return sums > (0 if is_named else 1)
