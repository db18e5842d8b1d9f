"""A recording's columns of time: telling them from channels, and finding the gaps that they show.

As a channel, a clock would give away any class that was recorded on a day of its own.
"""

import re

import numpy as np
import pandas as pd

from layerwise.data import cells

_NAME = re.compile(r"^t$|(?i:time|stamp|epoch|elapsed|millis|^date$|^zeit|^ts$)")
_TIME_OF_DAY = r"\s*\d+:\d\d:\d\d(?:\.\d+)?\s*"
_MOST_GROWTH = 2  # Longer silences in a clock are pauses, and are closed up.


def is_clock_name(name: str) -> bool:
    return bool(_NAME.search(name))


def is_clock(name: str, values: np.ndarray) -> bool:
    """It is if it moves in even steps, or is named like one and moves one way."""
    steps = np.diff(values[np.isfinite(values)])
    if not steps.any():
        return False
    if is_clock_name(name):
        return max((steps >= 0).mean(), (steps <= 0).mean()) >= 0.9
    usual = np.median(steps)
    is_long = len(steps) >= 8 or name.startswith("Unnamed")
    return bool(is_long and usual and (np.abs(steps / usual - 1) < 0.05).mean() >= 0.8)


def times(column: pd.Series) -> np.ndarray:
    """Dates, durations or times of day as numbers; NaN for anything else."""
    if column.dtype.kind == "M":
        return cells.days_since_1970(column)
    first = np.array([str(cell) for cell in column.iloc[:1]], dtype=object)
    if column.dtype.kind == "m" or (len(first) and re.fullmatch(_TIME_OF_DAY, first[0])):
        durations = pd.to_timedelta(column, errors="coerce")
        return durations.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
    if cells.is_numeric(column) or not cells.look_like_dates(first).all():
        return np.full(len(column), np.nan)
    words = column.astype(str).to_numpy(object)
    return cells.days(words, "mdy" not in cells.date_orders(words))


def on_clock(frame: pd.DataFrame, clock: np.ndarray | None) -> pd.DataFrame:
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
