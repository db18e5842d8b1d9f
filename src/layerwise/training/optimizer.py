"""AdamW on a one-cycle schedule; Muon, which replaces it on kernels; plain SGD with momentum.

Torch's fused kernels are called through its functional interface: building a
`torch.optim.Optimizer` imports the compiler, which takes longer than a small fit.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from layerwise.errors import check_count, check_positive
from layerwise.hardware import has_bfloat16

OPTIMIZERS = ("adamw", "muon", "sgd")
_WARM_UP = 0.12


@dataclass(frozen=True)
class Schedule:
    """How long and how hard one stage trains. A fraction of an epoch is a shorter last epoch."""

    epochs: float
    batch_size: int
    learning_rate: float
    optimizer: str = "adamw"
    weight_decay: float = 0.0  # On matrices and kernels.
    momentum: float = 0.9
    decay: float = 1.0  # The power of the falling rate: noisy rules gain from longer at low rates.
    open_ended: bool = False  # More data will follow, so the rate stays constant.
    epsilon: float = 1e-8  # Adam takes full steps only for gradients well above this.

    def rate_at(self, progress: float) -> float:
        """AdamW rises to its rate and falls to zero; plain SGD keeps its rate."""
        if self.optimizer == "sgd" or self.open_ended:
            return self.learning_rate
        falling = max(0, (1 - progress) / (1 - _WARM_UP)) ** self.decay
        return self.learning_rate * min(progress / _WARM_UP, falling)


def check_schedule(epochs: object, batch_size: object, learning_rate: object) -> None:
    """Check a user's settings, where `None` leaves the choice to the library."""
    check_count("epochs", epochs, optional=True)
    check_count("batch_size", batch_size, optional=True)
    check_positive("learning_rate", learning_rate)


class Optimizer:
    def __init__(self, parameters: Iterable[nn.Parameter], schedule: Schedule) -> None:
        """Takes those of the parameters that have a gradient now."""
        self.schedule = schedule
        members: dict[tuple[Any, float], list[Tensor]] = defaultdict(list)
        for parameter in parameters:
            if parameter.grad is not None:
                is_kernel = schedule.optimizer == "muon" and parameter.ndim > 3
                rule = _sgd if schedule.optimizer == "sgd" else _muon if is_kernel else _adamw
                members[rule, schedule.weight_decay * (parameter.ndim > 1)].append(parameter)
        self.groups = [(rule, _Group(group, decay)) for (rule, decay), group in members.items()]

    @property
    def moments(self) -> list[Tensor]:
        """All its state."""
        return [t for _, group in self.groups for t in (*group.means, *group.squares, *group.steps)]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Apply the gradients, then clear them."""
        for rule, group in self.groups:
            rule(group, [cast(Tensor, p.grad) for p in group.weights], rate, self.schedule)
            for weight in group.weights:
                weight.grad = None


class _Group:
    def __init__(self, weights: list[Tensor], decay: float) -> None:
        self.weights, self.decay = weights, decay
        self.means = [torch.zeros_like(weight) for weight in weights]
        self.squares = [torch.zeros_like(weight) for weight in weights]
        self.steps = [weight.new_zeros(()) for weight in weights]


def _sgd(group: _Group, gradients: list[Tensor], rate: float, schedule: Schedule) -> None:
    buffers = [mean if schedule.momentum else None for mean in group.means]
    sgd(
        group.weights, gradients, buffers, fused=True, lr=rate, momentum=schedule.momentum,
        weight_decay=group.decay, dampening=0.0, nesterov=False, maximize=False,
    )  # fmt: skip


def _adamw(group: _Group, gradients: list[Tensor], rate: float, schedule: Schedule) -> None:
    adamw(
        group.weights, gradients, group.means, group.squares, [], group.steps, fused=True,
        lr=rate, beta1=schedule.momentum, beta2=0.97, eps=schedule.epsilon,
        weight_decay=group.decay, amsgrad=False, maximize=False,
    )  # fmt: skip


def _muon(group: _Group, gradients: list[Tensor], rate: float, schedule: Schedule) -> None:
    """Step equally far along every direction of a kernel's momentum, about as far as AdamW."""
    for weight, gradient, mean in zip(group.weights, gradients, group.means, strict=True):
        mean.lerp_(gradient, 1 - schedule.momentum)
        direction = gradient.lerp_(mean, schedule.momentum).movedim(1, -1)
        update = orthogonalised(direction.flatten(1))
        size = 0.2 * max(update.shape) ** 0.5
        weight.mul_(1 - rate * group.decay)
        weight.sub_(update.view(direction.shape).movedim(-1, 1), alpha=rate * size)


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values brought near 1, by Newton-Schulz iterations."""
    matrix = matrix / (matrix.norm() + 1e-12)
    matrix = matrix.bfloat16() if has_bfloat16(matrix.device) else matrix
    for _ in range(4):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=3.4445)
    return matrix
