"""Taking back the labels that `suggest` asked for."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from layerwise.cli.files import about
from layerwise.cli.telling import tell
from layerwise.cli.writing import as_typed
from layerwise.data.cells import BLANK_WORDS, find_column, look_like_dates, word
from layerwise.errors import InputError, listing, warn
from layerwise.readers.inputs import Data
from layerwise.readers.notation import amounts, plain_numbers
from layerwise.readers.sheets import Expected, read_sheet
from layerwise.readers.tabular import clean_labels
from layerwise.targets.labels import are_quantities


def add_labels(data: Data, paths: Sequence[Path], name: str | None) -> None:
    """Labels from these files take the place of the data's own, the last file's first."""
    if not paths:
        return
    labels = pd.Series(np.nan, range(len(data.cells)), object, name or "label")
    if data.y is not None:
        labels.iloc[data.readable] = data.y.to_numpy(object)
    own = labels.dropna()
    known = set() if own.is_unique or are_quantities(own) else set(own.map(word))
    for path in paths:
        with about(path):
            cells = read_sheet(path, Expected()).frame
            given = cells.iloc[1:].set_axis(cells.iloc[0].str.strip(), axis=1)
            given = given.map(as_typed)
            places = (find_column(option, list(given)) for option in (name or "label", "label"))
            if (place := next((p for p in places if p is not None), None)) is None:
                raise InputError(f"There is no column {name or 'label'!r}; name it with --target.")
            found = clean_labels(given.iloc[:, place]).dropna()
            if found.empty:
                raise InputError(f"The column {given.columns[place]!r} is still blank.")
            if data.y is not None and data.y.dtype.kind in "biuf":
                labels = labels.map(word, na_action="ignore").astype(object)
            keys = given.drop(columns=found.name).loc[found.index]
            labels.iloc[_rows_named(keys, data, path.parent)] = found.to_numpy()
        tell(f"Read {len(found):,} labels from {path}")
        if len(known) > 1 and (new := set(found.map(word)) - known):
            warn(f"{path} has labels that the data lacks: {listing(map(repr, sorted(new)))}.")
    data.y = labels.iloc[data.readable]
    if data.numeric_y is not None:
        data.numeric_y = (
            plain_numbers(data.y.fillna("").to_frame(), ",", data.layout.decimal, None)[0]
            .iloc[:, 0]
            .mask(data.y.isna())
        )


def _rows_named(given: pd.DataFrame, data: Data, folder: Path) -> np.ndarray:
    """By a file's path, by an ID that has come through whole, or else by position."""
    own = data.cells.reset_index(drop=True)
    if isinstance(data.X, pd.Series) and not data.key:
        own = own.assign(text=data.X.to_numpy())

    def cells(frame: pd.DataFrame, name: str) -> pd.Series:
        return frame.iloc[:, find_column(name, list(frame))].astype(object).str.strip()

    def found(known: pd.Series, wanted: pd.Series) -> pd.Series:
        known = known[~known.duplicated(keep=False)]
        return wanted.map(pd.Series(known.index, known))

    shared = [name for name in own if find_column(name, list(given)) is not None]
    if data.key and data.key in shared:
        key, known = data.key, cells(own, data.key).map(os.path.realpath)
        wanted = cells(given, key).str.replace("\\", "/")
        rows = found(known, wanted.map(os.path.realpath))
        rows = rows.fillna(found(known, wanted.map(lambda cell: os.path.realpath(folder / cell))))
    elif (position := position_column(own)) in given:
        key = position
        rows = found(pd.Series(range(1, len(own) + 1)).astype(str), cells(given, position))
        if data.layout.id_column and find_column(data.layout.id_column, shared) is not None:
            by_id = found(*(cells(frame, data.layout.id_column) for frame in (own, given)))
            rows = by_id if by_id.notna().all() else rows
    elif shared:
        key = data.layout.id_column or shared[0]
        rows = found(cells(own, key), cells(given, key))
    else:
        raise InputError(f"A column must say which row each label is for: {data.key or 'row'!r}.")
    if rows.isna().any():
        line = rows.index[rows.isna()][0]
        raise InputError(
            f"Line {line} is for {key} {cells(given, key)[line]!r}, "
            "but the data has no such row, or several."
        )
    for name in [] if data.key else shared:
        if _differ(cells(own, name).iloc[rows], cells(given, name)).mean() > 0.2:
            raise InputError(f"Its rows no longer match the data's, in column {name!r}.")
    return rows.to_numpy(int)


def _differ(first: pd.Series, second: pd.Series) -> np.ndarray:
    """Allowing for a spreadsheet, which rounds numbers and respells dates and blanks."""
    sides = [side.str.lower().to_numpy(object) for side in (first, second)]
    numbers = [np.fmax(amounts(side, "."), amounts(side, ",")) for side in sides]
    is_number = np.isfinite(numbers[0]) & np.isfinite(numbers[1])
    digits = [[re.sub(r"\D", "", cell).strip("0")[:3] for cell in side] for side in sides]
    is_rewritten = look_like_dates(sides[0]) | np.isin(sides[0], BLANK_WORDS)
    is_near = np.isclose(numbers[0], numbers[1], 0.02, 0) | (np.array(digits[0]) == digits[1])
    return ~np.where(is_number, is_near, (sides[0] == sides[1]) | is_rewritten)


def position_column(cells: pd.DataFrame) -> str:
    return "row" if "row" not in cells else "row_number"
