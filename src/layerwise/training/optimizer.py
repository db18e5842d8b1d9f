"""AdamW on a one-cycle schedule, and plain SGD with momentum.

Both call torch's fused kernels through its functional interface: building a `torch.optim.Optimizer`
imports the compiler, which takes longer than a small fit.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast

import torch
from torch import nn
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from layerwise.errors import check_choice, check_count, check_positive

OPTIMIZERS = ("adamw", "sgd")
_WARM_UP = 0.12


@dataclass(frozen=True)
class Schedule:
    """How long and how hard one stage trains. A fraction of an epoch is a shorter last epoch."""

    epochs: float
    batch_size: int
    learning_rate: float
    optimizer: str = "adamw"
    weight_decay: float = 0.0  # AdamW's, on weight matrices and kernels only.
    momentum: float = 0.9

    def rate_at(self, progress: float) -> float:
        """AdamW rises to its rate and falls to zero in straight lines; plain SGD keeps its rate."""
        if self.optimizer == "sgd":
            return self.learning_rate
        return self.learning_rate * max(
            0, min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))
        )


def epochs_for(
    rows: int, batch_size: int, least: int, steps: tuple[int, int], most: int = 100
) -> int:
    """From `least` to `most` epochs, as far as that keeps the number of steps in its range."""
    batches = math.ceil(rows / batch_size)
    return max(least, math.ceil(steps[0] / batches), min(most, steps[1] // batches))


def check_schedule(
    epochs: object, batch_size: object, learning_rate: object, optimizer: object = "adamw"
) -> None:
    """Check a user's settings, where `None` leaves the choice to the library."""
    check_count("epochs", epochs, optional=True)
    check_count("batch_size", batch_size, optional=True)
    check_positive("learning_rate", learning_rate)
    check_choice("optimizer", optimizer, OPTIMIZERS)


class Optimizer:
    def __init__(self, parameters: Iterable[nn.Parameter], schedule: Schedule) -> None:
        """Takes those of the parameters that have a gradient now."""
        self.schedule = schedule
        parameters = [p for p in parameters if p.grad is not None]
        self.groups = [
            _Group(members, decay)
            for members, decay in (
                ([p for p in parameters if p.ndim > 1], schedule.weight_decay),
                ([p for p in parameters if p.ndim <= 1], 0.0),
            )
            if members
        ]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Apply the gradients, then clear them."""
        for group in self.groups:
            gradients = [cast(torch.Tensor, p.grad) for p in group.parameters]
            if self.schedule.optimizer == "sgd":
                sgd(
                    group.parameters, gradients, list(group.means), fused=True, lr=rate,
                    momentum=self.schedule.momentum, weight_decay=0.0, dampening=0.0,
                    nesterov=False, maximize=False,
                )  # fmt: skip
            else:
                adamw(
                    group.parameters, gradients, group.means, group.squares, [], group.steps,
                    fused=True, lr=rate, beta1=self.schedule.momentum, beta2=0.97, eps=1e-8,
                    weight_decay=group.decay, amsgrad=False, maximize=False,
                )  # fmt: skip
            for parameter in group.parameters:
                parameter.grad = None


class _Group:
    def __init__(self, parameters: list[nn.Parameter], decay: float) -> None:
        self.parameters: list[torch.Tensor] = list(parameters)
        self.decay = decay
        self.means = [torch.zeros_like(p) for p in parameters]
        self.squares = [torch.zeros_like(p) for p in parameters]
        self.steps = [p.new_zeros(()) for p in parameters]
