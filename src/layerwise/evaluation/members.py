"""Held-out scores as predictions and estimates, for an ensemble and for each of its members."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import log_softmax
from torch import Tensor

from layerwise.auto.search import Attempt
from layerwise.evaluation.estimate import Estimate, estimate_from
from layerwise.evaluation.metrics import Predictions
from layerwise.learners.base import Ensemble, Member
from layerwise.targets.base import Target

MEMBER_COLUMNS = [
    "learner", "score", "weight", "seconds", "status", "depth", "uses_unlabeled", "labels",
    "held_out", "augmentations",
]  # fmt: skip


def predictions(
    target: Target, truth: np.ndarray, outputs: np.ndarray, power: float
) -> Predictions:
    """`power` is how far decisions discount a class for being common."""
    decided = target.decide(outputs, power)
    if target.is_categorical:
        return Predictions(truth, decided, log_softmax(outputs.astype(float), axis=1))
    return Predictions(target.decode(truth), target.decode(decided), outputs[:, :0])


@dataclass(frozen=True)
class Outcome:
    """What a search found, with the rows that it found it on. A model keeps none of it."""

    ensemble: Ensemble
    attempts: Sequence[Attempt]
    metric: str
    prior_power: float

    def held_out(self, member: Member | None = None) -> tuple[Predictions, np.ndarray]:
        """Of a member or of the ensemble; and the positions of the labels that they are for."""
        task = self.ensemble.task
        scores: Tensor = self.ensemble.held_out
        if member is not None:
            scores = member.calibration(task) * member.held_out
        outputs, labels = (scores + task.offset).numpy(force=True), task.labels.numpy(force=True)
        known = ~np.isnan(outputs[:, 0])
        outputs, rows = outputs[known], np.flatnonzero(task.split.scored)[known]
        return predictions(task.target, labels[rows], outputs, self.prior_power), rows

    def estimate(self, member: Member | None = None, has_interval: bool = True) -> Estimate:
        (found, rows), split = self.held_out(member), self.ensemble.task.split
        method = f"{split.n_folds}-fold cross-validation"
        if len(np.unique(split.fold[rows])) < 2:
            recordings = split.related.recordings
            count = len(rows) if recordings is None else len(np.unique(recordings[rows]))
            method, split = f"a hold-out of {count:,} labels", split.holding(rows)
        elif member is None:
            counts = [int((~own.held_out[:, 0].isnan()).sum()) for own, _ in self.ensemble.used]
            method += f", with the network on {min(counts):,} labels" * (
                0 < min(counts) < len(rows)
            )
        return estimate_from(found, rows, self.metric, method, split, has_interval)

    def weight(self, member: Member | None) -> float:
        pairs = zip(self.ensemble.members, self.ensemble.weights, strict=True)
        return float(sum(weight for own, weight in pairs if own is member))

    def members(self) -> pd.DataFrame:
        """A row for each attempt."""
        return pd.DataFrame(map(self._row, self.attempts), columns=MEMBER_COLUMNS)

    def _row(self, attempt: Attempt) -> dict[str, object]:
        learner, member = attempt.learner, attempt.member
        estimate = member and self.estimate(member, has_interval=False)
        return {
            "learner": learner.name,
            "score": estimate.score if estimate else np.nan,
            "weight": self.weight(member),
            "seconds": attempt.seconds,
            "status": attempt.status,
            "depth": learner.depth,
            "uses_unlabeled": bool(member and member.uses_unlabeled),
            "labels": attempt.labels,
            "held_out": estimate.n_labels if estimate else 0,
            "augmentations": " ".join(member.augmentations if member else ()),
        }
