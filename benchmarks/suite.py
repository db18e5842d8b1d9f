"""The suite of 50 real sets on which the defaults were tuned, beside what an expert would run."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import get_scorer

import layerwise as lw
from benchmarks import rivals
from benchmarks.data import Dataset, folder, rows_of
from benchmarks.report import Protocol, header, row, seconds, timed

Fit = Callable[["Draw"], Any]


@dataclass(frozen=True)
class Draw:
    """Some of a set's training rows with their labels, and the others without."""

    data: Dataset
    metric: str
    X: Any
    y: np.ndarray
    unlabeled: Any


def _load(kind: str, name: str, regression: bool) -> Dataset:
    home, parts = folder(f"suite-{kind}"), []
    for part, suffix in (("train", ""), ("test", "_test")):
        if kind == "series":
            with np.load(home / f"{name}.npz") as arrays:
                X, y = arrays[f"X{suffix}"], arrays[f"y{suffix}"]
        elif (home / name).is_dir():
            files = np.random.default_rng(0).permutation(sorted((home / name / part).glob("*/*")))
            X, y = files.astype(str), np.array([file.parent.name for file in files])
        else:
            X = pd.read_csv(home / f"{name}-{part}.csv", keep_default_na=kind == "tables")
            y = X.pop("target").to_numpy()
            X = X if kind == "tables" else X.text.to_numpy(object)
        parts += [X, y.astype(float if regression else str)]
    return Dataset(*parts, regression)


def _labelled(kind: str, data: Dataset, is_few: bool, seed: int) -> np.ndarray:
    random, classes = np.random.default_rng(seed), np.unique(data.y)
    if kind == "tables" or not is_few:
        count = 100 if is_few else len(data.y) if kind == "series" else 1000
        return random.permutation(random.permutation(len(data.y))[:count])
    count = 5 if kind == "series" or len(classes) >= 30 else 10
    picks = [random.permutation(np.flatnonzero(data.y == label))[:count] for label in classes]
    return random.permutation(np.concatenate(picks))


def _draws(
    kind: str, is_few: bool, seeds: tuple[int, ...], step: int
) -> Iterator[tuple[str, Draw]]:
    for entry in pd.read_csv(folder(f"suite-{kind}") / "sets.tsv", sep="\t")[::step].itertuples():
        data = _load(kind, entry.name, entry.task == "regress")
        metric = "accuracy" if kind in ("tables", "series") else "balanced_accuracy"
        if kind == "tables" and (data.regression or len(set(data.y)) == 2):
            metric = "r2" if data.regression else "roc_auc"
        for seed in seeds:
            rows = _labelled(kind, data, is_few, seed)
            others = np.delete(np.arange(len(data.y)), rows)
            unlabeled = rows_of(data.X, others) if len(others) else None
            yield entry.name, Draw(data, metric, rows_of(data.X, rows), data.y[rows], unlabeled)


def _ours(draw: Draw, uses_unlabeled: bool = True, **settings: Any) -> Any:
    estimator = lw.Regressor if draw.data.regression else lw.Classifier
    model = estimator(metric=draw.metric, random_state=0, verbose=False, **settings)
    return model.fit(draw.X, draw.y, draw.unlabeled if uses_unlabeled else None)


def _result(fit: Fit, draw: Draw) -> dict[str, float]:
    """The time is that of the fit, and of answering the unlabelled and the test rows."""

    def work() -> float:
        model = fit(draw)
        if draw.unlabeled is not None:
            model.predict(draw.unlabeled)
        return get_scorer(draw.metric)(model, draw.data.X_test, draw.data.y_test)

    score, time = timed(work)
    return {"score": 100 * max(score, 0), "time": time}


def _contest(
    kind: str, is_few: bool, seeds: tuple[int, ...], fits: dict[str, Fit], step: int = 1
) -> None:
    """The first of the fits is ours. Any that must compile runs once before it is timed."""
    draws = list(_draws(kind, is_few, seeds, step))
    for fit in (fit for name, fit in fits.items() if name not in rivals.TABLE_NETWORKS):
        if len(fits) > 1:
            _result(fit, min((draw for _, draw in draws), key=lambda draw: np.size(draw.data.X)))
    results = pd.DataFrame(
        {"set": name, "model": model, **_result(fit, draw)}
        for name, draw in draws
        for model, fit in fits.items()
    )
    scores = results.pivot_table("score", "set", "model", sort=False)
    times = np.exp(np.log(results.time).groupby(results.model).mean())
    if peers := [name for name in fits if not name.startswith("layerwise")]:
        scores["Best rival"] = scores[peers].max(axis=1)
        scores["Lead"] = scores.iloc[:, 0] - scores["Best rival"]
    header(f"{kind}, {'few' if is_few else 'many'} labels", *scores)
    for name, own in [*scores.iterrows(), ("Mean", scores.mean())]:
        row(name, *(f"{score:.1f}" for score in own))
    row("Time", *(seconds(times[name]) if name in times else "" for name in scores))


def tables(protocol: Protocol) -> None:
    """24 tables with 100 labels and with 1,000, beside CatBoost and three others."""
    fits: dict[str, Fit] = {"layerwise": _ours, **rivals.OF_TABLES}
    _contest("tables", True, protocol.seeds, fits)
    _contest("tables", False, protocol.seeds[:1], fits)


def table_networks(protocol: Protocol) -> None:
    """RealMLP and TabM, which are slow, on every fourth table with 1,000 labels."""
    _contest("tables", False, protocol.seeds[:1], {"layerwise": _ours, **rivals.TABLE_NETWORKS}, 4)


def series(protocol: Protocol) -> None:
    """12 sets of series with 5 labels a class and with all, beside MultiRocket-Hydra and others."""
    fits: dict[str, Fit] = {"layerwise": partial(_ours, kind="series"), **rivals.OF_SERIES}
    for is_few in (True, False):
        _contest("series", is_few, protocol.seeds[:1], fits)


def series_unlabelled(protocol: Protocol) -> None:
    """The series with 5 labels a class, with and without the unlabelled ones."""
    fit = partial(_ours, kind="series")
    fits: dict[str, Fit] = {
        "layerwise": fit,
        "layerwise, alone": partial(fit, uses_unlabeled=False),
    }
    _contest("series", True, protocol.seeds, fits)


def series_in_a_minute(protocol: Protocol) -> None:
    """The series with all their labels and `time_limit=60`."""
    fit = partial(_ours, kind="series", time_limit=60)
    _contest("series", False, protocol.seeds[:1], {"layerwise": fit})


def media(protocol: Protocol) -> None:
    """The suite's images, text and sound with few labels, from scratch, on one draw."""
    for kind in ("images", "text", "sound"):
        _contest(kind, True, protocol.seeds[:1], {"layerwise": _ours})
