"""CSV and TSV files, as people save them, to rows of text."""

import csv
import re
from pathlib import Path
from typing import Any

from layerwise.errors import InputError
from layerwise.readers.decoding import open_text
from layerwise.readers.typed import Rows

_SNIFFED_LINES, _SNIFFED_CHARACTERS = 60, 20_000


def delimited_rows(path: Path, encoding: str | None) -> tuple[str, str, Rows]:
    """How the file is read, in words; its delimiter; and its rows."""
    with open_text(path, encoding) as (file, found):
        lines = file.read(_SNIFFED_CHARACTERS).splitlines()[:_SNIFFED_LINES]
    prefix = "\n".join(line for line in lines if line.strip())
    delimiter = _delimiter(prefix) or ("\t" if path.suffix.lower() == ".tsv" else ",")
    is_bare = delimiter == "\t" and re.search(r'(?m)(^|\t)"[^"\t]*"[^"\t\n]', prefix)
    quoting = csv.QUOTE_NONE if is_bare else csv.QUOTE_MINIMAL  # Its quotes are a part of the text.
    return (
        f"{found}, separated by {delimiter!r}",
        delimiter,
        _rows(path, encoding, delimiter, quoting),
    )


def _delimiter(prefix: str) -> str | None:
    marks, lines = [mark for mark in ",;\t" if mark in prefix], prefix.split("\n")
    if len(marks) == 1 and len({line.count(marks[0]) for line in lines}) == 1:
        return marks[0]
    import clevercsv  # It takes longer to import than a small file takes to answer.

    dialect = clevercsv.Sniffer().sniff(prefix, delimiters=",;\t") if marks else None
    return dialect.delimiter if dialect else None


def _rows(path: Path, encoding: str | None, delimiter: str, quoting: Any) -> Rows:
    with open_text(path, encoding) as (file, _):
        reader = csv.reader(
            file, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
        )
        line = 1
        try:
            for row in reader:
                yield line, row
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{path} has a stray or open quote, or a huge cell, from line {line} ({error})."
            ) from None
