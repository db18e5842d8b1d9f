"""Sequences of different lengths, and their windows.

A batch is shaped `(rows, channels, steps)`, and a row that ends early is filled up with NaN. The
padding thus travels with the values, and a network stays a module of one tensor.
"""

from collections.abc import Iterable
from typing import final

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from layerwise.data.source import Batch, Source, fits_on
from layerwise.data.spool import slices, spooled

_STEP_BLOCK = 8  # Batches of few different lengths need few different kernels.


@final
class RaggedSource(Source):
    """Each row is a stretch of `steps`, which has all the recordings end to end."""

    lengths: Tensor

    def __init__(
        self, steps: Tensor, starts: Tensor, lengths: Tensor, recordings: Tensor | None
    ) -> None:
        self.steps, self.starts, self.lengths, self.recordings = steps, starts, lengths, recordings

    @classmethod
    def of(cls, recordings: Iterable[np.ndarray], window: int | None = None) -> "RaggedSource":
        """From arrays `(steps, channels)`."""
        sizes: list[int] = []

        def counted(recording: np.ndarray) -> np.ndarray:
            sizes.append(len(recording))
            return recording

        return cls.cut(spooled(map(counted, recordings)), sizes, window)

    @classmethod
    def cut(cls, values: np.ndarray, sizes: ArrayLike, window: int | None = None) -> "RaggedSource":
        """From recordings end to end. Windows overlap as little as covers every step."""
        lengths = torch.tensor(sizes)
        steps, starts = torch.from_numpy(values), lengths.cumsum(0) - lengths
        if window is None:
            return cls(steps, starts, lengths, None)
        counts = -(-lengths // window)
        owners = torch.arange(len(counts)).repeat_interleave(counts)
        number = torch.arange(len(owners)) - (counts.cumsum(0) - counts)[owners]
        offsets = number * (lengths - window)[owners] // (counts[owners] - 1).clamp(min=1)
        return cls(steps, starts[owners] + offsets, lengths[owners].clamp(max=window), owners)

    def __len__(self) -> int:
        return len(self.starts)

    def take(self, rows: Tensor) -> Batch:
        chosen = rows.to(self.steps.device)
        lengths = self.lengths[chosen]
        shortest, longest = map(int, lengths.aminmax()) if len(rows) else (1, 1)
        width = longest if shortest == longest else -(-longest // _STEP_BLOCK) * _STEP_BLOCK
        offsets = torch.arange(width, device=chosen.device)
        places = (self.starts[chosen, None] + offsets).clamp(max=len(self.steps) - 1)
        values = self.steps.index_select(0, places.flatten()).unflatten(0, places.shape)
        if shortest < width:
            values.masked_fill_((offsets >= lengths[:, None])[..., None], torch.nan)
        return Batch(values.transpose(1, 2).contiguous().to(rows.device))

    def to(self, device: torch.device) -> Source:
        if not fits_on(device, self.steps):
            return self
        steps, starts, lengths = (p.to(device) for p in (self.steps, self.starts, self.lengths))
        return RaggedSource(steps, starts, lengths, self.recordings)

    def followed_by(self, other: Source) -> Source:
        assert isinstance(other, RaggedSource)
        recordings = None
        if self.recordings is not None or other.recordings is not None:
            recordings = torch.cat([self._owners(), other._owners() + self.n_inputs])
        parts = (
            part
            for s in (self, other)
            for part in slices(s.steps.numpy(force=True), s.steps.shape[1])
        )
        steps = torch.from_numpy(spooled(parts)).to(self.steps.device)
        starts = other.starts.to(steps.device) + len(self.steps)
        return RaggedSource(
            steps,
            torch.cat([self.starts, starts]),
            torch.cat([self.lengths, other.lengths.to(steps.device)]),
            recordings,
        )

    def subset(self, rows: Tensor) -> Source:
        owners = None if self.recordings is None else self.recordings[rows.cpu()]
        rows = rows.to(self.starts.device)
        return RaggedSource(self.steps, self.starts[rows], self.lengths[rows], owners)

    def _owners(self) -> Tensor:
        return torch.arange(len(self)) if self.recordings is None else self.recordings

    def end_to_end(self, mark: float) -> Tensor:
        """All the rows' steps, with a step of this value after each row."""
        sizes = self.lengths + 1
        ends = sizes.cumsum(0)
        shifts = (self.starts - ends + sizes).repeat_interleave(sizes)
        places = torch.arange(len(shifts), device=shifts.device) + shifts
        return self.steps[places.clamp(max=len(self.steps) - 1)].index_fill_(0, ends - 1, mark)

    def offsets(self) -> Tensor:
        """Where each window starts in its recording."""
        starts = self.starts.cpu()
        if self.recordings is None:
            return torch.zeros_like(starts)
        return starts - starts[torch.searchsorted(self.recordings, self.recordings)]


def padding(values: Tensor) -> Tensor | None:
    """`(rows, 1, steps)`, true past the end of each row; `None` if no row ends early."""
    if values.ndim != 3:
        return None
    mask = values[:, :1].isnan()
    return mask if torch.jit.is_tracing() or mask[:, 0, -1].any() else None


def lengths_of(values: Tensor) -> Tensor:
    return values.shape[2] - values[:, 0].isnan().sum(1)


def filled(values: Tensor, mask: Tensor | None, fill: float = 0.0) -> Tensor:
    return values if mask is None else values.masked_fill(mask, fill)


def ended(values: Tensor, lengths: Tensor) -> Tensor:
    """With NaN past these lengths."""
    steps = torch.arange(values.shape[2], device=values.device)
    return values.masked_fill(steps >= lengths[:, None, None], torch.nan)


def part_weights(lengths: Tensor, steps: int, parts: int) -> Tensor:
    """`(rows, steps, parts)`: weights that average over equal parts of each row's own length."""
    edges = lengths[:, None] / parts * torch.arange(parts + 1, device=lengths.device)
    positions = torch.arange(steps, device=lengths.device)[:, None]
    return (edges[:, None] - positions).clamp(0, 1).diff() / edges[:, 1, None, None]


def stretched(values: Tensor, steps: int) -> Tensor:
    """Every row at this length: the mean over each of that many equal parts of it."""
    lengths = lengths_of(values)[:, None].double()
    edges = lengths * torch.arange(steps + 1, device=values.device) / steps
    values = functional.pad(filled(values, padding(values)), (0, 1)).double()
    whole = edges.long()[:, None].expand(-1, values.shape[1], -1)
    cut_step = values.gather(2, whole) * edges.frac()[:, None]
    sums = (values.cumsum(2) - values).gather(2, whole) + cut_step
    return (sums.diff() / edges[:, 1, None, None]).float()
