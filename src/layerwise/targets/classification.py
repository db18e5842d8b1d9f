"""Labels that are classes."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, final

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from layerwise.data.cells import name_of, word
from layerwise.errors import InputError, check_choice, listing, warn
from layerwise.limits import MOST_CLASSES, check_limit
from layerwise.records import saved
from layerwise.targets.base import Target

_LEAST_KEPT = 0.2
_SKEWED = 3  # The largest class over the smallest.


@saved
@final
@dataclass(frozen=True)
class ClassificationTarget(Target):
    """Outputs are logits."""

    is_categorical: ClassVar[bool] = True

    values: np.ndarray
    counts: np.ndarray
    name: str | None
    pseudo_count: float = 0.0  # Added to each class's count in the prior.

    @classmethod
    def learn(cls, labels: pd.Series) -> "ClassificationTarget":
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
        counts = self.counts + self.pseudo_count
        return counts / counts.sum()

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

    def decode(self, encoded: np.ndarray) -> np.ndarray:
        return self.values[encoded]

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

    @property
    def default_metric(self) -> str:
        is_skewed = self.counts.max() >= _SKEWED * self.counts.min()
        return "balanced_accuracy" if is_skewed else "accuracy"

    def offset(self, class_weight: Any = None) -> np.ndarray:
        weights = 1 if class_weight is None else self.weights(class_weight)
        return np.log((self.prior * weights).clip(1e-12))

    def regularised(self, labels: Tensor) -> "ClassificationTarget":
        """The prior moves towards even shares, by as much of its unevenness as chance explains."""
        usual = self.counts.mean()
        dispersion = self.counts.var(ddof=1) / usual  # About 1 for a draw from equal classes.
        kept = max(_LEAST_KEPT, 1 - 1 / max(dispersion, 1))
        return dataclasses.replace(self, pseudo_count=float(usual * (1 / kept - 1)))

    def decide(self, outputs: np.ndarray, prior_power: float = 0.0) -> np.ndarray:
        return (outputs - prior_power * np.log(self.prior) if prior_power else outputs).argmax(1)

    def as_matrix(self, labels: Tensor) -> Tensor:
        return functional.one_hot(labels, self.n_outputs).float()

    def output_scale(self, fitted: Tensor) -> float:
        return 1.5 / (float(fitted.std(correction=0)) + 1e-6)

    def losses(self, outputs: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        # With the rows last, the softmax over a few classes is vectorised.
        logs = outputs.float().mT.log_softmax(-2)
        own = logs.gather(-2, labels.expand(*logs.shape[:-2], 1, -1))[..., 0, :]
        return -(own.lerp(logs.mean(-2), smoothing) if smoothing else own)

    def negative_log_likelihood(self, total_loss: Tensor, count: Tensor | int) -> Tensor:
        return total_loss

    def accuracy(self, outputs: Tensor, labels: Tensor) -> float:
        return float((outputs.argmax(1) == labels).float().mean())

    def pseudo_labels(self, outputs: Tensor, share: float) -> tuple[Tensor, Tensor]:
        """The same share of the rows that each class is given, whatever its size."""
        best = outputs.topk(2)
        labels = best.indices[:, 0]
        order = (best.values[:, 1] - best.values[:, 0]).argsort()
        order = order[labels[order].argsort(stable=True)]
        counts = torch.bincount(labels)
        starts = counts.cumsum(0) - counts
        rank = torch.arange(len(order), device=order.device) - starts[labels[order]]
        chosen = order[rank < share * counts[labels[order]]]
        return chosen, labels[chosen]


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
