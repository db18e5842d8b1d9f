"""What a learner is, and what it gives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from layerwise.features.dataset import View
from layerwise.layers.base import Layer
from layerwise.learners.calibration import accuracy_of, calibration
from layerwise.learners.task import Task
from layerwise.stacking.network import Output
from layerwise.training.run import Run

PRODUCTS_A_SECOND = 4e10  # Costs are nominal seconds on two cores, and depend on no clock.


@dataclass(frozen=True)
class Member:
    """A fitted model. Its network has a module for each of its layers, then an `Output`."""

    learner: "Learner"
    layers: list[Layer]
    network: nn.Sequential
    held_out: Tensor  # For `task.scored`, each from a fit that never saw that label; else NaN.
    pool: Tensor | None = None  # For `task.pool`, where the learner knows better than its module.
    uses_unlabeled: bool = False
    augmentations: tuple[str, ...] = ()
    is_snapshot: bool = False  # Whether it was scored early in its training.
    is_logits: bool = True  # Otherwise its scores are a least-squares fit, of some other size.

    def calibration(self, task: Task) -> float:
        """The factor for its scores."""
        known = self.held_out[~self.held_out[:, 0].isnan()]
        start = 1.0 if self.is_logits or not len(known) else task.target.output_scale(known)
        return calibration(self.held_out, task, start)[0]

    def calibrated(self, task: Task) -> Callable[[Tensor], Tensor]:
        """From rows to its outputs, as they would be if it stood alone."""
        factor = self.calibration(task)
        return lambda values: task.offset.lerp(self.network(values), factor)

    def pool_scores(self, task: Task, run: Run) -> Tensor:
        if self.pool is not None:
            return self.pool
        view = self.learner.view
        head, parts = self.network[len(view) :].eval(), task.pool(run).split(4096)
        with torch.no_grad():
            outputs = [head(task.dataset.features(view, rows, run)) for rows in parts]
        return torch.cat(outputs) - task.offset


@dataclass(frozen=True)
class Ensemble:
    """Its scores are the sum of its members' times their `factors`."""

    members: Sequence[Member]
    weights: np.ndarray  # They sum to 1, and are those of the calibrated members.
    factors: np.ndarray
    task: Task
    held_out: Tensor  # With the weights cross-validated too.
    is_floor: bool = False  # Whether those scores lack the members that count the most.

    @property
    def used(self) -> list[tuple[Member, float]]:
        pairs = zip(self.members, self.factors.tolist(), strict=True)
        return [(member, factor) for member, factor in pairs if factor]

    @property
    def accuracy(self) -> float:
        return accuracy_of(self.held_out, self.task)

    def pool_scores(self, run: Run) -> Tensor:
        return torch.stack([f * member.pool_scores(self.task, run) for member, f in self.used]).sum(
            0
        )


@dataclass(frozen=True)
class Learner(ABC):
    name: str
    view: View = ()  # The features that it learns from.
    depth: int = field(default=2, kw_only=True)  # Layers with weights, the output among them.
    prior: float = field(default=1.0, kw_only=True)  # Its weight before the labels are heard.
    uses_unlabeled: bool = field(default=False, kw_only=True)

    @abstractmethod
    def cost(self, task: Task) -> float:
        """The least seconds that it needs for `task.n_training` labels."""

    @abstractmethod
    def fit(self, task: Task, so_far: Ensemble | None, run: Run) -> list[Member]:
        """Usually one; none if it is unlikely to add to the ensemble so far."""

    def view_cost(self, task: Task, rows: int = 0) -> float:
        """For this many rows; by default those that it trains on or scores."""
        if task.dataset.has_features(self.view):
            return 0.0
        rows = rows or min(len(task.labels), task.n_training + len(task.scored))
        return rows * (task.dataset.work(self.view) + 200 * task.spec.size) / PRODUCTS_A_SECOND

    def member(
        self,
        task: Task,
        run: Run,
        head: Sequence[tuple[Layer, nn.Module]],
        held_out: Tensor,
        weight: Tensor | None = None,
        bias: Tensor | float = 0.0,
        is_logits: bool = True,
    ) -> Member:
        """Its scores are `head(view) @ weight + bias`; by default the head's own."""
        weight = torch.eye(task.n_outputs, device=run.device) if weight is None else weight
        output = Output.of(weight, task.offset + bias)
        modules = *task.dataset.module(self.view, run), *(module for _, module in head), output
        layers = [*self.view, *(layer for layer, _ in head)]
        network = nn.Sequential(*modules).to(run.device).eval()
        return Member(
            self, layers, network, held_out, uses_unlabeled=self.uses_unlabeled, is_logits=is_logits
        )
