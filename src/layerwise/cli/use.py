"""The commands that use a saved model: `predict`, `evaluate` and `embed`."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from layerwise.cli.display import show_scores
from layerwise.cli.files import about, check_output, read, tell, write_csv
from layerwise.data.readers import Data, Options
from layerwise.data.table import TableEncoder, find_column
from layerwise.errors import InputError, listing, warn
from layerwise.files import replacing
from layerwise.models import Classifier, Regressor, load
from layerwise.models.layered import Layered
from layerwise.models.metrics import METRICS, Predictions, metric_names, recalls


@dataclass(frozen=True)
class Job:
    model: Path
    data: Path
    encoding: str | None
    decimal: str | None
    out: Path | None = None
    keep: Sequence[str] = ()


def predict(job: Job, proba: bool) -> None:
    check_output(job.out, (job.model, job.data))
    model = _supervised(job.model)
    if proba and isinstance(model, Regressor):
        raise InputError(f"--proba is for classes, but {job.model} predicts a number.")
    data = _read_for(model, job, model.target_.name, needs_target=False)
    with about(job.data):
        if isinstance(model, Regressor):
            columns = {"prediction": model.predict(data.X)}
        else:
            outputs = model._outputs(data.X)
            chosen = model._decide(model.target_, model.estimate_.metric, outputs)
            probabilities = softmax(outputs.astype(float), axis=1).round(6)
            columns = {
                "prediction": model.classes_.astype(object)[chosen],
                "confidence": probabilities[np.arange(len(chosen)), chosen],
            }
            if proba:
                columns |= {
                    f"p_{name}": column
                    for name, column in zip(model.classes_, probabilities.T, strict=True)
                }
        write_csv(_keyed(pd.DataFrame(columns), model, data, job.keep), job.out)


def evaluate(job: Job, target: str | None, as_json: bool) -> None:
    model = _supervised(job.model)
    data = _read_for(model, job, target or model.target_.name, needs_target=True)
    with about(job.data):
        result = _scores(model, data)
    if as_json:
        print(json.dumps(_without_nan(result)))
    else:
        show_scores(f"On {job.data}", result)


def embed(job: Job, layer: int) -> None:
    check_output(job.out, (job.model, job.data))
    model = load(job.model)
    data = _read_for(
        model,
        job,
        model.target_.name if isinstance(model, Classifier | Regressor) else None,
        needs_target=False,
    )
    with about(job.data):
        features = (
            model.transform(data.X, layer)
            if isinstance(model, Layered)
            else model.transform(data.X)
        )
        frame = pd.DataFrame(features).add_prefix("feature_")
        if job.out is None or job.out.suffix.lower() != ".npy":
            write_csv(_keyed(frame, model, data, job.keep), job.out)
            return
    with replacing(job.out) as file:
        np.save(file, frame.set_axis(data.readable).reindex(range(len(data.cells))).to_numpy())
    tell(f"Wrote {len(data.cells):,} rows of {features.shape[1]:,} features to {job.out}")


def labels_for(model: Classifier | Regressor, data: Data) -> pd.Series | None:
    return data.numeric_y if isinstance(model, Regressor) and data.numeric_y is not None else data.y


def checked_predictions(
    model: Classifier | Regressor, X: Any, labels: Any
) -> tuple[Predictions, np.ndarray]:
    """The predictions for the labelled rows and their positions, with a word on unknown classes."""
    if labels is None:
        raise InputError("There are no labels to score against; name their column with --target.")
    predictions, rows = model._predictions(X, labels)
    if (
        isinstance(model, Classifier)
        and (unknown := predictions.truth == len(model.classes_)).any()
    ):
        names = listing(map(repr, pd.unique(np.asarray(labels)[rows[unknown]]).tolist()))
        if unknown.all():
            known = listing(map(repr, model.classes_.tolist()))
            raise InputError(f"None of these labels ({names}) is a class of the model ({known}).")
        warn(f"{unknown.sum():,} rows count as wrong: training did not see their class ({names}).")
    return predictions, rows


def _scores(model: Classifier | Regressor, data: Data) -> dict[str, Any]:
    predictions, rows = checked_predictions(model, data.X, labels_for(model, data))
    names = metric_names(isinstance(model, Classifier))
    result: dict[str, Any] = {"rows": len(rows)} | {
        name: METRICS[name].compute(predictions) for name in names
    }
    if isinstance(model, Classifier):
        result["recall"] = dict(zip(map(str, model.classes_), recalls(predictions), strict=False))
    return result


def _supervised(path: Path) -> Classifier | Regressor:
    model = load(path)
    if not isinstance(model, Classifier | Regressor):
        raise InputError(
            f"{path} was trained without labels, so it only gives features: use embed."
        )
    return model


def _read_for(model: Any, job: Job, target: str | None, needs_target: bool) -> Data:
    data = read(
        job.data,
        Options(target, needs_target, model.encoder_.kind, None, job.encoding, job.decimal),
    )
    if not data.has_header and not needs_target and data.cells.shape[1] == model.n_features_in_:
        # The target's column is absent, so the others have moved up: they count by position.
        data = read(
            job.data, Options(None, False, model.encoder_.kind, None, job.encoding, job.decimal)
        )
        data.X = data.X.set_axis(range(data.X.shape[1]), axis=1)
    return data


def _keyed(results: pd.DataFrame, model: Any, data: Data, keep: Sequence[str]) -> pd.DataFrame:
    """A row for every input, readable or not, after its key and the columns to keep."""
    names = [data.key] if data.key else []
    if isinstance(model.encoder_, TableEncoder):
        ids = [column.name for column in model.encoder_.columns if column.type == "id"]
        names += [
            data.column(name)
            for name in ids
            if find_column(name, list(data.cells.columns)) is not None
        ]
    keys = data.cells[list(dict.fromkeys([*names, *map(data.column, keep)]))].reset_index(drop=True)
    if not names and "row" not in keys:
        keys.insert(0, "row", keys.index + 1)
    keys = keys.rename(columns={name: f"{name}_input" for name in results})
    return pd.concat([keys, results.set_axis(data.readable).reindex(keys.index)], axis=1)


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    return None if math.isnan(value) else value
