"""How often the 90% interval holds the test score, and how wide it is."""

from dataclasses import replace

import numpy as np
from sklearn.metrics import get_scorer

import layerwise as lw
from benchmarks.data import Dataset, cifar10, mnist, rows_of, table
from benchmarks.report import Protocol, header, row
from layerwise.models.estimate import wilson

_TEST_ROWS = 4000


def coverage(protocol: Protocol) -> None:
    """Quick draws with default settings: 50 to 400 labels, every other draw with unlabelled rows."""
    header(
        "Set",
        "Draws",
        "Interval holds the test score",
        "Estimate less test score",
        "Width over Wilson's",
        "Confidence less accuracy",
    )
    everything = []
    sets = [(name, table(name), 16) for name in ("adult", "letter", "housing", "bank")]
    for name, data, draws in [*sets, ("MNIST", mnist(), 8), ("CIFAR-10", cifar10(), 8)]:
        data = protocol.split(data)
        test = np.random.default_rng(0).permutation(len(data.y_test))[:_TEST_ROWS]
        data = replace(data, X_test=rows_of(data.X_test, test), y_test=data.y_test[test])
        results = [
            _draw(
                data, (50, 100, 200, 400)[n // 2 % 4], 1500 * (n % 2), 100 * protocol.seeds[0] + n
            )
            for n in range(draws)
        ]
        everything += results
        _report(name, results)
    _report("All", everything)


def _draw(data: Dataset, labels: int, unlabelled: int, seed: int) -> tuple[float, ...]:
    rows = np.random.default_rng(seed).permutation(len(data.y))
    model = (lw.Regressor if data.regression else lw.Classifier)(random_state=seed, verbose=False)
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
        width = (estimate.high - estimate.low) / np.diff(wilson(estimate.score, labels))[0]
    return estimate.low <= score <= estimate.high, estimate.score - score, width, overconfidence


def _report(name: str, results: list[tuple[float, ...]]) -> None:
    held, bias, width, overconfidence = np.array(results, dtype=float).T
    classes = (
        ["", ""]
        if np.isnan(width).all()
        else [
            f"{np.nanmean(width):.2f} (at most {np.nanmax(width):.2f})",
            f"{np.nanmean(overconfidence):+.3f}",
        ]
    )
    row(name, len(held), f"{held.mean():.0%}", f"{bias.mean():+.3f}", *classes)
