"""Which labels are likely to be wrong."""

import numpy as np
import torch
from torch import Tensor, nn

from layerwise.auto.recipes import recipe_for
from layerwise.auto.search import best
from layerwise.data import splits
from layerwise.learners.base import Ensemble
from layerwise.learners.settings import Settings
from layerwise.learners.task import Task
from layerwise.stacking.plan import Plan
from layerwise.training.run import Run

_MEMORISED_LABELS = 4000


def second_guesses(
    network: nn.Sequential, task: Task, run: Run, ensemble: Ensemble | None = None
) -> Tensor:
    """Outputs for the labelled rows.

    A model can learn a few thousand labels by heart, so with no more than that it is joined by
    cross-validated scores: the `ensemble`'s if it has them, and otherwise a quick learner's.
    """
    own = task.scores(network)
    if len(own) > _MEMORISED_LABELS:
        return own + task.offset
    if ensemble is None or not task.split.scored.all() or ensemble.held_out.isnan().any():
        task = task.resplit(splits.usual_split, run.seed)
        ensemble = best(task, [recipe_for(task, Plan("auto"), Settings(), run).probe()], run)
    other = own.index_copy(0, task.scored, ensemble.held_out.nan_to_num())
    if task.target.is_categorical:
        other = other * (own.std() / (other.std() + 1e-12))
    return torch.lerp(own, other, 0.5) + task.offset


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
