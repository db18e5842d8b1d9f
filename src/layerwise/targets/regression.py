"""Labels that are numbers."""

import dataclasses
from dataclasses import dataclass
from typing import Any, ClassVar, final

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from layerwise.data.cells import name_of, row_name
from layerwise.errors import InputError
from layerwise.records import saved
from layerwise.targets.base import Target

_MARGIN = 0.25  # How far answers may pass the labels' range, as a share of it.
_ROUNDING = 1e-5  # Of labels in float32, at unit scale.
_TINY = 1e-12  # It keeps a bound of zero from being decoded as -1e-16.


@saved
@final
@dataclass(frozen=True)
class RegressionTarget(Target):
    """A number to predict. The network works on it at unit scale, whatever its own."""

    is_categorical: ClassVar[bool] = False
    rescaling_cost: ClassVar[float] = 3.0

    mean: float
    scale: float
    name: str | None
    bounds: tuple[float, float] | None = None  # Of the answers, at unit scale.

    @classmethod
    def learn(cls, labels: pd.Series) -> "RegressionTarget":
        values = _numbers(labels)
        return cls(float(values.mean()), float(values.std()) or 1e-12, name_of(labels))

    @property
    def n_outputs(self) -> int:
        return 1

    def encode(self, labels: pd.Series) -> np.ndarray:
        return (_numbers(labels) - self.mean) / self.scale

    def describe(self) -> str:
        return f"Predicting a number: mean {self.mean:,.6g}, standard deviation {self.scale:,.6g}"

    def decode(self, encoded: np.ndarray) -> np.ndarray:
        return encoded.astype(np.float64) * self.scale + self.mean

    @property
    def default_metric(self) -> str:
        return "r2"

    @property
    def zero(self) -> float:
        """At unit scale."""
        return -self.mean / self.scale

    def offset(self, class_weight: Any = None) -> np.ndarray:
        return np.zeros(1)

    def decide(self, outputs: np.ndarray, prior_power: float = 0.0) -> np.ndarray:
        return outputs[:, 0].astype(float).clip(*self.bounds or (-np.inf, np.inf))

    def as_matrix(self, labels: Tensor) -> Tensor:
        return labels[:, None].float()

    def output_scale(self, fitted: Tensor) -> float:
        return 1.0

    def losses(self, outputs: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        return (outputs[..., 0].float() - labels).square()

    def negative_log_likelihood(self, total_loss: Tensor, count: Tensor | int) -> Tensor:
        return count / 2 * (total_loss / count + 1e-12).log()

    def accuracy(self, outputs: Tensor, labels: Tensor) -> float:
        return 1.0

    def pseudo_labels(self, outputs: Tensor, share: float) -> tuple[Tensor, Tensor]:
        """No number is known to be surer than another, so all are taken."""
        return torch.arange(len(outputs), device=outputs.device), outputs[:, 0]

    def regularised(self, labels: Tensor) -> "RegressionTarget":
        """No answer lies far outside the labels' range, or has a sign that no label has."""
        least, most = float(labels.min()), float(labels.max())
        low, high = least - _MARGIN * (most - least), most + _MARGIN * (most - least)
        if least > self.zero - _ROUNDING:
            low = max(low, (self.zero + least) / 2, self.zero + _TINY)
        elif most < self.zero + _ROUNDING:
            high = min(high, (self.zero + most) / 2, self.zero - _TINY)
        return dataclasses.replace(self, bounds=(low, high))

    def is_typical(self, labels: Tensor) -> Tensor:
        """An extreme label is always underestimated when it is held out."""
        return labels.abs() < 2.5

    def clip(self, outputs: Tensor) -> Tensor:
        return outputs.clamp(*self.bounds) if self.bounds else outputs


def _numbers(labels: pd.Series) -> np.ndarray:
    values = pd.to_numeric(labels, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    if not (finite := np.isfinite(values)).all():
        position = int(finite.argmin())
        raise InputError(
            f"The target in {row_name(labels, position)} is {labels.tolist()[position]!r}, "
            "which is not a finite number."
        )
    return values
