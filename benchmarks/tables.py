"""Tables: accuracy beside shallow models, with all the labels and with few, and time to a score."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, balanced_accuracy_score
from sklearn.model_selection import RepeatedKFold

import layerwise as lw
from benchmarks import peers
from benchmarks.data import TABLES, Dataset, table
from benchmarks.report import Protocol, header, percent, row, seconds, timed

_SMALL = 2000


def ours(data: Dataset, seed: int = 0, **settings: Any) -> Any:
    if data.regression:
        return lw.Regressor(random_state=seed, verbose=False, **settings)
    return lw.Classifier(random_state=seed, verbose=False, **{"metric": "accuracy"} | settings)


def _splits(name: str, protocol: Protocol) -> Iterator[Dataset]:
    """The one official split, or repeated cross-validation for a small table."""
    data = table(name)
    if len(data.y) + len(data.y_test) >= _SMALL:
        yield protocol.split(data)
        return
    X, y = (
        (data.X, data.y)
        if protocol.tuning
        else (pd.concat([data.X, data.X_test]), np.concatenate([data.y, data.y_test]))
    )
    for train, test in RepeatedKFold(n_splits=5, n_repeats=2, random_state=protocol.seeds[0]).split(
        X
    ):
        yield replace(data, X=X.iloc[train], y=y[train], X_test=X.iloc[test], y_test=y[test])


def _score(model: Any, data: Dataset) -> float:
    return float(model.score(data.X_test, data.y_test))


def _best(scores: list[dict[str, float]]) -> str:
    means = pd.DataFrame(scores).mean()
    return f"{percent(means.max())} ({means.idxmax()})"


def all_labels(protocol: Protocol) -> None:
    """Every table with all its labels, beside the best shallow model."""
    header("Table", "layerwise", "Time", "Best shallow model", "Gradient boosting")
    for name in TABLES:
        scores, times, shallow = [], [], []
        for data in _splits(name, protocol):
            model, time = timed(lambda data=data: ours(data).fit(data.X, data.y))
            scores.append(_score(model, data))
            times.append(time)
            shallow.append(
                {
                    key: _score(peer.fit(data.X, data.y), data)
                    for key, peer in peers.shallow(data.regression).items()
                }
            )
        row(
            name,
            percent(np.mean(scores)),
            seconds(times),
            _best(shallow),
            percent(np.mean([s["boosting"] for s in shallow])),
        )


def few_labels(protocol: Protocol) -> None:
    """Every table with 100 labels (104 for letter), with and without its unlabelled rows."""
    header(
        "Table",
        "layerwise",
        "Without the unlabelled rows",
        "Best shallow model",
        "Balanced accuracy",
        "Time",
    )
    for name in TABLES:
        scores, alone, balanced, times, shallow = [], [], [], [], []
        for data in _splits(name, protocol):
            for seed in protocol.seeds:
                rows = data.draw(104 if name == "letter" else 100, seed)
                X, y = data.X.iloc[rows], data.y[rows]
                model, time = timed(
                    lambda data=data, seed=seed, rows=rows: ours(data, seed).fit(
                        data.X, data.blanked(rows)
                    )
                )
                scores.append(_score(model, data))
                times.append(time)
                alone.append(_score(ours(data, seed).fit(X, y), data))
                shallow.append(
                    {
                        key: _score(peer.fit(X, y), data)
                        for key, peer in peers.shallow(data.regression).items()
                    }
                )
                if not data.regression:
                    balanced.append(
                        balanced_accuracy_score(data.y_test, model.predict(data.X_test))
                    )
        by_seed = np.reshape(scores, (-1, len(protocol.seeds))).mean(0)
        row(
            name,
            percent(by_seed),
            percent(np.mean(alone)),
            _best(shallow),
            percent(np.mean(balanced)) if balanced else "",
            seconds(times),
        )


def time_to_score(protocol: Protocol) -> None:
    """Time to the score of scikit-learn's default MLP, at each side's smallest budget."""
    header(
        "Table",
        "MLP's score",
        "MLP, default fit",
        "MLP, fewest epochs",
        "layerwise, fewest epochs",
        "Speed-up over each",
    )
    for name in ("adult", "letter", "housing"):
        data = protocol.split(table(name))
        ours(data, epochs=1).fit(data.X, data.y)
        peer, default = timed(lambda data=data: peers.mlp(data.regression).fit(data.X, data.y))
        goal = _score(peer, data)
        theirs = _quickest(lambda epochs, data=data: peers.mlp(data.regression, epochs), data, goal)
        mine = _quickest(lambda epochs, data=data: ours(data, epochs=epochs), data, goal)
        row(
            name,
            percent(goal),
            seconds(default),
            *(f"{seconds(t)} ({e})" for e, t in (theirs, mine)),
            f"{default / mine[1]:.1f}x, {theirs[1] / mine[1]:.1f}x",
        )


def _quickest(make: Callable[[int], Any], data: Dataset, goal: float) -> tuple[int, float]:
    for epochs in (1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20, 25, 32, 40, 50, 64, 80, 100, 125, 160, 200):
        if _score(make(epochs).fit(data.X, data.y), data) >= goal:
            return epochs, min(
                timed(lambda epochs=epochs: make(epochs).fit(data.X, data.y))[1] for _ in range(3)
            )
    return 0, np.nan


def rare_class(protocol: Protocol) -> None:
    """The bank table, thinned to 2% positives in training and in test."""
    data, results = protocol.split(table("bank")), []

    def thinned(X: pd.DataFrame, y: np.ndarray, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
        keep = y == "no"
        positives = np.random.default_rng(seed).permutation(np.flatnonzero(~keep))
        keep[positives[: round(keep.sum() * 2 / 98)]] = True
        return X[keep], y[keep] == "yes"

    for seed in range(protocol.seeds[0], protocol.seeds[0] + 10):
        (X, y), (X_test, y_test) = (
            thinned(data.X, data.y, seed),
            thinned(data.X_test, data.y_test, seed),
        )
        models = ours(data, seed, metric="average_precision"), peers.boosting(False)
        results.append(
            [
                average_precision_score(y_test, m.fit(X, y).predict_proba(X_test)[:, 1])
                for m in models
            ]
        )
    header("bank, 2% positives, ten thinnings", "layerwise", "Gradient boosting")
    row("Average precision", *(f"{score:.3f}" for score in np.mean(results, 0)))
