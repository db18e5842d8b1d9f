"""The one splitter: stratified, with the copies of a row always on the same side."""

import math
import zlib
from dataclasses import dataclass

import numpy as np
import pandas as pd
from torch import Tensor

from layerwise.data.source import Source
from layerwise.data.spec import Spec

_TRAINS = -1


@dataclass(frozen=True)
class Split:
    """The fold that holds out each labelled row, or -1 for a row that always trains."""

    fold: np.ndarray
    copies: float = 1.0  # Rows for each distinct row: copies add nothing to what a score shows.
    class_sizes: np.ndarray | None = None  # In distinct rows; `None` for numbers or a test set.

    @property
    def n_folds(self) -> int:
        return int(self.fold.max()) + 1

    @property
    def scored(self) -> np.ndarray:
        return self.fold != _TRAINS


def copy_groups(source: Source, rows: Tensor, spec: Spec) -> np.ndarray:
    """A number for each row, shared by its copies.

    Where the columns allow so few different rows that equal ones arise by chance, as they will in
    new data too, equal rows are not copies.
    """
    if 0 < math.prod(block.levels for block in spec.blocks) <= 4 * len(rows):
        return np.arange(len(rows))
    chunks = (chunk.contiguous().cpu().numpy() for chunk in source.chunks(rows, 512))
    return pd.factorize(np.array([zlib.crc32(row) for chunk in chunks for row in chunk]))[0]


def cross_validation(labels: np.ndarray, groups: np.ndarray, n_folds: int, seed: int) -> Split:
    order, strata = _deal(labels, groups, seed)
    return Split(
        (np.argsort(order) % min(n_folds, len(order)))[groups],
        len(groups) / len(order),
        _class_sizes(labels, strata),
    )


def hold_out(labels: np.ndarray, groups: np.ndarray, fraction: float, seed: int) -> Split:
    order, strata = _deal(labels, groups, seed)
    held = np.diff(np.floor(np.arange(len(order) + 1) * fraction + 0.5)) > 0
    if labels.dtype.kind == "i":  # A class's only example must train.
        held &= np.bincount(strata)[strata] > 1
    if not held.any():
        held[0] = True
    return Split(
        np.where(held[np.argsort(order)], 0, _TRAINS)[groups],
        len(groups) / len(order),
        _class_sizes(labels, strata),
    )


def _class_sizes(labels: np.ndarray, strata: np.ndarray) -> np.ndarray | None:
    return np.bincount(strata, minlength=labels.max() + 1) if labels.dtype.kind == "i" else None


def _deal(labels: np.ndarray, groups: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The groups in order of their label, shuffled within it, and those labels."""
    strata = labels[np.unique(groups, return_index=True)[1]]
    if labels.dtype.kind == "f":
        strata = np.argsort(np.argsort(strata)) * 4 // len(strata)
    order = np.lexsort((np.random.default_rng(seed).random(len(strata)), strata))
    return order, strata[order]
