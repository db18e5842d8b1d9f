"""Scores by name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Predictions(NamedTuple):
    truth: np.ndarray  # Class indices, or numbers in the user's units.
    predicted: np.ndarray
    scores: np.ndarray  # (rows, classes), higher for a likelier class; no columns for numbers.

    def take(self, rows: np.ndarray) -> "Predictions":
        return Predictions(*(array[rows] for array in self))


@dataclass(frozen=True)
class Metric:
    compute: Callable[[Predictions], float]
    for_classes: bool
    bounds: tuple[float, float] = (0.0, 1.0)
    higher_is_better: bool = True


def class_counts(p: Predictions) -> tuple[np.ndarray, np.ndarray]:
    """For each class, the rows that were predicted rightly, and all its rows."""
    size = max(p.scores.shape[1], p.truth.max() + 1)
    hits = np.bincount(p.truth[p.truth == p.predicted], minlength=size)
    return hits, np.bincount(p.truth, minlength=size)


def recalls(p: Predictions) -> tuple[float, ...]:
    """NaN for a class that has no rows."""
    hits, totals = class_counts(p)
    return tuple(np.where(totals > 0, hits / totals.clip(1), np.nan).tolist())


def _balanced_accuracy(p: Predictions) -> float:
    return float(np.nanmean(recalls(p)))


def _f1_macro(p: Predictions) -> float:
    hits, totals = class_counts(p)
    both = totals + np.bincount(p.predicted, minlength=len(totals))
    return float((2 * hits[both > 0] / both[both > 0]).mean())


def _ranking(
    score_one: Callable[[np.ndarray, np.ndarray], float],
) -> Callable[[Predictions], float]:
    """Of two classes, the rarer is the positive one; of more, each in turn against the rest."""

    def compute(p: Predictions) -> float:
        totals = np.bincount(p.truth, minlength=p.scores.shape[1])[: p.scores.shape[1]]
        classes = [int(totals[1] <= totals[0])] if len(totals) == 2 else range(len(totals))
        values = [
            score_one(p.truth == c, p.scores[:, c]) for c in classes if 0 < totals[c] < len(p.truth)
        ]
        return float(np.mean(values)) if values else np.nan

    return compute


def _auc(positive: np.ndarray, scores: np.ndarray) -> float:
    others, found = np.sort(scores[~positive]), scores[positive]
    below, at_most = others.searchsorted(found), others.searchsorted(found, "right")
    return float((below.sum() + at_most.sum()) / (2 * len(found) * len(others)))


def _average_precision(positive: np.ndarray, scores: np.ndarray) -> float:
    found = scores[positive]
    at_least = [len(s) - np.searchsorted(np.sort(s), found) for s in (found, scores)]
    return float((at_least[0] / at_least[1]).mean())


def _squared_error(p: Predictions) -> float:
    return float(np.square(p.truth - p.predicted).mean())


def _r2(p: Predictions) -> float:
    return 1 - _squared_error(p) / variance if (variance := float(p.truth.var())) else np.nan


_WORDS = {
    "r2": "R2", "rmse": "RMSE", "mae": "MAE", "roc_auc": "ROC AUC", "f1_macro": "macro F1",
    "bleu": "BLEU", "wer": "word error rate", "exact": "exactly right",
}  # fmt: skip

# Plain NumPy, since an interval calls a metric hundreds of times.
METRICS = {
    "accuracy": Metric(lambda p: float((p.truth == p.predicted).mean()), True),
    "balanced_accuracy": Metric(_balanced_accuracy, True),
    "f1_macro": Metric(_f1_macro, True),
    "roc_auc": Metric(_ranking(_auc), True),
    "average_precision": Metric(_ranking(_average_precision), True),
    "r2": Metric(_r2, False, (-np.inf, 1.0)),
    "rmse": Metric(lambda p: _squared_error(p) ** 0.5, False, (0.0, np.inf), False),
    "mae": Metric(
        lambda p: float(np.abs(p.truth - p.predicted).mean()), False, (0.0, np.inf), False
    ),
}


def in_words(metric: str) -> str:
    return _WORDS.get(metric, metric.replace("_", " "))


def formatted(metric: str, value: float | None) -> str:
    if value is None or np.isnan(value):
        return "-"
    if metric.endswith("accuracy") or metric in ("wer", "exact"):
        return f"{value:.1%}"
    return format(value, {"bleu": ".1f", "rmse": ",.5g", "mae": ",.5g"}.get(metric, ".3f"))


def metric_names(for_classes: bool) -> list[str]:
    return [name for name, metric in METRICS.items() if metric.for_classes == for_classes]
