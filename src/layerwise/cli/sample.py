"""`layerwise sample`."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from layerwise.cli.telling import tell
from layerwise.cli.writing import check_output, write_csv
from layerwise.encoders.table import TableEncoder
from layerwise.errors import InputError
from layerwise.estimators import DBN, load
from layerwise.files import replacing
from layerwise.layers import RBM
from layerwise.report.grid import image_grid

_SUFFIXES = {"table": (".csv", ".npy"), "image": (".png", ".npy")}


def run(
    path: Path, count: int, label: str | None, out: Path | None, steps: int | None, seed: int | None
) -> None:
    model = load(path)
    if not isinstance(model, DBN | RBM):
        raise InputError(
            f"{path} is a {type(model).__name__}, which cannot draw rows: "
            "train one with --task generate."
        )
    kind = model.encoder_.kind
    suffixes = _SUFFIXES.get(kind, (".npy",))
    out = out or (None if kind == "table" else Path(f"samples{suffixes[0]}"))
    if out and out.suffix.lower() not in suffixes:
        raise InputError(f"{path} draws {kind} data, so --out must end in {' or '.join(suffixes)}.")
    check_output(out, (path,))
    labels = _labels(model, count, label)
    model.set_params(random_state=seed)
    given: dict[str, Any] = {"steps": steps, "label": labels}
    rows = model.sample(count, **{k: value for k, value in given.items() if value is not None})
    if out is None or out.suffix.lower() == ".csv":
        write_csv(_table(model, rows, labels), out)
        return
    if out.suffix.lower() == ".npy" and np.asarray(rows).dtype == object:
        raise InputError(f"{path} draws columns that are not numbers: write them as CSV.")
    with replacing(out) as file:
        if out.suffix.lower() == ".npy":
            np.save(file, rows)
        else:
            source, positions = model._encode(rows)
            images = source.take(positions).values.numpy()
            image_grid(images, _columns(count, labels)).save(file, "PNG")
    tell(f"Wrote {count:,} samples to {out}")


def _labels(model: Any, count: int, label: str | None) -> np.ndarray | None:
    """A table's classes come as often as in training; those of images in turn, a column each."""
    target = vars(model).get("target_")
    if label is not None and target is None:
        raise InputError("--label needs a model that was trained with labels.")
    if label is not None:
        return np.full(count, label, dtype=object)
    if target is None:
        return None
    if model.encoder_.kind != "table":
        return np.resize(target.values, count)
    places = np.random.default_rng(0).permutation(count) + 0.5
    return target.values[np.searchsorted(target.prior.cumsum() * count, places)]


def _columns(count: int, labels: np.ndarray | None) -> int:
    classes = 1 if labels is None else len(set(labels))
    return classes * max(1, round(math.sqrt(count) / classes))


def _table(model: Any, rows: Any, labels: np.ndarray | None) -> pd.DataFrame:
    encoder: TableEncoder = model.encoder_
    frame = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows).add_prefix("x")
    if labels is not None:
        frame = frame.assign(**{model.target_.name or "label": labels})
    order = [name for name in getattr(vars(model).get("layout_"), "names", ()) if name in frame]
    if unused := [column.name for column in encoder.columns if column.name not in frame]:
        tell(f"Columns that are no features are not drawn: {', '.join(unused)}")
    return frame[order] if len(order) == frame.shape[1] else frame
