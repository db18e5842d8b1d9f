"""Printing a fitted model beside shallow ones, and the verdict."""

import math
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from layerwise.cli.display import comparison_table, show, show_recall
from layerwise.cli.telling import tell
from layerwise.estimators import Classifier, Regressor, flow_graph
from layerwise.evaluation.baselines import Baseline, try_baselines, with_test_set
from layerwise.evaluation.estimate import Estimate, estimate
from layerwise.evaluation.members import Outcome, predictions
from layerwise.evaluation.verdict import verdict
from layerwise.learners.base import Member
from layerwise.learners.task import Task
from layerwise.report.record import Table
from layerwise.targets.labels import scored_rows


def compare(
    model: Classifier | Regressor,
    outcome: Outcome,
    test: tuple[Any, Any] | None,
    deadline: float = math.inf,
) -> tuple[list[Table], str]:
    """Prints its tables and its verdict, which a test set settles if there is one.

    An ensemble has its shallow models among its members. For a network alone they are fitted now.
    """
    ours, task = model.estimate_, outcome.ensemble.task
    fitted = model.members_[model.members_.status == "fitted"]
    has_shallow = model._is_ensemble and bool((fitted.depth <= 2).any())
    if not has_shallow:
        tell("Trying shallow models on the same labels")
    depth = int(fitted.depth[fitted.weight > 0].max()) if has_shallow else flow_graph(model).depth

    def rivals(on: Task, estimate_of: Callable[[Member], Estimate], share: float) -> list[Baseline]:
        seconds = share * (deadline - time.perf_counter())
        found = try_baselines(on, ours.metric, seconds, guess_only=has_shallow)
        pairs = zip(outcome.ensemble.members, fitted.itertuples(), strict=True)
        for member, row in pairs if has_shallow else ():
            sample = row.labels if row.labels < len(task.labels) else None
            details = row.seconds, row.depth, row.weight, row.uses_unlabeled
            found.append(Baseline(row.learner, estimate_of(member), sample, *details))
        return found

    others = rivals(task, outcome.estimate, 0.5 if test else 1.0)
    tables = [comparison_table(f"Expected on new data, by {ours.method}", ours, others, depth)]
    show(tables[0])
    if test is not None:
        source, positions = model._encode(test[0])
        rows, labels = scored_rows(source.n_inputs, test[1], model.target_)

        def on_test(network: Callable[[Tensor], Tensor]) -> Estimate:
            outputs = model._answers_of(network, source)[rows]
            found = predictions(model.target_, labels, outputs, outcome.prior_power)
            return estimate(found, outcome.metric, "the test set")

        ours = on_test(model.network_)
        both = with_test_set(task, source, positions[rows], torch.tensor(labels))
        others = rivals(both, lambda member: on_test(member.calibrated(task)), 1.0)
        tables.append(comparison_table(f"On the {len(rows):,} test rows", ours, others, depth))
        show(tables[1])
    if isinstance(model, Classifier):
        shallow = [other for other in others[1:] if other.depth <= 2][:3]
        recalls = {"layerwise": ours.recall} | {b.name: b.estimate.recall for b in shallow}
        show_recall(model.classes_.tolist(), recalls)
    print(f"\n{(said := verdict(ours, others, bool(len(task.unlabeled))))}")
    return tables, said
