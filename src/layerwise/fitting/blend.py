"""Calibrating and combining models by how well they predict labels that they did not train on."""

import math
from dataclasses import dataclass

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from layerwise.fitting.problem import Problem

_MOST_VALUES = 200_000
_SHARES = torch.linspace(0, 1, 11)
_CAUTION = 2.0  # Held-out likelihoods are noisy, so they count half in choosing a mix.


@dataclass(frozen=True)
class Mix:
    """Factors for two models' scores, and the negative log-likelihood of their sum."""

    first: float
    second: float
    share: float  # Of the second model, once both are calibrated.
    surprise: float


class Judge:
    """Weighs held-out scores, which are a model's outputs less the problem's offset."""

    def __init__(self, problem: Problem, singles_count: bool = False) -> None:
        self.problem = problem
        usable = torch.ones_like(problem.labels, dtype=torch.bool)
        # In cross-validation, no model can predict a class whose only example is held out.
        if problem.has_classes and not singles_count:
            usable = torch.bincount(problem.labels)[problem.labels] > 1
        rows = usable.nonzero()[:, 0]
        self.rows = rows[:: max(1, len(rows) * problem.n_outputs // _MOST_VALUES)]
        self.labels = problem.labels[self.rows]

    def surprise(self, scores: Tensor) -> float:
        """The negative log-likelihood of the labels in nats, up to a constant."""
        return self._surprise(scores[self.rows])

    def calibrate(self, scores: Tensor) -> tuple[float, float]:
        """The best factor for the scores, held near 1 where labels are few, and its surprise."""
        scores = scores[self.rows]

        def objective(log_factor: float) -> float:
            return self._surprise(scores * math.exp(log_factor)) + log_factor**2

        best = minimize_scalar(objective, bounds=(-3, 3), method="bounded", options={"xatol": 0.01})
        return math.exp(best.x), float(best.fun - best.x**2)

    def mix(self, first: Tensor, second: Tensor, most: float = 1.0) -> Mix:
        """The second gets a share of at most `most`."""
        shares = _SHARES * most
        a, b = self.calibrate(first)[0], self.calibrate(second)[0]
        surprises = [
            self.surprise(torch.lerp(a * first, b * second, share)) for share in shares.tolist()
        ]
        share = float((-torch.tensor(surprises) / _CAUTION).softmax(0) @ shares)
        factor, surprise = self.calibrate(torch.lerp(a * first, b * second, share))
        return Mix(factor * a * (1 - share), factor * b * share, share, surprise)

    def _surprise(self, scores: Tensor) -> float:
        if not len(scores):
            return 0.0
        total = float(self.problem.losses(scores + self.problem.offset, self.labels).sum())
        return (
            total
            if self.problem.has_classes
            else len(scores) / 2 * math.log(total / len(scores) + 1e-12)
        )
