"""CSV and TSV files, as people save them, to rows of text."""

import csv
from pathlib import Path

import clevercsv

from layerwise.data.decoding import open_text
from layerwise.data.typed import Rows
from layerwise.errors import InputError

_SNIFFED_LINES, _SNIFFED_CHARACTERS = 60, 20_000


def delimited_rows(path: Path, encoding: str | None) -> tuple[str, str, Rows]:
    """How the file is read, in words; its delimiter; and its rows."""
    with open_text(path, encoding) as (file, found):
        lines = file.read(_SNIFFED_CHARACTERS).splitlines()[:_SNIFFED_LINES]
    prefix = "\n".join(line for line in lines if line.strip())
    dialect = clevercsv.Sniffer().sniff(prefix, delimiters=",;\t") if prefix else None
    delimiter = (dialect and dialect.delimiter) or ("\t" if path.suffix.lower() == ".tsv" else ",")
    return f"{found}, separated by {delimiter!r}", delimiter, _rows(path, encoding, delimiter)


def _rows(path: Path, encoding: str | None, delimiter: str) -> Rows:
    with open_text(path, encoding) as (file, _):
        reader, line = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True), 1
        try:
            for row in reader:
                yield line, row
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{path} has a stray or open quote, or a huge cell, from line {line} ({error})."
            ) from None
