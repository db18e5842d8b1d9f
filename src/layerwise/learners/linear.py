"""Logistic or ridge regression, from scikit-learn."""

import functools
import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, RidgeCV
from threadpoolctl import ThreadpoolController
from torch import Tensor

from layerwise.learners.base import PRODUCTS_A_SECOND, Ensemble, Learner, Member
from layerwise.learners.task import Task
from layerwise.training.run import Run

_ITERATIONS = 60
_UNSEEN = -8.0  # The score of a class that no training row has.


@dataclass(frozen=True, kw_only=True)
class Linear(Learner):
    depth: int = 1

    def cost(self, task: Task) -> float:
        width, outputs = task.dataset.width(self.view), task.n_outputs
        step = task.n_training * (outputs * (4 * width + 600) + 20 * width) + 3000 * width * outputs
        return self.view_cost(task) + (len(task.folds) + 1) * _ITERATIONS * step / PRODUCTS_A_SECOND

    def fit(self, task: Task, so_far: Ensemble | None, run: Run) -> list[Member]:
        fits = [*(train for train, _ in task.folds), task.training()]
        # NumPy's and SciPy's idle threads spin, and would take the cores from torch and each other.
        with _thread_pools().limit(limits=1):
            solved = [self._solve(task, train, run) for train in fits]
        parts = [
            (held, task.features(self.view, held, run) @ weight + bias)
            for (_, held), (weight, bias) in zip(task.folds, solved, strict=False)
        ]
        return [self.member(task, run, [], task.held_out(parts), *solved[-1])]

    def _solve(self, task: Task, rows: Tensor, run: Run) -> tuple[Tensor, Tensor]:
        X, y = (
            t.numpy(force=True) for t in (task.features(self.view, rows, run), task.labels[rows])
        )
        weight, bias = np.zeros((X.shape[1], task.n_outputs)), np.zeros(task.n_outputs)
        if len(np.unique(y)) > 1 and not task.target.is_categorical:
            model = RidgeCV(np.logspace(-2, 4, 7)).fit(X.astype(float), y)
            weight[:, 0], bias[0] = model.coef_, model.intercept_
        elif len(np.unique(y)) > 1:
            weights = None if task.class_weight is None else task.class_weight.numpy(force=True)[y]
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)
                warnings.filterwarnings("ignore", "The number of unique classes")
                model = LogisticRegression(max_iter=_ITERATIONS, tol=1e-3).fit(X, y, weights)
            signs = np.array([-0.5, 0.5]) if len(model.classes_) == 2 else 1
            bias += _UNSEEN
            weight[:, model.classes_] = signs * model.coef_.T
            offset = task.offset.numpy(force=True)[model.classes_]
            bias[model.classes_] = signs * model.intercept_ - offset + offset.mean()
        return task.offset.new_tensor(weight), task.offset.new_tensor(bias)


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
