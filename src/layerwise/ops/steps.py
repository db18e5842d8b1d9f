"""Modules that keep the padding of ragged rows out of their answers."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from layerwise.data.ragged import ended, filled, lengths_of, padding
from layerwise.ops.window import Window


class Masked(nn.Module):
    """A sliding window that sees zeros past a row's end, as it would if the row were alone."""

    def __init__(self, module: nn.Module, window: Window) -> None:
        super().__init__()
        self.module, self.window = module, window

    def forward(self, values: Tensor) -> Tensor:
        window, mask = self.window, padding(values)
        reach = window.size - 2 * window.padding
        inputs = filled(values, mask)
        if torch.jit.is_tracing() or values.shape[2] < reach:  # A row must fill one window.
            inputs = torch.cat(
                [inputs, inputs.new_zeros(*inputs.shape[:2], reach)[:, :, values.shape[2] :]], 2
            )
        outputs = self.module(inputs)
        if mask is None:
            return outputs
        return ended(outputs, (lengths_of(values) - reach).clamp(min=0) // window.stride + 1)


class PoolSteps(nn.Module):
    """In blocks of `size` steps; with `None`, over all of them, which leaves no axis of steps."""

    def __init__(self, size: int | None, mode: str) -> None:
        super().__init__()
        self.size, self.mode = size, mode

    def forward(self, values: Tensor) -> Tensor:
        if self.size is None:
            return over_steps(values, self.mode)
        blocks = functional.pad(
            values,
            (0, self.size - 1 - (values.shape[2] + self.size - 1) % self.size),
            value=torch.nan,
        )
        blocks = blocks.unflatten(2, (-1, self.size))
        pooled = _reduced(blocks, blocks[:, :1].isnan(), self.mode)
        return ended(pooled, (lengths_of(values) + self.size - 1) // self.size)


class Flat(nn.Module):
    """Rows as vectors. A ragged one is averaged over its steps."""

    def __init__(self, ragged: bool) -> None:
        super().__init__()
        self.ragged = ragged

    def forward(self, values: Tensor) -> Tensor:
        return flattened(values, self.ragged)


def flattened(values: Tensor, ragged: bool) -> Tensor:
    return over_steps(values) if ragged and values.ndim == 3 else values.flatten(1)


def over_steps(values: Tensor, mode: str = "average") -> Tensor:
    return _reduced(values, padding(values), mode)


def _reduced(values: Tensor, mask: Tensor | None, mode: str) -> Tensor:
    if mode == "max":
        return filled(values, mask, -torch.inf).max(-1).values
    if mask is None:
        return values.mean(-1)
    return filled(values, mask).sum(-1) / (~mask).sum(-1).clamp(min=1)
