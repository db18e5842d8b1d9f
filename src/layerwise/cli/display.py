"""Results as text for the terminal."""

import math
from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.table import Table

from layerwise.models.baselines import Baseline
from layerwise.models.estimate import Estimate
from layerwise.models.metrics import METRICS
from layerwise.models.verdict import verdict

_SHOWN_CLASSES = 30


def show_comparison(ours: Estimate, baselines: Sequence[Baseline], classes: Sequence[Any]) -> None:
    print(f"\nExpected {_words(ours.metric)} on new data, by {ours.method}:")
    rows = [("layerwise", ours, "")] + [
        (b.name, b.estimate, f"on {b.subsampled_to:,} of the labels" if b.subsampled_to else "")
        for b in baselines
    ]
    _table(
        ["model", _words(ours.metric), "90% interval", ""],
        [
            [
                name,
                _score(e.metric, e.score),
                f"{_score(e.metric, e.low)} to {_score(e.metric, e.high)}",
                note,
            ]
            for name, e, note in rows
        ],
    )
    if len(classes):
        show_recall(classes, {name: e.recall for name, e, _ in rows if name != baselines[0].name})
    print(f"\n{verdict(ours, baselines)}")


def show_recall(classes: Sequence[Any], recalls: dict[str, Sequence[float]]) -> None:
    first = next(iter(recalls.values()))
    shown = sorted(
        sorted(range(len(classes)), key=lambda i: (math.isnan(first[i]), first[i]))[:_SHOWN_CLASSES]
    )
    print(
        "\nRecall of each class:"
        if len(shown) == len(classes)
        else f"\nRecall of the {len(shown)} weakest classes:"
    )
    _table(
        ["class", *recalls],
        [[str(classes[i]), *(_score("accuracy", r[i]) for r in recalls.values())] for i in shown],
    )


def show_scores(title: str, scores: dict[str, Any]) -> None:
    print(f"{title}, {scores['rows']:,} labelled rows:")
    _table(None, [[_words(name), _score(name, scores[name])] for name in METRICS if name in scores])
    if "recall" in scores:
        show_recall(list(scores["recall"]), {"recall": list(scores["recall"].values())})


def _words(metric: str) -> str:
    return {
        "r2": "R2",
        "rmse": "RMSE",
        "mae": "MAE",
        "roc_auc": "ROC AUC",
        "f1_macro": "macro F1",
    }.get(metric, metric.replace("_", " "))


def _score(metric: str, value: float | None) -> str:
    if value is None or math.isnan(value):
        return "-"
    if metric.endswith("accuracy"):
        return f"{value:.1%}"
    return f"{value:.3f}" if METRICS[metric].higher_is_better else f"{value:,.5g}"


def _table(header: list[str] | None, rows: list[list[str]]) -> None:
    table = Table(box=None, show_header=header is not None, padding=(0, 0, 0, 2))
    for position, name in enumerate(header or rows[0]):
        table.add_column(name, justify="right" if position else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False).print(table)
