"""Judging held-out scores by the likelihood of their labels, at their best temperature."""

import torch
from torch import Tensor

from layerwise.learners.task import Task

_MOST_VALUES, _LEAST_ROWS = 30_000, 500
_VALUES_AT_ONCE = 2**21


def telling(task: Task) -> Tensor:
    """Positions among the scored rows that can tell models apart; of many, a sample."""
    rows, sizes = torch.arange(len(task.scored), device=task.scored.device), task.split.class_sizes
    if sizes is not None:  # No model can predict a class whose only example is held out.
        rows = rows[torch.tensor(sizes > 1, device=rows.device)[task.labels[task.scored]]]
    return rows[:: max(1, len(rows) // max(_LEAST_ROWS, _MOST_VALUES // task.n_outputs))]


def losses_of(mixes: Tensor, scores: Tensor, labels: Tensor, task: Task) -> Tensor:
    """Each mix's for each row. Mixes are `(mixes, models, rows or 1)`, and scores by model."""
    columns, parts = scores.mT.contiguous(), []
    for part in mixes.split(max(1, _VALUES_AT_ONCE // max(1, scores[0].numel()))):
        mixed = torch.einsum("dmr,mor->dor", part, columns).mT + task.offset
        parts.append(task.losses(task.target.clip(mixed), labels))
    return torch.cat(parts)


def calibration(scores: Tensor, task: Task, start: float = 1.0) -> tuple[float, float]:
    """The best factor for held-out scores, and the labels' negative log-likelihood under it.

    Where the labels are few, the factor is held near `start`.
    """
    rows = telling(task)
    if not len(rows := rows[~scores[rows, 0].isnan()]):
        return start, 0.0
    logs, labels = torch.arange(-30, 31, device=rows.device) / 10, task.labels[task.scored[rows]]
    factors, typical = start * logs.exp(), task.target.is_typical(labels)
    losses = losses_of(factors[:, None, None], scores[None, rows], labels, task)
    likelihood = task.target.negative_log_likelihood
    fits = likelihood((losses * typical).sum(1), typical.sum().clamp(min=1))
    best = (fits + logs.square() + task.target.rescaling_cost * (logs != 0)).argmin()
    return float(factors[best]), float(likelihood(losses[best].sum(), len(rows)))


def calibrated_loss(scores: Tensor, task: Task) -> float:
    return calibration(scores, task)[1]


def accuracy_of(scores: Tensor, task: Task) -> float:
    """Of held-out scores. With no label that they could get right, an even chance is assumed."""
    rows = telling(task)
    if not len(rows := rows[~scores[rows, 0].isnan()]):
        return 0.5
    return task.target.accuracy(scores[rows] + task.offset, task.labels[task.scored[rows]])
