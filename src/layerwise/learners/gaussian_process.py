"""A Gaussian process that learns a scale for each column from the marginal likelihood.

Each fold learns scales of its own, all in one batch, and the final model takes their mean. Classes
are fitted by least squares, and left to the blend to calibrate.
"""

from dataclasses import dataclass
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from layerwise.layers.base import Layer, build
from layerwise.layers.box_cox import BoxCox, InverseBoxCox
from layerwise.layers.posterior_mean import (
    Kernel,
    KernelExpansion,
    PosteriorMean,
    correlations,
    measured,
)
from layerwise.learners.base import PRODUCTS_A_SECOND, Ensemble, Learner, Member
from layerwise.learners.covariance import INTERCEPT, JITTER, Covariance, Prior
from layerwise.learners.task import Task
from layerwise.targets.regression import RegressionTarget
from layerwise.training.neighbours import anchors_near
from layerwise.training.run import Run

_STEPS, _RATE, _BATCH = 12, 0.35, 160
_MOST_MIXED = 128  # Features.
_ANCHOR_ROWS = 4000


@dataclass(frozen=True, kw_only=True)
class GaussianProcess(Learner):
    kernel: Kernel
    mixes: bool = False  # Whether it also learns which combinations of the features matter.
    transforms: bool = False  # Whether a regression target gets a Box-Cox transform.

    def cost(self, task: Task) -> float:
        rows, width, fits = task.n_training, task.dataset.width(self.view), len(task.folds) + 1
        pair = 2 * width + task.n_outputs + 300  # The work for one entry of a kernel matrix.
        exact = rows * (rows + len(task.scored) / fits) * (rows / 4 + pair)
        learning = 3 * _STEPS * min(rows, _BATCH) ** 2 * (pair + 200)
        work = (fits + 3) * exact + fits * learning  # The anchors cost about three more fits.
        return self.view_cost(task) + 0.01 + work / PRODUCTS_A_SECOND

    def fit(self, task: Task, so_far: Ensemble | None, run: Run) -> list[Member]:
        fits = [train for train, _ in task.folds] + [task.training()]
        sample = task.dataset.sample(run)
        others = task.dataset.features(self.view, sample[run.rows(len(sample), _ANCHOR_ROWS)], run)
        mixes = self.mixes and 1 < others.shape[1] <= _MOST_MIXED
        prior = Prior(build(self.view, task.spec)[1][-1], others, mixes)
        rows = [task.features(self.view, train, run) for train in fits]
        targets, units = zip(*(self._standardised(task, train) for train in fits), strict=True)
        logs = self._learn(prior, rows[:-1] or rows, targets[:-1] or targets, run)
        batch = prior.covariance(torch.cat([logs, logs.mean(0, keepdim=True)]))
        covariances = [Covariance(*own) for own in zip(*batch, strict=True)]

        def dual(fit: int) -> Tensor:
            factor = covariances[fit].factor(rows[fit], self.kernel)[1]
            return torch.cholesky_solve(targets[fit], factor)

        parts = []
        for fit, (_, held) in enumerate(task.folds):
            new = task.features(self.view, held, run)
            fitted = covariances[fit].between(new, rows[fit], self.kernel) @ dual(fit)
            parts.append((held, units[fit].scores(fitted)))
        unused = sample[~torch.isin(sample, task.labeled[fits[-1]])]
        others = task.dataset.features(self.view, unused[run.rows(len(unused), _ANCHOR_ROWS)], run)
        module = self._on_anchors(covariances[-1], rows[-1], dual(-1), others)
        module.weights *= units[-1].spread
        module.weights[-1] += units[-1].centre
        layer = PosteriorMean(task.n_outputs, len(module.anchors), self.kernel, mixes)
        head: list[tuple[Layer, nn.Module]] = [(layer, module)]
        head += [(InverseBoxCox(), units[-1].box_cox)] if units[-1].box_cox else []
        return [self.member(task, run, head, task.held_out(parts), is_logits=False)]

    def _standardised(self, task: Task, positions: Tensor) -> tuple[Tensor, "_Units"]:
        targets, box_cox = task.target.as_matrix(task.labels[positions]), None
        if self.transforms:
            box_cox = BoxCox.fitted(targets, cast(RegressionTarget, task.target).zero)
            targets = box_cox.transform(targets)
        mean = targets.mean(0)
        spread = (targets - mean).square().mean().sqrt() + 1e-6
        # Of classes, the mean is the prior, which the offset has already.
        return (targets - mean) / spread, _Units(mean * (task.n_outputs == 1), spread, box_cox)

    def _learn(
        self, prior: Prior, rows: list[Tensor], targets: tuple[Tensor, ...], run: Run
    ) -> Tensor:
        """By Adam on small batches. Its few steps, and its large epsilon, hold overfitting back."""
        size, outputs = min(_BATCH, *map(len, rows)), targets[0].shape[1]
        logs = rows[0].new_zeros(len(rows), sum(prior.sizes), requires_grad=True)
        mean, square = torch.zeros_like(logs), torch.zeros_like(logs)
        evidence = max(1, outputs - 1) ** 0.5 * len(rows[0]) / size / 2
        for step in range(1, _STEPS + 1):
            picks = [run.rows(len(own), size) for own in rows]
            X = torch.stack([own[pick] for own, pick in zip(rows, picks, strict=True)])
            y = torch.stack([own[pick] for own, pick in zip(targets, picks, strict=True)])
            matrix, factor = prior.covariance(logs).factor(X, self.kernel)
            inverse = torch.cholesky_inverse(factor)
            dual = inverse @ y
            slope = evidence * (inverse - dual @ dual.mT / outputs)  # Of the loss, by the matrix.
            (gradient,) = torch.autograd.grad((slope * matrix).sum() + prior.penalty(logs), logs)
            mean.lerp_(gradient, 0.3)
            square.lerp_(gradient.square(), 0.1)
            rate = _RATE * min(1, 2 * (1 - (step - 1) / _STEPS)) / (1 - 0.7**step)
            logs.data -= rate * mean / ((square / (1 - 0.9**step)).sqrt() + 0.3)
        return logs.detach()

    def _on_anchors(
        self, covariance: Covariance, rows: Tensor, dual: Tensor, others: Tensor
    ) -> KernelExpansion:
        """The posterior mean without its training rows: a function that equals it at anchors."""
        points = measured(rows, covariance.metric)
        anchors = anchors_near(points, torch.cat([points, measured(others, covariance.metric)]))
        among = correlations(anchors, anchors, self.kernel).double()
        factor = torch.linalg.cholesky(among.diagonal_scatter(among.diagonal() + JITTER))
        wanted = covariance.amplitude * correlations(anchors, points, self.kernel) @ dual
        weights = [
            torch.cholesky_solve(wanted.double(), factor).float(),
            (rows * covariance.slopes).T @ dual,
            INTERCEPT * dual.sum(0, keepdim=True),
        ]
        metric = covariance.metric if len(covariance.metric) > 1 else covariance.metric[0]
        return KernelExpansion(self.kernel, metric, anchors, torch.cat(weights))


class _Units(NamedTuple):
    """The way from a process's standardised answers back to scores."""

    centre: Tensor
    spread: Tensor
    box_cox: BoxCox | None

    def scores(self, fitted: Tensor) -> Tensor:
        scores = fitted * self.spread + self.centre
        return self.box_cox(scores) if self.box_cox else scores
