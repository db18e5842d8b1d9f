"""`suggest` and `cluster`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from layerwise.cli.files import about
from layerwise.cli.labels import add_labels, position_column
from layerwise.cli.reading import Job, keyed, read_for
from layerwise.cli.telling import tell
from layerwise.cli.writing import check_output, is_anothers, write_csv
from layerwise.data.cells import find_column
from layerwise.errors import InputError, listing
from layerwise.estimators import load
from layerwise.estimators.layered import Layered
from layerwise.files import replacing
from layerwise.inspection.viewing import Viewer
from layerwise.report.grid import image_grid, write_sheet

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
        _check_sheet(sheet, job.out)
        results.insert(0, "number", 1 + np.arange(len(rows)))
        _write_sheet(viewer, rows[:_MOST_ON_A_SHEET], range(1, 1 + len(rows)), sheet)
    elif isinstance(data.X, pd.Series):
        results["text"] = data.X.iloc[rows].to_numpy()
    shown = [] if viewer.has_pictures else list(data.cells.iloc[:, :_SHOWN_COLUMNS])
    frame = keyed(results, data, keep, how="right")
    position = position_column(data.cells)
    frame = frame.drop(columns="row", errors="ignore")
    if not data.key:  # A spreadsheet may rewrite an ID, and IDs may repeat.
        frame.insert(0, position, frame.index + 1)
    shown = [c for c in shown if c not in frame and find_column(name, [c]) is None]
    write_csv(frame.join(data.cells[shown].reset_index(drop=True)), job.out)
    tell(f"Fill in the column {name!r}, then give the file to train as --labels")


def cluster(job: Job, count: int | None) -> None:
    check_output(job.out, (job.model, job.data))
    model = _layered(job.model)
    data = read_for(model, job)
    with about(job.data):
        groups = model.cluster(data.X, count)
    viewer, stem = Viewer(model.encoder_, data.X), job.out or Path("clusters")
    sheets = {
        n: stem.with_name(f"{stem.stem}-{n}.png") for n in np.unique(groups) if viewer.has_pictures
    }
    for sheet in sheets.values():
        _check_sheet(sheet, job.out)
    tell(f"Sizes of the groups, from 0: {listing(np.bincount(groups), 30)}")
    write_csv(keyed(pd.DataFrame({"cluster": groups}), data, job.keep), job.out)
    for group, sheet in sheets.items():
        rows = np.sort(
            np.random.default_rng(0).permutation(np.flatnonzero(groups == group))[:_OF_A_CLUSTER]
        )
        _write_sheet(viewer, rows, data.readable[rows] + 1, sheet)


def _check_sheet(path: Path, out: Path | None) -> None:
    check_output(path, ())
    if path == out or is_anothers(path, b"Software\0layerwise"):
        raise InputError(
            f"The sheet would take the place of {path}: choose another name for --out."
        )


def _layered(path: Path) -> Layered:
    model = load(path)
    if not isinstance(model, Layered):
        raise InputError(f"{path} is a {type(model).__name__}; this needs a model from train.")
    return model


def _write_sheet(
    viewer: Viewer, rows: np.ndarray, numbers: Sequence[int] | np.ndarray, path: Path
) -> None:
    grid = image_grid(
        viewer.pictures(rows), min(len(rows), _SHEET_COLUMNS), list(numbers)[: len(rows)]
    )
    with replacing(path) as file:
        write_sheet(grid, file)
    tell(f"Wrote a numbered sheet to {path}")
