"""The forms that series come in, each to arrays shaped `(steps, channels)`."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from layerwise.data import cells
from layerwise.data.cells import find_column
from layerwise.errors import InputError, listing, named, warn
from layerwise.readers.clocks import is_clock, is_clock_name, on_clock, times
from layerwise.readers.media import UnreadableFile, is_path
from layerwise.readers.notation import plain_numbers
from layerwise.readers.sheets import Expected, read_sheet, without_empty_columns


class Recording(NamedTuple):
    values: np.ndarray  # NaN where a reading is missing.
    origin: str
    names: tuple[str, ...] = ()  # Empty unless the columns have names.
    clocks: tuple[str, ...] = ()  # Those that only count time here. Other files may show otherwise.

    @property
    def channels(self) -> list[str]:
        return [name for name in self.names if name not in self.clocks]

    def select(self, channels: Sequence[str]) -> np.ndarray:
        """These channels by name; if either side has no names, all but the clocks."""
        if not self.names:
            return self.values
        found = {name: find_column(name, self.names) for name in channels or self.channels}
        if missing := [name for name, position in found.items() if position is None]:
            raise UnreadableFile(f"{self.origin} lacks {named('channel', missing)}.")
        return self.values[:, [position or 0 for position in found.values()]]


def as_recording(item: Any, position: int) -> Recording:
    """From an array, a DataFrame or a file's path."""
    if is_path(item):
        return read_recording(item)
    origin = f"Recording {position}"
    if isinstance(item, pd.DataFrame):
        return _of_frame(item, origin)
    try:
        values = np.asarray(item, dtype=np.float64)
    except (ValueError, TypeError) as error:
        raise InputError(f"{origin} is not an array of numbers ({error}).") from None
    if values.ndim not in (1, 2):
        raise InputError(f"{origin} is shaped {values.shape}; a series is (steps, channels).")
    values = values[:, None] if values.ndim == 1 else values
    return Recording(values[: _length(values, origin)], origin)


def read_recording(path: Any) -> Recording:
    """From a CSV file that has a row for each step."""
    try:
        status = Path(path).stat()
        return _parsed(Path(path), status.st_ino, status.st_mtime_ns, status.st_size)
    except OSError as error:
        raise UnreadableFile(f"{path} cannot be read ({error.strerror}).") from error
    except InputError as error:
        message = str(error) if str(path) in str(error) else f"{path}: {error}"
        raise UnreadableFile(message) from error


@functools.lru_cache(maxsize=4096)
def _parsed(path: Path, *version: int) -> Recording:
    """A fit checks, surveys and encodes each file, and parsing text is slow."""
    sheet = read_sheet(path, Expected(may_be_cut_short=True))
    readings = _under_header(without_empty_columns(sheet.frame).astype(object))
    return _of_frame(plain_numbers(readings, sheet.delimiter, None, None)[0], str(path))


def _under_header(frame: pd.DataFrame) -> pd.DataFrame:
    """The readings, named by the last row above them that is no row of units."""
    top = frame.iloc[:60].map(lambda cell: cell.strip().replace(",", "."))
    is_number = np.isfinite(cells.numbers(top.to_numpy().ravel())).reshape(top.shape)
    numeric = is_number[len(top) // 2 :].any(0)
    is_blank = top.map(str.lower).isin(cells.BLANK_WORDS).to_numpy()[:, numeric]
    start = int((is_number[:, numeric].any(1) | is_blank.all(1)).argmax())
    if numeric.sum() > 1:  # A preamble may hold numbers too, but a header holds none.
        is_wordy = ~is_number.any(1) & ((~is_blank).sum(1) > 1)
        # Nor is a logger's complaint one: it follows readings, and is dated or says one thing.
        is_dated = cells.look_like_dates(top.to_numpy().ravel()).reshape(top.shape).any(1)
        is_complaint = is_dated | (top.loc[:, numeric].nunique(axis=1) == 1).to_numpy()
        is_wordy &= ~(is_complaint & (is_number[:, numeric].all(1).cumsum() > 0))
        start = max(start, int(np.flatnonzero(is_wordy[: len(top) // 2]).max(initial=-1)) + 1)
    first = [cell for cell in top.iloc[0] if cell]
    if (
        len(top) > 2
        and first == [str(n) for n in range(len(first))]
        and (len(first) > 1 or "." in "".join(top.iloc[1]))
    ):
        return frame.iloc[1:]  # Columns that pandas numbered.
    if not start:
        return frame
    above = [
        [cell.strip() for cell in row] for row in frame.iloc[max(0, start - 2) : start].to_numpy()
    ]
    names = above[-1]
    if len(set(names)) < len(names) or (
        any(map(is_clock_name, above[0])) and not any(map(is_clock_name, names))
    ):
        names = above[0]
    names = [name or f"Unnamed: {position}" for position, name in enumerate(names)]
    if len(set(names)) < len(names):
        raise InputError("Several columns have one name: rename them.")
    return frame.iloc[start:].set_axis(names, axis=1)


def _of_frame(frame: pd.DataFrame, origin: str) -> Recording:
    """The columns of numbers, on an even clock if there is one."""
    parsed = {name: _numbers(column, origin) for name, column in frame.items()}
    numbers = {name: values for name, values in parsed.items() if values is not None}
    clocks = [name for name, values in numbers.items() if is_clock(str(name), values)]
    clocks = clocks[: len(numbers) - 1]
    if not numbers:
        raise InputError(f"{origin} has no column of numbers.")
    dated = [frame.index.to_series(), *(frame[name] for name in parsed if name not in numbers)]
    candidates = [
        *map(times, dated),
        *(numbers[name] for name in sorted(clocks, key=lambda n: not is_clock_name(str(n)))),
    ]
    if frame.index.name == "line":  # A blank line is a step with no readings.
        candidates.append(frame.index.to_numpy(float))
    clock = next((ticks for ticks in candidates if np.isfinite(ticks).all()), None)
    table = on_clock(pd.DataFrame(numbers), clock)
    readings = table.drop(columns=clocks).to_numpy()
    length = _length(readings, origin)
    if not all(isinstance(name, str) for name in table):
        return Recording(readings[:length], origin)
    return Recording(table.to_numpy()[:length], origin, tuple(table), tuple(clocks))


def _length(values: np.ndarray, origin: str) -> int:
    """Less any padding of NaN at the end."""
    if np.isinf(values).any():
        raise InputError(f"{origin} holds infinity: blank or replace it.")
    known = np.flatnonzero(~np.isnan(values).all(1))
    if not len(known):
        raise InputError(f"{origin} has no values.")
    return int(known[-1]) + 1


def _numbers(column: pd.Series, origin: str) -> np.ndarray | None:
    """`None` for a column of words or dates."""
    if column.dtype.kind in "mM":
        return None
    if cells.is_numeric(column):
        return column.to_numpy(np.float64, na_value=np.nan)
    codes, words = cells.factorize(column)
    values = cells.numbers(words)
    if 2 * np.isnan(values).sum() > len(values):
        return None
    if len(stray := words[np.isnan(values)]):
        warn(
            f"{origin} has {listing(map(repr, stray), 3)} in column {column.name!r}, read as a gap."
        )
    return np.append(values, np.nan)[codes]
