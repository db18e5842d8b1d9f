"""Numbers as files write them: decimal commas, thousands separators, currency and percent signs."""

import re

import numpy as np
import pandas as pd

from layerwise.data import cells
from layerwise.errors import InputError

_DECORATION = re.compile(r"[$€£¥%\s'\u2019]")
_WRITTEN = {
    ".": re.compile(r"[-+]?(?:[1-9]\d{0,2}(?:,\d{3})+|\d*)(?:\.\d*)?(?:[eE][-+]?\d+)?"),
    ",": re.compile(r"[-+]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d*)(?:,\d*)?(?:[eE][-+]?\d+)?"),
}
_SURVEYED_WORDS = 2000


def plain_numbers(frame: pd.DataFrame, delimiter: str, decimal: str | None) -> pd.DataFrame:
    """The table with its numeric columns rewritten as Python reads them."""
    columns: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    marks: dict[str, set[str]] = {}
    unclear: dict[str, str] = {}
    for name, column in frame.items():
        codes, words = pd.factorize(column.to_numpy())
        sample = [
            _bare(word)
            for word in words[:_SURVEYED_WORDS]
            if word.strip().lower() not in cells.BLANK_WORDS
        ]
        fits = [
            {mark for mark, pattern in _WRITTEN.items() if word and pattern.fullmatch(word)}
            for word in sample
        ]
        if sum(map(bool, fits)) > 2 / 3 * len(fits):
            columns[name] = codes, words
            marks[name] = set().union(*(fit for fit in fits if len(fit) == 1))
            unclear[name] = next(
                (
                    w
                    for w, fit in zip(sample, fits, strict=True)
                    if len(fit) == 2 and re.search("[.,]", w)
                ),
                "",
            )
    in_file = set().union(*marks.values())
    frame = frame.copy()
    for name, (codes, words) in columns.items():
        found = marks[name] or in_file
        mark = decimal or (next(iter(found)) if len(found) == 1 else ".")
        is_open = not decimal and len(found) != 1 and unclear[name]
        if is_open and (delimiter == ";" or (delimiter == "\t" and "," in unclear[name])):
            raise InputError(
                f"In column {name!r}, {unclear[name]!r} could have a decimal mark or a thousands "
                "separator: say which mark is decimal with --decimal . or --decimal ,"
            )
        if mark == "," or re.search(r"[^\d.eE+\-\0]", "\0".join(words)):
            frame[name] = np.array([_plain(word, mark) for word in words], dtype=object)[codes]
    return frame


def _bare(word: str) -> str:
    word = _DECORATION.sub("", word).replace("\u2212", "-")
    return f"-{word[1:-1]}" if word[:1] + word[-1:] == "()" else word


def _plain(word: str, mark: str) -> str:
    if not (bare := _bare(word)) or not _WRITTEN[mark].fullmatch(bare):
        return word
    return bare.replace(".", "").replace(",", ".") if mark == "," else bare.replace(",", "")
