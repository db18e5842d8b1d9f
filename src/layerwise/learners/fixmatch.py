"""Learning from unlabelled sequences: a changed clip should get the answer that the plain one does.

That is FixMatch (Sohn and others, 2020), with each row's answer averaged over its neighbours in the
fixed features, so that labels also spread along their graph.
"""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from layerwise.data.source import Batch
from layerwise.features.dataset import View
from layerwise.learners.base import Ensemble
from layerwise.learners.fine_tuning import FineTuner
from layerwise.learners.network import Network
from layerwise.learners.objectives import LabelLoss
from layerwise.learners.task import Task
from layerwise.training.neighbours import nearest
from layerwise.training.objective import Objective

_LABELLED_ROWS = 32
_NEIGHBOURS = 6
_SURE = 0.8
_WARM_UP = 0.08


class Consistency(Objective):
    """The loop hands it rows of the pool. It draws the labelled ones itself."""

    beliefs: Tensor  # The latest probabilities for each labelled row, then for each of the pool.

    def __init__(
        self, label_loss: LabelLoss, task: Task, pool: Tensor, points: Tensor, start: Tensor
    ) -> None:
        super().__init__()
        self.label_loss, self.task, self.work = label_loss, task, label_loss.work
        count = len(task.labeled)
        self.place = pool.new_zeros(len(task.source))
        self.place[pool] = count + torch.arange(len(pool), device=pool.device)
        self.neighbours = nearest(points, _NEIGHBOURS)[1]
        self.register_buffer("beliefs", torch.cat([task.target.as_matrix(task.labels), start]))
        self.prior = task.offset.softmax(0)

    def forward(self, batch: Batch, rows: Tensor) -> Tensor:
        task, label_loss = self.task, self.label_loss
        guesses, is_sure = self._guesses(batch.values, self.place[rows])
        picks = torch.randint(len(task.labeled), (_LABELLED_ROWS,), device=rows.device)
        both = task.source.take(torch.cat([task.labeled[picks], rows[is_sure]]))
        labels = torch.cat([task.labels[picks], guesses[is_sure]])
        return label_loss.loss(both.values, labels)

    @torch.no_grad()
    def _guesses(self, values: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
        network = self.label_loss.network
        own = network.eval()(values).float().softmax(1)
        network.train()
        self.beliefs[places] = own
        mixed = own.lerp(self.beliefs[self.neighbours[places]].mean(1), 0.5)
        # A class that has taken more than its share would otherwise go on to take the rest.
        share = self.beliefs[len(self.task.labeled) :].mean(0)
        mixed = functional.normalize(mixed * self.prior / share, p=1)
        sureness, guesses = mixed.max(1)
        return guesses, sureness > _SURE


@dataclass(frozen=True, kw_only=True)
class FixMatch(Network):
    graph_view: View

    def train(self, tuner: FineTuner, so_far: Ensemble | None) -> None:
        if not tuner.can_teach_itself:
            tuner.spend(1.0, "fine-tune")
            return
        tuner.spend(_WARM_UP, "fine-tune")
        tuner.other, tuner.has_seen_pool = partial(self._on_pool, tuner), True
        tuner.spend(1 - _WARM_UP, "self-train")

    def _on_pool(self, tuner: FineTuner) -> tuple[Objective, Tensor]:
        """The objective, from the network's present guesses, and the rows to train it on."""
        task, pool = tuner.task, tuner.task.pool(tuner.run)
        points = task.dataset.features(self.graph_view, torch.cat([task.labeled, pool]), tuner.run)
        start = (tuner.scores(pool) + task.offset).softmax(1)
        return Consistency(tuner.objective, task, pool, points, start), pool
