"""Reading a column's cells as words, numbers or dates, whatever type they arrive in."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

BLANK_LABELS = ("", "na", "n/a", "nan", "null", "?")
BLANK_WORDS = (*BLANK_LABELS, "#n/a", "<na>", "\\n")

_TRUTH = {"true": "True", "TRUE": "True", "false": "False", "FALSE": "False"}
_ISO_DATE = r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}(?:[ T].*)?"
_NUMERIC_DATE = r"(\d{1,2})[-/.](\d{1,2})[-/.](?:\d{4}|\d{2})(?:[ T].*)?"
_WORDED_DATE = (
    r"(?i)(?:\d{1,2}[- .]+)?(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
    r"[- .,]+(?:\d{1,2},? +)?(?:\d{4}|\d{2})(?: .*)?"
)


def word(value: object) -> str:
    """One spelling for a value, so that 3, 3.0 and " 3" are the same category."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    text = str(value).strip()
    return text[:-2] if text.endswith(".0") and text[:-2].isdecimal() else _TRUTH.get(text, text)


def loosely(spelling: str) -> str:
    """What stays the same however a file writes a level, such as 10% or 2,50, or a label."""
    bare = spelling.strip("$€£¥% ").replace(",", ".").rstrip(".")
    return repr(float(bare)) if re.fullmatch(r"-?\d{1,15}(\.\d+)?", bare) else bare


def text(value: object) -> str:
    """A cell may hold a list of words."""
    return " ".join(map(str, value)) if isinstance(value, list | tuple | np.ndarray) else str(value)


def factorize(cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's position among the column's distinct words (-1 if blank), and those words."""
    try:
        codes, values = pd.factorize(cells)
    except TypeError:  # Lists and the like cannot be hashed.
        codes, values = pd.factorize(cells.map(text))
    spelled = [None if (w := word(v)).lower() in BLANK_WORDS else w for v in values.tolist()]
    merged, words = pd.factorize(np.array(spelled, dtype=object))
    return np.append(merged, -1)[codes], words


def is_numeric(cells: pd.Series) -> bool:
    return cells.dtype.kind in "biuf"


def numbers(words: np.ndarray) -> np.ndarray:
    """The words as floats, and NaN for those that are not numbers."""
    words = np.where(words == "True", "1", np.where(words == "False", "0", words))
    return np.asarray(pd.to_numeric(words, errors="coerce"), dtype=np.float64)


def has_fractions(values: np.ndarray) -> bool:
    return bool((np.abs(np.modf(values)[0]) > 0).any())


def are_codes(words: np.ndarray) -> bool:
    """Whether digits are written as names, such as 007, and not as amounts.

    Among fractions, or alone among shorter numbers, a leading zero is only a slip.
    """
    words = words[:1000]
    padded = [word for word in words if re.fullmatch(r"0\d+", word)]
    if not padded or has_fractions(numbers(words)):
        return False
    return len(padded) > 1 or all(len(word) >= len(padded[0]) for word in words if word.isdecimal())


def look_like_dates(words: np.ndarray) -> np.ndarray:
    text = pd.Series(words, dtype=object).str
    patterns = (_ISO_DATE, _NUMERIC_DATE, _WORDED_DATE)
    return np.any([text.fullmatch(pattern).to_numpy(bool) for pattern in patterns], axis=0)


def date_orders(words: np.ndarray) -> set[str]:
    """Which of day-first and month-first fit; empty if no date depends on that."""
    parts = pd.Series(words, dtype=object).str.extract(f"^{_NUMERIC_DATE}$").dropna().astype(int)
    if parts.empty:
        return set()
    months = {"dmy": parts[1], "mdy": parts[0]}
    return {order for order, month in months.items() if month.max() <= 12} or set(months)


def days(words: np.ndarray, day_first: bool) -> np.ndarray:
    """The words as days since 1970 in UTC, and NaN for those that are not dates."""
    text = pd.Series(words, dtype=object)
    year_first = text.str.fullmatch(_ISO_DATE).to_numpy(bool)
    result = np.full(len(words), np.nan)
    for chosen, first in ((year_first, False), (~year_first & look_like_dates(words), day_first)):
        dates = pd.to_datetime(
            text[chosen], format="mixed", dayfirst=first, errors="coerce", utc=True
        )
        result[chosen] = days_since_1970(dates)
    return result


def days_since_1970(dates: pd.Series) -> np.ndarray:
    elapsed = pd.to_datetime(dates, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
    return (elapsed / pd.Timedelta(days=1)).to_numpy(np.float64, na_value=np.nan)


def row_name(cells: pd.Series, position: int) -> str:
    """A row as the user would look it up: readers index their tables by line number."""
    return f"{cells.index.name or 'row'} {cells.index[position]}"


def find_column(name: str, names: Sequence[str]) -> int | None:
    """A column's position: by its exact name, or else whatever its case and outer spaces."""
    for key in (str, lambda text: text.strip().casefold()):
        if matches := [i for i, other in enumerate(names) if key(other) == key(name)]:
            return matches[0]
    return None


def name_of(column: pd.Series) -> str | None:
    return column.name if isinstance(column.name, str) else None
