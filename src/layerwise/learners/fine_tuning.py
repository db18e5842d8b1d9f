"""Spending a fit's budget on fine-tuning, a share at a time."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from layerwise.data.splits import Split
from layerwise.learners.calibration import calibrated_loss
from layerwise.learners.objectives import CosineMargin, LabelLoss
from layerwise.learners.settings import Settings, batch_size_for, rate_for
from layerwise.learners.task import Task
from layerwise.training.budget import affordable_rows
from layerwise.training.early_stopping import train_while_it_helps
from layerwise.training.inference import chunk_rows
from layerwise.training.loop import train
from layerwise.training.objective import Objective
from layerwise.training.optimizer import Schedule
from layerwise.training.run import Run

_TIMED_EPOCHS, _TIMED_AUGMENTED_EPOCHS = 50, 300
_SCORED_ROWS = 1000  # Without a hold-out, about this many rows are scored after training.
_STOPPING_LABELS = 50  # A smaller hold-out is too noisy to stop by.


@dataclasses.dataclass(frozen=True)
class Regimen:
    """How networks are fine-tuned on a kind of data."""

    smoothing: float = 0.1  # Of the labels.
    stops_early: bool = False
    least_steps: int = 300
    most_epochs: int = 50
    most_pseudo_labelled_epochs: int = 50


class FineTuner:
    """It trains on `task` until `score` is called, and on the `whole`, with the hold-out, after."""

    def __init__(
        self,
        network: nn.Sequential,
        task: Task,
        settings: Settings,
        regimen: Regimen,
        augmentations: list[str],
        run: Run,
        whole: Task,
        held: np.ndarray,
    ) -> None:
        self.network, self.task, self.settings, self.run = network, task, settings, run
        self.regimen, self.augmentations, self.whole = regimen, augmentations, whole
        split = Split(np.zeros(held.sum(), int), whole.split.related.take(held))
        self.held = dataclasses.replace(whole.keeping(held), split=split)
        self.objective = (
            CosineMargin(network, task, augmentations, settings.margin)
            if settings.margin
            else LabelLoss(network, task, augmentations, regimen.smoothing)
        )
        self.affordable_rows = affordable_rows(network, task.spec, run)
        self.pseudo_labels: tuple[Tensor, Tensor] | None = None  # Unlabelled rows, and theirs.
        self.other: Callable[[], tuple[Objective, Tensor]] | None = None  # To train in its place.
        self.has_seen_pool, self.tops_up = False, held.mean() > 0.05
        self.held_out, self._is_scored = task.offset.new_empty(0, task.n_outputs), not held.any()
        top_up, epochs = min(0.4, 1.5 * float(held.mean())), settings.epochs
        self._top_up = round(top_up * epochs) / epochs if epochs else top_up
        self.merit = 1.0  # A factor for the learner's prior weight, by how its training went.
        self.is_snapshot = False  # Whether it was scored with most of its training still to come.
        self._unspent = 1.0
        self._reserve = self._seconds_to_score(int(held.sum()) or _SCORED_ROWS)

    @property
    def can_teach_itself(self) -> bool:
        """Without augmentation, a network's own guesses would tell it nothing new."""
        return bool(self.augmentations) and self.task.target.is_categorical

    def scores(self, rows: Tensor) -> Tensor:
        return self.task.scores(self.network, rows)

    def held_accuracy(self) -> float:
        outputs = self.scores(self.held.labeled) + self.task.offset
        return self.task.target.accuracy(outputs, self.held.labels)

    def spend(self, share: float, name: str, stretch: float = 1.0) -> None:
        """For this share of what is not saved for the hold-out; in epochs, times `stretch`."""
        self._train(share * (1 - self._top_up * self.tops_up), name, stretch)

    def self_train(self, pool: Tensor, scores: Tensor, kept: float, share: float) -> None:
        """On the labels, and on the share `kept` of the pool whose scores are surest."""
        chosen, labels = self.task.target.pseudo_labels(scores + self.task.offset, kept)
        self.pseudo_labels, self.has_seen_pool = (pool[chosen], labels), True
        self.spend(share, "self-train")

    def score(self) -> None:
        if not self._is_scored:
            self.held_out, self._is_scored = self.scores(self.held.labeled), True
            self.task, self._reserve = self.whole, self._reserve / 4
            self.is_snapshot = self._unspent > 0.5

    def finish(self) -> None:
        self.score()
        if self.tops_up and self._top_up:
            self._train(self._top_up, "all labels")

    def _train(self, share: float, name: str, stretch: float = 1.0) -> None:
        objective, rows = self.other() if self.other else (self.objective, self._rows())
        source, run, held = self.task.source, self.run, self.held
        schedule = self._schedule(len(rows), share * stretch)
        time_share, self._unspent = share / self._unspent, self._unspent - share
        has_own_length = not self.regimen.stops_early or self.settings.epochs or self.pseudo_labels
        if has_own_length or self._is_scored or len(held.labeled) < _STOPPING_LABELS:
            with run.stage(name, share=time_share, reserve=self._reserve) as stage:
                train(objective, source, rows, schedule, stage)
            return
        used = train_while_it_helps(
            objective, source, rows, schedule,
            lambda: calibrated_loss(self.scores(held.labeled), held),
            run, "", self._reserve + run.seconds_beyond(time_share),
        )  # fmt: skip
        self._unspent = self._top_up = self._top_up * min(1.0, used / schedule.epochs)

    def _rows(self) -> Tensor:
        """The rows of one epoch, with their targets set."""
        rows, targets = self.task.labeled, self.objective.targets
        targets[rows] = self.task.labels
        if self.pseudo_labels is None:
            return rows
        guessed, labels = self.pseudo_labels
        targets[guessed] = labels
        # True labels are worth more than guesses, so they come round more often.
        repeats = min(10, max(1, len(guessed) // (2 * len(rows))))
        return torch.cat([rows.repeat(repeats), guessed])

    def _schedule(self, rows: int, share: float) -> Schedule:
        settings = self.settings
        # A fixed number of epochs over few rows must still make enough steps.
        usual = 16 if settings.epochs and rows <= 400 else batch_size_for(rows, 128)
        batch_size = settings.batch_size or usual
        epochs = settings.epochs or self._epochs(rows, batch_size)
        return settings.schedule(share * epochs, batch_size, rate_for(self.network), 0.05)

    def _epochs(self, rows: int, batch_size: int) -> float:
        regimen, affordable = self.regimen, self.affordable_rows / rows
        least = regimen.least_steps / math.ceil(rows / batch_size)
        if self.run.timed:  # The clock ends a schedule that is too long.
            return max(least, _TIMED_AUGMENTED_EPOCHS if self.augmentations else _TIMED_EPOCHS)
        most = regimen.most_pseudo_labelled_epochs if self.pseudo_labels else regimen.most_epochs
        return max(min(least, 3 * affordable), min(most, affordable))

    def _seconds_to_score(self, count: int) -> float:
        if not self.run.timed:
            return 0.0
        rows = self.task.labeled[: chunk_rows(self.task.spec) // 4]
        start = self.run.now()
        self.scores(rows).sum().item()
        return (self.run.now() - start) * count / max(len(rows), 64)
