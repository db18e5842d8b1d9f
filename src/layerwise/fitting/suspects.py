"""Which labels are likely to be wrong."""

import numpy as np
import torch
from torch import Tensor, nn

from layerwise.data import splits
from layerwise.fitting.bag import fit_bag
from layerwise.fitting.mixed import columns_of
from layerwise.fitting.problem import Problem
from layerwise.fitting.survey import PROBE_ROWS, Survey
from layerwise.geometry.probe import Probe
from layerwise.training.run import Run


def second_guesses(network: nn.Sequential, problem: Problem, run: Run) -> Tensor:
    """Outputs for the labelled rows.

    A network can learn a few thousand labels by heart, so with no more than that it is joined by a
    shallow model that is cross-validated.
    """
    own = problem.scores(network)
    if len(own) > PROBE_ROWS:
        return own + problem.offset
    split = splits.cross_validation(problem.labels.cpu().numpy(), problem.kinship(), 10, run.seed)
    if problem.spec.words and not problem.spec.beside:
        other = fit_bag(problem, split).held_out
    else:
        plain = columns_of(problem) if problem.spec.beside else problem
        features = plain.apply(Survey(plain, None, False, run).projection)
        other = Probe(features, problem.as_matrix(problem.labels)).out_of_fold(split.fold)
    other = other * (own.std() / (other.std() + 1e-12)) if problem.has_classes else other
    return torch.lerp(own, other, 0.5) + problem.offset


def suspicion(outputs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The likeliest other answer for each row, and how far it is ahead of the label.

    That is in logits for classes, and for numbers in typical errors.
    """
    if labels.dtype.kind == "f":
        errors = np.abs(outputs[:, 0] - labels)
        return outputs[:, 0], errors / (1.48 * np.median(errors) + 1e-12)
    rows, rivals = np.arange(len(labels)), outputs.copy()
    rivals[rows, labels] = -np.inf
    return rivals.argmax(1), rivals.max(1) - outputs[rows, labels]
