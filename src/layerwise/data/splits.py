"""The one splitter: stratified, with a row's copies, and its group, always on the same side."""

import math
import zlib
from collections.abc import Iterator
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


@dataclass(frozen=True)
class Kinship:
    """What ties labelled rows together: a number for each row, shared with its kin."""

    copies: np.ndarray
    recordings: np.ndarray | None = None  # If the rows are windows.
    groups: np.ndarray | None = None  # The user's: speakers, patients or machines.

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
    kin: Kinship
    class_sizes: np.ndarray | None = None  # In families; `None` for numbers or a test set.

    @property
    def n_folds(self) -> int:
        return int(self.fold.max()) + 1

    @property
    def scored(self) -> np.ndarray:
        return self.fold != _TRAINS

    @property
    def copies(self) -> float:
        """Rows for each distinct row: copies add nothing to what a score shows."""
        return len(self.fold) / len(np.unique(self.kin.copies))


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


def cross_validation(labels: np.ndarray, kin: Kinship, n_folds: int, seed: int) -> Split:
    families = kin.families()
    order = _deal(labels, families, seed)
    fold = (np.argsort(order) % min(n_folds, len(order)))[families]
    return Split(fold, kin, _class_sizes(labels, families))


def hold_out(labels: np.ndarray, kin: Kinship, fraction: float, seed: int) -> Split:
    families = kin.families()
    order, sizes = _deal(labels, families, seed), _class_sizes(labels, families)
    held = np.diff(np.floor(np.arange(len(order) + 1) * fraction + 0.5)) > 0
    # A class's only example must train.
    spare = ~np.isin(order, [] if sizes is None else families[sizes[labels] == 1])
    held &= spare
    if not held.any():
        held[spare.argmax()] = True
    return Split(np.where(held[np.argsort(order)], 0, _TRAINS)[families], kin, sizes)


def _class_sizes(labels: np.ndarray, families: np.ndarray) -> np.ndarray | None:
    if labels.dtype.kind != "i":
        return None
    classes = labels.max() + 1
    return np.bincount(np.unique(families.astype(np.int64) * classes + labels) % classes)


def _deal(labels: np.ndarray, families: np.ndarray, seed: int) -> np.ndarray:
    """The families in order of their first label, shuffled within it."""
    strata = labels[np.unique(families, return_index=True)[1]]
    if labels.dtype.kind == "f":
        strata = np.argsort(np.argsort(strata)) * 4 // len(strata)
    return np.lexsort((np.random.default_rng(seed).random(len(strata)), strata))
