"""A table's sheets as rows, labels and keys."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from layerwise.data.cells import BLANK_LABELS, date_orders, days, factorize, find_column, word
from layerwise.errors import InputError, listing
from layerwise.readers.inputs import Data, Options
from layerwise.readers.media import kind_of_file
from layerwise.readers.notation import plain_numbers
from layerwise.readers.sheets import (
    Expected,
    Sheet,
    has_units,
    read_sheet,
    sheets,
    starts_with_header,
    without_empty_columns,
)
from layerwise.readers.typed import HEADED_SUFFIXES


def clean_labels(column: pd.Series) -> pd.Series:
    """Blanks become NaN, and "1.0" joins "1" if both occur."""
    column = column.astype(object).str.strip()
    spellings = set(column.unique())
    column = column.map(
        {cell: word(cell) if word(cell) in spellings else cell for cell in spellings}
    )
    return column.mask(column.str.lower().isin(BLANK_LABELS))


def read_table(path: Path, options: Options, whole: bool) -> Iterator[Data]:
    like, dialect = options.like, options.dialect
    names = [*like.names, *filter(None, [options.target])]
    expected = Expected(dialect.encoding, names, not like.has_header and dialect.header is not True)

    @functools.cache
    def order_in_file(position: int) -> str | None:
        """One part's dates may settle those of all the others."""
        for sheet in sheets(path, expected):
            if len(orders := date_orders(factorize(sheet.frame.iloc[:, position])[1])) == 1:
                return orders.pop()
        return None

    parts = [read_sheet(path, expected)] if whole else sheets(path, expected)
    for number, sheet in enumerate(parts):
        data = _table_data(path, sheet, options, is_first=not number)
        is_part = not whole and sheet.frame.dtypes.iloc[0] != np.dtype(object)
        settles_dates = isinstance(data.X, pd.DataFrame) and (is_part or dialect.dates)
        for name in list(data.X) if settles_dates else ():
            if date_orders(factorize(data.X[name].iloc[:: max(1, len(data.X) // 200)])[1]):
                order = dialect.dates or order_in_file(data.layout.names.index(name))
                data.X[name] = _year_first(data.X[name], order) if order else data.X[name]
        options = dataclasses.replace(options, like=data.layout)
        yield data


def _year_first(dates: pd.Series, order: str) -> pd.Series:
    codes, words = factorize(dates)
    found = pd.to_datetime(days(words, order == "dmy"), unit="D").round("s")
    return pd.Series(
        np.append(np.where(found.isna(), words, found.astype(str)), "")[codes], dates.index
    )


def _table_data(path: Path, sheet: Sheet, options: Options, is_first: bool) -> Data:
    dialect, like, notes = options.dialect, options.like, sheet.notes
    if is_first:
        frame, has_header = _named(path, sheet.frame, options)
        notes = [f"Read {path} as {sheet.form}", *notes]
        if has_header and has_units(frame):
            notes.append(f"Line {frame.index[0]} gives units, and was skipped")
            frame = frame.iloc[1:]
    else:
        frame = sheet.frame.iloc[:, : len(like.names)].set_axis(like.names, axis=1)
        has_header = like.has_header
    names = tuple(frame)
    frame = frame.drop(
        columns=[n for n in names if n.startswith("Unnamed: ") and (frame[n] == "").all()]
    )
    usual = like.decimal if like.delimiter == sheet.delimiter else None
    X, decimal = plain_numbers(frame, sheet.delimiter, dialect.decimal, usual, like.numeric)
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
    data.layout = dataclasses.replace(
        like,
        names=names,
        has_header=has_header,
        delimiter=sheet.delimiter,
        decimal=decimal,
        path_column=data.key,
    )
    return data


def _named(path: Path, frame: pd.DataFrame, options: Options) -> tuple[pd.DataFrame, bool]:
    """The rows under their columns' names, and whether the file gave these."""
    first, like = [cell.strip() for cell in frame.iloc[0]], options.like
    has_header = path.suffix.lower() in HEADED_SUFFIXES or options.dialect.header
    if has_header is None:
        known = options.target in first or 2 * len(set(first) & set(like.names)) > len(first)
        has_header = known or (like.has_header and starts_with_header(without_empty_columns(frame)))
    if has_header:
        names, frame = [cell or f"Unnamed: {i}" for i, cell in enumerate(first)], frame.iloc[1:]
    else:  # The columns of training in their order, with or without the target; else numbered.
        features = [
            name for name in like.names if name.casefold() != (options.target or "").casefold()
        ]
        # Empty columns at the end are stray separators, unless the rows are too few to tell.
        whole, used = len(first), 1 + int(without_empty_columns(frame).columns[-1])
        widths = (used, whole) if len(frame) > 4 else (whole, used)
        matches = (n for width in widths for n in (list(like.names), features) if len(n) == width)
        names = next(matches, [f"column{i + 1}" for i in range(min(widths))])
        frame = frame.iloc[:, : len(names)]
    if frame.empty:
        raise InputError(f"{path} has a header but no rows.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{path} has several columns named {repeated[0]!r}: rename them.")
    return frame.set_axis(names, axis=1), has_header


def _lists_files(column: pd.Series, folder: Path, kind: str) -> bool:
    """A table of measurements may name files that are nowhere at hand."""
    names = [cell for cell in column.iloc[:20] if kind_of_file(str(cell).strip())]
    if 2 * len(names) <= len(column.iloc[:20]):
        return False
    return kind in ("image", "audio") or any(_located(name, folder).is_file() for name in names)


def _located(cell: str, folder: Path) -> Path:
    """Beside the table, or else from the working folder."""
    path = Path(cell.strip().replace("\\", "/"))
    return path if path.exists() and not (folder / path).exists() else folder / path
