"""Ridge regression in its dual form, for views that are wider than the labels are many."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from layerwise.data.spec import Spec
from layerwise.features.projection import features_of
from layerwise.layers.base import Layer, build
from layerwise.learners.augmentation_selection import AugmentationSelection
from layerwise.learners.base import PRODUCTS_A_SECOND, Ensemble, Learner, Member
from layerwise.learners.task import Task
from layerwise.ops.products import product
from layerwise.training.augment import augment
from layerwise.training.budget import sample_share
from layerwise.training.run import Run

_AUGMENTED_ROWS = 2400
_INTERCEPT = 0.1  # Its prior variance, beside features of about unit length.


@dataclass(frozen=True, kw_only=True)
class KernelRidge(Learner):
    """Of several `penalties`, each fold takes the one with the least leave-one-out error."""

    expansion: tuple[Layer, ...] = ()  # Random layers on the view, too wide to be worth keeping.
    penalties: tuple[float, ...] = (0.1,)
    augmentation: AugmentationSelection | None = None  # If it also learns from changed copies.

    def cost(self, task: Task) -> float:
        rows, solves = task.n_training, (len(task.folds) + 1) * len(self.penalties)
        work = rows**2 * (max(task.dataset.width(self.view), 2048) + solves * rows / 2)
        return self.view_cost(task) + work / PRODUCTS_A_SECOND

    def fit(self, task: Task, so_far: Ensemble | None, run: Run) -> list[Member]:
        expand = build(self.expansion, Spec.of(task.dataset.width(self.view)))[0].to(run.device)
        fits = [train for train, _ in task.folds] + [task.training()]
        used = torch.cat(fits).unique()
        features = expand(self._with_copies(task, used, run))
        owners = used.repeat(len(features) // len(used))
        gram, targets = product(features, features), task.target.as_matrix(task.labels[owners])
        weights = []
        for train in fits:
            own = torch.isin(owners, train)
            dual = _solve(gram[own][:, own] + _INTERCEPT, targets[own], self.penalties)
            weights.append((features[own].T @ dual, _INTERCEPT * dual.sum(0)))
        parts = [
            (held, expand(task.features(self.view, held, run)) @ weight + bias)
            for (_, held), (weight, bias) in zip(task.folds, weights, strict=False)
        ]
        head: list[tuple[Layer, nn.Module]] = list(zip(self.expansion, expand, strict=True))
        return [self.member(task, run, head, task.held_out(parts), *weights[-1], is_logits=False)]

    def _with_copies(self, task: Task, positions: Tensor, run: Run) -> Tensor:
        features = [task.features(self.view, positions, run)]
        copies = int(_AUGMENTED_ROWS * sample_share(run)) // len(positions) - 1
        if copies > 0 and self.augmentation and (names := self.augmentation.harmless(task, run)):
            view = task.dataset.module(self.view, run)
            of_rows = features_of(view, task.spec, task.dataset.work(self.view))
            features += [
                task.apply(lambda x: of_rows(augment(x, names, task.spec)), task.labeled[positions])
                for _ in range(copies)
            ]
        return torch.cat(features)


def _solve(gram: Tensor, targets: Tensor, penalties: tuple[float, ...]) -> Tensor:
    centred, fits = targets - targets.mean(0) * (targets.shape[1] > 1), []
    for penalty in penalties:
        factor = torch.linalg.cholesky(gram.diagonal_scatter(gram.diagonal() + penalty))
        dual = torch.cholesky_solve(centred, factor)
        if len(penalties) == 1:
            return dual
        residuals = dual / torch.cholesky_inverse(factor).diagonal()[:, None]
        fits.append((float(residuals.square().sum()), dual))
    return min(fits, key=lambda fit: fit[0])[1]
