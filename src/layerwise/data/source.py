"""Sources: rows that are handed out a batch at a time, wherever and however they are kept."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, final

import torch
from torch import Tensor


class Batch(NamedTuple):
    values: Tensor
    blanks: Tensor | None = None  # True where a value was missing and has been filled in.
    lengths: Tensor | None = None  # The true length of each row, if rows are padded.

    def map(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        blanks, lengths = (None if part is None else function(part) for part in self[1:])
        return Batch(function(self.values), blanks, lengths)


class Source(ABC):
    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: Tensor) -> Batch:
        """The rows at these positions, as float32 on the device of `rows`."""

    def to(self, device: torch.device) -> "Source":
        """The same rows, kept on the device if that is possible and they fit."""
        return self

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
        if device.type == "cuda" and self.values.nbytes > torch.cuda.mem_get_info(device)[0] / 2:
            return self
        blanks = None if self.blanks is None else self.blanks.to(device)
        return TensorSource(self.values.to(device), blanks, self.low, self.gain)


@final
class ComputedSource(Source):
    """Rows that are made when they are asked for."""

    def __init__(self, length: int, compute: Callable[[Tensor], Batch]) -> None:
        self.length, self.compute = length, compute

    def __len__(self) -> int:
        return self.length

    def take(self, rows: Tensor) -> Batch:
        return self.compute(rows).map(lambda part: part.to(rows.device))


def joined(sources: Sequence[Source]) -> Source:
    """The rows of several sources from one encoder, end to end."""
    if len(sources) == 1:
        return sources[0]
    stored = [source for source in sources if isinstance(source, TensorSource)]
    if len(stored) == len(sources) and len({(s.low, s.gain, s.values.dtype) for s in stored}) == 1:
        values, blanks, _ = _concatenate([Batch(s.values, s.blanks) for s in stored])
        return TensorSource(values, blanks, stored[0].low, stored[0].gain)

    def gather(rows: Tensor) -> Batch:
        start, parts, positions = 0, [], []
        for source in sources:
            inside = ((rows >= start) & (rows < start + len(source))).nonzero()[:, 0]
            parts.append(source.take(rows[inside] - start))
            positions.append(inside)
            start += len(source)
        order = torch.cat(positions).argsort()
        return _concatenate(parts).map(lambda part: part[order])

    return ComputedSource(sum(map(len, sources)), gather)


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
