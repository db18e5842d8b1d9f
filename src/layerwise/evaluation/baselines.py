"""scikit-learn's usual shallow models, for a network that has no such member beside it."""

import dataclasses
import math
import time
import warnings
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

from layerwise.data.source import Source, joined, windows_of
from layerwise.data.splits import Groups, Split
from layerwise.errors import warn
from layerwise.evaluation.estimate import Estimate, estimate_from
from layerwise.evaluation.metrics import METRICS, Predictions
from layerwise.features.dataset import Dataset
from layerwise.features.summaries import summary_features
from layerwise.learners.task import Task
from layerwise.training.inference import apply

_SCORED_ROWS = 6000  # Further folds would barely narrow the interval.
_TUNED_ROWS = 2000  # With more labels than this, only a baseline's first setting is tried.
_FIRST_ROWS, _GROWTH = 500, 2
_COMPONENTS = 256
_MOST_PAIRED_CLASSES = 100
_VALUES = 2**24  # Rows times features that a baseline is given at most.


@dataclass(frozen=True)
class Baseline:
    name: str
    estimate: Estimate
    subsampled_to: int | None  # Its number of labels, if that was below the network's.
    seconds: float  # Of one setting.

    depth: int  # Kernels, or the leaves of trees, are one layer; and their weighted sum is another.
    weight: float | None = None  # In the ensemble, if it is a member.
    uses_unlabeled: bool = False


def try_baselines(
    task: Task, metric: str, seconds: float = math.inf, guess_only: bool = False
) -> list[Baseline]:
    """The first ignores the input. Those that `seconds` have no room for are left out.

    Each keeps its best setting on the very labels that score it, which can only flatter it.
    """
    split, end = task.split, time.perf_counter() + seconds
    decode = np.asarray if task.target.is_categorical else task.target.decode
    y = task.labels.cpu().numpy()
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
                task,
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
    guess = *_candidates(task, metric)[0], np.zeros((len(y), 1))
    entrants = [guess] if guess_only else _entrants(task, metric)
    for name, most, settings, X in entrants:
        most = min(most, len(y) if sparse.issparse(X) else _VALUES // X.shape[1]) or len(y)
        most = min(most, _VALUES // task.n_outputs) if baselines else most
        start = time.perf_counter()
        own_end = start + (end - start) / (len(entrants) - len(baselines))
        if len(baselines) > 1 and _least_seconds(name, task) * len(folds) > own_end - start:
            continue
        size = min(most, _FIRST_ROWS) if baselines and seconds < math.inf else most
        estimates = [score(settings[0], X, size)]
        # Under a limit, the sample grows while a fit on the next size is sure to end in time.
        took = time.perf_counter() - start
        while size < min(most, offered) and time.perf_counter() + _GROWTH**2 * took < own_end:
            size, begun = min(most, _GROWTH * size), time.perf_counter()
            estimates, took = [score(settings[0], X, size)], time.perf_counter() - begun
        for model in settings[1:] if offered <= _TUNED_ROWS else ():
            if time.perf_counter() + took < own_end:
                estimates.append(score(model, X, size))
        best = max(estimates, key=lambda result: sign * result.score)
        depth = 0 if not baselines else 1 if "regression" in name else 2
        baselines.append(Baseline(name, best, size if offered > size else None, took, depth))
    return baselines


def _least_seconds(name: str, task: Task) -> float:
    """Of one fit and its answers, on the smallest sample."""
    return {"gradient boosting": 0.08, "RBF SVM": 0.01}.get(name, 0.0) * max(1, task.n_outputs - 1)


def with_test_set(task: Task, source: Source, rows: Tensor, labels: Tensor) -> Task:
    """A task in which every label trains, and these rows of another source are held out."""
    rows, labels = windows_of(source, rows, labels)
    dataset, count = Dataset(joined([task.source, source]), task.spec), len(task.labels)
    labeled = torch.cat([task.labeled, rows + len(task.source)])
    related = Groups.of(dataset.source, task.spec, labeled, None)
    if (seen := np.isin(related.copies[count:], related.copies[:count]).mean()) > 0.05:
        warn(
            f"{seen:.0%} of the test rows are copies of training rows, which flatters every model."
        )
    fold = np.repeat([-1, 0], [count, len(labels)])
    split = Split(fold, Groups(np.arange(len(fold)), related.recordings))
    labels = torch.cat([task.labels, labels.to(task.labels)])
    return dataclasses.replace(task, dataset=dataset, labeled=labeled, labels=labels, split=split)


def _entrants(task: Task, metric: str) -> list[tuple[str, int, list[Any], Any]]:
    """The candidates, each with its features."""
    if not task.spec.words:
        features = _features(task)
        return [(*candidate, features) for candidate in _candidates(task, metric)]
    words = task
    entrants = [(*_candidates(task, metric)[0], np.zeros((len(task.labels), 1)))]
    if task.spec.beside:
        words, entrants = task.part("words"), _entrants(task.part("columns"), metric)
    texts = [
        " ".join(map(str, row[row > 0].int().tolist()))
        for chunk in words.source.chunks(words.labeled, 256)
        for row in chunk[:, 0]
    ]
    vectorizer = TfidfVectorizer(
        token_pattern=r"\d+|^$",
        ngram_range=(1, 2),
        sublinear_tf=True,
        max_features=_VALUES // 16 // task.n_outputs,
    )
    features = sparse.hstack([vectorizer.fit_transform(texts), entrants[0][3] / 4], format="csr")
    if not task.target.is_categorical:
        return [
            *entrants,
            ("TF-IDF with ridge regression", 0, [Ridge(a) for a in (1, 0.1, 10)], features),
        ]
    linear = _candidates(task, metric)[1][2][0]
    settings = [clone(linear).set_params(C=c) for c in (10, 1, 100)]
    return [*entrants, ("TF-IDF with logistic regression", 0, settings, features)]


def _candidates(task: Task, metric: str) -> list[tuple[str, int, list[Any]]]:
    """Each baseline's name, the most labels that it is quick on, and its settings."""
    if task.target.is_categorical:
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
    if task.n_outputs > _MOST_PAIRED_CLASSES:  # They fit a model for each class, or each pair.
        return candidates[:2]
    return candidates[:-1] if task.spec.kind != "table" else candidates


def _features(task: Task) -> np.ndarray:
    """The encoded rows; for sequences, their outline; for large images, principal components."""
    source, spec, rows = task.source, task.spec, task.labeled
    if spec.is_sequence:
        features = task.apply(lambda values: summary_features(values, spec))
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
    model: Any, X: Any, y: np.ndarray, rows: np.ndarray, held: np.ndarray, task: Task
) -> Predictions:
    if len(np.unique(y[rows])) < 2:
        model = DummyClassifier() if task.target.is_categorical else DummyRegressor()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        model = clone(model).fit(X[rows], y[rows])
    scores = np.zeros((len(held), task.n_outputs if task.target.is_categorical else 0))
    if task.target.is_categorical and not isinstance(model, DummyClassifier):
        margins = model.decision_function(X[held])
        scores -= 1e9
        scores[:, model.classes_] = (
            np.stack([-margins, margins], 1) if margins.ndim == 1 else margins
        )
        return Predictions(y[held], scores.argmax(1), scores)
    return Predictions(y[held], model.predict(X[held]), scores)
