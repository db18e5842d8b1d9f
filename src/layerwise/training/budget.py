"""How much work a fit may do, in multiplications. Network sizes and schedules follow from it."""

import math

from torch import nn

from layerwise.data.spec import Spec
from layerwise.ops.cost import multiplications, multiplications_per_second
from layerwise.training.run import Run

# With no time limit the budget is fixed, so that a seed gives the same model on a busy machine.
DEFAULT_WORK = 4e12
_LEAST_STEPS, _MOST_EPOCHS = 400, 200
_EFFICIENCY = 0.6  # Of a whole training step, against its convolutions alone.


def work_left(run: Run) -> float:
    if not run.timed:
        return DEFAULT_WORK
    speed = run.reading(lambda: multiplications_per_second(run.device))
    return _EFFICIENCY * speed * max(run.seconds_left, 1e-3)


def sample_share(run: Run) -> float:
    """The factor by which a short time limit shrinks every sample."""
    return min(1.0, work_left(run) / DEFAULT_WORK / 2) if run.timed else 1.0


def affordable_rows(network: nn.Module, spec: Spec, run: Run) -> float:
    """How many rows the network can train on. Going back costs twice as much as going forward."""
    return work_left(run) / (3 * multiplications(network, spec))


def affordable_epochs(
    rows: int,
    batch_size: int,
    work: float,
    *,
    most_steps: int = 20_000,
    share: float = 1.0,
    timed: bool = False,
) -> float:
    """For learning without labels, where training on one row takes `work` multiplications.

    Under a time limit, `timed` gives a schedule so long that the clock will end it.
    """
    batches = math.ceil(rows / batch_size)
    steps = math.inf if timed else min(most_steps, share * DEFAULT_WORK / (work * batch_size))
    epochs = max(_LEAST_STEPS / batches, min(_MOST_EPOCHS, steps / batches))
    return round(epochs) if epochs > 2 else epochs
