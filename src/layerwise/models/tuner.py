"""The course of fine-tuning: on the labels alone, or in rounds of self-training."""

import copy
import math
import time

import torch
from scipy.optimize import brentq
from torch import Tensor, nn

from layerwise.models.blend import Judge
from layerwise.models.budget import affordable_rows
from layerwise.models.network import output_of
from layerwise.models.problem import Problem
from layerwise.models.settings import Settings, batch_size_for, rate_for
from layerwise.models.spreading import Opinion, confident
from layerwise.models.survey import Survey
from layerwise.models.tuning import Supervised, train_while_it_helps
from layerwise.training.augment import augment
from layerwise.training.device import precision
from layerwise.training.inference import apply, chunk_rows
from layerwise.training.loop import train
from layerwise.training.optimizer import Schedule
from layerwise.training.run import Run

# Each round's share of the budget, and of the pool's rows, given a teacher who is always right.
_ROUNDS = ((0.2, 0.88), (0.27, 0.96), (0.53, 1.0))
_MOST_EPOCHS, _MOST_TIMED_EPOCHS = 50, 300
_TEACHER_EPOCHS = 50
_LEAST_STEPS = 300
_CHECKED_ROWS = 1000


class Tuner:
    """`held` is the hold-out, if there is one; `top_up` is the share of the budget saved for it."""

    def __init__(
        self,
        network: nn.Sequential,
        problem: Problem,
        settings: Settings,
        survey: Survey,
        changes: list[str],
        run: Run,
        held: Problem | None = None,
        top_up: float = 0.0,
    ) -> None:
        self.network, self.problem, self.settings, self.survey = network, problem, settings, survey
        self.changes, self.run, self.held = changes, run, held
        self.is_image = bool(problem.spec.space)
        self.objective = Supervised(network, problem, changes, smoothing=0.1 * self.is_image)
        self.top_up_share = (
            round(top_up * settings.epochs) / settings.epochs if settings.epochs else top_up
        )
        self.unspent = 1.0
        self.affordable_rows = affordable_rows(network, problem.spec, run)
        self.reserve = (
            self._seconds_to_score(len(held.labeled) if held else _CHECKED_ROWS)
            if run.timed
            else 0.0
        )
        self.guesses: tuple[Tensor, Tensor] | None = (
            None  # Unlabelled rows that train, and as what.
        )

    def scores(self, rows: Tensor) -> Tensor:
        """The network's outputs for these rows, less the offset."""
        return (
            apply(self.network.eval(), self.problem.source, rows, self.problem.spec)
            - self.problem.offset
        )

    def learn_from_graph(self, problem: Problem, teacher: Opinion) -> None:
        """Train on the spread labels; for images, spread them again as the features improve."""
        accuracy, scores = accuracy_of(teacher.held_out, problem), teacher.pool + problem.offset
        if not self.is_image:
            self._guess(scores, 0.5 + accuracy / 2)
            self._train(problem, 1 - self.top_up_share, "self-train")
            return
        for number, (share, kept) in enumerate(_ROUNDS):
            if number:
                with self.run.stage("spread labels"):
                    scores = self.survey.spread_again(self.network[:-1], problem)
            self._guess(scores, kept * max(accuracy, 0.6))
            self._train(problem, share * (1 - self.top_up_share), "self-train")

    def learn_from_labels(self, problem: Problem) -> None:
        """Given augmentation, a hold-out and time to spare, the network then teaches itself."""
        held, whole = self.held, 1 - self.top_up_share
        # A network that has not yet learned its labels would teach itself its own mistakes.
        first = max(_ROUNDS[0][0], _TEACHER_EPOCHS * len(problem.labeled) / self.affordable_rows)
        can_teach = self.changes and problem.has_classes and len(self.survey.pool) and first < 0.4
        if held is None or len(held.labeled) < 100 or not can_teach or self.settings.epochs:
            self._train(problem, whole, "fine-tune")
            return
        self._train(problem, first * whole, "fine-tune")
        whole *= (1 - first) / (1 - _ROUNDS[0][0])
        alone, weights = (
            accuracy_of(self.scores(held.labeled), held),
            copy.deepcopy(self.network.state_dict()),
        )
        for share, kept in _ROUNDS[1:]:
            self._guess(self._pool_scores() + problem.offset, kept * alone)
            self._train(problem, share * whole, "self-train")
        error = (alone * (1 - alone) / len(held.labeled)) ** 0.5
        if accuracy_of(self.scores(held.labeled), held) < alone - error:
            self.network.load_state_dict(weights)
            self.guesses = None
            self.run.note(
                "Self-training on the unlabelled rows hurt on the hold-out, so they are left out."
            )
        else:
            self.run.note(
                f"Self-trained on the surest guesses for {len(self.survey.pool):,} unlabelled rows."
            )

    def learn_beside(self, problem: Problem, partner: Tensor, accuracy: float) -> None:
        """Learn the labels, then the pool as the network and a partner's scores for it see it."""
        if not (self.changes and problem.has_classes and len(self.survey.pool)):
            self._train(problem, 1.0, "fine-tune")
            return
        self._train(problem, _ROUNDS[0][0], "fine-tune")
        for share, kept in _ROUNDS[1:]:
            own = self._pool_scores()
            self._guess(
                own * (partner.std() / own.std()) + partner + 2 * problem.offset, kept * accuracy
            )
            self._train(problem, share, "self-train")
        self.run.note(f"Self-trained on their surest guesses for {len(partner):,} unlabelled rows.")

    def top_up(self, problem: Problem) -> None:
        """Now that the hold-out has been scored, learn from it too."""
        if self.top_up_share:
            self.held, self.reserve = None, self.reserve / 4
            self._train(problem, self.top_up_share, "all labels")

    @torch.no_grad()
    def rescale(self, factor: float) -> None:
        """Stretch the outputs around the offset, so that the network itself is calibrated."""
        output, offset = output_of(self.network), self.problem.offset
        output.weight.mul_(factor)
        output.bias.copy_(offset + factor * (output.bias - offset))

    def adopt_estimate(self, held_out: Tensor) -> Tensor:
        """Let a teacher's cross-validated scores stand for the network, and calibrate it by them.

        A network that gets its own training rows wrong will not do better on new ones, so those
        mistakes replace the teacher's answers.
        """
        problem = self.problem
        own = self.scores(problem.labeled)
        errors = [
            problem.losses(scores + problem.offset, problem.labels) for scores in (own, held_out)
        ]
        if not problem.has_classes:
            return own if errors[0].mean() > errors[1].mean() else held_out
        held_out = torch.where(
            ((own + problem.offset).argmax(1) != problem.labels)[:, None], own, held_out
        )
        scorable = Judge(problem).rows
        if 2 * len(scorable) < len(problem.labels):
            return held_out
        if len(self.survey.pool):
            unseen = self.scores(self.survey.pool[:_CHECKED_ROWS])
        else:  # Distorted training images are the nearest thing to new ones.
            unseen = (
                apply(
                    lambda images: self.network(augment(images, ["shift", "warp", "erase"])),
                    problem.source,
                    problem.labeled,
                    problem.spec,
                )
                - problem.offset
            )
        count = len(problem.labels)
        accuracy = (accuracy_of(held_out, problem) * count + 1) / (count + 2)

        def overconfidence(log_factor: float) -> float:
            return (
                float((unseen * math.exp(log_factor) + problem.offset).softmax(1).amax(1).mean())
                - accuracy
            )

        ends = (-2.0, 2.0)
        if overconfidence(ends[0]) * overconfidence(ends[1]) < 0:
            self.rescale(math.exp(brentq(overconfidence, *ends, xtol=0.01)))
        else:
            self.rescale(math.exp(min(ends, key=lambda end: abs(overconfidence(end)))))
        return held_out

    def _pool_scores(self) -> Tensor:
        with (
            self.run.stage("label the pool"),
            precision(self.run.device, 100 * self.objective.work),
        ):
            return self.scores(self.survey.pool)

    def _guess(self, scores: Tensor, share: float) -> None:
        chosen, labels = confident(scores, self.problem, share)
        self.guesses = self.survey.pool[chosen], labels

    def _train(self, problem: Problem, share: float, name: str) -> None:
        rows, objective = problem.labeled, self.objective
        objective.targets[rows] = problem.labels
        if self.guesses is not None:
            guessed, labels = self.guesses
            objective.targets[guessed] = labels
            # True labels are worth more than guesses, so they come round more often.
            rows = torch.cat(
                [rows.repeat(min(10, max(1, len(guessed) // (2 * len(rows))))), guessed]
            )
        schedule = self._schedule(len(rows), share)
        time_share, self.unspent = share / self.unspent, self.unspent - share
        held = self.held
        if (
            held
            and len(held.labeled) >= 50
            and not (self.is_image or self.settings.epochs or self.guesses)
        ):
            judge = Judge(held, singles_count=True)
            reserve = (
                self.reserve + (1 - time_share) * self.run.seconds_left if self.run.timed else 0.0
            )
            used = train_while_it_helps(
                objective, problem.source, rows, schedule,
                lambda: judge.calibrate(self.scores(held.labeled))[1], self.run, reserve=reserve,
            )  # fmt: skip
            self.top_up_share *= min(1.0, used / schedule.epochs)
            self.unspent = self.top_up_share
            return
        with self.run.stage(name, share=time_share, reserve=self.reserve) as stage:
            train(objective, problem.source, rows, schedule, stage)

    def _schedule(self, rows: int, share: float) -> Schedule:
        batch_size = self.settings.batch_size or batch_size_for(rows, 128)
        if self.settings.epochs and not self.settings.batch_size and rows <= 400:
            batch_size = 16  # A fixed number of epochs must still make enough steps.
        least = _LEAST_STEPS / math.ceil(rows / batch_size)
        if self.run.timed:  # The clock ends a schedule that is too long.
            epochs = max(least, _MOST_TIMED_EPOCHS if self.changes else _MOST_EPOCHS)
        else:
            most = _MOST_EPOCHS if self.is_image or not self.guesses else 20
            epochs = max(
                min(least, 3 * self.affordable_rows / rows), min(most, self.affordable_rows / rows)
            )
        return self.settings.schedule(
            share * (self.settings.epochs or epochs), batch_size, rate_for(self.network), 0.05
        )

    def _seconds_to_score(self, count: int) -> float:
        rows = self.problem.labeled[: chunk_rows(self.problem.spec) // 4]
        start = time.perf_counter()
        self.scores(rows).sum().item()
        return (time.perf_counter() - start) * count / max(len(rows), 64)


def accuracy_of(scores: Tensor, problem: Problem) -> float:
    return (
        float(((scores + problem.offset).argmax(1) == problem.labels).float().mean())
        if problem.has_classes
        else 1.0
    )
