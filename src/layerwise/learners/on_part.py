"""A learner of the columns, or of the words, of rows that have both."""

import dataclasses
from dataclasses import dataclass

from torch import nn

from layerwise.layers.part import Part
from layerwise.learners.base import Ensemble, Learner, Member
from layerwise.learners.task import Task
from layerwise.training.run import Run


@dataclass(frozen=True, kw_only=True)
class OnPart(Learner):
    inner: Learner
    part: Part
    module: nn.Module  # The part's own, shared so that the ensemble computes each view once.

    def cost(self, task: Task) -> float:
        return self.inner.cost(task.part(self.part.name))

    def fit(self, task: Task, so_far: Ensemble | None, run: Run) -> list[Member]:
        return [
            dataclasses.replace(
                member,
                layers=[self.part, *member.layers],
                network=nn.Sequential(self.module, *member.network),
            )
            for member in self.inner.fit(task.part(self.part.name), None, run)
        ]


def on_part(name: str, learners: list[Learner], task: Task) -> list[Learner]:
    part = Part(name)
    module = part.build(task.spec)[0]
    return [
        OnPart(own.name, depth=own.depth, inner=own, part=part, module=module) for own in learners
    ]
