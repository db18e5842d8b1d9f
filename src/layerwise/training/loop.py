"""The one training loop."""

import copy
import dataclasses
import itertools
import math

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from layerwise.data.source import Source
from layerwise.errors import DivergenceError
from layerwise.hardware import precision
from layerwise.training.objective import Objective
from layerwise.training.optimizer import Optimizer, Schedule
from layerwise.training.run import Stage

_ATTEMPTS = 3
# How far the logs of the lengths in a batch differ; batch norm needs its batches to be more alike.
_MIXING = {False: 0.1, True: 0.8}
_BLOW_UP = 1e3  # An epoch's loss this many times the first batch's is divergence, even if finite.


def train(
    objective: Objective, source: Source, rows: Tensor, schedule: Schedule, stage: Stage
) -> None:
    """Train on these rows of the source, starting again at a tenth of the rate if that diverges."""
    start = copy.deepcopy(objective.state_dict())
    recorded = len(stage.run.records)
    for attempt in range(1, _ATTEMPTS + 1):
        failed_epoch = _run_schedule(objective.train(), source, rows, schedule, stage)
        objective.eval()
        if failed_epoch is None:
            return
        failure = (
            f"The stage '{stage.title}' diverged in epoch {failed_epoch} "
            f"at learning rate {schedule.learning_rate:g}"
        )
        if attempt == _ATTEMPTS:
            raise DivergenceError(
                f"{failure}, as it did at higher rates: set a lower learning_rate."
            )
        stage.run.note(f"{failure}; starting it again at a tenth of that.")
        objective.load_state_dict(start)
        objective.optimizer = None
        del stage.run.records[recorded:]
        schedule = dataclasses.replace(schedule, learning_rate=schedule.learning_rate / 10)


def _run_schedule(
    objective: Objective, source: Source, rows: Tensor, schedule: Schedule, stage: Stage
) -> int | None:
    """Returns the epoch in which training diverged, if it did."""
    optimizer = objective.optimizer
    size = min(schedule.batch_size, len(rows))
    batches = math.ceil(len(rows) / size)
    steps = max(1, round(schedule.epochs * batches))
    autocast = precision(stage.run.device, size * objective.work)
    mixing = _MIXING[any(isinstance(part, _BatchNorm) for part in objective.modules())]
    step, first_loss, rate, finished = 0, None, 0.0, False
    for epoch in itertools.count(1):
        stage.reseed(epoch)
        losses = []
        for batch_rows in _batches(source, rows, size, mixing):
            progress = stage.progress((step + 0.5) / steps)
            if progress >= 1 and step > 0:
                finished = True
                break
            with autocast:
                loss = objective(source.take(batch_rows), batch_rows)
            if loss.requires_grad:
                loss.backward()
            if objective.clips_gradients:
                torch.nn.utils.clip_grad_norm_(objective.parameters(), 1.0)
            # Only weights that get a gradient train: a decoder rests while its encoder is tuned.
            optimizer = optimizer or Optimizer(objective.parameters(), schedule)
            rate = schedule.rate_at(progress)
            optimizer.step(rate)
            objective.after_step(rate)
            losses.append(loss.detach())
            step += 1
        if losses:
            first_loss = float(losses[0]) if first_loss is None else first_loss
            mean = float(torch.stack(losses).float().mean())
            if not abs(mean) < _BLOW_UP * (abs(first_loss) + 1):
                return epoch
            stage.record(epoch, mean, rate)
        if finished or step >= steps:
            objective.optimizer = optimizer if schedule.open_ended else None
            return (
                None if all(p.detach().sum().isfinite() for p in objective.parameters()) else epoch
            )
    raise AssertionError("unreachable")


def _batches(source: Source, rows: Tensor, size: int, mixing: float) -> Tensor:
    """An epoch's rows, a batch a line. Sequences of like length go together, to spare padding."""
    order = rows[torch.randperm(len(rows), device=rows.device)]
    # Wrapping around keeps every batch full: no batch of one row, and one set of kernels.
    order = torch.cat([order, order[: -len(rows) % size]])
    if source.lengths is None:
        return order.view(-1, size)
    keys = source.lengths.to(rows.device)[order].log()
    batches = order[(keys + mixing * torch.rand_like(keys)).argsort()].view(-1, size)
    return batches[torch.randperm(len(batches), device=rows.device)]
