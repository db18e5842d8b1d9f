"""From the user's `X` and `y` to a task for the learners."""

import contextlib
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
import torch
from torch import Tensor

from layerwise.data import cells, splits
from layerwise.data.source import Source, windows_of
from layerwise.encoders.base import Encoder, EncoderConfig
from layerwise.encoders.kinds import for_kind
from layerwise.errors import InputError, warn
from layerwise.estimator import read
from layerwise.evaluation import checks
from layerwise.features.cache import DiskCache
from layerwise.features.dataset import Dataset
from layerwise.learners.task import Task
from layerwise.readers.media import is_path
from layerwise.targets.base import Target
from layerwise.targets.classification import ClassificationTarget
from layerwise.targets.labels import check_lengths, given_labels, scored_rows
from layerwise.training.run import Run

_DIFFERENT, _FOREIGN = 0.75, 0.95  # AUCs of telling labelled rows from unlabelled ones.


@dataclass(frozen=True)
class Rows:
    """All that a fit reads, and learns, before it looks at a label."""

    encoder: Encoder
    dataset: Dataset
    lengths: list[int]  # Of `X`, and of any further rows without labels.
    notes: list[str]


class RowReader:
    """With a `key` for the model's settings, it keeps the last rows for a fit on the same ones."""

    def __init__(self, config: EncoderConfig, key: Any = None, cache: DiskCache | None = None):
        self.config, self.key, self.cache = config, key, cache
        self._kept: dict[str, Rows] = {}

    def read(self, parts: list[Any], run: Run) -> Rows:
        digest = "" if self.key is None else joblib.hash([parts, *map(_file_states, parts)])
        if (rows := self._kept.get(digest)) is not None:
            for note in rows.notes:
                run.note(note)
            return rows
        noted = len(run.notes)
        encoder, source, lengths = read(parts, self.config, run)
        dataset = Dataset(source, encoder.spec, self.cache)
        rows = Rows(encoder, dataset, lengths, run.notes[noted:])
        self._kept = {digest: rows} if digest else {}
        return rows


def _file_states(part: Any) -> list[tuple[int, int]]:
    """A file may have changed under the same name."""
    items = part if isinstance(part, list | tuple | pd.Series) else getattr(part, "flat", ())
    if not is_path(next(iter(items), None)):
        return []
    found = []
    for item in items:
        with contextlib.suppress(OSError, TypeError, ValueError):  # Then it is a text.
            found.append(((status := Path(item).stat()).st_mtime_ns, status.st_size))
    return found


def prepare(
    parts: list[Any],
    y: Any,
    target_type: type[Target],
    class_weight: Any,
    reader: RowReader,
    run: Run,
    hint: str = "",
    groups: Any = None,
) -> tuple[Encoder, Task]:
    """`parts` are `X`, whose rows `y` labels, and any further rows without labels.

    `hint` joins the warning if those further rows are unlike the labelled ones.
    """
    labeled, labels = given_labels(y)
    parts = [list(part) if isinstance(part, Iterator) else part for part in parts]
    rows = reader.read(parts, run)
    encoder, source, lengths = rows.encoder, rows.dataset.source, rows.lengths
    check_lengths(lengths[0], y)
    if len(labeled) < 2:
        count = "1 sample" if len(labeled) else "none"
        raise InputError(
            f"At least 2 rows need a label, but there is {count} with one. "
            "To learn features with no labels, use Stack."
        )
    target = target_type.learn(labels)
    run.ranks.check_alike((len(labeled), target.describe()), "their labels")
    if groups is None:
        groups = encoder.groups(for_kind(parts[0], encoder.kind))
    numbers = None if groups is None else numbered_groups(groups, lengths[0], labeled, source, run)
    task = _of_inputs(
        rows.dataset, target, labeled, target.encode(labels), class_weight, numbers, run
    )
    if _unlabelled_are_foreign(task, hint if len(lengths) > 1 else ""):
        if len(lengths) > 1:  # They must not set the columns' scales either.
            return prepare(parts[:1], y, target_type, class_weight, reader, run, groups=groups)
        task = dataclasses.replace(task, unlabeled=task.unlabeled[:0])
    checks.warn_of_leaks(task.part("columns") if task.spec.beside else task)
    return encoder, task


def describe(encoder: Encoder, task: Task, run: Run) -> None:
    total, recordings = task.source.n_inputs, task.split.related.recordings
    count = len(task.labels) if recordings is None else len(np.unique(recordings))
    counts = f"{count:,} labelled, {total - count:,} unlabelled"
    run.note(f"Read {total:,} rows of {encoder.kind} data: {counts}")
    for line in [*encoder.describe(), task.target.describe()]:
        run.note(line)


def prepare_again(encoder: Encoder, target: Target, X: Any, y: Any, run: Run) -> Task:
    """Some rows as a fitted model sees them. Those of a class that it lacks count as unlabelled."""
    source = encoder.encode(for_kind(X, encoder.kind)).to(run.device)
    rows, labels = scored_rows(source.n_inputs, y, target)
    known = labels < target.n_outputs if target.is_categorical else np.isfinite(labels)
    if known.sum() < 2:
        raise InputError("At least 2 of these rows need a label that the model knows.")
    return _of_inputs(
        Dataset(source, encoder.spec), target, rows[known], labels[known], None, None, run
    )


def _of_inputs(
    dataset: Dataset,
    target: Target,
    inputs: np.ndarray,
    labels: np.ndarray,
    class_weight: Any,
    groups: np.ndarray | None,
    run: Run,
) -> Task:
    """Each window of a labelled recording takes its label."""
    given = torch.tensor(inputs, device=run.device), torch.tensor(labels)
    labeled, encoded = windows_of(dataset.source, *given)
    related = splits.Groups.of(dataset.source, dataset.spec, labeled, groups)
    return task_of(dataset, target, labeled, encoded.numpy(force=True), class_weight, related, run)


def task_of(
    dataset: Dataset,
    target: Target,
    labeled: Tensor,
    labels: np.ndarray,
    class_weight: Any,
    related: splits.Groups,
    run: Run,
) -> Task:
    def tensor(array: np.ndarray) -> Tensor:
        dtype = torch.float32 if array.dtype.kind == "f" else torch.int64
        return torch.tensor(array, dtype=dtype, device=run.device)

    weights = None
    if class_weight is not None and isinstance(target, ClassificationTarget):
        weights = tensor(target.weights(class_weight))
    return Task(
        dataset,
        target,
        labeled=labeled,
        unlabeled=tensor(np.delete(np.arange(len(dataset.source)), labeled.cpu().numpy())),
        labels=tensor(labels),
        offset=tensor(target.offset(class_weight)),
        split=splits.usual_split(labels, related, run.derived_seed("split")),
        class_weight=weights,
    )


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


def _unlabelled_are_foreign(task: Task, hint: str) -> bool:
    separability = checks.separability(task)
    if separability > _DIFFERENT:
        warn(
            f"Labelled and unlabelled rows are easy to tell apart (AUC {separability:.2f}), "
            "so the estimate may not hold for rows like the unlabelled ones"
            f"{', which are left out' if separability > _FOREIGN else ''}.{hint}"
        )
    return separability > _FOREIGN
