"""A dataset with its labels, their split, and the loss that goes with them.

A model's *scores* are its outputs less the task's offset, so that zero means "no idea".
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from layerwise.data import splits
from layerwise.data.source import Source
from layerwise.data.spec import Spec
from layerwise.features.dataset import Dataset, View
from layerwise.targets.base import Target
from layerwise.training.inference import apply
from layerwise.training.run import Run


@dataclass(frozen=True)
class Task:
    """`labeled` and `unlabeled` are rows of the dataset. Other positions count within `labeled`."""

    dataset: Dataset
    target: Target
    labeled: Tensor
    unlabeled: Tensor
    labels: Tensor
    offset: Tensor  # The best output that ignores the input: the log prior, or zero.
    split: splits.Split
    class_weight: Tensor | None = None
    most_labels: int | None = None  # That one fit may train on, where all would take too long.

    @property
    def source(self) -> Source:
        return self.dataset.source

    @property
    def spec(self) -> Spec:
        return self.dataset.spec

    @property
    def n_outputs(self) -> int:
        return len(self.offset)

    @property
    def n_training(self) -> int:
        return min(len(self.labels), self.most_labels or len(self.labels))

    @cached_property
    def scored(self) -> Tensor:
        """The positions that held-out scores are for, in their order."""
        return self.positions(self.split.scored)

    @cached_property
    def folds(self) -> list[tuple[Tensor, Tensor]]:
        """For each fold, the positions that train and those that are held out."""
        held = (self.split.fold == fold for fold in range(self.split.n_folds))
        return [(self.training(h), self.positions(h)) for h in held if h.any() and not h.all()]

    def training(self, held: np.ndarray | None = None) -> Tensor:
        order = np.random.default_rng(0).permutation(len(self.labels))
        order = order if held is None else order[~held[order]]
        return torch.tensor(np.sort(order[: self.most_labels]), device=self.labels.device)

    def positions(self, mask: np.ndarray) -> Tensor:
        return torch.tensor(np.flatnonzero(mask), device=self.labels.device)

    def held_out(self, parts: list[tuple[Tensor, Tensor]]) -> Tensor:
        """From some positions and their scores. Scored rows that none covers get NaN."""
        scores = self.offset.new_full((len(self.scored), self.n_outputs), torch.nan)
        for held, part in parts:
            scores[torch.searchsorted(self.scored, held)] = part.float()
        return scores

    def features(self, view: View, positions: Tensor, run: Run) -> Tensor:
        return self.dataset.features(view, self.labeled[positions], run)

    def pool(self, run: Run) -> Tensor:
        """The unlabelled rows of the dataset's sample."""
        sample = self.dataset.sample(run)
        return sample[torch.isin(sample, self.unlabeled)]

    def apply(self, function: Callable[[Tensor], Tensor], rows: Tensor | None = None) -> Tensor:
        """`function` of these rows' values; by default, of the labelled rows'."""
        return apply(function, self.source, self.labeled if rows is None else rows, self.spec)

    def scores(self, network: nn.Module, rows: Tensor | None = None) -> Tensor:
        return self.apply(network.eval(), rows) - self.offset

    def losses(self, outputs: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        losses = self.target.losses(outputs, labels, smoothing)
        return losses if self.class_weight is None else losses * self.class_weight[labels]

    def keeping(self, kept: np.ndarray) -> "Task":
        """With only these of its labelled rows."""
        labeled, labels, split = self.labeled[kept], self.labels[kept], self.split.take(kept)
        return dataclasses.replace(self, labeled=labeled, labels=labels, split=split)

    def resplit(self, splitter: splits.Splitter, seed: int) -> "Task":
        split = splitter(self.labels.cpu().numpy(), self.split.related, seed)
        return dataclasses.replace(self, split=split)

    def part(self, name: str) -> "Task":
        return dataclasses.replace(self, dataset=self.dataset.part(name))
