"""The record of a fit: what the report says, and the examples that it shows."""

import contextlib
import dataclasses
import time
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.manifold import TSNE
from torch import Tensor

from layerwise.data.source import Source
from layerwise.errors import InputError
from layerwise.estimators import DBN, flow_graph
from layerwise.estimators.inspecting import on_labels
from layerwise.estimators.layered import Layered
from layerwise.estimators.supervised import Supervised
from layerwise.evaluation.members import Outcome
from layerwise.evaluation.metrics import Predictions
from layerwise.evaluation.suspects import suspicion
from layerwise.features.projection import projection
from layerwise.hardware import device_of
from layerwise.inspection.hierarchy import hierarchy
from layerwise.inspection.viewing import Viewer
from layerwise.layers.reconstructing import Reconstructing
from layerwise.learners.task import Task
from layerwise.report.grid import picture
from layerwise.report.record import Box, Example, Gallery, Record
from layerwise.stacking.flow import FlowGraph
from layerwise.targets.classification import ClassificationTarget
from layerwise.training.inference import apply, chunk_rows
from layerwise.training.run import Run

_SHOWN_CLASSES = 26
_MAPPED_ROWS, _SEARCHED_ROWS, _CHECKED_VALUES = 600, 400, 2**23
_CHECKED_ROWS, _CHECKED_A_SECOND = 20_000, 250
_DRAWING_SECONDS, _MAP_SECONDS = 0.5, 0.7
_CLEAR_LOGITS, _CLEAR_ERRORS = 1.0, 4.0  # The suspicion from which a class, or a number, is shown.


def of_supervised(
    base: Record, model: Supervised, outcome: Outcome, viewer: Viewer | None, deadline: float
) -> Record:
    """With no viewer, nothing of the rows is shown. What is slow is left out near the deadline."""
    task, held_out, target = outcome.ensemble.task, outcome.held_out()[0], model.target_
    found: dict[str, Any] = (
        {"confusion": _confusion(held_out, target)} if task.target.is_categorical else {}
    )
    with Run(0, device_of(model.network_), verbose=False) as run:
        found |= _drawing(on_labels(model.network_, task))
        if viewer is not None:
            found["examples"] = {"The worst mistakes": _mistakes(outcome, target, viewer)}
            if (spare := deadline - time.perf_counter() - _DRAWING_SECONDS) > 0:
                found["examples"]["Labels that may be wrong"] = _suspects(
                    model, outcome, viewer, run, spare
                )
            found["residuals"] = None if task.target.is_categorical else held_out[:2]
            found |= _looks(model, task.source, run, deadline, task)
    return dataclasses.replace(base, **found)


def of_other(
    base: Record, model: Layered, viewer: Viewer | None, X: Any, deadline: float
) -> Record:
    """`X` is a sample of the training rows."""
    found = _drawing(flow_graph(model, X))
    if viewer is not None:
        with Run(0, device_of(model.network_), verbose=False) as run:
            source = model._encode(X)[0]
            found |= _looks(model, source, run, deadline)
            found["galleries"] += _made_by(model, source)
    return dataclasses.replace(base, **found)


def _drawing(graph: FlowGraph) -> dict[str, Any]:
    boxes = [
        Box(
            f"{node.operation} {'x'.join(map(str, node.shape))}",
            ", ".join(
                [f"{node.parameters:,} weights"] * bool(node.parameters)
                + [f"gradient {node.gradient:.2g}"] * bool(node.gradient >= 0)
            ),
            node.inputs,
            bool(node.parameters),
            graph.flag(node),
        )
        for node in graph.nodes
    ]
    return {
        "graph": boxes,
        "graph_summary": f"Depth {graph.depth}, with {graph.parameters:,} trained weights.",
    }


def _confusion(held_out: Predictions, target: ClassificationTarget) -> pd.DataFrame:
    """Of many classes, those in the most mistakes."""
    truth, predicted, _ = held_out
    wrong = np.concatenate([truth[truth != predicted], predicted[truth != predicted]])
    kept = np.sort(
        np.argsort(-np.bincount(wrong, minlength=target.n_outputs), kind="stable")[:_SHOWN_CLASSES]
    )
    counts = pd.crosstab(truth, predicted).reindex(index=kept, columns=kept, fill_value=0)
    return pd.DataFrame(counts.to_numpy(), target.values[kept], target.values[kept])


def _mistakes(outcome: Outcome, target: Any, viewer: Viewer) -> list[Example]:
    ((truth, predicted, scores), positions), task = outcome.held_out(), outcome.ensemble.task
    if not len(positions):
        return []
    rows = task.labeled.cpu().numpy()[positions]
    if task.source.recordings is not None:
        rows = task.source.recordings.numpy()[rows]
    leads = suspicion(scores if task.target.is_categorical else predicted[:, None], truth)[1]
    order = np.argsort(-leads)
    order = order[(truth != predicted)[order]]
    order = order[~pd.Series(rows[order]).duplicated()][: viewer.room]
    pairs = [
        target.decode(part[order]) if task.target.is_categorical else part[order]
        for part in (truth, predicted)
    ]
    return viewer.examples(
        rows[order], [f"{_shown(a)}, taken for {_shown(b)}" for a, b in zip(*pairs, strict=True)]
    )


def _suspects(
    model: Supervised, outcome: Outcome, viewer: Viewer, run: Run, seconds: float
) -> list[Example]:
    task = outcome.ensemble.task
    most = max(200, _CHECKED_VALUES // task.spec.size // (30 if task.spec.words else 1))
    most = int(min(most, _CHECKED_ROWS, max(50, seconds * _CHECKED_A_SECOND)))
    if len(task.labels) <= most:
        found = model._suspects(task, run, outcome.ensemble).head(viewer.room)
    else:
        checked = np.sort(run.rows(len(task.labels), most).cpu().numpy())
        found = model._suspects(task.keeping(checked), run).head(viewer.room)
    found = found[
        found.suspicion > (_CLEAR_LOGITS if task.target.is_categorical else _CLEAR_ERRORS)
    ]
    captions = [
        f"{_shown(a)}, but looks like {_shown(b)}"
        for a, b in zip(found.label, found.likelier, strict=True)
    ]
    return viewer.examples(found.row.to_numpy(), captions)


def _shown(label: Any) -> str:
    if not isinstance(label, float | np.floating):
        return str(label)
    return format(label, ",.0f" if 1e3 <= abs(float(label)) < 1e15 else ".4g")


def _looks(
    model: Layered, source: Source, run: Run, deadline: float, task: Task | None = None
) -> dict[str, Any]:
    """The hierarchy, and a map on which up to half of the rows are labelled ones."""
    spec, rows = model.encoder_.spec, run.rows(len(source), _MAPPED_ROWS)
    searched = rows[: min(_SEARCHED_ROWS, 8 * chunk_rows(spec))]
    found: dict[str, Any] = {"shows_data": True}
    found["galleries"] = hierarchy(
        model.layers_, model.network_, source.take(searched).values, spec
    )
    if task is not None:
        picks = run.rows(len(task.labels), _MAPPED_ROWS // (2 if len(task.unlabeled) else 1))
        others = task.unlabeled[run.rows(len(task.unlabeled), _MAPPED_ROWS - len(picks))]
        rows = torch.cat([task.labeled[picks], others])
        labels = task.labels[picks].cpu().numpy()
        target = vars(model)["target_"]
        colours = (
            pd.Categorical.from_codes(labels, pd.Index(target.values, object))
            if task.target.is_categorical
            else target.decode(labels)
        )
        found["colours"] = pd.Series(colours).reindex(range(len(rows)))
    if len(rows) >= 10 and time.perf_counter() + _MAP_SECONDS + _DRAWING_SECONDS < deadline:
        points = apply(
            projection(model._up_to(), source.subset(rows), spec, run.device, 0.2),
            source,
            rows,
            spec,
        )
        method = TSNE(
            perplexity=min(30, len(rows) / 4),
            init="random",
            max_iter=350,
            angle=0.8,
            random_state=0,
        )
        found["places"] = method.fit_transform(points.numpy(force=True))
    return found


@torch.no_grad()
def _made_by(model: Layered, source: Source) -> list[Gallery]:
    """Reconstructions and samples."""
    spec, galleries = model.encoder_.spec, []

    def gallery(title: str, about: str, values: Tensor) -> Gallery:
        rows = values.reshape(-1, *spec.shape).numpy(force=True)
        if spec.space:
            return Gallery(
                title,
                about,
                np.stack([picture(row, spec.kind) for row in rows]),
                len(rows) // 2 if len(rows) <= 16 else 10,
            )
        table = pd.DataFrame(model.encoder_.decode_drawn(rows))
        return Gallery(
            title,
            about,
            lines=[
                "; ".join(f"{k}: {_shown(v)}" for k, v in list(row.items())[:12])
                for row in table.to_dict("records")
            ],
        )

    if spec.ragged or spec.kind == "features" or not isinstance(model, Reconstructing):
        return []
    shown = min(8 if spec.space else 2, len(source))
    values = source.take(torch.arange(shown, device=device_of(model.network_))).values
    with contextlib.suppress(InputError):  # Not every layer has a way down.
        rebuilt = model._downwards(model._upwards(values)).view_as(values)
        galleries.append(
            gallery(
                "Reconstructions",
                "Some rows, then the same rebuilt from their features.",
                torch.cat([values, rebuilt]),
            )
        )
    if isinstance(model, DBN):
        count = 40 if spec.space else 4
        labels = None if model.target_ is None else np.resize(model.classes_, count)
        galleries.append(gallery("Samples", "Drawn by the model.", model._drawn(count, labels)))
    return galleries
