"""Sources: rows that are handed out a batch at a time, wherever and however they are kept."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple, final

import numpy as np
import torch
from torch import Tensor

from layerwise.data import spool


class Batch(NamedTuple):
    values: Tensor
    blanks: Tensor | None = None  # True where a value was missing and has been filled in.

    def map(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        return Batch(function(self.values), None if self.blanks is None else function(self.blanks))


class Source(ABC):
    lengths: Tensor | None = None  # Of each row, if rows are sequences.
    recordings: Tensor | None = None  # Which input each row is a window of, if any was cut.

    @property
    def n_inputs(self) -> int:
        return len(self) if self.recordings is None else int(self.recordings[-1]) + 1

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: Tensor) -> Batch:
        """The rows at these positions, as float32 on the device of `rows`."""

    def to(self, device: torch.device) -> "Source":
        """The same rows, kept on the device if that is possible and they fit."""
        return self

    def followed_by(self, other: "Source") -> "Source":
        """These rows, then those of another source from the same encoder."""

        def gather(rows: Tensor) -> Batch:
            is_own = rows < len(self)
            parts = [self.take(rows[is_own]), other.take(rows[~is_own] - len(self))]
            order = (~is_own).argsort(stable=True).argsort()
            return _concatenate(parts).map(lambda part: part[order])

        return ComputedSource(len(self) + len(other), gather)

    def subset(self, rows: Tensor) -> "Source":
        return ComputedSource(len(rows), lambda part: self.take(rows[part]))

    def chunks(self, rows: Tensor, size: int) -> Iterator[Tensor]:
        return (self.take(part).values for part in rows.split(size))


@final
class TensorSource(Source):
    """Rows in one tensor of any stored type. A batch is `(stored - low) * gain`."""

    def __init__(
        self, values: Tensor, blanks: Tensor | None = None, low: float = 0.0, gain: float = 1.0
    ) -> None:
        self.values, self.blanks, self.low, self.gain = values, blanks, low, gain

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Tensor) -> Batch:
        values = _select(self.values, rows).float()
        if (self.low, self.gain) != (0.0, 1.0):
            values = values.sub_(self.low).mul_(self.gain)
        return Batch(values, None if self.blanks is None else _select(self.blanks, rows))

    def to(self, device: torch.device) -> Source:
        if not fits_on(device, self.values):
            return self
        blanks = None if self.blanks is None else self.blanks.to(device)
        return TensorSource(self.values.to(device), blanks, self.low, self.gain)

    def followed_by(self, other: Source) -> Source:
        if not isinstance(other, TensorSource) or self.values.dtype != other.values.dtype:
            return super().followed_by(other)
        if self.values.is_cpu and self.values.nbytes + other.values.nbytes > spool.MOST_HELD_BYTES:
            return super().followed_by(other)
        parts = [
            Batch(s.values, s.blanks).map(lambda p: p.to(self.values.device)) for s in (self, other)
        ]
        return TensorSource(*_concatenate(parts), self.low, self.gain)


@final
class ComputedSource(Source):
    """Rows that are made when they are asked for."""

    def __init__(self, length: int, compute: Callable[[Tensor], Batch]) -> None:
        self.length, self.compute = length, compute

    def __len__(self) -> int:
        return self.length

    def take(self, rows: Tensor) -> Batch:
        return self.compute(rows).map(lambda part: part.to(rows.device))


def array_source(values: np.ndarray, low: float = 0.0, gain: float = 1.0) -> Source:
    """Of the user's own array. A large one, which may be a memory map, is never copied whole."""

    def held(part: np.ndarray) -> TensorSource:
        return TensorSource(torch.from_numpy(np.array(part, order="C")), low=low, gain=gain)

    if values.nbytes <= spool.MOST_HELD_BYTES:
        return held(values)
    return ComputedSource(
        len(values), lambda rows: held(values[rows.cpu().numpy()]).take(torch.arange(len(rows)))
    )


def joined(sources: Sequence[Source]) -> Source:
    """The rows of several sources from one encoder, end to end."""
    return reduce(lambda first, second: first.followed_by(second), sources)


def fits_on(device: torch.device, values: Tensor) -> bool:
    return device.type != "cuda" or values.nbytes <= torch.cuda.mem_get_info(device)[0] / 2


def _concatenate(parts: Sequence[Batch]) -> Batch:
    values = torch.cat([part.values for part in parts])
    if all(part.blanks is None for part in parts):
        return Batch(values)
    masks = [
        torch.zeros_like(part.values, dtype=torch.bool) if part.blanks is None else part.blanks
        for part in parts
    ]
    return Batch(values, torch.cat(masks))


def _select(stored: Tensor, rows: Tensor) -> Tensor:
    return stored.index_select(0, rows.to(stored.device)).to(rows.device)


def windows_of(source: Source, rows: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The source's rows that come from these inputs, each with its input's label."""
    if source.recordings is None:
        return rows, labels
    recordings = source.recordings.to(rows.device)
    windows = torch.isin(recordings, rows).nonzero()[:, 0]
    return windows, labels.to(rows.device)[torch.searchsorted(rows, recordings[windows])]
