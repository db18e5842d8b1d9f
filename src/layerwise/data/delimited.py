"""CSV and TSV files, as people save them, to a table of text indexed by line number."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

import clevercsv
import numpy as np
import pandas as pd

from layerwise.data import cells
from layerwise.data.decoding import read_text
from layerwise.data.notation import amounts
from layerwise.errors import InputError

_SNIFFED_LINES, _SNIFFED_CHARACTERS = 60, 20_000
_TOTALS = ("total", "totals", "grand total", "sum")


@dataclass(frozen=True)
class Sheet:
    frame: pd.DataFrame  # Any header is still its first row.
    encoding: str
    delimiter: str
    notes: list[str]


def read_delimited(
    path: Path, encoding: str | None = None, may_be_cut_short: bool = False
) -> Sheet:
    """With `may_be_cut_short`, as a log may be, a last row with too few cells is left out."""
    text, encoding = read_text(path, encoding)
    lines = text[:_SNIFFED_CHARACTERS].splitlines()[:_SNIFFED_LINES]
    prefix = "\n".join(line for line in lines if line.strip())
    dialect = clevercsv.Sniffer().sniff(prefix, delimiters=",;\t") if prefix else None
    delimiter = (dialect and dialect.delimiter) or ("\t" if path.suffix.lower() == ".tsv" else ",")
    rows = _rows(path, text, delimiter)
    if not rows:
        raise InputError(f"{path} is empty.")
    notes = [
        f"Line {line} is above the table, and was skipped: {''.join(rows.pop(line))[:60]!r}"
        for line in _title_lines(rows)
    ]
    *earlier, last = rows
    if may_be_cut_short and earlier and len(rows[last]) < len(rows[earlier[-1]]):
        del rows[last]
    frame = _rectangle(path, rows)
    if _ends_with_totals(frame):
        notes.append(f"Line {frame.index[-1]} holds totals, and was skipped")
        frame = frame.iloc[:-1]
    return Sheet(frame, encoding, delimiter, notes)


def starts_with_header(frame: pd.DataFrame) -> bool:
    """It does, unless it has numbers wherever the rows below do, and these are no numbering."""
    first, body = frame.iloc[0], frame.iloc[1:200]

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


def _rows(path: Path, text: str, delimiter: str) -> dict[int, list[str]]:
    """The rows that are not empty, by the line that they start on."""
    file = io.StringIO(text, newline="")
    reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, line = {}, 1
    try:
        for row in reader:
            if "".join(row).strip():
                rows[line] = row
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path} has a stray or open quote, or a huge cell, from line {line} ({error})."
        ) from None
    return rows


def _title_lines(rows: dict[int, list[str]]) -> list[int]:
    lines = list(rows)[:_SNIFFED_LINES]
    filled = np.array([sum(bool(cell.strip()) for cell in rows[line]) for line in lines])
    filled += [
        not rows[line][0].strip() and all(rows[line][1:]) for line in lines
    ]  # An unnamed index.
    return lines[: int(np.argmax(filled > np.median(filled) / 2))]


def _rectangle(path: Path, rows: dict[int, list[str]]) -> pd.DataFrame:
    first_line, first = next(iter(rows.items()))
    used = max(i for i, cell in enumerate(first) if cell.strip()) + 1
    for line, row in rows.items():
        if len(row) < used or "".join(row[len(first) :]).strip():
            raise InputError(
                f"Line {line} of {path} has {len(row)} cells, "
                f"but line {first_line} has {len(first)}."
            )
    lines = pd.Index(list(rows), name="line")
    frame = pd.DataFrame(rows.values(), index=lines, dtype=object).fillna("")
    return frame.loc[:, (frame != "").any()]


def _ends_with_totals(frame: pd.DataFrame) -> bool:
    """A row may also just be named "total", so some column must really add up."""
    name = next(cell for cell in frame.iloc[-1] if cell.strip())
    if name.strip().lower().rstrip(":") not in _TOTALS:
        return False
    columns = (amounts(column, mark) for _, column in frame.items() for mark in ".,")
    return any(c[-1] and np.isclose(np.nansum(c[:-1]), c[-1], rtol=1e-3, atol=0) for c in columns)
