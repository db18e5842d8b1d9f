"""The expected score on new data, with a 90% interval."""

from dataclasses import dataclass

import numpy as np

from layerwise.models.metrics import METRICS, Predictions, class_counts
from layerwise.records import saved

_Z = 1.645
# Folds share training rows, and what they score is close to the final model but not the same.
_CROSS_VALIDATION_ALLOWANCE = 1.2
_RESAMPLES = 200
_RESAMPLED_ROWS = 2000


@saved
@dataclass(frozen=True)
class Estimate:
    """What to expect on new rows that are like the labelled ones."""

    metric: str
    score: float
    low: float
    high: float
    method: str
    n_labels: int  # How many held-out labels it rests on.
    recall: tuple[float, ...] = ()  # In the order of `classes_`; NaN where none was held out.

    def __str__(self) -> str:
        low, score, high = (f"{value:.4g}" for value in (self.low, self.score, self.high))
        return f"{self.metric} {score} (90% interval {low} to {high}; {self.method})"


def estimate(
    held_out: Predictions, name: str, method: str, cross_validated: bool, seed: int
) -> Estimate:
    metric = METRICS[name]
    score = metric.compute(held_out)
    z = _Z * (_CROSS_VALIDATION_ALLOWANCE if cross_validated else 1)
    recall: tuple[float, ...] = ()
    if metric.for_classes:
        hits, totals = class_counts(held_out)
        recall = tuple(np.where(totals > 0, hits / totals.clip(1), np.nan).tolist())
    if name == "accuracy":
        low, high = wilson(score, len(held_out.truth), z)
    elif name == "balanced_accuracy":
        low, high = wilson(score, _effective_rows(hits[totals > 0], totals[totals > 0]), z)
    else:
        low, high = _bootstrap(held_out, name, score, z, seed)
    return Estimate(name, score, float(low), float(high), method, len(held_out.truth), recall)


def wilson(rate: float, count: float, z: float = _Z) -> tuple[float, float]:
    half = z * (rate * (1 - rate) / count + z**2 / (4 * count**2)) ** 0.5
    centre, scale = rate + z**2 / (2 * count), 1 + z**2 / count
    return min(max((centre - half) / scale, 0.0), rate), max(
        min((centre + half) / scale, 1.0), rate
    )


def _effective_rows(hits: np.ndarray, totals: np.ndarray) -> float:
    """How many rows of plain accuracy a mean of recalls is worth: rare classes make it few."""
    recalls = (hits + 0.5) / (totals + 1)
    variance = (recalls * (1 - recalls) / totals).sum() / len(totals) ** 2
    return float(min(recalls.mean() * (1 - recalls.mean()) / variance, totals.sum()))


def _bootstrap(
    held_out: Predictions, name: str, score: float, z: float, seed: int
) -> tuple[float, float]:
    metric, count, random = METRICS[name], len(held_out.truth), np.random.default_rng(seed)
    size = min(count, _RESAMPLED_ROWS)
    scores = [
        metric.compute(held_out.take(random.integers(count, size=size))) for _ in range(_RESAMPLES)
    ]
    if count < 3 or np.isnan(score) or np.isnan(scores).mean() > 0.9:
        return metric.bounds
    low, middle, high = np.nanquantile(scores, [0.05, 0.5, 0.95])
    stretch = z / _Z * (size / count) ** 0.5
    low, high = score + stretch * (low - middle), score + stretch * (high - middle)
    if metric.for_classes:  # Resampling a flawless sample finds no flaw.
        low = min(
            low,
            wilson(
                1.0,
                np.unique(held_out.truth, return_counts=True)[1].min() * held_out.scores.shape[1],
                z,
            )[0],
        )
    return max(low, metric.bounds[0]), min(high, metric.bounds[1])
