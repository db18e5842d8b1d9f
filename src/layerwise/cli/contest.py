"""Fitting a model, and printing it beside shallow ones."""

from typing import Any

import numpy as np
import torch

from layerwise.cli.display import comparison_table, show, show_recall
from layerwise.cli.telling import tell
from layerwise.encoders.targets import Quantity, given_labels
from layerwise.models import Classifier, Regressor, flow_graph
from layerwise.models.supervised import Trial
from layerwise.report.record import Table
from layerwise.scoring.baselines import try_baselines, with_test_set
from layerwise.scoring.estimate import estimate
from layerwise.scoring.verdict import verdict


def compare(
    model: Classifier | Regressor, trial: Trial, test: tuple[Any, Any] | None
) -> tuple[list[Table], str]:
    """Prints its tables and its verdict, which a test set settles if there is one."""
    tell("Trying shallow models on the same labels")
    ours, target = model.estimate_, model.target_
    decode = target.decode if isinstance(target, Quantity) else np.asarray
    baselines = try_baselines(trial.problem, trial.fitted.split, ours.metric, decode)
    depth = flow_graph(model).depth
    tables = [comparison_table(f"Expected on new data, by {ours.method}", ours, baselines, depth)]
    show(tables[0])
    if test is not None:
        X, y = test
        predictions, rows = model._predictions(X, y)
        ours = estimate(predictions, ours.metric, "the test set")
        source, positions = model._encode(X)
        labels = torch.tensor(target.encode(given_labels(y)[1]))
        problem, split = with_test_set(trial.problem, source, positions[rows], labels)
        baselines = try_baselines(problem, split, ours.metric, decode)
        tables.append(comparison_table(f"On the {len(rows):,} test rows", ours, baselines, depth))
        show(tables[1])
    if isinstance(model, Classifier):
        recalls = {"layerwise": ours.recall} | {b.name: b.estimate.recall for b in baselines[1:]}
        show_recall(model.classes_.tolist(), recalls)
    print(f"\n{(outcome := verdict(ours, baselines))}")
    return tables, outcome
