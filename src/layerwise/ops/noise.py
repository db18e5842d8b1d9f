"""Cheap random draws. `torch.bernoulli` takes twenty times as long as a raw byte a value."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn

_PERIOD: ContextVar[int | None] = ContextVar("period", default=None)


@contextmanager
def repeating(rows: int) -> Iterator[None]:
    """Give each run of this many rows the same draws, so that none depends on its neighbours."""
    token = _PERIOD.set(rows)
    try:
        yield
    finally:
        _PERIOD.reset(token)


def drawn(draw: Callable[[Tensor], Tensor], like: Tensor) -> Tensor:
    """`draw(like)`, unless draws are `repeating`."""
    period = _PERIOD.get()
    return draw(like) if period is None else draw(like[:period]).repeat(len(like) // period, 1)


def _random_bytes(like: Tensor) -> Tensor:
    count = like.numel()
    words = torch.empty(-(-count // 8), dtype=torch.int64, device=like.device)
    return words.random_(-(2**63), None).view(torch.uint8)[:count].view(like.shape)


def coin_flips(probabilities: Tensor) -> Tensor:
    """Ones with these probabilities, and otherwise zeros; as float32.

    A draw is a byte of its own plus a fraction that its column shares, so that the units of one
    row are independent, and no probability is rounded.
    """
    fractions = torch.rand(probabilities.shape[1:], device=probabilities.device)
    return (
        drawn(_random_bytes, probabilities).float().add_(fractions).mul_(2**-8).lt_(probabilities)
    )


def uniform(batch: Tensor, *shape: int) -> Tensor:
    """For each row of the batch, draws of this shape between -1 and 1."""
    return batch.new_empty(len(batch), *shape).uniform_(-1, 1)


def one_of(logits: Tensor) -> Tensor:
    """One-hot rows, drawn by the softmax of these logits."""
    chosen = (logits - torch.empty_like(logits).exponential_().log()).argmax(1, keepdim=True)
    return torch.zeros_like(logits).scatter_(1, chosen, 1)


def dropout(values: Tensor, rate: float) -> Tensor:
    """The rate is rounded to a multiple of 1/256."""
    if not (dropped := min(round(rate * 256), 255)):
        return values
    return values * _random_bytes(values).ge_(dropped).to(values.dtype).mul_(256 / (256 - dropped))


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p) if self.training else input
