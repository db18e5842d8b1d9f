"""Fitting a model, and printing it beside shallow ones."""

import time
from typing import Any

import numpy as np
import torch

from layerwise.cli.display import show_comparison, show_recall
from layerwise.cli.files import tell
from layerwise.data.targets import Quantity, given_labels
from layerwise.models import Classifier, Regressor
from layerwise.models.baselines import try_baselines, with_test_set
from layerwise.models.estimate import estimate
from layerwise.models.supervised import Trial
from layerwise.models.verdict import verdict


def fit(
    model: Classifier | Regressor, X: Any, y: Any, unlabeled: Any = None, groups: Any = None
) -> Trial:
    start = time.perf_counter()
    trial = model._fit(X, y, unlabeled, groups)
    tell(f"Trained in {time.perf_counter() - start:.1f} s")
    return trial


def compare(model: Classifier | Regressor, trial: Trial, test: tuple[Any, Any] | None) -> None:
    """A test set, if there is one, settles the verdict."""
    tell("Trying shallow models on the same labels")
    ours, target = model.estimate_, model.target_
    decode = target.decode if isinstance(target, Quantity) else np.asarray
    baselines = try_baselines(*trial, ours.metric, decode)
    show_comparison(f"Expected on new data, by {ours.method}", ours, baselines)
    if test is not None:
        X, y = test
        predictions, rows = model._predictions(X, y)
        ours = estimate(predictions, ours.metric, "the test set")
        source, positions = model._encode(X)
        labels = torch.tensor(target.encode(given_labels(y)[1]))
        problem, split = with_test_set(trial.problem, source, positions[rows], labels)
        baselines = try_baselines(problem, split, ours.metric, decode)
        show_comparison(f"On the {len(rows):,} test rows", ours, baselines)
    if isinstance(model, Classifier):
        recalls = {"layerwise": ours.recall} | {b.name: b.estimate.recall for b in baselines[1:]}
        show_recall(model.classes_.tolist(), recalls)
    print(f"\n{verdict(ours, baselines)}")
