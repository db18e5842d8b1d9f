"""CSV and TSV files, as people save them, to a table of text indexed by line number."""

import csv
import io
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer
import clevercsv
import numpy as np
import pandas as pd

from layerwise.data import cells
from layerwise.errors import InputError

_SNIFFED_LINES = 60
_TOTALS = ("total", "totals", "grand total", "sum")


@dataclass(frozen=True)
class Sheet:
    frame: pd.DataFrame
    encoding: str
    delimiter: str
    has_header: bool
    notes: list[str]


def read_delimited(path: Path, encoding: str | None = None) -> Sheet:
    """With no header, columns are named `column1`, `column2` and so on."""
    decoded = charset_normalizer.from_bytes(
        path.read_bytes(), cp_isolation=[encoding] if encoding else ["utf_8", "utf_16", "cp1252"]
    ).best()
    if decoded is None:
        raise InputError(
            f"{path} is not a text file in {encoding or 'UTF-8, UTF-16 or Windows-1252'}: "
            "save it as CSV, or name its encoding with --encoding."
        )
    text = str(decoded)
    prefix = "\n".join(
        line for line in text[:100_000].splitlines()[:_SNIFFED_LINES] if line.strip()
    )
    dialect = clevercsv.Sniffer().sniff(prefix, delimiters=",;\t") if prefix else None
    delimiter = (dialect and dialect.delimiter) or ("\t" if path.suffix.lower() == ".tsv" else ",")
    rows = _rows(path, text, delimiter)
    if not rows:
        raise InputError(f"{path} is empty.")
    notes = _trim(rows)
    frame = _rectangle(path, rows)
    if has_header := _is_header(frame.iloc[0], frame.iloc[1:200]):
        names = [cell.strip() or f"Unnamed: {i}" for i, cell in enumerate(frame.iloc[0])]
        frame = frame.iloc[1:]
    else:
        names = [f"column{i + 1}" for i in range(frame.shape[1])]
        notes.append(f"No header was found, so the columns are column1 to {names[-1]}")
    if frame.empty:
        raise InputError(f"{path} has a header but no rows.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{path} has several columns named {repeated[0]!r}: give each its own name."
        )
    return Sheet(frame.set_axis(names, axis=1), decoded.encoding, delimiter, has_header, notes)


def _rows(path: Path, text: str, delimiter: str) -> dict[int, list[str]]:
    """The rows that are not empty, by the line that they start on."""
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    rows, line = {}, 1
    try:
        for row in reader:
            if "".join(row).strip():
                rows[line] = row
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path} has a quote that is stray or not closed, from line {line} ({error})."
        ) from None
    return rows


def _trim(rows: dict[int, list[str]]) -> list[str]:
    """Remove titles above the table and totals below it, and say so."""
    filled = {
        line: sum(bool(cell.strip()) for cell in row)
        for line, row in list(rows.items())[:_SNIFFED_LINES]
    }
    most, notes = np.median(list(filled.values())), []
    for line, count in filled.items():
        if count > most / 2 or count > 2:
            break
        notes.append(
            f"Line {line} is above the table, and was skipped: {''.join(rows.pop(line))[:60]!r}"
        )
    last = max(rows)
    words = [cell.strip().lower().rstrip(":") for cell in rows[last] if cell.strip()]
    if words[0] in _TOTALS and not any(
        rows[last][0] == row[0] for line, row in rows.items() if line != last
    ):
        notes.append(f"Line {last} holds totals, and was skipped")
        del rows[last]
    return notes


def _rectangle(path: Path, rows: dict[int, list[str]]) -> pd.DataFrame:
    if not rows:
        raise InputError(f"{path} has no rows.")
    first_line, first = next(iter(rows.items()))
    used = max(i for i, cell in enumerate(first) if cell.strip()) + 1
    for line, row in rows.items():
        if len(row) < used or (len(row) > len(first) and "".join(row[len(first) :]).strip()):
            raise InputError(
                f"Line {line} of {path} has {len(row)} cells, "
                f"but line {first_line} has {len(first)}."
            )
    frame = pd.DataFrame(
        rows.values(), index=pd.Index(list(rows), name="line"), dtype=object
    ).fillna("")
    return frame.loc[:, (frame != "").any()]


def _is_header(first: pd.Series, body: pd.DataFrame) -> bool:
    """It is, unless it has numbers wherever the rows below do, and these are no numbering."""

    def numeric(values: pd.Series) -> np.ndarray:
        codes, words = cells.factorize(values.str.replace(",", ""))
        return np.append(~np.isnan(cells.numbers(words)), True)[codes]

    is_number = numeric(first)
    columns = np.array(
        [numeric(column).mean() > 0.9 and (column != "").any() for _, column in body.items()]
        if len(body)
        else is_number
    )
    if not columns.any() or not is_number[columns].all():
        return True
    names = cells.numbers(first[columns].to_numpy())
    if len(names) > 2 and (np.diff(names) == 1).all():  # 0, 1, 2 or a run of years.
        return True
    # Numbers can name columns, such as wavelengths; but a name does not come up again as a value.
    repeating = [
        column for _, column in body.loc[:, ~columns].items() if column.nunique() < len(body) / 5
    ]
    return bool(repeating) and not any(
        first[column.name] in column.to_numpy() for column in repeating
    )
