"""`layerwise train`."""

import dataclasses
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from layerwise.cli import use
from layerwise.cli.display import show_comparison, show_recall
from layerwise.cli.files import about, check_output, read, tell
from layerwise.data import cells
from layerwise.data.readers import Data, Options
from layerwise.data.targets import Quantity, given_labels
from layerwise.errors import InputError, check_choice
from layerwise.models import Classifier, Regressor, Stack
from layerwise.models.baselines import try_baselines, with_test_set
from layerwise.models.estimate import estimate
from layerwise.models.supervised import Trial
from layerwise.models.verdict import verdict

_MOST_CLASSES_AS_NUMBERS = 20


@dataclass(frozen=True)
class Request:
    data: Path
    target: str | None
    unlabeled: Path | None
    test: Path | None
    out: Path
    layers: str
    kind: str
    task: str
    metric: str
    id: str | None
    drop: list[str] | None
    type: list[str] | None
    size: int | None
    epochs: int | None
    time_limit: float | None
    seed: int | None
    device: str
    encoding: str | None
    decimal: str | None


def run(request: Request) -> None:
    check_choice("--task", request.task, ("auto", "classify", "regress", "features"))
    check_output(request.out, (request.data, request.unlabeled, request.test))
    types = _types(request)
    paths = [name for name, type in types.items() if type == "path"]
    options = Options(
        target=request.target,
        kind=request.kind,
        path_column=paths[0] if paths else None,
        encoding=request.encoding,
        decimal=request.decimal,
        without=[path for path in (request.unlabeled, request.test) if path],
    )
    data = read(request.data, options)
    others = dataclasses.replace(options, without=())
    more = (
        request.unlabeled
        and read(request.unlabeled, dataclasses.replace(others, needs_target=False)).X
    )
    test = read(request.test, others) if request.test else None
    with about(request.data):
        types = {data.column(name): type for name, type in types.items()}
        task = _task(request, data)
    if test and (task == "features" or test.y is None or test.y.isna().all()):
        raise InputError(f"--test needs labels, both in {request.data} and in {request.test}.")
    settings: dict[str, Any] = {
        "layers": request.layers,
        "kind": request.kind,
        "types": types if types and isinstance(data.X, pd.DataFrame) else None,
        "size": request.size,
        "epochs": request.epochs,
        "time_limit": request.time_limit,
        "device": request.device,
        "random_state": request.seed,
        "verbose": True,
    }
    if task == "features":
        with about(request.data, request.unlabeled):
            stack = Stack(**settings).fit(data.X, X_unlabeled=more)
        _save(stack, request.out)
        print(
            f"Learned {stack._n_features_out:,} features. To write them: "
            f"layerwise embed {request.out} {request.data}"
        )
        return
    model = (Classifier if task == "classify" else Regressor)(metric=request.metric, **settings)
    with about(request.data, request.unlabeled):
        trial = fit(model, data.X, use.labels_for(model, data), more)
    _save(model, request.out)
    with about(request.test):
        compare(model, trial, (test.X, use.labels_for(model, test)) if test else None)


def fit(model: Classifier | Regressor, X: Any, y: Any, unlabeled: Any = None) -> Trial:
    start = time.perf_counter()
    trial = model._fit(X, y, unlabeled)
    tell(f"Trained in {time.perf_counter() - start:.1f} s")
    return trial


def compare(model: Classifier | Regressor, trial: Trial, test: tuple[Any, Any] | None) -> None:
    """Print the network beside shallow models. A test set, if there is one, settles the verdict."""
    tell("Trying shallow models on the same labels")
    ours, target = model.estimate_, model.target_
    decode = target.decode if isinstance(target, Quantity) else np.asarray
    baselines = try_baselines(*trial, ours.metric, decode)
    show_comparison(f"Expected on new data, by {ours.method}", ours, baselines)
    if test is not None:
        X, y = test
        predictions, rows = use.checked_predictions(model, X, y)
        ours = estimate(predictions, ours.metric, "the test set")
        labels = torch.tensor(target.encode(given_labels(y)[1]))
        source, positions = model._encode(X)
        baselines = try_baselines(
            *with_test_set(trial.problem, source, positions[rows], labels), ours.metric, decode
        )
        show_comparison(f"On the {len(rows):,} test rows", ours, baselines)
    if isinstance(model, Classifier):
        recalls = {"layerwise": ours.recall} | {b.name: b.estimate.recall for b in baselines[1:]}
        show_recall(model.classes_.tolist(), recalls)
    print(f"\n{verdict(ours, baselines)}")


def _save(model: Classifier | Regressor | Stack, path: Path) -> None:
    replaced = path.exists()
    model.save(path)
    tell(f"Saved the model as {path}" + ", in place of the file that was there" * replaced)


def _types(request: Request) -> dict[str, str]:
    types = dict.fromkeys(request.drop or (), "drop") | ({request.id: "id"} if request.id else {})
    for word in request.type or ():
        name, equals, type = word.rpartition("=")
        if not equals:
            raise InputError(f"--type needs COLUMN=TYPE, such as zip=category; got {word!r}.")
        types[name] = type.strip()
    return types


def _task(request: Request, data: Data) -> str:
    labels = data.y if data.numeric_y is None else data.numeric_y
    if labels is None or labels.isna().all():
        hint = (
            " Name the column to predict with --target."
            if isinstance(data.X, pd.DataFrame) and labels is None
            else ""
        )
        if request.task in ("classify", "regress"):
            raise InputError(f"--task {request.task} needs labels, and there are none.{hint}")
        tell(f"There are no labels, so only features are learned.{hint}")
        return "features"
    if request.task != "auto":
        return request.task
    task = "regress" if not request.data.is_dir() and _are_quantities(labels) else "classify"
    tell(f"Task: {task} (--task overrides this)")
    return task


def _are_quantities(labels: pd.Series) -> bool:
    """Fractions are; so are many whole numbers, unless they look like codes or numbered classes."""
    words = cells.factorize(labels)[1]
    values = cells.numbers(words)
    values = values[np.isfinite(values)]
    if len(values) <= max(2, 0.8 * len(words)) or cells.are_codes(words):
        return False
    if (values != np.round(values)).any():
        return True
    repeats = labels.count() / len(values)
    if values.min() in (0, 1) and values.max() - values.min() == len(values) - 1:
        return len(values) > _MOST_CLASSES_AS_NUMBERS and repeats < 2
    return len(values) > _MOST_CLASSES_AS_NUMBERS or repeats < 2
