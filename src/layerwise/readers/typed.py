"""Excel, Parquet and JSON Lines files, as the rows of text that a CSV file of them would have."""

import datetime
import json
import math
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from layerwise.errors import InputError, listing
from layerwise.limits import MOST_COLUMNS, check_limit, check_memory
from layerwise.readers.decoding import open_text

Rows = Iterator[tuple[int, list[str]]]  # Each with its line, as the user would count it.

HEADED_SUFFIXES = (".parquet", ".pq", ".jsonl", ".ndjson")  # Their columns always have names.


def split_sheet_name(path: Path) -> tuple[Path, str | None]:
    """`book.xlsx#Sales` is that sheet of the book."""
    name, mark, sheet = path.name.partition(".xlsx#")
    return (path.with_name(f"{name}.xlsx"), sheet) if mark and not path.exists() else (path, None)


def _excel_rows(path: Path, name: str | None, encoding: str | None) -> Rows:
    import openpyxl

    with _blaming(path, "an Excel workbook"), path.open("rb") as file:
        size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
        check_memory(2 * size, f"Unpacking {path}")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of styles and extensions, which are not needed.
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        shown = {
            s.title: s for s in book.worksheets if s.sheet_state == "visible" or s.title == name
        }
        for sheet in shown.values():
            sheet.reset_dimensions()  # Some programs write wrong ones.
        name = name or _only_table(path, shown)
        if name not in shown:
            raise InputError(f"{path} has no sheet {name!r}; it has {listing(map(repr, shown))}.")
        width = max((len(row) for row in shown[name].iter_rows(max_row=200)), default=0)
        for line, row in enumerate(shown[name].iter_rows(), 1):
            yield line, [*map(_excel_text, row), *[""] * (width - len(row))]


def _only_table(path: Path, sheets: dict[str, Any]) -> str:
    """Sheets that are empty, or hold only notes, do not count."""

    def rows_of(sheet: Any, width: int) -> int:
        rows = sheet.iter_rows(max_row=60, values_only=True)
        return sum(sum(cell is not None for cell in row) >= width for row in rows)

    tables = [name for name, sheet in sheets.items() if rows_of(sheet, 2) > 1]
    tables = (
        tables or [name for name, sheet in sheets.items() if rows_of(sheet, 1)] or [*sheets][:1]
    )
    if len(tables) > 1:
        raise InputError(
            f"{path} has several sheets with tables ({listing(map(repr, tables))}): "
            f"name one, as in '{path}#{tables[0]}'."
        )
    return tables[0]


def _excel_text(cell: Any) -> str:
    if cell.data_type == "e":  # Such as #DIV/0!.
        return ""
    if type(cell.value) is int and set(cell.number_format) == {"0"}:  # A code, such as 007.
        return str(cell.value).zfill(len(cell.number_format))
    if type(cell.value) in (int, float) and "%" in cell.number_format:  # As it is shown.
        return f"{_text(round(100.0 * cell.value, 12))}%"
    return _text(cell.value)


def _parquet_rows(path: Path, name: str | None, encoding: str | None) -> Rows:
    from pyarrow import parquet

    with _blaming(path, "a Parquet file"), path.open("rb") as file:
        table = parquet.ParquetFile(file)
        groups = map(table.metadata.row_group, range(table.num_row_groups))
        sizes = (max(group.total_byte_size, group.num_rows * group.num_columns) for group in groups)
        check_memory(max(sizes, default=0), f"Unpacking {path}")
        names = [n for n in table.schema_arrow.names if not n.startswith("__index_level_")]
        yield 0, names
        line = 0
        for batch in table.iter_batches(max(1, 2**16 // max(1, len(names))), columns=names):
            for row in zip(*map(_arrow_texts, batch.columns), strict=True):
                yield (line := line + 1), list(row)


def _arrow_texts(column: Any) -> Iterator[str]:
    if column.type == "float":  # Widening it would turn 0.1 into 0.10000000149.
        column = column.cast("string").cast("double")
    return map(_text, column.to_pylist())


def _json_rows(path: Path, name: str | None, encoding: str | None) -> Rows:
    """The file is read twice, since a key may first come on its last line."""
    names: dict[str, None] = {}
    for _, record in _records(path, encoding):
        names.update(dict.fromkeys(record))
        check_limit(len(names), MOST_COLUMNS, f"The number of keys in {path}")
    yield 0, list(names)
    for line, record in _records(path, encoding):
        yield line, [_text(record.get(key)) for key in names]


def _records(path: Path, encoding: str | None) -> Iterator[tuple[int, dict[str, Any]]]:
    with open_text(path, encoding) as (file, _):
        for line, text in enumerate(file, 1):
            if text.strip():
                try:
                    yield line, dict(_flattened(json.loads(text)))
                except (ValueError, AttributeError, RecursionError):
                    raise InputError(f"Line {line} of {path} is not one JSON object.") from None


def _flattened(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _text(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float):
        # With three decimals, it could be taken for thousands.
        return re.sub(r"(\.\d{3})$", r"\g<1>0", repr(value).removesuffix(".0"))
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, datetime.timedelta):
        return _text(value.total_seconds())
    return str(value)


@contextmanager
def _blaming(path: Path, form: str) -> Iterator[None]:
    path.open("rb").close()  # The system's own error names a missing file best.
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Their parsers raise all sorts on damaged files.
        raise InputError(f"{path} cannot be read as {form} ({str(error)[:100]}).") from error


TYPED_READERS: dict[str, Callable[[Path, str | None, str | None], Rows]] = {
    ".xlsx": _excel_rows,
    ".xlsm": _excel_rows,
    ".parquet": _parquet_rows,
    ".pq": _parquet_rows,
    ".jsonl": _json_rows,
    ".ndjson": _json_rows,
}
