"""Printing a fitted model beside shallow ones, and the verdict."""

import math
import time
from typing import Any

import torch

from layerwise.cli.display import comparison_table, show, show_recall
from layerwise.cli.telling import tell
from layerwise.estimators import Classifier, Regressor, flow_graph
from layerwise.evaluation.baselines import Baseline, try_baselines, with_test_set
from layerwise.evaluation.estimate import estimate
from layerwise.evaluation.members import Outcome, predictions
from layerwise.evaluation.verdict import verdict
from layerwise.learners.base import Member
from layerwise.report.record import Table
from layerwise.targets.labels import given_labels


def compare(
    model: Classifier | Regressor,
    outcome: Outcome,
    test: tuple[Any, Any] | None,
    deadline: float = math.inf,
) -> tuple[list[Table], str]:
    """Prints its tables and its verdict, which a test set settles if there is one.

    An ensemble has its shallow models among its members. For a network alone they are fitted now.
    """
    ours, task, tried = model.estimate_, outcome.ensemble.task, model.members_
    has_own = bool((tried.depth[tried.status == "fitted"] <= 2).any()) and model._is_ensemble
    members = [
        (attempt.member, row)
        for attempt, row in zip(outcome.attempts, tried.itertuples(), strict=True)
        if attempt.member and has_own
    ]
    if not has_own:
        tell("Trying shallow models on the same labels")

    def entry(row: Any, result: Any) -> Baseline:
        fewer = row.labels if row.labels < len(task.labels) else None
        return Baseline(
            row.learner, result, fewer, row.seconds, row.depth, row.weight, row.uses_unlabeled
        )

    seconds = (deadline - time.perf_counter()) / (2 if test else 1)
    others = try_baselines(task, ours.metric, seconds, guess_only=has_own)
    others += [entry(row, outcome.estimate(member)) for member, row in members]
    depth = int(tried.depth[tried.weight > 0].max()) if has_own else flow_graph(model).depth
    tables = [comparison_table(f"Expected on new data, by {ours.method}", ours, others, depth)]
    show(tables[0])
    if test is not None:
        X, y = test
        found, rows = model._predictions(X, y)
        ours = estimate(found, ours.metric, "the test set")
        source, positions = model._encode(X)
        labels = model.target_.encode(given_labels(y)[1])

        def on_test(member: Member) -> Any:
            factor, offset = member.calibration(task), task.offset
            outputs = model._answers_of(
                lambda x: factor * (member.network(x) - offset) + offset, source
            )
            own = predictions(model.target_, labels, outputs[rows], outcome.prior_power)
            return estimate(own, ours.metric, "the test set")

        both = with_test_set(task, source, positions[rows], torch.tensor(labels))
        others = try_baselines(both, ours.metric, deadline - time.perf_counter(), has_own)
        others += [entry(row, on_test(member)) for member, row in members]
        tables.append(comparison_table(f"On the {len(rows):,} test rows", ours, others, depth))
        show(tables[1])
    if isinstance(model, Classifier):
        shallow = [other for other in others[1:] if other.depth <= 2][:3]
        recalls = {"layerwise": ours.recall} | {b.name: b.estimate.recall for b in shallow}
        show_recall(model.classes_.tolist(), recalls)
    print(f"\n{(said := verdict(ours, others, bool(len(task.unlabeled))))}")
    return tables, said
