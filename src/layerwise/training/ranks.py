"""Several processes that share one fit, through `torch.distributed`.

Every rank runs the whole fit on the same data, with rank 0's seed and clock, so that all take the
same decisions. They divide each batch, and the larger passes over the rows, among themselves.
"""

import atexit
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

from layerwise.errors import InputError, RankError

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1

    @classmethod
    def joined(cls) -> "Ranks":
        """The default process group, which is started here if `torchrun` started this process."""
        if not distributed.is_available():
            return cls()
        if not distributed.is_initialized():
            if int(os.environ.get("WORLD_SIZE", 1)) < 2 or "MASTER_ADDR" not in os.environ:
                return cls()
            has_nccl = torch.cuda.is_available() and distributed.is_nccl_available()
            distributed.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo")
            atexit.register(_leave)
        return cls(distributed.get_rank(), distributed.get_world_size())

    @contextmanager
    def working(self) -> Iterator[None]:
        """Within it, these are the `current` ranks."""
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)

    def first(self, give: Callable[[], T]) -> T:
        """What rank 0 gets from `give`, which only it calls."""
        values: list[Any] = [None if self.rank else give()]
        if self.size > 1:
            with _together():
                distributed.broadcast_object_list(values)
        return values[0]

    def each(self, value: T) -> list[T]:
        values = [value] * self.size
        if self.size > 1:
            with _together():
                distributed.all_gather_object(values, value)
        return values

    def check_alike(self, value: object, what: str) -> None:
        if any(other != value for other in self.each(value)):
            raise InputError(
                f"The ranks differ in {what}. Each must be given all of the same data and the same "
                "settings: they divide the work themselves."
            )

    def part_of(self, batch: Tensor) -> tuple[Tensor, float]:
        """This rank's rows of a batch, and their share of it. Batch norm needs two."""
        if len(batch) < 2 * self.size:
            return batch, 1 / self.size
        own = batch[self.rank :: self.size]
        return own, len(own) / len(batch)

    def add_up(self, tensors: Sequence[Tensor], share: float) -> None:
        """Make each the sum over the ranks of their own times their share, in one message."""
        if self.size == 1:
            return
        flat = torch.cat([tensor.float().flatten() for tensor in tensors]).mul_(share)
        with _together():
            distributed.all_reduce(flat)
        for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(part.view(tensor.shape))

    @torch.no_grad()
    def equalise(self, module: nn.Module) -> None:
        """Give every rank rank 0's weights and statistics."""
        if self.size > 1:
            state = self.first(lambda: {k: v.cpu() for k, v in module.state_dict().items()})
            for name, tensor in module.state_dict().items():
                tensor.copy_(state[name])

    def gathered(self, rows: Tensor) -> Tensor:
        """Every rank's, end to end."""
        return rows if self.size == 1 else torch.cat(self.each(rows.cpu())).to(rows.device)


_CURRENT: ContextVar[Ranks] = ContextVar("ranks")
_IN_STEP: ContextVar[bool] = ContextVar("in step", default=False)


def current() -> Ranks:
    return _CURRENT.get(Ranks())


@contextmanager
def on_own_rows() -> Iterator[None]:
    """Within it, the ranks are at different rows, and so cannot divide work on them."""
    token = _IN_STEP.set(True)
    try:
        yield
    finally:
        _IN_STEP.reset(token)


def divided(function: Callable[[T], Tensor], parts: Sequence[T]) -> list[Tensor]:
    """`function` of each part. Where there are enough, each rank computes only some."""
    ranks = current()
    if ranks.size == 1 or len(parts) < 2 * ranks.size or _IN_STEP.get():
        return list(map(function, parts))
    seed = int(torch.randint(2**31, ()))
    with on_own_rows():
        own = [function(part) for part in parts[ranks.rank :: ranks.size]]
    torch.manual_seed(seed)  # The function may have drawn differently on each.
    found = ranks.each([result.cpu() for result in own])
    return [found[i % ranks.size][i // ranks.size].to(own[0].device) for i in range(len(parts))]


@contextmanager
def _together() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RankError(
            f"Another rank has stopped, or cannot be reached ({error!s:.120})."
        ) from error


def _leave() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()
