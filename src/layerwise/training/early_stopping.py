"""Training for as long as a held-out loss improves."""

import copy
import dataclasses
import math
from collections.abc import Callable

from torch import Tensor

from layerwise.data.source import Source
from layerwise.training.loop import train
from layerwise.training.objective import Objective
from layerwise.training.optimizer import Schedule
from layerwise.training.run import Run

_FIRST_CYCLE_STEPS = 20


def train_while_it_helps(
    objective: Objective,
    source: Source,
    rows: Tensor,
    schedule: Schedule,
    held_out_loss: Callable[[], float],
    run: Run,
    layer: str = "",
    reserve: float = 0.0,
) -> float:
    """Run whole cycles, each twice as long as the last, and keep the best by `held_out_loss`.

    Stopping within one long cycle would compare weights that are still shaking at a high rate.
    `schedule.epochs` caps the total. Returns the epochs that the kept weights have had.
    """
    epochs = max(2, math.ceil(_FIRST_CYCLE_STEPS / math.ceil(len(rows) / schedule.batch_size)))
    done, best, best_epochs, best_state, misses = 0.0, math.inf, 0.0, {}, 0
    pace = checking = 0.0
    while done < schedule.epochs and misses < 2:
        left = min(
            schedule.epochs - done, (run.seconds_left - reserve) / pace if pace else math.inf
        )
        if done and left < epochs / 4:
            break
        is_last = left < 2 * epochs  # The next cycle would be no longer than this one.
        length = max(1, math.floor(left)) if is_last else epochs
        with run.stage("fine-tune", layer, reserve=reserve + checking) as stage:
            train(objective, source, rows, dataclasses.replace(schedule, epochs=length), stage)
            training = stage.elapsed
            current = held_out_loss()
        pace, checking = training / length, stage.elapsed - training
        done += length
        if current < best:
            best = current
            best_epochs = done
            best_state = copy.deepcopy(objective.state_dict())
            misses = 0
        else:
            misses += 1 if current - best < 0.01 * len(rows) + 2 else 2
        epochs *= 2
        if is_last:
            break
    if best_state:
        objective.load_state_dict(best_state)
    return best_epochs
