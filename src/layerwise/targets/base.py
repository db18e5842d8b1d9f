"""What a model's outputs mean, and how they are judged against labels."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor


class Target(ABC):
    """Outputs are shaped `(..., rows, n_outputs)`, and encoded labels `(rows,)`."""

    is_categorical: ClassVar[bool]
    rescaling_cost: ClassVar[float] = 0.0  # The nats that any factor but 1 on scores must gain.
    name: str | None  # Of the column that the labels came from.

    @classmethod
    @abstractmethod
    def learn(cls, labels: pd.Series) -> Self: ...

    @property
    @abstractmethod
    def n_outputs(self) -> int: ...

    @property
    @abstractmethod
    def default_metric(self) -> str: ...

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def encode(self, labels: pd.Series) -> np.ndarray: ...

    @abstractmethod
    def decode(self, encoded: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def offset(self, class_weight: Any = None) -> np.ndarray:
        """The best outputs that ignore the input."""

    @abstractmethod
    def decide(self, outputs: np.ndarray, prior_power: float = 0.0) -> np.ndarray:
        """An encoded answer for each row. `prior_power` discounts a class for being common."""

    @abstractmethod
    def as_matrix(self, labels: Tensor) -> Tensor:
        """What least squares is fitted to, shaped like the outputs."""

    @abstractmethod
    def output_scale(self, fitted: Tensor) -> float:
        """The factor that brings a least-squares fit of that matrix to the size of outputs."""

    @abstractmethod
    def losses(self, outputs: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        """One for each row."""

    @abstractmethod
    def negative_log_likelihood(self, total_loss: Tensor, count: Tensor | int) -> Tensor:
        """In nats and up to a constant, of `count` labels whose losses have this sum."""

    @abstractmethod
    def accuracy(self, outputs: Tensor, labels: Tensor) -> float:
        """The share of the answers that are not plainly wrong."""

    @abstractmethod
    def pseudo_labels(self, outputs: Tensor, share: float) -> tuple[Tensor, Tensor]:
        """The positions of the surest `share` of the rows, and their answers as labels."""

    @abstractmethod
    def regularised(self, labels: Tensor) -> Self:
        """The same target, held back from what only the chance of these labels would say."""

    def is_typical(self, labels: Tensor) -> Tensor:
        """Which labels may set a factor on the scores of all rows."""
        return torch.ones_like(labels, dtype=torch.bool)

    def clip(self, outputs: Tensor) -> Tensor:
        return outputs
