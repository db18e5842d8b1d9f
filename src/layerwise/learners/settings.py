"""The user's choices for a supervised fit, and the schedules that follow where they made none."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from torch import nn

from layerwise.errors import check_choice, check_fraction
from layerwise.layers.activation import batch_norms
from layerwise.stacking.plan import Layers
from layerwise.training.optimizer import OPTIMIZERS, Schedule, check_schedule


@dataclass(frozen=True)
class Settings:
    layers: Layers = "auto"
    pretrain: bool | str = "auto"
    spread: bool | str = "auto"
    augment: bool | str | Sequence[str] = "auto"
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    optimizer: str = "auto"
    margin: float = 0.0
    network_alone: bool = False  # For `compare`, which studies the network.

    def __post_init__(self) -> None:
        check_choice("pretrain", self.pretrain, ("auto", True, False))
        check_choice("spread", self.spread, ("auto", True, False))
        if not isinstance(self.augment, list | tuple):
            check_choice(
                "augment, unless it is a list of augmentations,",
                self.augment,
                ("auto", True, False),
            )
        check_schedule(self.epochs, self.batch_size, self.learning_rate)
        check_choice("optimizer", self.optimizer, ("auto", *OPTIMIZERS))
        check_fraction("margin", self.margin)

    @property
    def is_automatic(self) -> bool:
        """Whether `auto` may try all its learners, and has not been asked for a network."""
        is_network = self.network_alone or not self.pretrain or self.epochs or self.margin
        return self.layers == "auto" and not is_network

    @property
    def mentions_network(self) -> bool:
        """Whether the user has set something that would do nothing unless one is tried."""
        has_list = isinstance(self.augment, list | tuple) and self.augment
        return bool(has_list or self.batch_size or self.learning_rate or self.optimizer != "auto")

    def schedule(
        self, epochs: float, batch_size: int, adamw_rate: float, weight_decay: float
    ) -> Schedule:
        optimizer = self.optimizer
        if optimizer == "auto":
            optimizer = "muon" if self.layers == "auto" else "adamw"
        rate = self.learning_rate or (0.05 if self.optimizer == "sgd" else adamw_rate)
        decay = 0.0 if optimizer == "sgd" else weight_decay
        return Schedule(epochs, self.batch_size or batch_size, rate, optimizer, decay)


def batch_size_for(rows: int, most: int) -> int:
    """Small sets get small batches, so that an epoch still has several steps."""
    return min(most, max(32 if rows > 400 else 128, 2 ** round(math.log2(max(rows, 1) / 24))))


def rate_for(network: nn.Sequential) -> float:
    """Adam moves every weight about as far, so without normalisation wide layers need less."""
    if batch_norms(network) or any(isinstance(part, nn.RNNBase) for part in network.modules()):
        return 0.01
    widest = max(weight[0].numel() for weight in network.parameters() if weight.ndim > 1)
    return min(0.008, 2 / widest) if len(network) > 1 else min(0.1, 8 / widest)
