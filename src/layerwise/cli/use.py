"""The commands that use a saved model: `predict`, `evaluate` and `embed`."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from layerwise.cli.display import show_scores
from layerwise.cli.files import about
from layerwise.cli.reading import Job, keyed, read_for, results_for
from layerwise.cli.writing import check_output, write_array, write_csv
from layerwise.errors import InputError, listing, warn
from layerwise.estimators import DBN, Classifier, Regressor, Seq2Seq, load
from layerwise.estimators.layered import Layered
from layerwise.evaluation.metrics import METRICS, metric_names, recalls
from layerwise.layers.reconstructing import Reconstructing
from layerwise.readers.inputs import Data
from layerwise.targets.classification import ClassificationTarget
from layerwise.targets.labels import given_labels

Predictor = Classifier | Regressor | DBN | Seq2Seq


def predict(job: Job, proba: bool, per_window: bool) -> None:
    check_output(job.out, (job.model, job.data))
    model = _supervised(job.model)
    if proba and isinstance(model, Regressor | Seq2Seq):
        answer = "a number" if isinstance(model, Regressor) else "text"
        raise InputError(f"--proba is for classes, but {job.model} predicts {answer}.")
    if per_window and isinstance(model, DBN | Seq2Seq):
        raise InputError(f"A {type(model).__name__} does not cut its input into windows.")

    def answers(X: Any) -> pd.DataFrame:
        if per_window or not isinstance(model, Classifier):
            return _predictions(model, proba, per_window, X)
        parts = (_predictions(model, proba, False, part) for part in model._in_parts(X))
        return pd.concat(parts, ignore_index=True)

    parts = results_for(model, job, answers)
    write_csv((keyed(results, data, job.keep) for data, results in parts), job.out)


def _predictions(model: Any, proba: bool, per_window: bool, X: Any) -> pd.DataFrame:
    windows = model.windows(X) if per_window else None
    how = {"per_window": True} if per_window else {}
    if isinstance(model, Seq2Seq):
        results = pd.DataFrame({"prediction": model.predict(X)})
    elif isinstance(model, Regressor):
        decimals = 6 - math.floor(math.log10(model.target_.scale))  # The network's precision.
        results = pd.DataFrame({"prediction": model.predict(X, **how).round(decimals)})
    else:
        chosen, probabilities = model._answers(X, **how)
        confidence = probabilities[np.arange(len(chosen)), chosen].round(6)
        results = pd.DataFrame(
            {"prediction": model.classes_.astype(object)[chosen], "confidence": confidence},
            dtype=object,
        )
        if proba:
            results = results.join(
                pd.DataFrame(probabilities.round(6), columns=[f"p_{c}" for c in model.classes_])
            )
    if windows is None:
        return results
    return pd.concat([windows.convert_dtypes(), results], axis=1).set_index("row")


def evaluate(job: Job, target: str | None, as_json: bool) -> None:
    model = _supervised(job.model)
    data = read_for(model, job, target, needs_target=True)
    with about(job.data):
        result = scores(model, data)
    if as_json:
        print(json.dumps(_without_nan(result)))
    else:
        show_scores(f"On {job.data}", result)


def embed(job: Job, layer: int, with_error: bool) -> None:
    check_output(job.out, (job.model, job.data))
    model = load(job.model)
    if with_error and not isinstance(model, Reconstructing):
        raise InputError(
            f"--error needs a model that rebuilds its input, and {job.model} does not: "
            "train one with --task features --layers autoencoder."
        )

    def features(X: Any) -> pd.DataFrame:
        found = model.transform(X, layer) if isinstance(model, Layered) else model.transform(X)
        frame = pd.DataFrame(found).add_prefix("feature_")
        if with_error:
            frame["reconstruction_error"] = model.reconstruction_error(X).astype(np.float32)
        return frame

    parts = results_for(model, job, features)
    if job.out is None or job.out.suffix.lower() != ".npy":
        write_csv((keyed(frame, data, job.keep) for data, frame in parts), job.out)
        return
    whole = (frame.set_axis(data.readable).reindex(range(len(data.cells))) for data, frame in parts)
    write_array((frame.to_numpy(np.float32) for frame in whole), job.out)


def labels_for(model: Predictor, data: Data) -> pd.Series | None:
    return data.numeric_y if isinstance(model, Regressor) and data.numeric_y is not None else data.y


def check_labels(data: Data, classes: ClassificationTarget | None) -> None:
    """Refuse labels that nothing can be scored against, and warn of classes new to the model."""
    if data.y is None or not len(given := given_labels(data.y)[1]):
        advice = "name their column with --target"
        if not data.layout.names:
            advice = "put files in a subfolder for each class, or save labels as y in an .npz"
        raise InputError(f"There are no labels to score against; {advice}.")
    if classes is not None and (unknown := classes.encode(given) == classes.n_outputs).any():
        names = listing(map(repr, given[unknown].unique().tolist()))
        if unknown.all():
            known = listing(map(repr, classes.values.tolist()))
            raise InputError(f"None of these labels ({names}) is a class in training ({known}).")
        warn(f"{unknown.sum():,} rows count as wrong: training has no such class ({names}).")


def scores(model: Predictor, data: Data) -> dict[str, Any]:
    labels = labels_for(model, data)
    if isinstance(model, Seq2Seq):
        check_labels(data, None)
        return model.evaluate(data.X, labels)
    check_labels(data, None if isinstance(model, Regressor) else model.target_)
    predictions, rows = model._predictions(data.X, labels)
    names = metric_names(not isinstance(model, Regressor))
    result: dict[str, Any] = {"rows": len(rows)} | {
        name: METRICS[name].compute(predictions) for name in names
    }
    if not isinstance(model, Regressor):
        result["recall"] = dict(zip(map(str, model.classes_), recalls(predictions), strict=False))
    return result


def _supervised(path: Path) -> Predictor:
    model = load(path)
    if not vars(model).get("target_"):
        raise InputError(f"{path} was trained without labels, so it predicts nothing: use embed.")
    return model


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    return None if math.isnan(value) else value
