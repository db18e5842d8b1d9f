"""An objective turns a batch into gradients."""

from abc import ABC, abstractmethod
from functools import cached_property

from torch import Tensor, nn

from layerwise.data.source import Batch
from layerwise.training.optimizer import Optimizer


class Objective(nn.Module, ABC):
    """Holds the modules that it trains, and any state of its own as buffers."""

    work: int  # Multiplications for one row going forward, from which the loop picks a precision.
    optimizer: Optimizer | None = None  # Left by an open-ended schedule, for the next to resume.

    @cached_property
    def clips_gradients(self) -> bool:
        """Through many steps of a recurrence, a gradient now and then explodes."""
        return any(isinstance(part, nn.RNNBase) for part in self.modules())

    @abstractmethod
    def forward(self, batch: Batch, rows: Tensor) -> Tensor:
        """The batch's mean loss, which the loop differentiates.

        A rule that is not a loss's gradient sets `.grad` itself, and returns a figure to watch that
        does not require grad. `rows` are the batch's positions in the source.
        """

    def after_step(self, rate: float) -> None:
        """Shrink or constrain the weights after an update at this learning rate."""
