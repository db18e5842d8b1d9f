"""Learning from unlabelled sequences: a changed clip should get the answer that the plain one does.

That is FixMatch (Sohn and others, 2020), with each row's answer averaged over its neighbours in the
fixed features, so that labels also spread along their graph.
"""

import torch
from torch import Tensor
from torch.nn import functional

from layerwise.data.source import Batch
from layerwise.fitting.problem import Problem
from layerwise.fitting.survey import Survey
from layerwise.fitting.tuner import Tuner
from layerwise.fitting.tuning import LabelLoss
from layerwise.geometry.graph import nearest
from layerwise.training.objective import Objective

_LABELLED_ROWS = 32
_NEIGHBOURS = 6
_SURE = 0.8
_WARM_UP = 0.08


class Consistency(Objective):
    """The loop hands it rows of the pool. It draws the labelled ones itself."""

    beliefs: Tensor  # The latest probabilities for each labelled row, then for each of the pool.

    def __init__(
        self, label_loss: LabelLoss, problem: Problem, pool: Tensor, points: Tensor, start: Tensor
    ) -> None:
        super().__init__()
        self.label_loss, self.problem, self.work = label_loss, problem, label_loss.work
        count = len(problem.labeled)
        self.place = pool.new_zeros(len(problem.source))
        self.place[pool] = count + torch.arange(len(pool), device=pool.device)
        self.neighbours = nearest(points, _NEIGHBOURS)[1]
        self.register_buffer("beliefs", torch.cat([problem.as_matrix(problem.labels), start]))
        self.prior = problem.offset.softmax(0)

    def forward(self, batch: Batch, rows: Tensor) -> Tensor:
        problem, label_loss = self.problem, self.label_loss
        guesses, is_sure = self._guesses(batch.values, self.place[rows])
        picks = torch.randint(len(problem.labeled), (_LABELLED_ROWS,), device=rows.device)
        both = problem.source.take(torch.cat([problem.labeled[picks], rows[is_sure]]))
        labels = torch.cat([problem.labels[picks], guesses[is_sure]])
        return label_loss.loss(both.values, labels)

    @torch.no_grad()
    def _guesses(self, values: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
        network = self.label_loss.network
        own = network.eval()(values).float().softmax(1)
        network.train()
        self.beliefs[places] = own
        mixed = own.lerp(self.beliefs[self.neighbours[places]].mean(1), 0.5)
        # A class that has taken more than its share would otherwise go on to take the rest.
        share = self.beliefs[len(self.problem.labeled) :].mean(0)
        mixed = functional.normalize(mixed * self.prior / share, p=1)
        sureness, guesses = mixed.max(1)
        return guesses, sureness > _SURE


def learn_consistently(tuner: Tuner, survey: Survey) -> None:
    tuner.spend(_WARM_UP, "fine-tune")
    tuner.spend(1 - _WARM_UP, "self-train", on_pool(tuner, survey, tuner.problem))
    tuner.run.note(f"Self-trained on the surest guesses for {len(survey.pool):,} unlabelled rows.")


def on_pool(tuner: Tuner, survey: Survey, problem: Problem) -> tuple[Objective, Tensor]:
    """The objective, from the network's present guesses, and the rows to train it on."""
    start = (tuner.scores(survey.pool) + problem.offset).softmax(1)
    objective = Consistency(tuner.objective, problem, survey.pool, survey.points(problem), start)
    return objective, survey.pool
