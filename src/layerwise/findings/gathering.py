"""The record of a fit: what the report says, and the examples that it shows."""

import contextlib
import dataclasses
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.manifold import TSNE
from torch import Tensor

from layerwise.data.source import Source
from layerwise.encoders.targets import Classes
from layerwise.errors import InputError
from layerwise.findings.hierarchy import hierarchy
from layerwise.findings.viewing import Viewer
from layerwise.fitting.problem import Problem
from layerwise.fitting.suspects import suspicion
from layerwise.geometry.features import Projection
from layerwise.hardware import device_of
from layerwise.layers.reconstructing import Reconstructing
from layerwise.models import DBN, flow_graph
from layerwise.models.inspecting import on_labels
from layerwise.models.layered import Layered
from layerwise.models.supervised import Supervised, Trial
from layerwise.report.grid import picture
from layerwise.report.record import Box, Example, Gallery, Record
from layerwise.scoring.metrics import Predictions
from layerwise.stacking.flow import FlowGraph
from layerwise.training.inference import apply, chunk_rows
from layerwise.training.run import Run

_SHOWN_CLASSES = 26
_MAPPED_ROWS, _SEARCHED_ROWS, _CHECKED_VALUES = 600, 400, 2**23
_CLEAR_LOGITS, _CLEAR_ERRORS = 1.0, 4.0  # The suspicion from which a class, or a number, is shown.


def of_supervised(base: Record, model: Supervised, trial: Trial, viewer: Viewer | None) -> Record:
    """With no viewer, nothing of the rows is shown."""
    problem, held_out, target = trial.problem, trial.held_out, model.target_
    found: dict[str, Any] = (
        {"confusion": _confusion(held_out, target)} if problem.has_classes else {}
    )
    with Run(0, device_of(model.network_), verbose=False) as run:
        found |= _drawing(on_labels(model.network_, problem))
        if viewer is not None:
            found["examples"] = {
                "The worst mistakes": _mistakes(trial, target, viewer),
                "Labels that may be wrong": _suspects(model, problem, viewer, run),
            }
            found["residuals"] = None if problem.has_classes else held_out[:2]
            found |= _looks(model, problem.source, run, problem)
    return dataclasses.replace(base, **found)


def of_other(base: Record, model: Layered, viewer: Viewer | None, X: Any) -> Record:
    """`X` is a sample of the training rows."""
    found = _drawing(flow_graph(model, X))
    if viewer is not None:
        with Run(0, device_of(model.network_), verbose=False) as run:
            source = model._encode(X)[0]
            found |= _looks(model, source, run)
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


def _confusion(held_out: Predictions, target: Classes) -> pd.DataFrame:
    """Of many classes, those in the most mistakes."""
    truth, predicted, _ = held_out
    wrong = np.concatenate([truth[truth != predicted], predicted[truth != predicted]])
    kept = np.sort(
        np.argsort(-np.bincount(wrong, minlength=target.n_outputs), kind="stable")[:_SHOWN_CLASSES]
    )
    counts = pd.crosstab(truth, predicted).reindex(index=kept, columns=kept, fill_value=0)
    return pd.DataFrame(counts.to_numpy(), target.values[kept], target.values[kept])


def _mistakes(trial: Trial, target: Any, viewer: Viewer) -> list[Example]:
    (truth, predicted, scores), problem = trial.held_out, trial.problem
    rows = problem.labeled.cpu().numpy()[trial.fitted.split.scored]
    if problem.source.recordings is not None:
        rows = problem.source.recordings.numpy()[rows]
    leads = suspicion(scores if problem.has_classes else predicted[:, None], truth)[1]
    order = np.argsort(-leads)
    order = order[(truth != predicted)[order]]
    order = order[~pd.Series(rows[order]).duplicated()][: viewer.room]
    pairs = [
        target.decode(part[order]) if problem.has_classes else part[order]
        for part in (truth, predicted)
    ]
    return viewer.examples(
        rows[order], [f"{_shown(a)}, taken for {_shown(b)}" for a, b in zip(*pairs, strict=True)]
    )


def _suspects(model: Supervised, problem: Problem, viewer: Viewer, run: Run) -> list[Example]:
    most = max(200, _CHECKED_VALUES // problem.spec.size // (30 if problem.spec.words else 1))
    checked = np.sort(run.rows(len(problem.labels), most).cpu().numpy())
    found = model._suspects(problem.keeping(checked), run).head(viewer.room)
    found = found[found.suspicion > (_CLEAR_LOGITS if problem.has_classes else _CLEAR_ERRORS)]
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
    model: Layered, source: Source, run: Run, problem: Problem | None = None
) -> dict[str, Any]:
    """The hierarchy, and a map on which up to half of the rows are labelled ones."""
    spec, rows = model.encoder_.spec, run.rows(len(source), _MAPPED_ROWS)
    searched = rows[: min(_SEARCHED_ROWS, 8 * chunk_rows(spec))]
    found: dict[str, Any] = {"shows_data": True}
    found["galleries"] = hierarchy(
        model.layers_, model.network_, source.take(searched).values, spec
    )
    if problem is not None:
        picks = run.rows(len(problem.labels), _MAPPED_ROWS // (2 if len(problem.unlabeled) else 1))
        others = problem.unlabeled[run.rows(len(problem.unlabeled), _MAPPED_ROWS - len(picks))]
        rows = torch.cat([problem.labeled[picks], others])
        labels = problem.labels[picks].cpu().numpy()
        target = vars(model)["target_"]
        colours = (
            pd.Categorical.from_codes(labels, pd.Index(target.values, object))
            if problem.has_classes
            else target.decode(labels)
        )
        found["colours"] = pd.Series(colours).reindex(range(len(rows)))
    if len(rows) >= 10:
        points = apply(Projection(model._up_to(), source, spec, rows), source, rows, spec)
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
