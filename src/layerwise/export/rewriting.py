"""Operations that the exporter lacks, gets wrong or freezes, in terms of those that it has."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


def _movedim(values: Tensor, source: Any, destination: Any) -> Tensor:
    order = torch.empty([n + 2 for n in range(values.ndim)], device="meta").movedim(
        source, destination
    )
    return values.permute([int(n) - 2 for n in order.shape])


def _unfold(values: Tensor, axis: int, size: int, step: int) -> Tensor:
    starts = torch.arange(0, values.shape[axis] - size + 1, step)
    return torch.stack([values.index_select(axis, starts + i) for i in range(size)], values.ndim)


def _unflatten(values: Tensor, axis: int, sizes: Any) -> Tensor:
    return values.reshape(*values.shape[:axis], *sizes, *values.shape[axis + 1 :])


_REWRITTEN: dict[str, Callable[..., Tensor]] = {
    "movedim": _movedim,
    "unfold": _unfold,
    "unflatten": _unflatten,
    "diff": lambda values: values[..., 1:] - values[..., :-1],
    "frac": lambda values: values - values.floor(),
    "copysign_": lambda values, signs: values * signs.sign(),
}


class Rewriting(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return _REWRITTEN.get(function.__name__, function)(*args, **(kwargs or {}))
