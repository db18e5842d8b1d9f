"""Which augmentations leave a row's label alone, judged on the labels at hand."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from layerwise.data import splits
from layerwise.data.spec import Spec
from layerwise.errors import listing
from layerwise.features.dataset import View
from layerwise.features.probe import Probe
from layerwise.features.projection import features_of
from layerwise.layers.base import Layer, build
from layerwise.learners.settings import Settings
from layerwise.learners.task import Task
from layerwise.training.augment import (
    SYMMETRIES,
    augment,
    named_augmentations,
    reflect,
    worth_testing,
)
from layerwise.training.budget import affordable_rows, sample_share
from layerwise.training.run import Run

_FOLDS = 4
_ROWS, _WORK = 1000, 4e10  # The most labels to test on, and multiplications for their features.
_CLEAR = 3.0  # Standard errors by which the probe must beat chance for its view to count.
_KEPT_BY_SYMMETRY = 0.8  # The share of the signal that must survive.
_KEPT_BY_MILD = 0.7
_KEPT_BY_PAIR = 0.5


class AugmentationSelection:
    """Made once in a fit, for whichever learner asks first, unless the user has made it."""

    def __init__(self, settings: Settings, layers: Sequence[Layer], view: View, spec: Spec) -> None:
        self.epochs, self.layers, self.view = settings.epochs, layers, view
        self.chosen = named_augmentations(settings.augment, spec)

    def harmless(self, task: Task, run: Run) -> list[str]:
        if self.chosen is None:
            spec, network = task.spec, build(self.layers, task.spec)[0]
            epochs = self.epochs or affordable_rows(network, spec, run) / len(task.labels)
            module = task.dataset.module(self.view, run)
            features = features_of(module, spec, task.dataset.work(self.view))
            most = min(_ROWS, _WORK / task.dataset.work(self.view)) * sample_share(run)
            with run.stage("test augmentations"):
                sample = task.keeping(_even_sample(task, max(120, int(most))))
                self.chosen = harmless_augmentations(sample, features, worth_testing(spec, epochs))
            found = listing(self.chosen) or "none"
            run.note(f"Augmentation that the labels show to be harmless: {found}")
        return self.chosen


def _even_sample(task: Task, count: int) -> np.ndarray:
    """Positions of `count` labelled rows, as evenly from the classes as they allow."""
    order = torch.randperm(len(task.labels)).numpy()
    strata = pd.Series(splits.strata(task.labels.cpu().numpy())[order])
    return order[np.argsort(strata.groupby(strata).cumcount(), kind="stable")[:count]]


def harmless_augmentations(
    task: Task, features: Callable[[Tensor], Tensor], candidates: list[str]
) -> list[str]:
    """The candidates with evidence in their favour. No evidence, no change.

    A symmetry is harmless if a probe trained on plain images does as well on reflected ones. A mild
    change, which that probe would stumble over merely for being new, is harmless if a probe trained
    on changed images does nearly as well on plain ones.
    """

    def view(change: Callable[[Tensor], Tensor]) -> Tensor:
        return task.apply(lambda images: features(change(images)))

    targets, plain = task.target.as_matrix(task.labels), view(lambda images: images)
    fold = splits.cross_validation(task.labels.cpu().numpy(), task.split.related, _FOLDS, 0).fold
    probe = Probe(plain, targets)
    before = probe.out_of_fold(fold)
    signal = _signal(before, targets)
    if not signal.mean() > _CLEAR * _standard_error(signal):
        return []

    def is_harmless(name: str) -> bool:
        if name in SYMMETRIES:
            after = probe.out_of_fold(fold, view(lambda images: reflect(images, name)))
            loss = signal - _signal(after, targets)
            kept = loss.mean() + _standard_error(loss) < (1 - _KEPT_BY_SYMMETRY) * signal.mean()
        else:
            changed = view(lambda images: augment(images, [name], task.spec))
            after = Probe(changed, targets).out_of_fold(fold, plain)
            after *= before.norm() / after.norm()
            kept = _signal(after, targets).mean() > _KEPT_BY_MILD * signal.mean()
        if not task.target.is_categorical:
            return bool(kept and _unexplained(after, targets) < 1.2 * _unexplained(before, targets))
        return bool(kept) and _pairs_stay_apart(before, after, targets, strict=name in SYMMETRIES)

    return [name for name in candidates if is_harmless(name)]


def _signal(scores: Tensor, targets: Tensor) -> Tensor:
    return (scores * (targets - targets.mean(0))).sum(1)


def _standard_error(values: Tensor) -> Tensor:
    return values.std(correction=0) / max(len(values) - 1, 1) ** 0.5


def _unexplained(scores: Tensor, targets: Tensor) -> Tensor:
    return 1 - torch.corrcoef(torch.cat([scores, targets], 1).T)[0, 1].square()


def _pairs_stay_apart(before: Tensor, after: Tensor, targets: Tensor, strict: bool) -> bool:
    """A change may spare most classes and still turn a "b" into a "d".

    If `strict`, two classes that the probe cannot tell apart at all also count against it, since
    the change could be all that separates them.
    """
    counts = targets.sum(0)
    averaging = (targets / counts.clamp(min=1)).T

    def leads(scores: Tensor) -> Tensor:
        return (scores * targets).sum(1, keepdim=True) - scores

    def by_pair(matrix: Tensor) -> Tensor:
        return matrix + matrix.T

    excess = leads(after) - _KEPT_BY_PAIR * leads(before)
    mean = averaging @ excess
    spread = (averaging @ excess.square() - mean.square()).clamp(min=0)
    variance = spread / (counts[:, None] - 1).clamp(min=1)
    harmed = by_pair(mean) < (0 if strict else -2) * by_pair(variance).sqrt()
    if strict:
        harmed |= by_pair(averaging @ leads(after)) <= 0
    testable = (counts[:, None] > 1) & (counts > 1) if not strict else torch.ones_like(harmed)
    return not (harmed & testable).fill_diagonal_(False).any()
