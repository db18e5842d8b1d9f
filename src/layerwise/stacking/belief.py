"""A DBN's fit: stack RBMs greedily, untie them, then wake and sleep."""

import dataclasses
from collections.abc import Sequence
from typing import cast

import torch
from sklearn.base import clone
from torch import Tensor, nn

from layerwise.boltzmann.belief import Directed, Top, TopRule, WakeSleep
from layerwise.boltzmann.contrastive import faint_gradient
from layerwise.boltzmann.machine import Machine
from layerwise.data.source import Batch, ComputedSource, Source
from layerwise.data.spec import Block, Spec
from layerwise.layers import RBM
from layerwise.layers.base import build
from layerwise.ops.noise import coin_flips
from layerwise.stacking.network import pretrain
from layerwise.targets.classification import ClassificationTarget
from layerwise.training.budget import affordable_epochs
from layerwise.training.inference import outputs_of
from layerwise.training.loop import train
from layerwise.training.optimizer import Schedule
from layerwise.training.run import Run

_WAKE_SLEEP = Schedule(
    1, batch_size=128, learning_rate=0.0015, momentum=0.0, decay=2, epsilon=faint_gradient(128)
)
_MOST_REPEATS = 50


class BeliefFit:
    """`labels` has each row's class, or -1."""

    def __init__(
        self,
        layers: Sequence[RBM],
        source: Source,
        spec: Spec,
        target: ClassificationTarget | None,
        labels: Tensor,
        label_weight: float,
        run: Run,
    ) -> None:
        self.layers, self.source, self.run = layers, source, run
        self.labels, self.label_weight = labels.to(run.device), label_weight
        self.machines, self.top, self.specs = tied(layers, spec, target)
        self.rows = _with_scarce_labels_repeated(self.labels, run)

    def stack(self, time_share: float) -> nn.Sequential:
        (*lower, last), machines, specs, run = self.layers, self.machines, self.specs, self.run
        reserve = run.seconds_beyond(time_share)
        pretrain(lower, machines.to(run.device), specs, self.source, run, time_share / 3)
        self.codes = self.source
        if lower:
            self.codes = outputs_of(machines, self.source, specs[0], specs[-1], run)
        self.top.to(run.device)
        with run.stage("pre-train", f"{len(self.layers)} {last.title}", reserve=reserve) as stage:
            rule = self._top_rule(last)
            schedule = last.schedule(len(self.rows), self.top.machine)
            train(rule, self._below_top, self.rows, schedule, stage)
        return untied(machines, self.top)

    def wake_and_sleep(self, network: nn.Sequential, epochs: int | None, k: int) -> None:
        with self.run.stage("wake-sleep", share=0.98) as stage:
            last = clone(self.layers[-1]).set_params(k=k, method="both", sparsity=None)
            top_rule = self._top_rule(last)
            lower = cast(list[Directed], list(network)[:-1])
            rule = WakeSleep(lower, self.top, top_rule, self.labels)
            work = 6 * (rule.work - top_rule.work) + (3 + 2 * k) * top_rule.work
            length = epochs or affordable_epochs(
                len(self.rows), _WAKE_SLEEP.batch_size, work, most_steps=5000, timed=self.run.timed
            )
            schedule = dataclasses.replace(_WAKE_SLEEP, epochs=length)
            train(rule, self.source, self.rows, schedule, stage)

    @property
    def _below_top(self) -> Source:
        def beside_labels(rows: Tensor) -> Batch:
            batch = self.codes.take(rows)
            drawn = batch.map(coin_flips) if len(self.machines) else batch
            return self.top.joined(drawn, self.labels[rows])

        return ComputedSource(len(self.source), beside_labels)

    def _top_rule(self, layer: RBM) -> TopRule:
        settings = layer.start(self.top.machine, self._below_top, self.run)
        self.top.start_from(
            self._below_top.take(self.rows[self.run.rows(len(self.rows), 10_000)]).values
        )
        return TopRule(self.top, settings, self.label_weight)


def tied(
    layers: Sequence[RBM], spec: Spec, target: ClassificationTarget | None
) -> tuple[nn.Sequential, Top, list[Spec]]:
    """The lower machines, the top, and what goes into each of them."""
    machines, specs = build(layers[:-1], spec)
    n_labels = target.n_outputs if target else 0
    blocks = specs[-1].flat().blocks + (Block("categorical", n_labels),) * bool(target)
    machine = layers[-1].build(Spec((specs[-1].size + n_labels,), blocks))[0]
    return machines, Top(cast(Machine, machine), n_labels), specs


def untied(machines: nn.Sequential, top: Top) -> nn.Sequential:
    return nn.Sequential(*(Directed(cast(Machine, machine)) for machine in machines), top)


def _with_scarce_labels_repeated(labels: Tensor, run: Run) -> Tensor:
    """The rows of an epoch. Among many unlabelled rows, the label units would learn only noise."""
    rows = run.rows(len(labels))
    known = rows[labels >= 0]
    repeats = min(_MOST_REPEATS, (len(rows) - len(known)) // max(1, 3 * len(known)))
    return torch.cat([rows, known.repeat(repeats)])
