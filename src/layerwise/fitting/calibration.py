"""Calibrating a network that has trained on every label, by a stand-in's held-out scores."""

import math

import torch
from scipy.optimize import brentq
from torch import Tensor, nn

from layerwise.fitting.blend import Judge
from layerwise.fitting.problem import Problem
from layerwise.stacking.network import output_of
from layerwise.training.augment import CHANGES, SYMMETRIES, augment

_CHECKED_ROWS = 1000
_RULED_OUT = 20.0
_LOG_FACTORS = (-2.0, 2.0)


def adopt_estimate(
    network: nn.Sequential, problem: Problem, pool: Tensor, held_out: Tensor
) -> Tensor:
    """Calibrate the network, and give the scores that may stand for it.

    A network that gets its own training rows wrong will not do better on new ones, so those
    mistakes replace the stand-in's answers.
    """
    own = problem.scores(network)
    if not problem.has_classes:
        return max(
            held_out, own, key=lambda scores: float(problem.losses(scores, problem.labels).sum())
        )
    if problem.class_weight is None:  # Unlike a network, the stand-in takes the prior as given.
        held_out = held_out - problem.own_share_of_prior()
    is_alone = torch.bincount(problem.labels)[problem.labels] == 1  # Its class would not exist.
    held_out = held_out - _RULED_OUT * problem.as_matrix(problem.labels) * is_alone[:, None]
    is_wrong = (own + problem.offset).argmax(1) != problem.labels
    held_out = torch.where(is_wrong[:, None], own, held_out)
    count = len(problem.labels)
    if 2 * len(Judge(problem).rows) >= count:
        accuracy = (problem.accuracy(held_out) * count + 1) / (count + 2)
        factor = _matching_factor(_unseen_scores(network, problem, pool), problem.offset, accuracy)
        output_of(network).rescale(factor, problem.offset)
    return held_out


def _unseen_scores(network: nn.Sequential, problem: Problem, pool: Tensor) -> Tensor:
    """Without a pool, distorted training images are the nearest thing to new ones."""
    if len(pool):
        return problem.scores(network, pool[:_CHECKED_ROWS])
    spec = problem.spec
    changes = [name for name in CHANGES[spec.kind] if name not in (*SYMMETRIES, "light", "nudge")]
    return problem.apply(lambda values: network(augment(values, changes, spec))) - problem.offset


def _matching_factor(scores: Tensor, offset: Tensor, accuracy: float) -> float:
    """The factor at which the mean confidence equals the accuracy."""

    def overconfidence(log_factor: float) -> float:
        confidence = (scores * math.exp(log_factor) + offset).softmax(1).amax(1)
        return float(confidence.mean()) - accuracy

    if math.prod(map(overconfidence, _LOG_FACTORS)) < 0:
        return math.exp(brentq(overconfidence, *_LOG_FACTORS, xtol=0.01))
    return math.exp(min(_LOG_FACTORS, key=lambda end: abs(overconfidence(end))))
