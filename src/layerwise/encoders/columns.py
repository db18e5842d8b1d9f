"""A table's columns: guessing the type of each, and turning its cells into numbers."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from layerwise.data.cells import (
    are_codes,
    date_orders,
    days,
    days_since_1970,
    factorize,
    has_fractions,
    is_numeric,
    look_like_dates,
    loosely,
    numbers,
    row_name,
    word,
)
from layerwise.encoders.words import words_in
from layerwise.errors import InputError, check_choice, listing, warn
from layerwise.records import saved

DATE_TYPES = ("date", "date-dmy", "date-mdy")
UNUSED_TYPES = ("id", "group", "text", "drop", "empty")
TYPES = ("number", "category", *DATE_TYPES, "id", "group", "text", "drop")

OTHER = "(other)"  # The level that stands for those too rare to be kept.
MOST_LEVELS = 256
_FEW_LEVELS = 32  # Up to this many, even a level that was seen once is kept.
_FEWEST_GROUPS = 12
_PERIODS = {"year": 365.2425, "week": 7.0, "day": 1.0}
_ID_NAME = re.compile(
    r"(?i:^(?:id|index|key|row|no\.?|#|(?:row|record|serial)[ _]?(?:no|number)|unnamed: 0|)$"
    r"|[ _.-](?:id|key)$|^id[ _.-]|(?:uuid|guid)(?![a-z]))|[a-z](?:Id|ID)$"
)
_QUANTITY_NAME = re.compile(r"(?i)year|month|week|day|hour|time|step|age|^[txyz]\d*$")


@saved
@dataclass(frozen=True)
class Column:
    name: str
    type: str
    # A category's levels; for numbers and dates, the stray words that count as blanks.
    words: tuple[str, ...] = ()

    @property
    def parts(self) -> list[str]:
        """The names of the numbers that `numbers` gives."""
        if self.type not in DATE_TYPES:
            return [self.name]
        waves = [f"{self.name} ({wave} {period})" for period in _PERIODS for wave in ("sin", "cos")]
        return [self.name, *waves]

    def numbers(self, cells: pd.Series) -> np.ndarray:
        """`(rows, parts)` floats with NaN for blanks."""
        values = self._values(cells)
        if (infinite := np.isinf(values)).any():
            where = row_name(cells, int(infinite.argmax()))
            raise InputError(
                f"Column {self.name!r} holds infinity in {where}: blank or replace it."
            )
        if self.type not in DATE_TYPES:
            return values[:, None]
        angles = [2 * np.pi * (values % period) / period for period in _PERIODS.values()]
        return np.column_stack([values, *(wave(a) for a in angles for wave in (np.sin, np.cos))])

    def codes(self, cells: pd.Series) -> np.ndarray:
        """Each cell's level: -1 if it is blank, -2 if it is unknown and no level is `OTHER`."""
        codes, words = factorize(cells)
        positions = {level: position for position, level in enumerate(self.words)}
        unknown = positions.get(OTHER, -2)
        if any(word not in positions for word in words):
            loose = {loosely(level): position for level, position in positions.items()}
            positions |= {w: loose.get(loosely(w), unknown) for w in words if w not in positions}
        return np.array([*map(positions.get, words), -1])[codes]

    def filled(self, cells: pd.Series, guesses: np.ndarray) -> pd.Series:
        """The cells with these guesses in their blanks, in their own type where that can be."""
        is_category = self.type == "category"
        blank = self.codes(cells) == -1 if is_category else np.isnan(self._values(cells))
        if not blank.any():
            return cells
        if self.type == "number":
            if cells.dtype.kind in "iu":
                return cells.mask(blank, np.rint(guesses))
            return pd.Series(np.where(blank, guesses, self._values(cells)), cells.index)
        if is_category:
            spelled = {word(value): value for value in cells.dropna().unique()}
            guesses = np.array([spelled.get(guess, guess) for guess in guesses], dtype=object)
        return cells.astype(object).mask(blank, pd.Series(guesses, cells.index)).infer_objects()

    def _values(self, cells: pd.Series) -> np.ndarray:
        if self.type == "number" and is_numeric(cells):
            return cells.to_numpy(np.float64, na_value=np.nan)
        if cells.dtype.kind == "m":
            return cells.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
        if self.type != "number" and cells.dtype.kind == "M":
            return days_since_1970(cells)
        codes, words = factorize(cells)
        values = _parse(self.name, self.type, words)
        for position in np.flatnonzero(np.isnan(values)):
            if words[position] not in self.words:
                where = row_name(cells, int((codes == position).argmax()))
                raise InputError(
                    f"Column {self.name!r} holds {words[position]!r} in {where}, "
                    f"which is not a {self.type.partition('-')[0]}."
                )
        return np.append(values, np.nan)[codes]


def learn_column(name: str, cells: pd.Series, type: str | None, may_be_id: bool) -> Column:
    """The column as the user typed it, or else as its cells suggest."""
    if type is not None:
        check_choice(f"The type of column {name!r}", type, TYPES)
    if type in UNUSED_TYPES:
        return Column(name, type)
    if cells.dtype.kind == "c":
        raise InputError(f"Complex data not supported: column {name!r}.")
    if cells.dtype.kind == "M" and type != "category":
        return Column(name, "date")
    if cells.dtype.kind == "m" and type != "category":
        return Column(name, "number")
    if is_numeric(cells) and type in (None, "number"):
        values = cells.to_numpy(np.float64, na_value=np.nan)
        return Column(name, type or _numeric_type(name, values[~np.isnan(values)], may_be_id))
    codes, words = factorize(cells)
    counts = np.bincount(codes[codes >= 0], minlength=len(words))
    if type is None:
        declared = isinstance(cells.dtype, pd.CategoricalDtype)
        type = "category" if declared else _guess(name, words, counts, may_be_id)
    if type in UNUSED_TYPES:
        return Column(name, type)
    if type == "category":
        return _category(name, words, counts)
    if type == "date" and len(orders := date_orders(words)) == 1:
        type = f"date-{orders.pop()}"
    stray = tuple(words[np.isnan(_parse(name, type, words))])
    if stray:
        warn(
            f"Column {name!r} holds {type.partition('-')[0]}s, but also "
            f"{listing(map(repr, stray), 3)}, read as blank. "
            f"Give it the type 'category' if its values are categories."
        )
    return Column(name, type, stray)


def guess_group(table: pd.DataFrame, names: list[str], types: dict[int, str]) -> dict[int, str]:
    """The first column that is named as an ID, and has many values that each come several times.

    With few values, a column such as `type_id` is a category. A `NO` or a `key` that repeats is
    sooner a gas or a piece of music's than a row's number.
    """
    for position, name in enumerate(names):
        if position not in types and _ID_NAME.search(name) and name.lower() not in ("no", "key"):
            codes, words = factorize(table.iloc[:, position])
            repeats = _FEWEST_GROUPS <= len(words) <= 0.9 * (codes >= 0).sum()
            if repeats and not has_fractions(numbers(words)):
                return {position: "group"}
    return {}


def _parse(name: str, type: str, words: np.ndarray) -> np.ndarray:
    if type == "number":
        return numbers(words)
    orders = date_orders(words)
    if len(orders) == 2 and type == "date":
        raise InputError(
            f"The dates in column {name!r}, such as {words[0]!r}, could be day first or month "
            f"first: say which with --dates dmy or mdy, or with the type 'date-dmy' or 'date-mdy'."
        )
    return days(words, orders == {"dmy"} if len(orders) == 1 else type == "date-dmy")


def _guess(name: str, words: np.ndarray, counts: np.ndarray, may_be_id: bool) -> str:
    if not len(words):
        return "empty"
    values = numbers(words)
    if not are_codes(words) and _nearly_all(~np.isnan(values), counts):
        parsed = ~np.isnan(values)
        return _numeric_type(name, np.repeat(values[parsed], counts[parsed]), may_be_id)
    if _nearly_all(look_like_dates(words[:1000]), counts[:1000]):
        return "date"
    distinct = len(words) / counts.sum()
    named_id = bool(_ID_NAME.search(name))
    sizes = [len(w.split()) if w.isascii() or " " in w else len(words_in(w)) for w in words[:1000]]
    is_many, is_varied = len(words) > 20, distinct > (0.5 if len(words) > 20 else 0.9)
    if (is_many or is_varied) and np.median(sizes) > (1 if is_many and is_varied else 4):
        return "id" if named_id and distinct > 0.9 else "text"
    return "id" if may_be_id and distinct > 0.9 and (named_id or len(words) > 20) else "category"


def _nearly_all(fits: np.ndarray, counts: np.ndarray) -> bool:
    """A few stray words do not make a column of numbers or dates one of categories."""
    strays = counts[~fits].sum()
    few = strays <= max(1, 0.1 * counts.sum()) or ((~fits).sum() <= 2 and fits.sum() > 20)
    return bool(fits.all() or (few and fits.sum() > 2 * (~fits).sum()))


def _numeric_type(name: str, values: np.ndarray, may_be_id: bool) -> str:
    if not len(values):
        return "empty"
    if not may_be_id or len(values) < 5 or has_fractions(values):
        return "number"
    distinct = np.unique(values)
    if len(distinct) <= 0.9 * len(values):
        return "number"
    counts_rows = len(distinct) > 20 and distinct[-1] - distinct[0] == len(distinct) - 1
    is_id = _ID_NAME.search(name) or (counts_rows and not _QUANTITY_NAME.search(name))
    return "id" if is_id else "number"


def _category(name: str, words: np.ndarray, counts: np.ndarray) -> Column:
    order = np.lexsort((words.astype(str), -counts))[:MOST_LEVELS]
    kept = order if len(words) <= _FEW_LEVELS else order[counts[order] >= 3]
    levels = {*words[kept], *[OTHER] * (len(kept) < len(words))}
    return Column(name, "category", tuple(sorted(levels))) if len(kept) else Column(name, "drop")
