"""Labels: which rows have one, and their way to numbers and back."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, final

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import column_or_1d

from layerwise.data import cells
from layerwise.data.cells import row_name, word
from layerwise.encoders.kinds import row_count
from layerwise.errors import InputError, check_choice, listing, warn
from layerwise.limits import MOST_CLASSES, check_limit
from layerwise.records import saved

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


class Target(ABC):
    @property
    @abstractmethod
    def n_outputs(self) -> int: ...

    @abstractmethod
    def encode(self, labels: pd.Series) -> np.ndarray: ...

    @abstractmethod
    def describe(self) -> str: ...


@saved
@final
@dataclass(frozen=True)
class Classes(Target):
    values: np.ndarray
    counts: np.ndarray
    name: str | None  # Of the column that the labels came from.

    @classmethod
    def learn(cls, labels: pd.Series) -> "Classes":
        array = _typed(labels)
        if array.dtype.kind == "f" and not (np.isfinite(array) & (array == np.round(array))).all():
            raise InputError(
                "Unknown label type: continuous. These labels are fractions or infinite, "
                "not classes; to predict a number, use Regressor (--task regress)."
            )
        codes, distinct = pd.factorize(array)
        check_limit(len(distinct), MOST_CLASSES, "The number of classes")
        order = sorted(
            range(len(distinct)), key=lambda i: (isinstance(distinct[i], str), distinct[i])
        )
        values, counts = np.asarray(distinct, array.dtype)[order], np.bincount(codes)[order]
        if len(values) == 1:
            raise InputError(
                f"All the labels are {values.tolist()[0]!r}: "
                "a classifier needs more than one class."
            )
        spellings = defaultdict(list)
        for value in values.tolist():
            spellings[str(value).casefold()].append(repr(value))
        if alike := [" and ".join(group) for group in spellings.values() if len(group) > 1]:
            warn(
                f"These labels are spelled alike but count as different classes: {listing(alike)}."
            )
        return cls(values, counts, name_of(labels))

    @property
    def n_outputs(self) -> int:
        return len(self.values)

    @property
    def prior(self) -> np.ndarray:
        return self.counts / self.counts.sum()

    def encode(self, labels: pd.Series) -> np.ndarray:
        """Each label's class, or one past the last for a label that training did not see."""
        codes, distinct = pd.factorize(_typed(labels))
        # A file's "1.0" or "True" stands for the 1 or True that the model was given in Python.
        known = list(enumerate(self.values.tolist()))
        positions = {word(value): i for i, value in known} | {value: i for i, value in known}
        # Some files end each line with a full stop.
        dotless = {word(value).rstrip("."): i for i, value in known}
        found = [
            positions.get(
                value, positions.get(word(value), dotless.get(word(value).rstrip("."), len(known)))
            )
            for value in distinct.tolist()
        ]
        return np.array(found, np.int64)[codes]

    def decode(self, classes: np.ndarray) -> np.ndarray:
        return self.values[classes]

    def weights(self, class_weight: Any) -> np.ndarray:
        """Each class's weight, scaled so that the mean over the labels is 1."""
        if isinstance(class_weight, Mapping):
            if unknown := [key for key in class_weight if key not in self.values.tolist()]:
                raise InputError(
                    f"class_weight names {listing(map(repr, unknown))}, which no label has."
                )
            weights = np.array(
                [class_weight.get(value, 1.0) for value in self.values.tolist()], float
            )
        else:
            check_choice("class_weight, unless it is None or a dict,", class_weight, ["balanced"])
            weights = 1 / self.prior
        if not (np.isfinite(weights).all() and weights.min() >= 0 < weights.max()):
            raise InputError(
                f"class_weight must be 0 or more, and not all 0; got {class_weight!r}."
            )
        return weights / (weights @ self.prior)

    def describe(self) -> str:
        counts = (
            f"{value} ({count:,})" for value, count in zip(self.values, self.counts, strict=True)
        )
        return f"Classifying into {self.n_outputs:,} classes: {listing(counts, 30)}"


@saved
@final
@dataclass(frozen=True)
class Quantity(Target):
    """A number to predict. The network works on it at unit scale, whatever its own."""

    mean: float
    scale: float
    name: str | None

    @classmethod
    def learn(cls, labels: pd.Series) -> "Quantity":
        values = _numbers(labels)
        return cls(float(values.mean()), float(values.std()) or 1e-12, name_of(labels))

    @property
    def n_outputs(self) -> int:
        return 1

    def encode(self, labels: pd.Series) -> np.ndarray:
        return (_numbers(labels) - self.mean) / self.scale

    def describe(self) -> str:
        return f"Predicting a number: mean {self.mean:,.6g}, standard deviation {self.scale:,.6g}"

    def decode(self, values: np.ndarray) -> np.ndarray:
        return values.astype(np.float64) * self.scale + self.mean


def name_of(labels: pd.Series) -> str | None:
    return labels.name if isinstance(labels.name, str) else None


def _typed(labels: pd.Series) -> np.ndarray:
    """With the blanks gone, whole numbers and booleans can have their own type again."""
    values = labels.to_numpy()
    if values.dtype == object and pd.api.types.infer_dtype(values) in (
        "integer",
        "boolean",
        "floating",
        "mixed-integer-float",
    ):
        return np.array(values.tolist())
    return values


def _numbers(labels: pd.Series) -> np.ndarray:
    values = pd.to_numeric(labels, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    if not (finite := np.isfinite(values)).all():
        position = int(finite.argmin())
        raise InputError(
            f"The target in {row_name(labels, position)} is {labels.tolist()[position]!r}, "
            "which is not a finite number."
        )
    return values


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


def scored_rows(count: int, y: Any, target: Classes | Quantity) -> tuple[np.ndarray, np.ndarray]:
    """Which of `count` rows have a label in `y` to score against, and those labels encoded."""
    rows, labels = given_labels(y)
    check_lengths(count, y)
    if not len(rows):
        raise InputError("None of these rows has a label to score against.")
    return rows, target.encode(labels)
