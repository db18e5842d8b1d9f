"""Extremely randomised trees and gradient boosting, from scikit-learn.

The saved model is the mean of the folds' models, so none is fitted that was not also scored.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn import config_context
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.tree import ExtraTreeRegressor
from torch import Tensor

from layerwise.hardware import in_parallel
from layerwise.layers.decision_trees import DecisionTrees, Tree
from layerwise.learners.base import Ensemble, Learner, Member
from layerwise.learners.task import Task
from layerwise.training.run import Run

_MOST_LEAVES, _MOST_VALUES = 2**18, 2**21  # In all the trees, so that the file stays small.
_SMOOTHING = 0.03  # Added to each class's share of the votes before its logarithm.
_ROUNDS = 120


@dataclass(frozen=True)
class _Trees(Learner):
    @abstractmethod
    def _grow(self, X: np.ndarray, positions: Tensor, task: Task, count: int) -> list[Tree]:
        """One of `count` models: trees whose leaves add up to its scores."""

    def _is_log(self, task: Task) -> bool:
        return False

    def fit(self, task: Task, so_far: Ensemble | None, run: Run) -> list[Member]:
        width, is_log = task.dataset.width(self.view), self._is_log(task)
        folds, trees, parts = task.folds or [(task.training(), task.scored[:0])], [], []
        for train, held in folds:
            X = task.features(self.view, train, run).contiguous().numpy(force=True)
            own = self._grow(X, train, task, len(folds))
            trees += [tree._replace(value=tree.value / len(folds)) for tree in own]
            with torch.no_grad():
                forest = DecisionTrees.of(own, width, is_log)[1].to(run.device)
                parts.append((held, forest(task.features(self.view, held, run))))
        head = [DecisionTrees.of(trees, width, is_log)]
        return [self.member(task, run, head, task.held_out(parts))]


@dataclass(frozen=True, kw_only=True)
class ExtraTrees(_Trees):
    trees: int = 100
    tried: float = 1.0  # The share of the features that a split chooses among.

    def cost(self, task: Task) -> float:
        rows, tried = task.n_training, self.tried * task.dataset.width(self.view)
        visits = rows * math.log2(rows + 1) * (tried + 2 * task.n_outputs + 5)
        return self.view_cost(task) + self.trees * (
            2e-4 + 1.5e-9 * visits * (1 + task.n_outputs / 30)
        )

    def _is_log(self, task: Task) -> bool:
        return task.target.is_categorical

    def _grow(self, X: np.ndarray, positions: Tensor, task: Task, count: int) -> list[Tree]:
        y = task.target.as_matrix(task.labels[positions]).double().numpy(force=True)
        leaves = min(_MOST_LEAVES, _MOST_VALUES // task.n_outputs) // self.trees
        leaf = math.ceil(len(X) / max(leaves, 2))
        seeds = torch.randint(2**31, (self.trees // count,)).tolist()
        trees = [
            ExtraTreeRegressor(max_features=self.tried, min_samples_leaf=leaf, random_state=seed)
            for seed in seeds
        ]

        def grow(part: slice) -> None:
            with config_context(skip_parameter_validation=True):
                for tree in trees[part]:
                    tree.fit(X, y, check_input=False)

        in_parallel(grow, len(trees), 1 + 50_000 // X.size)
        gain, floor = np.ones(task.n_outputs), 0.0
        if self._is_log(task):  # As votes over the prior, whose logarithm is a score.
            gain, floor = 1 / y.mean(0).clip(1e-3), _SMOOTHING * task.n_outputs
        arrays = (_arrays_of(tree.tree_) for tree in trees)
        return [own._replace(value=(gain * own.value + floor) / len(trees)) for own in arrays]


def _arrays_of(tree: Any) -> Tree:
    left, right = tree.children_left, tree.children_right
    return Tree(
        left < 0, tree.feature, tree.threshold, left, right, tree.value[..., 0], tree.max_depth
    )


@dataclass(frozen=True)
class GradientBoosting(_Trees):
    def cost(self, task: Task) -> float:
        trees = len(task.folds) * _ROUNDS * (task.n_outputs if task.n_outputs > 2 else 1)
        values = task.n_training * (task.dataset.width(self.view) + 20)
        return self.view_cost(task) + trees * (1.2e-3 + 1e-9 * values)

    def _grow(self, X: np.ndarray, positions: Tensor, task: Task, count: int) -> list[Tree]:
        y, is_class = task.labels[positions].numpy(force=True), task.target.is_categorical
        model = (HistGradientBoostingClassifier if is_class else HistGradientBoostingRegressor)(
            max_iter=_ROUNDS, early_stopping=False, l2_regularization=1.0, max_features=0.5,
            min_samples_leaf=10, random_state=int(torch.randint(2**31, ())),
        ).fit(X, y)  # fmt: skip
        # What each of a round's trees adds to each output.
        spans = np.eye(task.n_outputs)[model.classes_ if is_class else [0]]
        spans = (spans[1:] - spans[:1]) / 2 if len(spans) == 2 else spans
        # scikit-learn has no public way to its boosted trees; a test holds these to its answers.
        trees = [
            Tree(
                n["is_leaf"] > 0, n["feature_idx"], n["num_threshold"], n["left"], n["right"],
                np.outer(n["value"], span), n["depth"].max(),
            )
            for predictors in model._predictors
            for n, span in zip((predictor.nodes for predictor in predictors), spans, strict=True)
        ]  # fmt: skip
        start = model._baseline_prediction @ spans * (not is_class)  # For classes, the prior.
        return [trees[0]._replace(value=trees[0].value + start), *trees[1:]]
