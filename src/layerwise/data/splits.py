"""The one splitter: stratified, with a row's copies, and its group, always on the same side."""

import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from layerwise.data.source import Source
from layerwise.data.spec import Spec

_TRAINS = -1
_FOLDS = 5
_CROSS_VALIDATED_ROWS, _HELD_ROWS, _HELD_VALUES = 10_000, 4000, 2**23


@dataclass(frozen=True)
class Groups:
    """What ties labelled rows together: a number for each row, shared with related rows."""

    copies: np.ndarray
    recordings: np.ndarray | None = None  # If the rows are windows.
    groups: np.ndarray | None = None  # The user's: speakers, patients or machines.

    @classmethod
    def of(cls, source: Source, spec: Spec, rows: Tensor, named: np.ndarray | None) -> "Groups":
        """For these rows of a source. `named` has the user's group for each of all its rows."""
        ties = None if source.recordings is None else source.recordings.numpy(), named
        own = (None if tie is None else tie[rows.cpu().numpy()] for tie in ties)
        return cls(copy_groups(source, rows, spec), *own)

    def take(self, kept: np.ndarray) -> "Groups":
        others = (None if tie is None else tie[kept] for tie in (self.recordings, self.groups))
        return Groups(pd.factorize(self.copies[kept])[0], *others)

    def families(self) -> np.ndarray:
        """Rows that any chain of ties joins share a number."""
        ties = [tie for tie in (self.copies, self.recordings, self.groups) if tie is not None]
        if len(ties) == 1:
            return ties[0]
        rows = np.arange(len(self.copies))
        firsts = [np.unique(tie, return_index=True, return_inverse=True)[1:] for tie in ties]
        ends = np.concatenate([first[inverse] for first, inverse in firsts])
        edges = sparse.coo_array(
            (np.ones(len(ends)), (np.tile(rows, len(ties)), ends)), (len(rows),) * 2
        )
        return connected_components(edges, directed=False)[1]


@dataclass(frozen=True)
class Split:
    """The fold that holds out each labelled row, or -1 for a row that always trains."""

    fold: np.ndarray
    related: Groups
    class_sizes: np.ndarray | None = None  # In families; `None` for numbers or a test set.

    @property
    def n_folds(self) -> int:
        return int(self.fold.max()) + 1

    @property
    def scored(self) -> np.ndarray:
        return self.fold != _TRAINS

    def take(self, kept: np.ndarray) -> "Split":
        return Split(self.fold[kept], self.related.take(kept), self.class_sizes)

    def holding(self, rows: np.ndarray) -> "Split":
        """With only these rows held out."""
        fold = np.where(np.isin(np.arange(len(self.fold)), rows), 0, _TRAINS)
        return Split(fold, self.related, self.class_sizes)

    @property
    def copies(self) -> float:
        """Rows for each distinct row: copies add nothing to what a score shows."""
        return len(self.fold) / len(np.unique(self.related.copies))


Splitter = Callable[[np.ndarray, Groups, int], Split]


def copy_groups(source: Source, rows: Tensor, spec: Spec) -> np.ndarray:
    """A number for each row, shared by its copies.

    Where the columns allow so few different rows that equal ones arise by chance, as they will in
    new data too, equal rows are not copies. Nor are flat windows of different recordings, or
    empty texts.
    """
    if 0 < math.prod(block.levels for block in spec.blocks) <= 4 * len(rows):
        return np.arange(len(rows))
    is_windowed = source.recordings is not None
    keys = [
        -1 - i
        if (is_windowed and not np.ptp(row)) or (spec.words and not row.any())
        else zlib.crc32(row)
        for i, row in enumerate(_arrays(source, rows, spec))
    ]
    return pd.factorize(np.array(keys))[0]


def fingerprints(source: Source, rows: Tensor, spec: Spec) -> np.ndarray:
    """A checksum of each row."""
    return np.fromiter(map(zlib.crc32, _arrays(source, rows, spec)), np.uint32)


def _arrays(source: Source, rows: Tensor, spec: Spec) -> Iterator[Any]:
    size = 512 if spec.size < 4096 else 32
    chunks = (chunk.contiguous().cpu().numpy() for chunk in source.chunks(rows, size))
    if spec.kind == "features":  # They differ in their last bits with their place in a batch.
        chunks = (np.rint(4 * chunk).astype(np.int16) for chunk in chunks)
    return (row[~np.isnan(row)] if spec.ragged else row for chunk in chunks for row in chunk)


def cross_validation(labels: np.ndarray, related: Groups, n_folds: int, seed: int) -> Split:
    families = related.families()
    order = _deal(labels, families, seed)
    fold = (np.argsort(order) % min(n_folds, len(order)))[families]
    return Split(fold, related, _class_sizes(labels, families))


def hold_out(labels: np.ndarray, related: Groups, fraction: float, seed: int) -> Split:
    families = related.families()
    order, sizes = _deal(labels, families, seed), _class_sizes(labels, families)
    held = np.diff(np.floor(np.arange(len(order) + 1) * fraction + 0.5)) > 0
    # A class's only example must train.
    spare = ~np.isin(order, [] if sizes is None else families[sizes[labels] == 1])
    held &= spare
    if not held.any():
        held[spare.argmax()] = True
    return Split(np.where(held[np.argsort(order)], 0, _TRAINS)[families], related, sizes)


def usual_split(labels: np.ndarray, related: Groups, seed: int) -> Split:
    """Cross-validation; or a hold-out, where that alone has labels enough."""
    most = _HELD_VALUES // (labels.max() + 1 if labels.dtype.kind == "i" else 1)
    if len(labels) <= min(_CROSS_VALIDATED_ROWS, most):
        return cross_validation(labels, related, _FOLDS, seed)
    return hold_out(labels, related, min(0.2, min(_HELD_ROWS, most) / len(labels)), seed)


def usual_hold_out(labels: np.ndarray, related: Groups, seed: int, most: float = 1.0) -> Split:
    """For a model that is too slow to cross-validate; of no more than the share `most`."""
    return hold_out(labels, related, min(most, _hold_out_size(len(labels)) / len(labels)), seed)


def small_fold(split: Split, labels: np.ndarray) -> np.ndarray:
    """The rows of a split that such a model is scored on: its hold-out, or part of a fold."""
    held = split.fold == 0
    if split.n_folds == 1:
        return held
    share = min(1.0, _hold_out_size(len(held)) / held.sum())
    held[held] = hold_out(labels[held], split.related.take(held), share, 0).scored | (share == 1)
    return held if split.class_sizes is None else held & (split.class_sizes[labels] > 1)


def _hold_out_size(count: int) -> float:
    return min(max(0.1 * count, min(0.25 * count, 300)), 2000)


def _class_sizes(labels: np.ndarray, families: np.ndarray) -> np.ndarray | None:
    if labels.dtype.kind != "i":
        return None
    classes = labels.max() + 1
    return np.bincount(np.unique(families.astype(np.int64) * classes + labels) % classes)


def _deal(labels: np.ndarray, families: np.ndarray, seed: int) -> np.ndarray:
    """The families in order of their first label, shuffled within it."""
    firsts = strata(labels[np.unique(families, return_index=True)[1]])
    return np.lexsort((np.random.default_rng(seed).random(len(firsts)), firsts))


def strata(labels: np.ndarray) -> np.ndarray:
    """Classes as they are, and numbers by their quartile."""
    return np.argsort(np.argsort(labels)) * 4 // len(labels) if labels.dtype.kind == "f" else labels
