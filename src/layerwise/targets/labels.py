"""Labels as users give them: which rows have one, and whether they are classes."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import column_or_1d

from layerwise.data import cells
from layerwise.encoders.kinds import row_count
from layerwise.errors import InputError
from layerwise.targets.base import Target

_MOST_CLASSES_AS_NUMBERS = 20


def given_labels(y: Any) -> tuple[np.ndarray, pd.Series]:
    """The positions of the labelled rows, and their labels without outer spaces."""
    if y is None:
        raise InputError(
            "This estimator requires y to be passed, but the target y is None. "
            "To learn features with no labels, use Stack."
        )
    if isinstance(y, str):
        raise InputError(f"y must be the labels themselves, such as X.pop({y!r}); got a name.")
    if isinstance(y, torch.Tensor):
        y = y.detach().cpu().numpy()
    if not isinstance(y, pd.Series):
        # NumPy would turn the NaN in a list of words into the word "nan".
        y = np.array(y, dtype=object) if isinstance(y, list | tuple) else np.asarray(y)
        y = y if y.ndim == 1 else column_or_1d(y, warn=True)
        y = pd.Series(y, dtype=object if y.dtype.kind in "OSU" else None)
    if y.dtype.kind == "c":
        raise InputError("Complex data not supported as labels.")
    if y.dtype.kind not in "biuf":
        given = [(v.strip() or None) if isinstance(v, str) else v for v in y.tolist()]
        for cell in given:
            if not (cell is None or isinstance(cell, str | Real | np.bool_) or cell is pd.NA):
                raise InputError(f"Labels must be text, numbers or booleans; got {cell!r}.")
        y = pd.Series(given, index=y.index, name=y.name, dtype=object)
    rows = np.flatnonzero(y.notna().to_numpy())
    return rows, y.iloc[rows]


def are_quantities(labels: pd.Series) -> bool:
    """Fractions are; so are many whole numbers, unless they look like codes or numbered classes."""
    codes, words = cells.factorize(labels)
    values = cells.numbers(words)
    values = values[np.isfinite(values)]
    if len(values) <= max(2, 0.8 * len(words)) or cells.are_codes(words):
        return False
    if cells.has_fractions(values):
        return True
    counts = np.bincount(codes[codes >= 0])
    is_numbering = values.min() in (0, 1) and np.ptp(values) == len(values) - 1
    if len(values) <= _MOST_CLASSES_AS_NUMBERS:
        return not is_numbering and counts.mean() < 2
    return not is_numbering or counts.mean() < 2 or counts.max() > 10 * counts.min()


def check_lengths(rows: int, y: Any) -> None:
    if rows != row_count(y):
        raise InputError(f"X has {rows:,} rows, but y has {row_count(y):,} labels.")


def scored_rows(count: int, y: Any, target: Target) -> tuple[np.ndarray, np.ndarray]:
    """Which of `count` rows have a label in `y` to score against, and those labels encoded."""
    rows, labels = given_labels(y)
    check_lengths(count, y)
    if not len(rows):
        raise InputError("None of these rows has a label to score against.")
    return rows, target.encode(labels)
