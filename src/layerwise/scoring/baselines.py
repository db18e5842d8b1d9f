"""Shallow models, scored on the same labels and the same split as the network."""

import dataclasses
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.svm import SVC, SVR
from torch import Tensor

from layerwise.data.source import Source, joined
from layerwise.data.splits import Kinship, Split
from layerwise.errors import warn
from layerwise.fitting.mixed import columns_of, words_of
from layerwise.fitting.posing import windows_of
from layerwise.fitting.problem import Problem
from layerwise.geometry.outline import outline
from layerwise.scoring.estimate import Estimate, estimate_from
from layerwise.scoring.metrics import METRICS, Predictions
from layerwise.training.inference import apply

_SCORED_ROWS = 6000  # Further folds would barely narrow the interval.
_TUNED_ROWS = 2000  # With more labels than this, only a baseline's first setting is tried.
_COMPONENTS = 256
_MOST_PAIRED_CLASSES = 100
_VALUES = 2**24  # Rows times features that a baseline is given at most.


@dataclass(frozen=True)
class Baseline:
    name: str
    estimate: Estimate
    subsampled_to: int | None  # Its number of labels, if that was below the network's.
    seconds: float  # Of one setting.

    @property
    def depth(self) -> int:
        """Kernels, or the leaves of trees, are one layer; and their weighted sum is another."""
        return (
            1 if "regression" in self.name else 0 if self.name in ("mean", "majority class") else 2
        )


def try_baselines(
    problem: Problem, split: Split, metric: str, decode: Callable[[np.ndarray], np.ndarray]
) -> list[Baseline]:
    """Each keeps its best setting on the very labels that score it, which can only flatter it."""
    y = problem.labels.cpu().numpy()
    order = np.random.default_rng(0).permutation(len(y))
    folds: list[tuple[np.ndarray, np.ndarray]] = []
    scored = 0
    while len(folds) < split.n_folds and scored < _SCORED_ROWS:
        is_held = np.equal(split.fold[order], len(folds))
        folds.append((order if is_held.all() else order[~is_held], order[is_held][:_SCORED_ROWS]))
        scored += len(folds[-1][1])

    def score(model: Any, X: Any, most: int) -> Estimate:
        # Folds would make the majority flip against each one's held-out rows.
        is_constant = isinstance(model, DummyClassifier)
        parts = [
            _fit_and_predict(
                model,
                X,
                y,
                order if is_constant and split.n_folds > 1 else rows[:most],
                held,
                problem,
            )
            for rows, held in folds
        ]
        truth, predicted, scores = map(np.concatenate, zip(*parts, strict=True))
        held_out = Predictions(decode(truth), decode(predicted), scores)
        rows = np.concatenate([held for _, held in folds])
        return estimate_from(held_out, rows, metric, "the same split", split)

    sign = 1 if METRICS[metric].higher_is_better else -1
    offered = max(len(rows) for rows, _ in folds)
    baselines: list[Baseline] = []
    for name, most, settings, X in _entrants(problem, metric):
        most = min(most, len(y) if sparse.issparse(X) else _VALUES // X.shape[1]) or len(y)
        most = min(most, _VALUES // problem.n_outputs) if baselines else most
        start = time.perf_counter()
        estimates = [
            score(model, X, most) for model in settings[: None if offered <= _TUNED_ROWS else 1]
        ]
        best = max(estimates, key=lambda result: sign * result.score)
        seconds = (time.perf_counter() - start) / len(estimates)
        baselines.append(Baseline(name, best, most if offered > most else None, seconds))
    return baselines


def with_test_set(
    problem: Problem, source: Source, rows: Tensor, labels: Tensor
) -> tuple[Problem, Split]:
    """A problem in which every label trains, and these rows of another source are held out."""
    rows, labels = windows_of(source, rows, labels)
    both = dataclasses.replace(
        problem,
        source=joined([problem.source, source]),
        labeled=torch.cat([problem.labeled, rows + len(problem.source)]),
        labels=torch.cat([problem.labels, labels.to(problem.labels)]),
    )
    kin = dataclasses.replace(both, groups=None).kinship()
    groups = kin.copies
    seen = np.isin(groups[len(problem.labels) :], groups[: len(problem.labels)]).mean()
    if seen > 0.05:
        warn(
            f"{seen:.0%} of the test rows are copies of training rows, which flatters every model."
        )
    return both, Split(
        np.repeat([-1, 0], [len(problem.labels), len(labels)]),
        Kinship(np.arange(len(groups)), kin.recordings),
    )


def _entrants(problem: Problem, metric: str) -> list[tuple[str, int, list[Any], Any]]:
    """The candidates, each with its features."""
    if not problem.spec.words:
        features = _features(problem)
        return [(*candidate, features) for candidate in _candidates(problem, metric)]
    words = problem
    entrants = [(*_candidates(problem, metric)[0], np.zeros((len(problem.labels), 1)))]
    if problem.spec.beside:
        words, entrants = words_of(problem), _entrants(columns_of(problem), metric)
    texts = [
        " ".join(map(str, row[row > 0].int().tolist()))
        for chunk in words.source.chunks(words.labeled, 256)
        for row in chunk[:, 0]
    ]
    vectorizer = TfidfVectorizer(
        token_pattern=r"\d+|^$",
        ngram_range=(1, 2),
        sublinear_tf=True,
        max_features=_VALUES // 16 // problem.n_outputs,
    )
    features = sparse.hstack([vectorizer.fit_transform(texts), entrants[0][3] / 4], format="csr")
    if not problem.has_classes:
        return [
            *entrants,
            ("TF-IDF with ridge regression", 0, [Ridge(a) for a in (1, 0.1, 10)], features),
        ]
    linear = _candidates(problem, metric)[1][2][0]
    settings = [clone(linear).set_params(C=c) for c in (10, 1, 100)]
    return [*entrants, ("TF-IDF with logistic regression", 0, settings, features)]


def _candidates(problem: Problem, metric: str) -> list[tuple[str, int, list[Any]]]:
    """Each baseline's name, the most labels that it is quick on, and its settings."""
    if problem.has_classes:
        weight = "balanced" if metric in ("balanced_accuracy", "f1_macro") else None
        candidates = [
            ("majority class", 0, [DummyClassifier()]),
            (
                "logistic regression",
                100_000,
                [LogisticRegression(C=c, class_weight=weight, max_iter=200) for c in (1, 0.1, 10)],
            ),
            ("RBF SVM", 5000, [SVC(C=c, class_weight=weight) for c in (10, 1)]),
            (
                "gradient boosting",
                200_000,
                [
                    HistGradientBoostingClassifier(
                        class_weight=weight, early_stopping=False, random_state=0
                    )
                ],
            ),
        ]
    else:
        candidates = [
            ("mean", 0, [DummyRegressor()]),
            ("ridge regression", 200_000, [RidgeCV(np.logspace(-3, 4, 15))]),
            ("RBF SVM", 5000, [SVR(C=c) for c in (1, 10)]),
            (
                "gradient boosting",
                200_000,
                [
                    HistGradientBoostingRegressor(min_samples_leaf=n, random_state=0)
                    for n in (20, 5)
                ],
            ),
        ]
    if problem.n_outputs > _MOST_PAIRED_CLASSES:  # They fit a model for each class, or each pair.
        return candidates[:2]
    return candidates[:-1] if problem.is_perceptual else candidates


def _features(problem: Problem) -> np.ndarray:
    """The encoded rows; for sequences, their outline; for large images, principal components."""
    source, spec, rows = problem.source, problem.spec, problem.labeled
    if spec.is_sequence:
        features = problem.apply(lambda values: outline(values, spec))
        spread = features.std(0, correction=0)
        return (
            ((features - features.mean(0)) / (spread + 0.1 * spread.mean() + 1e-12)).cpu().numpy()
        )
    if spec.size <= _COMPONENTS or (not spec.space and len(rows) * spec.size <= 4 * _VALUES):
        return apply(lambda values: values.flatten(1), source, rows, spec).cpu().numpy()
    sampled = min(2000, 2 * _VALUES // spec.size + 1)
    sample = source.take(rows[:: max(1, len(rows) // sampled)]).values.flatten(1)
    mean = sample.mean(0)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        *_, axes = torch.svd_lowrank((sample - mean).cpu(), min(_COMPONENTS, len(sample)))
    axes = axes.to(mean.device)
    return apply(lambda values: (values.flatten(1) - mean) @ axes, source, rows, spec).cpu().numpy()


def _fit_and_predict(
    model: Any, X: Any, y: np.ndarray, rows: np.ndarray, held: np.ndarray, problem: Problem
) -> Predictions:
    if len(np.unique(y[rows])) < 2:
        model = DummyClassifier() if problem.has_classes else DummyRegressor()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        model = clone(model).fit(X[rows], y[rows])
    scores = np.zeros((len(held), problem.n_outputs if problem.has_classes else 0))
    if problem.has_classes and not isinstance(model, DummyClassifier):
        margins = model.decision_function(X[held])
        scores -= 1e9
        scores[:, model.classes_] = (
            np.stack([-margins, margins], 1) if margins.ndim == 1 else margins
        )
        return Predictions(y[held], scores.argmax(1), scores)
    return Predictions(y[held], model.predict(X[held]), scores)
