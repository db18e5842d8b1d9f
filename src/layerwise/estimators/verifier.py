"""`Verifier`: whether two rows are of one class, for classes that it never saw."""

from typing import Any, Self, final

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.preprocessing import normalize
from sklearn.utils import _safe_indexing
from torch import Tensor, nn

from layerwise.encoders.kinds import plain, row_count
from layerwise.errors import InputError
from layerwise.estimator import Model
from layerwise.estimators.classifier import Classifier
from layerwise.evaluation.estimate import Estimate, wilson
from layerwise.layers.base import Layer, build
from layerwise.records import saved
from layerwise.targets.labels import check_lengths, given_labels
from layerwise.training.augment import reflect
from layerwise.training.ranks import Ranks
from layerwise.training.run import Run

_HELD_SHARE, _LEAST_HELD, _MOST_HELD = 0.2, 2, 100  # Of the classes that have several rows.
_PAIRS = 5000  # Of each sort.


@saved
@final
class Verifier(Model):
    """Trains a classifier on most classes, and finds on the rest how alike two rows of one are.

    Parameters
    ----------
    classifier : Classifier or None
        By default, `Classifier(margin=0.25)`. Its `random_state` also picks the held-out classes.

    Attributes
    ----------
    threshold_ : float
        The cosine from which two rows count as the same.
    estimate_ : Estimate
        The accuracy on pairs from the held-out classes, half of them the same.
    """

    layers_: list[Layer]
    mirrors_: bool  # Whether training did, so that a row's features are the mean of both ways.
    threshold_: float
    estimate_: Estimate

    def __init__(self, classifier: Classifier | None = None) -> None:
        self.classifier = classifier

    def fit(self, X: Any, y: Any) -> Self:
        classifier = Classifier(margin=0.25) if self.classifier is None else self.classifier
        if not isinstance(classifier, Classifier):
            raise InputError(f"classifier must be a Classifier; got {classifier!r}.")
        classifier, X = clone(classifier), plain(X, classifier.kind)
        check_lengths(row_count(X), y)
        rows, labels = given_labels(y)
        run = Run(classifier.random_state, "cpu", verbose=False, ranks=Ranks.joined())
        random, classes = np.random.default_rng(run.seed), np.full(row_count(X), -1)
        classes[rows] = pd.factorize(labels)[0]
        given = np.full(len(classes), None)
        given[rows] = labels.tolist()
        is_held = np.isin(classes, _held_classes(np.bincount(classes[rows]), random))
        trains, held = np.flatnonzero(~is_held), np.flatnonzero(is_held)
        classifier.fit(_safe_indexing(X, trains), given[trains])

        mirrors = any("mirror" in names.split() for names in classifier.members_.augmentations)
        features = _features(classifier, _safe_indexing(X, held), mirrors)
        own, pairs = _pairs(classes[held], random)
        same, different = ((features[a] * features[b]).sum(1) for a, b in pairs)
        threshold, right = best_threshold(same, different), np.zeros(len(own))
        for fold in (own % 5 == number for number in np.unique(own % 5)):
            cut = best_threshold(same[~fold], different[~fold])  # From the other classes alone.
            right[fold] = (same[fold] >= cut) / 2 + (different[fold] < cut) / 2
        accuracy = float(right.mean())
        count = len(set(classes[held]))  # Pairs of one class succeed or fail together.
        low, high = wilson(accuracy, 2 * count)
        method = f"pairs from {count:,} held-out classes"
        run.records = classifier.history_.to_dict("records")
        run.notes = classifier.notes_
        self._set_fitted(
            run,
            classifier.encoder_,
            classifier.network_[:-1],
            layers_=classifier.layers_,
            mirrors_=mirrors,
            threshold_=threshold,
            estimate_=Estimate("accuracy", accuracy, low, high, method, len(held)),
        )
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Features of unit length."""
        return _features(self, X, vars(self).get("mirrors_", False))

    def similarity(self, A: Any, B: Any) -> np.ndarray:
        """The cosine of each row of `A` with the same row of `B`."""
        first, second = (np.asarray(self.transform(rows)) for rows in (A, B))
        if len(first) != len(second):
            raise InputError(
                f"Pairs need as many rows in A ({len(first):,}) as in B ({len(second):,})."
            )
        return (first * second).sum(1)

    def predict(self, A: Any, B: Any) -> np.ndarray:
        """Whether each pair is of one class."""
        return self.similarity(A, B) >= self.threshold_

    def _new_network(self) -> nn.Sequential:
        return build(self.layers_, self.encoder_.spec)[0]


def best_threshold(same: np.ndarray, different: np.ndarray) -> float:
    """The middle of the cuts that part these cosines nearly best."""

    def accuracy(cuts: np.ndarray) -> np.ndarray:
        below = [np.searchsorted(np.sort(side), cuts) / len(side) for side in (same, different)]
        return (1 - below[0] + below[1]) / 2

    cuts = np.linspace(different.min(), same.max(), 1001)
    scores = accuracy(cuts)
    return float(np.median(cuts[scores >= scores.max() - 0.01]))


def _features(model: Model, X: Any, mirrors: bool) -> np.ndarray:
    network = model._up_to()

    def features(values: Tensor) -> Tensor:
        return network(values) + network(reflect(values, "mirror")) if mirrors else network(values)

    return normalize(model._apply(X, features))


def _held_classes(sizes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Of those that have a pair, and from the smaller ones, since the larger teach the most."""
    several = np.flatnonzero(sizes > 1)
    if len(several) < _LEAST_HELD + 2:
        raise InputError(
            f"At least {_LEAST_HELD + 2} classes need two rows or more, so that some can be held "
            f"out; but {len(several)} have."
        )
    count = min(_MOST_HELD, max(_LEAST_HELD, round(_HELD_SHARE * len(several))))
    smaller = several[sizes[several] <= np.quantile(sizes[several], 0.75)]
    return random.choice(smaller, count, replace=False)


def _pairs(
    classes: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
    """Classes, each as often; and for each, the rows of a pair within it and of one across."""
    order = np.argsort(classes, kind="stable")
    _, starts, sizes = np.unique(classes[order], return_index=True, return_counts=True)
    own = random.integers(len(sizes), size=_PAIRS)
    other = (own + random.integers(1, len(sizes), _PAIRS)) % len(sizes)
    place = random.integers(sizes[own])
    twin = (place + random.integers(1, sizes[own])) % sizes[own]
    first = order[starts[own] + place]
    return own, [
        (first, order[starts[own] + twin]),
        (first, order[starts[other] + random.integers(sizes[other])]),
    ]
