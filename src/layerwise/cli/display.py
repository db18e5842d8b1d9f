"""Results as text for the terminal."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from rich.console import Console
from rich.table import Table

from layerwise.evaluation.baselines import Baseline
from layerwise.evaluation.estimate import Estimate
from layerwise.evaluation.metrics import METRICS, formatted, in_words
from layerwise.language.scores import SEQUENCE_METRICS
from layerwise.report import record

_SHOWN_CLASSES = 30


def comparison_table(
    title: str, ours: Estimate, baselines: Sequence[Baseline], depth: int | None = None
) -> record.Table:
    def row(name: str, result: Estimate, depth: int | None, member: Baseline | None) -> list[str]:
        score, low, high = (
            formatted(ours.metric, v) for v in (result.score, result.low, result.high)
        )
        cells = [name, score, "-" if math.isnan(result.score) else f"{low} to {high}", str(depth)]
        if member is None or member.weight is None:
            return [*cells, "", ""][: len(header)]
        return [*cells, f"{member.weight:.0%}", f"{member.seconds:.1f}"]

    header = ["model", in_words(ours.metric), "90% interval", "depth", "weight", "seconds"]
    has_members = any(baseline.weight is not None for baseline in baselines)
    header = header if has_members else header[: 3 if depth is None else 4]
    rows = [row("layerwise", ours, depth, None)] + [
        row(
            b.name + (f" ({b.subsampled_to:,} labels)" if b.subsampled_to else ""),
            b.estimate,
            b.depth,
            b,
        )
        for b in baselines
    ]
    return record.Table(title, header, rows)


def show(table: record.Table) -> None:
    print(f"\n{table.title}:")
    _table(table.header, table.rows)


def show_contest(table: pd.DataFrame) -> None:
    """Of `compare`."""
    metric, cells = table.metric[0], table.drop(columns="metric")
    for name in ("score", "spread"):
        cells[name] = [formatted(metric, value) for value in cells[name]]
    cells = cells.map(_figure)
    cells.insert(0, "model", cells.pop("model"))
    _table(list(cells.rename(columns={"score": in_words(metric)})), cells.to_numpy().tolist())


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
        [
            [str(classes[i]), *(formatted("accuracy", r[i]) for r in recalls.values())]
            for i in shown
        ],
    )


def show_scores(title: str, scores: dict[str, Any]) -> None:
    print(f"{title}, {scores['rows']:,} labelled rows:")
    _table(
        None,
        [
            [in_words(name), formatted(name, scores[name])]
            for name in (*METRICS, *SEQUENCE_METRICS)
            if name in scores
        ],
    )
    if "recall" in scores:
        show_recall(list(scores["recall"]), {"recall": list(scores["recall"].values())})


def _figure(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    return f"{cell:.2g}" if isinstance(cell, float) and cell < 10 else f"{cell:,.0f}"


def _table(header: Sequence[str] | None, rows: Sequence[Sequence[str]]) -> None:
    table = Table(box=None, show_header=header is not None, padding=(0, 0, 0, 2))
    for position, name in enumerate(header or rows[0]):
        table.add_column(name, justify="right" if position else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False).print(table)
