"""How often the 90% interval holds the test score, and how wide it is."""

from dataclasses import replace

import numpy as np
from sklearn.metrics import get_scorer

import layerwise as lw
from benchmarks.data import Dataset, cifar10, mnist, rows_of, table
from benchmarks.report import Protocol, header, row
from layerwise.evaluation.estimate import wilson

_TEST_ROWS = 4000


def coverage(protocol: Protocol) -> None:
    """Default fits on 50 to 400 labels, every other one with 1,500 unlabelled rows."""
    header(
        "Set",
        "Draws",
        "Interval holds the test score",
        "Estimate less test score",
        "Width over Wilson's",
        "Confidence less accuracy",
    )
    everything = []
    sets = [
        *((name, table(name), "accuracy", 16) for name in ("adult", "letter", "bank")),
        ("adult", table("adult"), "balanced_accuracy", 16),
        ("housing", table("housing"), "r2", 16),
        ("MNIST", mnist(), "accuracy", 8),
        ("CIFAR-10", cifar10(), "accuracy", 8),
    ]
    for name, data, metric, draws in sets:
        data = protocol.split(data)
        test = np.random.default_rng(0).permutation(len(data.y_test))[:_TEST_ROWS]
        data = replace(data, X_test=rows_of(data.X_test, test), y_test=data.y_test[test])
        results = [
            _draw(
                data,
                (50, 100, 200, 400)[n // 2 % 4],
                1500 * (n % 2),
                100 * protocol.seeds[0] + n,
                metric,
            )
            for n in range(draws)
        ]
        everything += results
        _report(f"{name}, `{metric}`", results)
    _report("All", everything)


def _draw(data: Dataset, labels: int, unlabelled: int, seed: int, metric: str) -> tuple[float, ...]:
    rows = np.random.default_rng(seed).permutation(len(data.y))
    model = (lw.Regressor if data.regression else lw.Classifier)(
        metric=metric, random_state=seed, verbose=False
    )
    model.fit(
        rows_of(data.X, rows[:labels]),
        data.y[rows[:labels]],
        rows_of(data.X, rows[labels : labels + unlabelled]),
    )
    estimate = model.estimate_
    score = get_scorer(estimate.metric)(model, data.X_test, data.y_test)
    width = overconfidence = np.nan
    if not data.regression:
        probabilities = model.predict_proba(data.X_test)
        overconfidence = (
            probabilities.max(1).mean()
            - (model.classes_[probabilities.argmax(1)] == data.y_test).mean()
        )
    if metric == "accuracy":
        width = (estimate.high - estimate.low) / np.diff(wilson(estimate.score, labels))[0]
    return estimate.low <= score <= estimate.high, estimate.score - score, width, overconfidence


def _report(name: str, results: list[tuple[float, ...]]) -> None:
    held, bias, width, overconfidence = np.array(results, dtype=float).T
    widths = (
        "" if np.isnan(width).all() else f"{np.nanmean(width):.2f} (at most {np.nanmax(width):.2f})"
    )
    confidence = "" if np.isnan(overconfidence).all() else f"{np.nanmean(overconfidence):+.3f}"
    row(name, len(held), f"{held.mean():.0%}", f"{bias.mean():+.3f}", widths, confidence)
