"""`suggest` and `cluster`; and taking back the labels that `suggest` asked for."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from layerwise.cli.files import about, check_output, tell, write_csv
from layerwise.cli.reading import Job, keyed, read_for
from layerwise.data.cells import word
from layerwise.data.delimited import read_delimited
from layerwise.data.notation import plain_numbers
from layerwise.data.readers import Data, clean_labels
from layerwise.data.table import find_column
from layerwise.errors import InputError, listing
from layerwise.files import replacing
from layerwise.findings.viewing import Viewer
from layerwise.models import load
from layerwise.models.layered import Layered
from layerwise.report.grid import image_grid

_SHOWN_COLUMNS, _SHEET_COLUMNS, _MOST_ON_A_SHEET, _OF_A_CLUSTER = 40, 8, 400, 64


def suggest(job: Job, count: int, label_files: Sequence[Path]) -> None:
    sheet = job.out.with_suffix(".png") if job.out else Path("suggestions.png")
    check_output(job.out, (job.model, job.data, *label_files))
    if job.out and job.out.exists():
        raise InputError(f"{job.out} exists, and may hold your labels: choose another name.")
    model = _layered(job.model)
    data, name = read_for(model, job), getattr(vars(model).get("target_"), "name", None) or "label"
    add_labels(data, label_files, name)
    with about(job.data):
        labels = data.y if data.y is not None and data.y.notna().any() else None
        rows = model.suggest(data.X, count, labels)
    viewer, results = Viewer(model.encoder_, data.X), pd.DataFrame({name: ""}, rows)
    keep = list(job.keep)
    if viewer.has_pictures:
        results.insert(0, "number", 1 + np.arange(len(rows)))
        _write_sheet(viewer, rows[:_MOST_ON_A_SHEET], range(1, 1 + len(rows)), sheet)
    elif isinstance(data.X, pd.Series):
        results["text"] = data.X.iloc[rows].to_numpy()
    shown = [] if viewer.has_pictures else list(data.cells.iloc[:, :_SHOWN_COLUMNS])
    frame = keyed(results, data, keep, how="right")
    if not (data.key or "row" in frame):  # A spreadsheet may rewrite an ID, and IDs may repeat.
        frame.insert(0, "row", frame.index + 1)
    shown = [c for c in shown if c not in frame and find_column(name, [c]) is None]
    write_csv(frame.join(data.cells[shown].reset_index(drop=True)), job.out)
    tell(f"Fill in the column {name!r}, then give the file to train as --labels")


def cluster(job: Job, count: int | None) -> None:
    check_output(job.out, (job.model, job.data))
    model = _layered(job.model)
    data = read_for(model, job)
    with about(job.data):
        groups = model.cluster(data.X, count)
    tell(f"Sizes of the groups, from 0: {listing(np.bincount(groups), 30)}")
    write_csv(keyed(pd.DataFrame({"cluster": groups}), data, job.keep), job.out)
    if (viewer := Viewer(model.encoder_, data.X)).has_pictures:
        stem = job.out or Path("clusters")
        for group in np.unique(groups):
            rows = np.random.default_rng(0).permutation(np.flatnonzero(groups == group))
            rows = np.sort(rows[:_OF_A_CLUSTER])
            _write_sheet(
                viewer, rows, data.readable[rows] + 1, stem.with_name(f"{stem.stem}-{group}.png")
            )


def add_labels(data: Data, paths: Sequence[Path], name: str | None) -> None:
    """Labels from these files take the place of the data's own, the last file's first."""
    if not paths:
        return
    labels = pd.Series(np.nan, range(len(data.cells)), object, name or "label")
    if data.y is not None:
        labels.iloc[data.readable] = data.y.to_numpy(object)
    for path in paths:
        with about(path):
            cells = read_delimited(path).frame
            given = cells.iloc[1:].set_axis(cells.iloc[0].str.strip(), axis=1)
            given = given.map(
                lambda cell: (
                    cell[1:] if cell.lstrip("'")[:1] in tuple("=+-@") and cell[0] == "'" else cell
                )
            )
            places = (find_column(option, list(given)) for option in (name or "label", "label"))
            if (place := next((p for p in places if p is not None), None)) is None:
                raise InputError(f"There is no column {name or 'label'!r}; name it with --target.")
            found = clean_labels(given.iloc[:, place]).dropna()
            if found.empty:
                raise InputError(f"The column {given.columns[place]!r} is still blank.")
            if data.y is not None and data.y.dtype.kind in "biuf":
                labels = labels.map(word, na_action="ignore").astype(object)
            labels.iloc[_rows_named(given.loc[found.index], data)] = found.to_numpy()
        tell(f"Read {len(found):,} labels from {path}")
    data.y = labels.iloc[data.readable]
    if data.numeric_y is not None:
        data.numeric_y = (
            plain_numbers(data.y.fillna("").to_frame(), ",", data.layout.decimal, None)[0]
            .iloc[:, 0]
            .mask(data.y.isna())
        )


def _rows_named(given: pd.DataFrame, data: Data) -> np.ndarray:
    """By a file's path, by `row`, or by the ID column."""
    own = (
        data.cells.assign(row=np.arange(1, len(data.cells) + 1).astype(str))
        if "row" not in data.cells
        else data.cells
    )
    names = [
        n
        for n in (data.key, "row", data.layout.id_column, *data.cells)
        if n and find_column(n, list(given)) is not None
    ]
    if not names:
        raise InputError(f"A column must say which row each label is for: {data.key or 'row'!r}.")

    def keys(frame: pd.DataFrame, name: str) -> pd.Series:
        cells = frame.iloc[:, find_column(name, list(frame))].str.strip()
        return (
            cells.map(lambda cell: os.path.realpath(cell.replace("\\", "/")))
            if name == data.key
            else cells
        )

    known, wanted = keys(own, names[0]).reset_index(drop=True), keys(given, names[0])
    known = known[~known.duplicated(keep=False)]
    rows = wanted.map(pd.Series(known.index, known))
    if rows.isna().any():
        line = rows.index[rows.isna()][0]
        raise InputError(
            f"Line {line} is for {names[0]} {wanted[line]!r}, which is not one row of the data."
        )
    rows = rows.to_numpy(int)
    if names[0] == "row" and names[1:]:  # Positions mean nothing if the data has been sorted since.
        agree = [
            np.mean(keys(own, n).to_numpy()[rows] == keys(given, n).to_numpy()) for n in names[1:]
        ]
        if np.mean(agree) < 0.5:
            raise InputError(
                "Its rows no longer match the data's, which has changed since suggest."
            )
    return rows


def _layered(path: Path) -> Layered:
    model = load(path)
    if not isinstance(model, Layered):
        raise InputError(f"{path} is a {type(model).__name__}; this needs a model from train.")
    return model


def _write_sheet(
    viewer: Viewer, rows: np.ndarray, numbers: Sequence[int] | np.ndarray, path: Path
) -> None:
    with replacing(path) as file:
        image_grid(
            viewer.pictures(rows), min(len(rows), _SHEET_COLUMNS), list(numbers)[: len(rows)]
        ).save(file, "PNG")
    tell(f"Wrote a numbered sheet to {path}")
