"""Results as text for the terminal."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table

from layerwise.language.scores import SEQUENCE_METRICS
from layerwise.models.baselines import Baseline
from layerwise.models.estimate import Estimate
from layerwise.models.metrics import METRICS

_SHOWN_CLASSES = 30


def show_comparison(title: str, ours: Estimate, baselines: Sequence[Baseline]) -> None:
    def row(name: str, result: Estimate) -> list[str]:
        score, low, high = (
            _score(ours.metric, value) for value in (result.score, result.low, result.high)
        )
        return [name, score, f"{low} to {high}"]

    print(f"\n{title}:")
    names = [
        b.name + (f" (on {b.subsampled_to:,} labels)" if b.subsampled_to else "") for b in baselines
    ]
    rows = [row("layerwise", ours), *map(row, names, (b.estimate for b in baselines))]
    _table(["model", _words(ours.metric), "90% interval"], rows)


def show_recall(classes: Sequence[Any], recalls: Mapping[str, Sequence[float]]) -> None:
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
    _table(
        None,
        [
            [_words(name), _score(name, scores[name])]
            for name in (*METRICS, *SEQUENCE_METRICS)
            if name in scores
        ],
    )
    if "recall" in scores:
        show_recall(list(scores["recall"]), {"recall": list(scores["recall"].values())})


def _words(metric: str) -> str:
    return {
        "r2": "R2",
        "rmse": "RMSE",
        "mae": "MAE",
        "roc_auc": "ROC AUC",
        "f1_macro": "macro F1",
        "bleu": "BLEU",
        "wer": "word error rate",
        "exact": "exactly right",
    }.get(metric, metric.replace("_", " "))


def _score(metric: str, value: float | None) -> str:
    if value is None or math.isnan(value):
        return "-"
    if metric == "bleu":
        return f"{value:.1f}"
    if metric.endswith("accuracy") or metric in SEQUENCE_METRICS:
        return f"{value:.1%}"
    return f"{value:.3f}" if METRICS[metric].higher_is_better else f"{value:,.5g}"


def _table(header: list[str] | None, rows: list[list[str]]) -> None:
    table = Table(box=None, show_header=header is not None, padding=(0, 0, 0, 2))
    for position, name in enumerate(header or rows[0]):
        table.add_column(name, justify="right" if position else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False).print(table)
