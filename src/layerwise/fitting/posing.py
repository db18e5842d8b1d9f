"""From the user's `X` and `y` to a problem for the network."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from layerwise.data import cells
from layerwise.data.source import Source
from layerwise.encoders.base import Encoder, Reading
from layerwise.encoders.kinds import for_kind
from layerwise.encoders.targets import Classes, Quantity, check_lengths, given_labels, scored_rows
from layerwise.encoders.text import TextEncoder
from layerwise.errors import InputError, listing, warn
from layerwise.estimator import read
from layerwise.fitting import checks, mixed
from layerwise.fitting.problem import Problem
from layerwise.training.run import Run

_DIFFERENT, _FOREIGN = 0.75, 0.95  # AUCs of telling labelled rows from unlabelled ones.


def pose(
    parts: list[Any],
    y: Any,
    target_type: type[Classes | Quantity],
    class_weight: Any,
    reading: Reading,
    run: Run,
    hint: str = "",
    groups: Any = None,
) -> tuple[Encoder, Classes | Quantity, Problem]:
    """`parts` are `X`, whose rows `y` labels, and any further rows without labels.

    `hint` joins the warning if those further rows are unlike the labelled ones.
    """
    rows, labels = given_labels(y)
    parts = [list(part) if isinstance(part, Iterator) else part for part in parts]
    encoder, source, lengths = read(parts, reading, run)
    check_lengths(lengths[0], y)
    if len(rows) < 2:
        raise InputError(
            f"At least 2 rows need a label, but there {'is 1 sample' if len(rows) else 'is none'} "
            "with one. To learn features with no labels, use Stack."
        )
    target = target_type.learn(labels)
    run.ranks.check_alike((len(rows), target.describe()), "their labels")
    if groups is None:
        groups = encoder.groups(for_kind(parts[0], encoder.kind))
    numbers = None if groups is None else numbered_groups(groups, lengths[0], rows, source, run)
    problem = _problem(encoder, source, target, rows, target.encode(labels), class_weight, run)
    problem = dataclasses.replace(problem, groups=numbers)
    is_offered = reading.text == "beside" and "text" not in (
        reading.kind,
        *(reading.types or {}).values(),
    )
    if isinstance(encoder, TextEncoder) and encoder.table and encoder.beside:
        if is_offered and not mixed.text_helps(problem):
            run.note(
                f"The text in {listing(encoder.table.text_columns)} adds little to the other "
                "columns, and is left out (the type 'text' keeps it)"
            )
            encoder, problem = encoder.table, mixed.columns_of(problem)
        else:
            checks.warn_of_leaks(mixed.columns_of(problem))
    if _unlabelled_are_foreign(problem, hint if len(lengths) > 1 else ""):
        if len(lengths) > 1:  # They must not set the columns' scales either.
            return pose(parts[:1], y, target_type, class_weight, reading, run, groups=groups)
        problem = dataclasses.replace(problem, unlabeled=problem.unlabeled[:0])
    counts = f"{len(rows):,} labelled, {source.n_inputs - len(rows):,} unlabelled"
    run.note(f"Read {source.n_inputs:,} rows of {encoder.kind} data: {counts}")
    for line in [*encoder.describe(), target.describe()]:
        run.note(line)
    checks.warn_of_leaks(problem)
    return encoder, target, problem


def repose(encoder: Encoder, target: Classes | Quantity, X: Any, y: Any, run: Run) -> Problem:
    """Some rows as a fitted model sees them. Those of a class that it lacks count as unlabelled."""
    source = encoder.encode(for_kind(X, encoder.kind)).to(run.device)
    rows, labels = scored_rows(source.n_inputs, y, target)
    known = labels < target.n_outputs if isinstance(target, Classes) else np.isfinite(labels)
    if known.sum() < 2:
        raise InputError("At least 2 of these rows need a label that the model knows.")
    return _problem(encoder, source, target, rows[known], labels[known], None, run)


def _problem(
    encoder: Encoder,
    source: Source,
    target: Classes | Quantity,
    rows: np.ndarray,
    labels: np.ndarray,
    class_weight: Any,
    run: Run,
) -> Problem:
    offset, weights = np.zeros(1), None
    if isinstance(target, Classes):
        weights = None if class_weight is None else target.weights(class_weight)
        offset = np.log((target.prior * (1 if weights is None else weights)).clip(1e-12))

    def tensor(array: np.ndarray) -> torch.Tensor:
        dtype = torch.float32 if array.dtype.kind == "f" else torch.int64
        return torch.tensor(array, dtype=dtype, device=run.device)

    labeled, encoded = windows_of(source, tensor(rows), tensor(labels))
    return Problem(
        source,
        encoder.spec,
        labeled=labeled,
        unlabeled=tensor(np.delete(np.arange(len(source)), labeled.cpu().numpy())),
        labels=encoded,
        offset=tensor(offset),
        class_weight=None if weights is None else tensor(weights),
    )


def windows_of(source: Source, rows: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The source's rows that come from these inputs, each with its input's label."""
    if source.recordings is None:
        return rows, labels
    recordings = source.recordings.to(rows.device)
    windows = torch.isin(recordings, rows).nonzero()[:, 0]
    return windows, labels.to(rows.device)[torch.searchsorted(rows, recordings[windows])]


def numbered_groups(
    groups: Any, count: int, labeled: np.ndarray, source: Source, run: Run
) -> np.ndarray:
    """A number for each row of the source. A row whose group is blank is a group of its own."""
    if np.ndim(groups) != 1 or len(groups) != count:
        raise InputError(f"groups must name a group for each of the {count:,} rows of X.")
    codes = cells.factorize(pd.Series(np.asarray(groups, dtype=object)))[0]
    codes = np.where(codes < 0, codes.max() + 1 + np.arange(count), codes)
    if (distinct := len(np.unique(codes[labeled]))) < 2:
        raise InputError(
            "All the labelled rows are in one group, so none could be held out: "
            "label rows of another group, or leave the groups out."
        )
    run.note(f"The labels come from {distinct:,} groups, and the estimate is for new groups")
    codes = np.pad(codes, (0, source.n_inputs - count))
    return codes if source.recordings is None else codes[source.recordings.numpy()]


def _unlabelled_are_foreign(problem: Problem, hint: str) -> bool:
    separability = checks.separability(problem)
    if separability > _DIFFERENT:
        warn(
            f"Labelled and unlabelled rows are easy to tell apart (AUC {separability:.2f}), "
            "so the estimate may not hold for rows like the unlabelled ones"
            f"{', which are left out' if separability > _FOREIGN else ''}.{hint}"
        )
    return separability > _FOREIGN
