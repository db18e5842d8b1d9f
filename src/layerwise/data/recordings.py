"""The forms that series come in, each to arrays shaped `(steps, channels)`."""

import functools
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from layerwise.data import cells
from layerwise.data.delimited import read_delimited, starts_with_header
from layerwise.data.media import UnreadableFile, is_path
from layerwise.data.notation import plain_numbers
from layerwise.errors import InputError

_CLOCK = re.compile(
    r"(?i)^(t|ts|(date|epoch|unix)?[ _]?time(stamp)?|date|index|samples?|steps?|frames?"
    r"|sec(ond)?s?|ms|elapsed|unnamed: 0|)([ _]?[\[(].*|[ _](s|ms|us|ns|sec|utc))?$"
)
_MOST_GROWTH = 2  # Longer silences in a clock are pauses, and are closed up.


class Recording(NamedTuple):
    values: np.ndarray  # NaN where a reading is missing.
    channels: tuple[str, ...]  # Empty unless they have names.
    origin: str


def as_recording(item: Any, position: int) -> Recording:
    """From an array, a DataFrame or a file's path, less any padding of NaN at its end."""
    origin = str(item) if is_path(item) else f"Recording {position}"
    channels: tuple[str, ...] = ()
    if is_path(item) or isinstance(item, pd.DataFrame):
        item = read_recording(item) if is_path(item) else _channels(item, origin)
        channels = tuple(item.columns) if all(isinstance(n, str) for n in item.columns) else ()
    try:
        values = np.asarray(item, dtype=np.float64)
    except (ValueError, TypeError) as error:
        raise InputError(f"{origin} is not an array of numbers ({error}).") from None
    values = values[:, None] if values.ndim == 1 else values
    if values.ndim != 2:
        raise InputError(f"{origin} is shaped {values.shape}; a series is (steps, channels).")
    if np.isinf(values).any():
        raise InputError(f"{origin} holds infinity: blank or replace it.")
    known = np.flatnonzero(~np.isnan(values).all(1))
    if not len(known):
        raise InputError(f"{origin} has no values.")
    return Recording(values[: known[-1] + 1], channels, origin)


def read_recording(path: Any) -> pd.DataFrame:
    """The channels of a CSV file that has a row for each step."""
    try:
        status = Path(path).stat()
        return _parsed(Path(path).absolute(), status.st_mtime_ns, status.st_size)
    except OSError as error:
        raise UnreadableFile(f"{path} cannot be read ({error.strerror}).") from error
    except InputError as error:
        raise UnreadableFile(str(error)) from error


@functools.lru_cache(maxsize=4096)
def _parsed(path: Path, *version: int) -> pd.DataFrame:
    """A fit checks, surveys and encodes each file, and parsing text is slow."""
    sheet = read_delimited(path)
    frame = sheet.frame
    first = cells.numbers(frame.iloc[0].str.strip().str.replace(",", ".").to_numpy())
    if not np.isfinite(first).all() and starts_with_header(frame):
        names = [cell.strip() or f"Unnamed: {i}" for i, cell in enumerate(frame.iloc[0])]
        if len(set(names)) < len(names):
            raise InputError(f"{path} has several columns of one name: rename them.")
        frame = frame.iloc[1:].set_axis(names, axis=1)
    try:
        frame = plain_numbers(frame, sheet.delimiter, None, None)[0]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    channels = _channels(frame, str(path))
    if channels.isna().all(axis=None):
        raise InputError(f"{path} has no values.")
    return channels


def _channels(frame: pd.DataFrame, origin: str) -> pd.DataFrame:
    """The columns of numbers, on an even clock if one of the columns is that."""
    channels, clock = {}, None
    for name, column in frame.items():
        values = _numbers(column, origin)
        times = _times(column) if values is None else values
        is_clock = values is None or (_CLOCK.match(str(name)) and _is_monotonic(values))
        if not is_clock:
            channels[name] = values
        elif clock is None and np.isfinite(times).all():
            clock = times
    if not channels:
        raise InputError(f"{origin} has no column of numbers.")
    if clock is None and frame.index.name == "line":  # A blank line is a step with no readings.
        clock = frame.index.to_numpy(float)
    return _on_clock(pd.DataFrame(channels), clock)


def _numbers(column: pd.Series, origin: str) -> np.ndarray | None:
    """`None` for a column of words. A few words among numbers are an error."""
    if column.dtype.kind in "mM":
        return None
    if cells.is_numeric(column):
        return column.to_numpy(np.float64, na_value=np.nan)
    codes, words = cells.factorize(column)
    values = cells.numbers(words)
    if 2 * np.isnan(values).sum() > len(values):
        return None
    if np.isnan(values).any():
        row = int((codes == np.isnan(values).argmax()).argmax())
        raise InputError(
            f"{origin} holds {column.iloc[row]!r} in {cells.row_name(column, row)} of column "
            f"{column.name!r}, which is not a number."
        )
    return np.append(values, np.nan)[codes]


def _is_monotonic(values: np.ndarray) -> bool:
    """A column named "T" may be a temperature."""
    steps = np.diff(values[np.isfinite(values)])
    return bool((steps >= 0).all() or (steps <= 0).all())


def _times(column: pd.Series) -> np.ndarray:
    if column.dtype.kind == "m":
        return column.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
    if column.dtype.kind == "M":
        return cells.days_since_1970(column)
    words = column.astype(str).to_numpy(object)
    if not cells.look_like_dates(words[:1]).all():
        return np.full(len(words), np.nan)
    return cells.days(words, "mdy" not in cells.date_orders(words))


def _on_clock(frame: pd.DataFrame, clock: np.ndarray | None) -> pd.DataFrame:
    """In order of time, and with a blank row for each tick that was skipped."""
    if clock is None or len(clock) < 3:
        return frame
    if (np.diff(clock) < 0).all():
        frame, clock = frame[::-1], clock[::-1]
    if not (steps := np.diff(clock)).min() > 0:
        return frame
    ticks = np.append(0, np.rint(steps / np.median(steps)).clip(1).cumsum())
    if ticks[-1] > _MOST_GROWTH * len(frame):
        return frame
    return frame.set_axis(ticks.astype(int)).reindex(range(int(ticks[-1]) + 1))
