"""The data of a supervised fit, and the loss that goes with it.

Throughout `models`, a model's *scores* are its outputs less the problem's offset.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

from layerwise.data.source import Source
from layerwise.data.spec import Spec
from layerwise.data.splits import Kinship, copy_groups
from layerwise.training.inference import apply


@dataclass(frozen=True)
class Problem:
    source: Source
    spec: Spec
    labeled: Tensor  # Positions in the source.
    unlabeled: Tensor
    labels: Tensor  # One for each labelled row: a class index, or a number at unit scale.
    offset: Tensor  # The best output that ignores the input: the log prior, or zero.
    class_weight: Tensor | None = None
    groups: np.ndarray | None = None  # A number for each row of the source.
    copies: np.ndarray | None = None  # The same, if the source has only a part of each row.

    @property
    def has_classes(self) -> bool:
        return not self.labels.is_floating_point()

    @property
    def n_outputs(self) -> int:
        return len(self.offset)

    @property
    def is_spatial(self) -> bool:
        """Whether rows are images, volumes or sequences."""
        return bool(self.spec.space)

    @property
    def is_perceptual(self) -> bool:
        """Whether rows that are near in their features nearly always mean the same."""
        return self.is_spatial or self.spec.kind == "features"

    def kinship(self) -> Kinship:
        rows, recordings = self.labeled.cpu().numpy(), self.source.recordings
        return Kinship(
            copy_groups(self.source, self.labeled, self.spec)
            if self.copies is None
            else pd.factorize(self.copies[rows])[0],
            None if recordings is None else recordings.numpy()[rows],
            None if self.groups is None else self.groups[rows],
        )

    def apply(self, function: Callable[[Tensor], Tensor], rows: Tensor | None = None) -> Tensor:
        """`function` of these rows' values; by default, of the labelled rows'."""
        return apply(function, self.source, self.labeled if rows is None else rows, self.spec)

    def scores(self, network: nn.Module, rows: Tensor | None = None) -> Tensor:
        return self.apply(network.eval(), rows) - self.offset

    def accuracy(self, scores: Tensor) -> float:
        """Of scores for the labelled rows. No guess at a number is plainly wrong."""
        if not self.has_classes:
            return 1.0
        return float(((scores + self.offset).argmax(1) == self.labels).float().mean())

    def score_scale(self, scores: Tensor) -> float:
        """The factor that brings a least-squares model's scores to about the size of logits."""
        return 2 / (float(scores.std(correction=0)) + 1e-12) if self.has_classes else 1.0

    def own_share_of_prior(self) -> Tensor:
        """For each labelled row, how much its own label raises each class's log prior."""
        counts = torch.bincount(self.labels)[self.labels].float()
        return self.as_matrix(self.labels) * (counts / (counts - 1).clamp(min=1)).log()[:, None]

    def keeping(self, kept: np.ndarray) -> "Problem":
        """The problem with only these of its labelled rows."""
        return dataclasses.replace(self, labeled=self.labeled[kept], labels=self.labels[kept])

    def as_matrix(self, labels: Tensor) -> Tensor:
        matrix = functional.one_hot(labels, self.n_outputs) if self.has_classes else labels[:, None]
        return matrix.float()

    def losses(self, outputs: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        """Softmax cross-entropy or squared error, for each row of `(rows, n_outputs)` outputs."""
        if not self.has_classes:
            return (outputs[:, 0].float() - labels).square()
        losses = functional.cross_entropy(
            outputs.float(), labels, reduction="none", label_smoothing=smoothing
        )
        return losses if self.class_weight is None else losses * self.class_weight[labels]
