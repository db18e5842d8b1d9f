"""Numbers as files write them: decimal commas, thousands separators, currency and percent signs."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from layerwise.data import cells
from layerwise.errors import InputError

_SIGNS = re.compile(r"\s*[$€£¥%]\s*|(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
_WRITTEN = {
    ".": re.compile(r"[-+]?(?:[1-9]\d{0,2}(?:,\d{3})+|\d*)(?:\.\d*)?(?:[eE][-+]?\d+)?"),
    ",": re.compile(r"[-+]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d*)(?:,\d*)?(?:[eE][-+]?\d+)?"),
}
_SURVEYED_WORDS = 2000


class _Evidence(NamedTuple):
    marks: set[str]  # Decimal marks that some cell proves.
    unclear: str  # A cell, if any, that reads differently under each mark.


def plain_numbers(
    frame: pd.DataFrame,
    delimiter: str,
    decimal: str | None,
    usual: str | None,
    known: Collection[str] = (),
) -> tuple[pd.DataFrame, str | None]:
    """The table with its numbers rewritten as Python reads them, and its decimal mark if known.

    `decimal` is the user's word. `usual` is the mark of a file like this one, and settles a doubt.
    The `known` columns are numbers, however few of their cells show it.
    """
    samples = {name: _sample(column) for name, column in frame.items()}
    numeric = {
        name: found for name, words in samples.items() if (found := _survey(words, name in known))
    }
    proven = {mark for evidence in numeric.values() for mark in evidence.marks}
    in_file = decimal or (proven.pop() if len(proven) == 1 else usual)
    frame = frame.copy(deep=False)
    for name, (marks, unclear) in numeric.items():
        mark = decimal or (next(iter(marks)) if len(marks) == 1 else in_file)
        if not (decimal or marks) and delimiter == "," and "," not in unclear:
            mark = "."  # Among commas, a quoted "1,2" elsewhere is as likely a list as a number.
        if unclear and not mark and (delimiter == ";" or (delimiter == "\t" and "," in unclear)):
            raise InputError(
                f"In column {name!r}, {unclear!r} could have a decimal mark or a thousands "
                "separator: say which mark is decimal with --decimal . or --decimal ,"
            )
        if mark != "," and (values := _measurements(frame[name], samples[name])) is not None:
            frame[name] = values
            continue
        codes, words = pd.factorize(frame[name].to_numpy(object))
        if mark == "," or re.search(r"[^\d.eE+\-]", "".join(words)):
            frame[name] = _plain(words, mark or ".")[codes]
    return frame, in_file


def _sample(column: pd.Series) -> np.ndarray:
    column = column[column != ""] if column.dtype != object else column
    step = max(1, len(column) // (10 * _SURVEYED_WORDS))
    return pd.unique(column.iloc[::step].to_numpy(object))


def _measurements(column: pd.Series, sample: np.ndarray) -> np.ndarray | None:
    """A long column of plain fractions as floats, which spares looking at each of its cells."""
    if len(sample) < _SURVEYED_WORDS or "." not in "".join(sample):
        return None
    try:
        return (
            column.mask(column == "")
            .astype("string[pyarrow]")
            .astype("float64[pyarrow]")
            .to_numpy(float, na_value=np.nan)
        )
    except ValueError:
        return None


def amounts(words: Iterable[str], mark: str) -> np.ndarray:
    return cells.numbers(_plain(words, mark))


def _survey(words: np.ndarray, is_known: bool) -> _Evidence | None:
    """`None` unless most of the words are numbers."""
    sample = [w for w in map(_bare, words[:_SURVEYED_WORDS]) if w.lower() not in cells.BLANK_WORDS]
    fits = {w: [mark for mark, form in _WRITTEN.items() if form.fullmatch(w)] for w in sample}
    if sum(map(bool, fits.values())) <= 2 / 3 * len(fits) * (not is_known):
        return None
    unclear = (word for word, marks in fits.items() if len(marks) == 2 and re.search("[.,]", word))
    return _Evidence({marks[0] for marks in fits.values() if len(marks) == 1}, next(unclear, ""))


def _bare(word: str) -> str:
    word = (
        _SIGNS.sub("", word if word.isascii() else unicodedata.normalize("NFKC", word))
        .strip()
        .replace("\u2212", "-")
    )
    return f"-{word[1:-1]}" if word[:1] + word[-1:] == "()" else word


def _plain(words: Iterable[str], mark: str) -> np.ndarray:
    def rewrite(word: str) -> str:
        if not (bare := _bare(word)) or not _WRITTEN[mark].fullmatch(bare):
            return word
        return bare.replace(".", "").replace(",", ".") if mark == "," else bare.replace(",", "")

    return np.array(list(map(rewrite, words)), dtype=object)
