"""The expected score on new data, with a 90% interval."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from layerwise.data.splits import Split
from layerwise.evaluation.metrics import (
    METRICS,
    Predictions,
    class_counts,
    formatted,
    in_words,
    recalls,
)
from layerwise.language import scores
from layerwise.records import saved

_Z = 1.645
# How much further the interval reaches towards worse and towards better scores. Folds share their
# training rows and guide a few choices; but what they score has had fewer labels and less help than
# the final model.
_CROSS_VALIDATION_ALLOWANCE = (1.15, 1.45)
_MEANS_OVER_CLASSES = ("balanced_accuracy", "f1_macro")
_USUAL_CORRELATION, _USUAL_GROUPS = 0.15, 3
_RESAMPLES = 200
_RESAMPLED_ROWS = 2000
_FEW_SENTENCES = 30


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
    is_floor: bool = False  # What was scored is weaker than the model, which may do far better.

    def in_words(self) -> str:
        if np.isnan(self.score):
            return "The labels are too few for an estimate."
        low, score, high = (formatted(self.metric, v) for v in (self.low, self.score, self.high))
        least = "at least " * self.is_floor
        return (
            f"On rows like the labelled ones, expect {in_words(self.metric)} of {least}{score}; "
            f"the 90% interval is {low} to {high}."
        )

    def __str__(self) -> str:
        low, score, high = (f"{value:.4g}" for value in (self.low, self.score, self.high))
        return f"{self.metric} {score} (90% interval {low} to {high}; {self.method})"


def estimate_from(
    held_out: Predictions,
    rows: np.ndarray,
    name: str,
    method: str,
    split: Split,
    has_interval: bool = True,
) -> Estimate:
    """From predictions for these labelled rows of the split; by recording, if they are windows."""
    related = split.related
    if not len(rows):
        return Estimate(
            name, np.nan, *METRICS[name].bounds, method, 0, (np.nan,) * held_out.scores.shape[1]
        )
    groups = None if related.groups is None else related.groups[rows]
    if related.recordings is not None:
        _, first, numbers = np.unique(
            related.recordings[rows], return_index=True, return_inverse=True
        )
        held_out = _by_recording(held_out, numbers, first)
        groups = None if groups is None else groups[first]
    if not has_interval:
        return estimate(held_out, name, method, split, repeats=0)
    repeats = max(split.copies, 1.0 if groups is None else _design_effect(held_out, groups))
    return estimate(held_out, name, method, split, repeats)


def estimate(
    held_out: Predictions, name: str, method: str, split: Split | None = None, repeats: float = 1.0
) -> Estimate:
    """`split` held the rows out, unless they are a test set.

    `repeats` rows say as much as one. With 0, no interval is computed.
    """
    metric, sizes = METRICS[name], split.class_sizes if split else None
    recall = recalls(held_out) if metric.for_classes else ()
    untested = 0.0  # The share of the score that no held-out label speaks for.
    if sizes is not None:
        # A class's only example is bound to be missed. That stands for the classes that the labels
        # lack altogether, unless it is the rule.
        alone = sizes[held_out.truth] == 1
        if alone.mean() > 0.5:
            held_out, untested = held_out.take(~alone), float(alone.mean())
        if name in _MEANS_OVER_CLASSES:
            untested = 1 - len(np.unique(held_out.truth)) / len(sizes)
    count = len(held_out.truth)
    if not count or np.isnan(score := metric.compute(held_out)):
        return Estimate(name, np.nan, *metric.bounds, method, 0, (np.nan,) * len(recall))
    worse, better = _CROSS_VALIDATION_ALLOWANCE if split and split.n_folds > 1 else (1.0, 1.0)
    reach = np.array((worse, better) if metric.higher_is_better else (better, worse))
    reach = _Z * reach * repeats**0.5
    low, high = _interval(held_out, name, score, *reach) if repeats else (score, score)
    low, score, high = (float(value * (1 - untested)) for value in (low, score, high))
    return Estimate(name, score, low, high + untested, method, count, recall)


def _by_recording(held_out: Predictions, numbers: np.ndarray, first: np.ndarray) -> Predictions:
    truth, predicted, scores = held_out
    if not scores.shape[1]:
        return Predictions(
            truth[first], np.bincount(numbers, predicted) / np.bincount(numbers), scores[first]
        )
    means = pd.DataFrame(scores).groupby(numbers).mean().to_numpy()
    decided = (
        means.argmax(1) if (predicted == scores.argmax(1)).all() else _votes(predicted, numbers)
    )
    return Predictions(truth[first], decided, means)


def _votes(classes: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    counts = np.zeros((numbers.max() + 1, classes.max() + 1))
    np.add.at(counts, (numbers, classes), 1)
    return counts.argmax(1)


def _design_effect(held_out: Predictions, groups: np.ndarray) -> float:
    """A group's rows succeed or fail together, and so say less than as many unrelated rows would.

    Their correlation is measured by analysis of variance. Few groups cannot show it, so a usual
    value counts for several of them.
    """
    misses = held_out.truth != held_out.predicted
    losses = pd.Series(
        misses * 1.0 if held_out.scores.shape[1] else (held_out.truth - held_out.predicted) ** 2
    )
    by_group = losses.groupby(groups)
    size, count = float((by_group.size() ** 2).sum() / len(losses)), by_group.ngroups
    within = ((losses - by_group.transform("mean")) ** 2).sum() / max(len(losses) - count, 1)
    measured = max(0.0, 1 - within / losses.var()) if losses.var() > 0 else _USUAL_CORRELATION
    correlation = np.average([measured, _USUAL_CORRELATION], weights=[count - 1, _USUAL_GROUPS])
    return 1 + (size - 1) * float(correlation)


def _interval(
    held_out: Predictions, name: str, score: float, below: float, above: float
) -> tuple[float, float]:
    """`below` and `above` are its reach in standard errors."""
    if name in ("accuracy", "balanced_accuracy"):
        rows = len(held_out.truth) if name == "accuracy" else _effective_rows(held_out)
        low, high = wilson(score, rows)
        if above > below:  # A better model may halve few errors, where Wilson's upper arm is short.
            return wilson(score, rows, below)[0], min(1.0, score + above / _Z * (high - low) / 2)
        return wilson(score, rows, below)[0], wilson(score, rows, above)[1]
    low, high = _bootstrap(held_out, name, score, below, above)
    if METRICS[name].for_classes:
        sizes = np.unique(held_out.truth, return_counts=True)[1]
        if score == 1 or np.median(np.sort(sizes)[: max(1, len(sizes) - 1)]) < 10:
            # Resampling finds no spread in a flawless sample, or in a handful of positives.
            rows = _effective_rows(held_out)
            return min(low, wilson(score, rows, below)[0]), max(high, wilson(score, rows, above)[1])
    return low, high


def wilson(rate: float, count: float, z: float = _Z) -> tuple[float, float]:
    half = z * (rate * (1 - rate) / count + z**2 / (4 * count**2)) ** 0.5
    centre, scale = rate + z**2 / (2 * count), 1 + z**2 / count
    low, high = (centre - half) / scale, (centre + half) / scale
    return min(max(low, 0.0), rate), max(min(high, 1.0), rate)


def _effective_rows(held_out: Predictions) -> float:
    """How many rows of plain accuracy a mean of recalls is worth: rare classes make it few."""
    hits, totals = class_counts(held_out)
    hits, totals = hits[totals > 0], totals[totals > 0]
    rates = (hits + 0.5) / (totals + 1)
    variance = (rates * (1 - rates) / totals).sum() / len(totals) ** 2
    return float(min(rates.mean() * (1 - rates.mean()) / variance, totals.sum()))


def _bootstrap(
    held_out: Predictions, name: str, score: float, below: float, above: float
) -> tuple[float, float]:
    metric, count, random = METRICS[name], len(held_out.truth), np.random.default_rng(0)
    size = min(count, _RESAMPLED_ROWS)
    scores = [
        metric.compute(held_out.take(random.integers(count, size=size))) for _ in range(_RESAMPLES)
    ]
    if count < 3 or np.isnan(score) or np.isnan(scores).mean() > 0.9:
        return metric.bounds
    low, middle, high = np.nanquantile(scores, [0.05, 0.5, 0.95]) * (size / count) ** 0.5 / _Z
    low, high = score + below * (low - middle), score + above * (high - middle)
    return max(low, metric.bounds[0]), min(high, metric.bounds[1])


def sequence_estimate(said: list[str], truths: list[str], metric: str) -> Estimate:
    rows = scores.tallies(said, truths)
    low, high = scores.interval(rows, metric)
    if metric == "wer":  # Resampling finds no spread in a flawless sample.
        high = max(high, 3 / sum(len(truth.split()) for truth in truths))
    elif len(rows) < _FEW_SENTENCES:
        wide = wilson(scores.scores(rows)[metric] / 100.001, len(rows))
        low, high = min(low, 100 * wide[0]), max(high, 100 * wide[1])
    method = f"a hold-out of {len(rows):,} rows"
    return Estimate(metric, scores.scores(rows)[metric], low, high, method, len(rows))
