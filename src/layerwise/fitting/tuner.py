"""Spending a fit's budget on fine-tuning, a share at a time."""

import math

import torch
from torch import Tensor, nn

from layerwise.fitting.blend import Judge
from layerwise.fitting.problem import Problem
from layerwise.fitting.settings import Settings, batch_size_for, rate_for
from layerwise.fitting.tuning import CosineMargin, LabelLoss, train_while_it_helps
from layerwise.training.budget import affordable_rows
from layerwise.training.inference import chunk_rows
from layerwise.training.loop import train
from layerwise.training.objective import Objective
from layerwise.training.optimizer import Schedule
from layerwise.training.run import Run

_MOST_EPOCHS, _MOST_TIMED_EPOCHS, _MOST_GUESSED_TABLE_EPOCHS = 50, 300, 20
_MOST_EPOCHS_BY_KIND = {"audio": 80, "text": 14}
_LEAST_STEPS, _LEAST_SIGNAL_STEPS = 300, 800  # Sets of series or sound are small, and steps cheap.
_SCORED_ROWS = 1000  # Without a hold-out, about this many rows are scored after training.
_STOPPING_LABELS = 50  # A smaller hold-out is too noisy to stop by.


class Tuner:
    """`held` is the hold-out, if there is one; `top_up` is the share of the budget saved for it."""

    def __init__(
        self,
        network: nn.Sequential,
        problem: Problem,
        settings: Settings,
        changes: list[str],
        run: Run,
        held: Problem | None = None,
        top_up: float = 0.0,
    ) -> None:
        self.network, self.problem, self.settings, self.run = network, problem, settings, run
        self.changes, self.held = changes, held
        self.objective = (
            CosineMargin(network, problem, changes, settings.margin)
            if settings.margin
            else LabelLoss(network, problem, changes, smoothing=0.1 * problem.is_spatial)
        )
        self.affordable_rows = affordable_rows(network, problem.spec, run)
        # Unlabelled rows that train, and the labels that they train towards.
        self.guesses: tuple[Tensor, Tensor] | None = None
        epochs = settings.epochs
        self._top_up = round(top_up * epochs) / epochs if epochs else top_up
        self._unspent = 1.0
        self._reserve = self._seconds_to_score(len(held.labeled) if held else _SCORED_ROWS)

    def scores(self, rows: Tensor) -> Tensor:
        return self.problem.scores(self.network, rows)

    def spend(self, share: float, name: str, other: tuple[Objective, Tensor] | None = None) -> None:
        """Train for this share of what is not saved for later.

        That is on the labels and any guesses, unless another objective and its rows are given.
        """
        self._train(share * (1 - self._top_up), name, other)

    def top_up(self, whole: Problem, other: tuple[Objective, Tensor] | None = None) -> None:
        """Now that the hold-out has been scored, learn from it too."""
        if self._top_up:
            self.problem, self.held, self._reserve = whole, None, self._reserve / 4
            self._train(self._top_up, "all labels", other)

    def _train(
        self, share: float, name: str, other: tuple[Objective, Tensor] | None = None
    ) -> None:
        objective, rows = other or (self.objective, self._rows())
        source, run = self.problem.source, self.run
        schedule = self._schedule(len(rows), share)
        time_share, self._unspent = share / self._unspent, self._unspent - share
        held = self.held
        overfits = not self.problem.is_spatial or self.problem.spec.words
        has_own_length = not overfits or self.settings.epochs or self.guesses
        if has_own_length or held is None or len(held.labeled) < _STOPPING_LABELS:
            with run.stage(name, share=time_share, reserve=self._reserve) as stage:
                train(objective, source, rows, schedule, stage)
            return
        judge = Judge(held, singles_count=True)

        def surprise() -> float:
            return judge.calibrate(self.scores(held.labeled))[1]

        reserve = self._reserve + run.seconds_beyond(time_share)
        used = train_while_it_helps(
            self.objective, source, rows, schedule, surprise, run, "", reserve
        )
        self._unspent = self._top_up = self._top_up * min(1.0, used / schedule.epochs)

    def _rows(self) -> Tensor:
        """The rows of one epoch, with their targets set."""
        rows, targets = self.problem.labeled, self.objective.targets
        targets[rows] = self.problem.labels
        if self.guesses is None:
            return rows
        guessed, labels = self.guesses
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
        spec = self.problem.spec
        steps = _LEAST_SIGNAL_STEPS if spec.is_sequence and not spec.words else _LEAST_STEPS
        least = steps / math.ceil(rows / batch_size)
        if self.run.timed:  # The clock ends a schedule that is too long.
            return max(least, _MOST_TIMED_EPOCHS if self.changes else _MOST_EPOCHS)
        is_guessed_table = self.guesses and not self.problem.is_spatial
        most = _MOST_GUESSED_TABLE_EPOCHS if is_guessed_table else _MOST_EPOCHS
        most = _MOST_EPOCHS_BY_KIND.get(spec.kind, most)
        affordable = self.affordable_rows / rows
        return max(min(least, 3 * affordable), min(most, affordable))

    def _seconds_to_score(self, count: int) -> float:
        if not self.run.timed:
            return 0.0
        rows = self.problem.labeled[: chunk_rows(self.problem.spec) // 4]
        start = self.run.now()
        self.scores(rows).sum().item()
        return (self.run.now() - start) * count / max(len(rows), 64)
