"""Training a table's committee so that every label is also a held-out label.

Each member ignores one fold of the labels. One pass of training thus gives both an ensemble and,
for every labelled row, a prediction from a member that never saw it.
"""

import dataclasses
from functools import partial

import torch
from torch import Tensor, nn

from layerwise.data.source import Batch
from layerwise.data.splits import Split
from layerwise.fitting.blend import Judge
from layerwise.fitting.problem import Problem
from layerwise.fitting.tuning import train_while_it_helps
from layerwise.hardware import precision
from layerwise.layers.committee import MemberLinear, Members
from layerwise.training.inference import chunk_rows
from layerwise.training.loop import train
from layerwise.training.objective import Objective
from layerwise.training.optimizer import Schedule
from layerwise.training.run import Run

_LINEAR_RATE_FACTOR = 1.5


class Votes(Objective):
    """An output layer for each member, on its hidden units or, with no `members`, on the input."""

    def __init__(
        self, members: Members | None, count: int, inputs: int, problem: Problem, split: Split
    ) -> None:
        super().__init__()
        self.members, self.problem, self.count = members, problem, count
        self.output = MemberLinear(count, inputs, problem.n_outputs).to(problem.offset.device)
        if members is None:
            nn.init.zeros_(self.output.weight)
        self.work = sum(p.numel() for p in self.parameters())
        self.fold = torch.from_numpy(split.fold).to(problem.offset.device)
        self.sees = (self.fold != torch.arange(count, device=self.fold.device)[:, None]).float()

    def scores(self, values: Tensor) -> Tensor:
        return self.output(
            self.members.hidden(values) if self.members else values.expand(self.count, -1, -1)
        )

    def forward(self, batch: Batch, rows: Tensor) -> Tensor:
        outputs = self.scores(batch.values).flatten(0, 1) + self.problem.offset
        losses = self.problem.losses(outputs, self.problem.labels[rows].repeat(self.count))
        return (losses * self.sees[:, rows].flatten()).sum() / (len(rows) * (self.count - 1))

    def surprise(self, judge: Judge) -> float:
        return judge.calibrate(self.held_out())[1]

    @torch.no_grad()
    def held_out(self) -> Tensor:
        parts = []
        for rows in self.problem.labeled.split(chunk_rows(self.problem.spec)):
            with precision(rows.device, self.work * len(rows)):
                scores = self.scores(self.problem.source.take(rows).values)
            parts.append(scores[self.fold[rows], torch.arange(len(rows))].float())
        return torch.cat(parts)


def train_committee(
    members: Members,
    output: nn.Linear,
    problem: Problem,
    split: Split,
    schedule: Schedule,
    run: Run,
    *,
    stops_early: bool,
    time_share: float,
) -> Tensor:
    """Train linear and deep members, and write their best mix into `output`.

    The problem's source holds the committee's input for the labelled rows alone. Returns those
    rows' held-out scores.
    """
    judge, inputs = Judge(problem), problem.spec.size
    width = (output.in_features - inputs) // members.count
    linear = Votes(None, members.count, inputs, problem, split)
    deep = Votes(members, members.count, width, problem, split)
    linear_schedule = dataclasses.replace(
        schedule,
        epochs=min(schedule.epochs, max(3, 3000 * schedule.batch_size // len(problem.labeled))),
        learning_rate=_LINEAR_RATE_FACTOR * schedule.learning_rate,
        weight_decay=schedule.weight_decay / 2,
    )
    scores = []
    for votes, plan, name, share in (
        (linear, linear_schedule, "linear members", 0.12),
        (deep, schedule, "deep members", 0.95),
    ):
        reserve = run.seconds_beyond(share * time_share)
        if stops_early:
            surprise = partial(votes.surprise, judge)
            train_while_it_helps(
                votes, problem.source, problem.labeled, plan, surprise, run, name, reserve
            )
        else:
            with run.stage("fine-tune", name, reserve=reserve) as stage:
                train(votes, problem.source, problem.labeled, plan, stage)
        scores.append(votes.held_out())
    mix = judge.mix(scores[0], scores[1])
    with torch.no_grad():
        weights = [
            mix.first * linear.output.weight.mean(0),
            mix.second * deep.output.weight.flatten(0, 1) / members.count,
        ]
        biases = mix.first * linear.output.bias + mix.second * deep.output.bias
        output.weight.copy_(torch.cat(weights).T)
        output.bias.copy_(problem.offset + biases.view(members.count, -1).mean(0))
    return mix.first * scores[0] + mix.second * scores[1]
