"""Several small networks on a table, trained side by side.

Each ignores one fold of the labels, so one pass of training gives both an ensemble and, for every
scored row, an answer from a network that never saw it.
"""

import dataclasses
import math
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor

from layerwise.data.source import Batch, Source
from layerwise.hardware import precision
from layerwise.layers.base import build
from layerwise.layers.mlp_ensemble import MemberLinear, MLPEnsemble, MLPEnsembleModule
from layerwise.learners.base import Ensemble, Learner, Member
from layerwise.learners.calibration import calibrated_loss
from layerwise.learners.settings import Settings, batch_size_for
from layerwise.learners.task import Task
from layerwise.training.budget import affordable_rows
from layerwise.training.early_stopping import train_while_it_helps
from layerwise.training.inference import outputs_of
from layerwise.training.loop import train
from layerwise.training.objective import Objective
from layerwise.training.run import Run

_STOPPING_LABELS = 2000  # With fewer, choosing when to stop by them would flatter their scores.
_STEPS, _TIMED_STEPS, _LEAST_EPOCHS = 120, 300, 18
_BATCH, _RATE = 128, 0.02


@dataclass(frozen=True, kw_only=True)
class MLPs(Learner):
    layer: MLPEnsemble
    settings: Settings
    depth: int = 3

    def cost(self, task: Task) -> float:
        return 0.1

    def fit(self, task: Task, so_far: Ensemble | None, run: Run) -> list[Member]:
        view, count = task.dataset.module(self.view, run), len(task.labels)
        specs = build(self.view, task.spec)[1]
        module = cast(MLPEnsembleModule, self.layer.build(specs[-1])[0].to(run.device))
        inputs = outputs_of(view, task.source.subset(task.labeled), task.spec, specs[-1], run)
        heads = _Heads(module, self.layer.n_components, task, inputs)
        is_short = count < _STOPPING_LABELS and not self.settings.epochs
        batch_size = _BATCH if is_short else batch_size_for(count, 256)
        schedule = self.settings.schedule(0, batch_size, _RATE, weight_decay=0.1)
        if self.settings.epochs or is_short:
            usual = max(
                _LEAST_EPOCHS,
                (_TIMED_STEPS if run.timed else _STEPS) // math.ceil(count / schedule.batch_size),
            )
            schedule = dataclasses.replace(schedule, epochs=self.settings.epochs or usual)
            with run.stage("fine-tune", self.layer.title) as stage:
                train(heads, inputs, run.rows(count), schedule, stage)
        else:
            affordable = affordable_rows(module, specs[-1], run) / count * (3 if run.timed else 0.5)
            schedule = dataclasses.replace(schedule, epochs=max(2, min(250, affordable)))
            train_while_it_helps(
                heads, inputs, run.rows(count), schedule,
                lambda: calibrated_loss(heads.held_out(), task), run, self.layer.title,
            )  # fmt: skip
        weight = heads.output.weight.flatten(0, 1) / module.count
        weight = torch.cat([weight.new_zeros(specs[-1].size, task.n_outputs), weight])
        bias = heads.output.bias.view(module.count, -1).mean(0)
        return [self.member(task, run, [(self.layer, module)], heads.held_out(), weight, bias)]


class _Heads(Objective):
    """An output layer for each network. Its source has the labelled rows alone."""

    def __init__(self, networks: MLPEnsembleModule, width: int, task: Task, inputs: Source) -> None:
        super().__init__()
        self.networks, self.task, self.inputs, device = networks, task, inputs, task.offset.device
        self.output = MemberLinear(networks.count, width, task.n_outputs).to(device)
        self.work = sum(weight.numel() for weight in self.parameters())
        split = task.split
        owners = split.fold if split.n_folds > 1 else split.related.families()
        self.owner = torch.tensor(
            np.where(split.scored, owners % networks.count, -1), device=device
        )
        self.sees = (self.owner != torch.arange(networks.count, device=device)[:, None]).float()
        self.usual = float(self.sees.sum(0).mean())

    def forward(self, batch: Batch, rows: Tensor) -> Tensor:
        outputs = self.output(self.networks.hidden(batch.values)) + self.task.offset
        losses = self.task.losses(outputs, self.task.labels[rows])
        return (losses * self.sees[:, rows]).sum() / (len(rows) * self.usual)

    @torch.no_grad()
    def held_out(self) -> Tensor:
        parts = []
        for rows in self.task.scored.split(256):
            with precision(rows.device, self.work * len(rows)):
                scores = self.output(self.networks.hidden(self.inputs.take(rows).values))
            parts.append(scores[self.owner[rows], torch.arange(len(rows))].float())
        return torch.cat(parts)
