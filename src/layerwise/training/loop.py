"""The one training loop."""

import copy
import dataclasses
import itertools
import math
from typing import Any, cast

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
_MIXING, _MIXING_UNDER_NORMS = 0.1, 0.8
_BLOW_UP = 1e3  # An epoch's loss this many times the first batch's is divergence, even if finite.


def train(
    objective: Objective, source: Source, rows: Tensor, schedule: Schedule, stage: Stage
) -> None:
    """Train on these rows of the source, starting again at a tenth of the rate if that diverges."""
    start = copy.deepcopy(objective.state_dict())
    recorded = len(stage.run.records)
    for attempt in range(1, _ATTEMPTS + 1):
        run = _Attempt(objective.train(), source, rows, schedule, stage).run
        failed_epoch = stage.run.once(objective, run)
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


class _Attempt:
    """One run through a schedule, which can be saved and taken up again between any two steps."""

    def __init__(
        self, objective: Objective, source: Source, rows: Tensor, schedule: Schedule, stage: Stage
    ) -> None:
        self.objective, self.source, self.rows = objective, source, rows
        self.schedule, self.stage, self.recorded = schedule, stage, len(stage.run.records)
        self.size = min(schedule.batch_size, len(rows))
        self.batches = math.ceil(len(rows) / self.size)
        self.steps = max(1, round(schedule.epochs * self.batches))
        self.autocast = precision(stage.run.device, self.size * objective.work)
        self.optimizer, self.moments = objective.optimizer, list[Tensor]()
        self.step, self.rate, self.first_loss, self.agreed = 0, 0.0, math.nan, 0.0
        self.losses: list[Tensor] = []  # Of the epoch so far.

    def run(self, saved: Any) -> int | None:
        """Returns the epoch in which training diverged, if it did."""
        objective, stage, journal = self.objective, self.stage, self.stage.run.journal
        has_norms = any(isinstance(part, _BatchNorm) for part in objective.modules())
        mixing = _MIXING_UNDER_NORMS if has_norms else _MIXING
        if saved:
            self.step, self.rate, self.first_loss, losses, self.moments = saved["loop"]
            self.losses = list(losses.to(stage.run.device))
        journal.in_step, is_over = True, False
        for epoch in itertools.count(1 + (self.step - len(self.losses)) // self.batches):
            stage.reseed(epoch)
            batches = _batches(self.source, self.rows, self.size, mixing)
            if saved:
                stage.run.resume(objective, saved)
                saved = None
            for rows in batches[len(self.losses) :]:
                progress = self._progress()
                if is_over := (progress >= 1 and self.step > 0):
                    break
                self._take_step(rows, progress)
                journal.between_steps(self._state)
            if self.losses and not self._record(epoch):
                return epoch
            if is_over or self.step >= self.steps:
                break
        objective.optimizer = self.optimizer if self.schedule.open_ended else None
        return None if all(p.detach().sum().isfinite() for p in objective.parameters()) else epoch

    def _progress(self) -> float:
        """Several ranks go by rank 0's clock, as it stood at their last exchange."""
        work_done = (self.step + 0.5) / self.steps
        own = self.stage.progress(work_done)
        return own if self.stage.run.ranks.size == 1 else max(work_done, self.agreed)

    def _take_step(self, rows: Tensor, progress: float) -> None:
        objective, run, share = self.objective, self.stage.run, 1.0
        if run.ranks.size > 1:
            rows, share = run.ranks.part_of(rows)
            run.reseed(self.stage.number, self.step, run.ranks.rank)
        with self.autocast:
            loss = objective(self.source.take(rows), rows)
        if loss.requires_grad:
            loss.backward()
        if run.ranks.size > 1:
            loss = self._exchange(loss.detach().clone(), share)
        if objective.clips_gradients:
            torch.nn.utils.clip_grad_norm_(objective.parameters(), 1.0)
        if self.optimizer is None:
            # Only weights that get a gradient train: a decoder rests while its encoder is tuned.
            self.optimizer = Optimizer(objective.parameters(), self.schedule)
            for moment, earlier in zip(self.optimizer.moments, self.moments, strict=False):
                moment.copy_(earlier)
        self.rate = self.schedule.rate_at(progress)
        self.optimizer.step(self.rate)
        objective.after_step(self.rate)
        self.losses.append(loss.detach())
        self.step += 1

    def _exchange(self, loss: Tensor, share: float) -> Tensor:
        """Sums the gradients, whether autograd or the objective set them, and the loss."""
        run = self.stage.run
        clock = loss.new_full(
            (), 0 if run.ranks.rank else self.stage.share_of_time / share, dtype=torch.float32
        )
        gradients = [p.grad for p in self.objective.parameters() if p.grad is not None]
        run.ranks.add_up([*gradients, loss, clock], share)
        self.agreed = float(clock) if run.timed else 0.0
        return loss

    def _record(self, epoch: int) -> bool:
        """Returns whether the epoch's loss was sound."""
        if math.isnan(self.first_loss):
            self.first_loss = float(self.losses[0])
        mean, self.losses = float(torch.stack(self.losses).float().mean()), []
        if is_sound := abs(mean) < _BLOW_UP * (abs(self.first_loss) + 1):
            self.stage.record(epoch, mean, self.rate)
        return is_sound

    def _state(self) -> dict[str, Any]:
        moments = [moment.cpu().clone() for moment in cast(Optimizer, self.optimizer).moments]
        loop = self.step, self.rate, self.first_loss, torch.stack(self.losses), moments
        return self.stage.run.state(self.objective, self.recorded) | {"loop": loop}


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
