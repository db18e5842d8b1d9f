"""Weighing members by their held-out scores. Models are mixed here and nowhere else.

The weights are a posterior mean: many are drawn from the learners' prior, and each draw counts by
the likelihood of the held-out labels. With few labels they so stay near the prior.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from layerwise.learners.base import Ensemble, Member
from layerwise.learners.calibration import calibration, losses_of, telling
from layerwise.learners.task import Task

_DRAWS_A_MEMBER = 60
_CAUTION = 2.0  # Held-out likelihoods are noisy, so they count half.
_LEAST_WEIGHT = 0.04  # A member with less is not worth its time at prediction.
_CHANCE, _CONVINCING = 1.5, 6.0  # Nats gained over ignoring the input.
_TRIFLE = 0.04  # A member's gain over another's.
_OUTCLASSED = 10.0  # A member's loss over another's.
_ENOUGH_ROWS, _ENOUGH_WEIGHT = 250, 0.3


def blend(members: Sequence[Member], task: Task) -> Ensemble:
    """A row that a member did not score is judged by the others, in their proportions."""
    own = np.array([member.calibration(task) for member in members])
    scores = torch.stack([factor * m.held_out for factor, m in zip(own, members, strict=True)])
    known, scores = ~scores[..., 0].isnan(), scores.nan_to_num()
    rows = telling(task)
    rows = rows[known[:, rows].any(0)]
    evidence = scores[:, rows], known[:, rows], task.labels[task.scored[rows]]
    priors = np.array([member.learner.prior for member in members]) * _contenders(*evidence, task)
    split = task.split
    folds = split.fold if split.n_folds > 1 else split.related.families() % 5
    fold = torch.tensor(folds[split.scored], device=scores.device)
    *without, overall = _posterior_means(priors, *evidence, fold[rows], int(fold.max()) + 1, task)
    shares = _proportions(torch.stack(without)[fold].T + 1e-6 * overall[:, None] + 1e-12, known)
    held_out = (shares[..., None] * scores).sum(0)

    weights = overall.double().numpy(force=True)
    weights = weights * (weights >= min(_LEAST_WEIGHT, weights.max()))
    weights /= weights.sum()
    held_out[~_representative(members, weights, known)] = torch.nan
    factor = calibration(held_out, task)[0] if len(members) > 1 else 1.0
    is_floor = bool(known.any()) and weights[known.any(1).numpy(force=True)].sum() < 0.5
    return Ensemble(members, weights, factor * weights * own, task, factor * held_out, is_floor)


def _representative(members: Sequence[Member], weights: np.ndarray, known: Tensor) -> Tensor:
    """The rows whose blended scores speak for the ensemble: those that all its members scored.

    If they are few, the others count too, unless a far better member is missing from them.
    """
    complete = known[np.flatnonzero(weights).tolist()].all(0)
    present = known.all(1).numpy(force=True) | [member.is_snapshot for member in members]
    least = _ENOUGH_ROWS if weights[present].sum() >= _ENOUGH_WEIGHT else 1
    return complete if complete.sum() >= least else known.any(0)


def _contenders(scores: Tensor, known: Tensor, labels: Tensor, task: Task) -> np.ndarray:
    """Those that no other shows, on the rows that both scored, to be useless or outclassed."""
    alone = torch.eye(len(scores) + 1, len(scores), device=scores.device)[..., None]
    *losses, guessing = losses_of(alone, scores, labels, task)
    both = (known[:, None] & known).float()
    totals, counts = (both * torch.stack(losses)[:, None]).sum(2), both.sum(2).clamp(min=1)
    likelihood = task.target.negative_log_likelihood
    gains = likelihood(both @ guessing, counts) - likelihood(totals, counts)
    is_beaten = (gains < _CHANCE + _TRIFLE * gains.T) | (totals > _OUTCLASSED * totals.T)
    is_out = (is_beaten & (gains.clamp(min=0) + _CONVINCING < gains.T)).any(1)
    return (~is_out | is_out.all()).numpy(force=True)


def _posterior_means(
    priors: np.ndarray, scores: Tensor, known: Tensor, labels: Tensor, fold: Tensor, folds: int,
    task: Task,
) -> Tensor:  # fmt: skip
    """The weights without each fold's labels in turn, and then with all the labels."""
    count = np.count_nonzero(priors)
    draws = np.zeros((1 + _DRAWS_A_MEMBER * (count - 1), len(priors)), np.float32)
    # Many labels may call for weights that the prior would hardly ever draw.
    concentration = (
        count * priors[priors > 0] / priors.sum() / max(1, len(labels) / _ENOUGH_ROWS) ** 0.5
    )
    draws[:, priors > 0] = np.random.default_rng(0).dirichlet(concentration, len(draws))
    mixes = torch.tensor(draws, device=scores.device)
    if not len(labels):
        return mixes.mean(0).expand(folds + 1, -1)
    shares = mixes[..., None] if known.all() else _proportions(mixes[..., None] + 1e-9, known)
    counted = (fold != torch.arange(folds + 1, device=fold.device)[:, None]).float()
    totals = counted @ losses_of(shares, scores, labels, task).T
    fits = task.target.negative_log_likelihood(totals, counted.sum(1, keepdim=True).clamp(min=1))
    return (-fits / _CAUTION).softmax(1) @ mixes


def _proportions(weights: Tensor, known: Tensor) -> Tensor:
    """For each row, the weights of the members that scored it, summing to 1."""
    weights = weights * known
    return weights / weights.sum(-2, keepdim=True).clamp(min=1e-30)
