"""The course of a DBN's fit: stack RBMs greedily, untie them, then wake and sleep."""

import dataclasses
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from layerwise.boltzmann.belief import Directed, Top, WakeSleep
from layerwise.boltzmann.machine import Machine
from layerwise.data.source import Batch, ComputedSource, Source
from layerwise.data.spec import Block, Spec
from layerwise.data.targets import Classes
from layerwise.layers import RBM
from layerwise.layers.base import build
from layerwise.models.network import pretrain
from layerwise.training.budget import affordable_epochs
from layerwise.training.inference import outputs_of
from layerwise.training.loop import train
from layerwise.training.optimizer import Schedule
from layerwise.training.run import Run

_WAKE_SLEEP = Schedule(epochs=1, batch_size=128, learning_rate=0.002, momentum=0.0, decay=2)
_GREEDY_TIME = 0.4
_MOST_REPEATS = 50


def fit_belief_net(
    layers: Sequence[RBM],
    source: Source,
    spec: Spec,
    target: Classes | None,
    labels: Tensor,
    wake_sleep_epochs: int | None,
    k: int,
    run: Run,
) -> nn.Sequential:
    """`labels` has each row's class, or -1."""
    machines, top, specs = tied(layers, spec, target)
    wakes = len(machines) > 0 and wake_sleep_epochs != 0
    share = _GREEDY_TIME if wakes else 0.98
    reserve = run.seconds_beyond(share)
    pretrain(layers[:-1], machines.to(run.device), specs, source, run, share / 2)

    rows, all_known = _with_scarce_labels_repeated(labels, run), bool((labels >= 0).all())
    codes = outputs_of(machines, source, spec, specs[-1], run) if len(machines) else source

    def beside_labels(positions: Tensor) -> Batch:
        chosen = rows[positions]
        return top.joined(codes.take(chosen), labels[chosen], all_known)

    joined = ComputedSource(len(rows), beside_labels)
    with run.stage("pre-train", f"{len(layers)} {layers[-1].title}", reserve=reserve) as stage:
        layers[-1].learn(top.to(run.device).machine, joined, specs[-1], stage)

    network = untied(machines, top).to(run.device)
    if wakes:
        with run.stage("wake-sleep", share=0.98) as stage:
            top_layer = RBM(**layers[-1].get_params() | {"k": k})
            top_rule = top_layer.objective(top.machine, joined, run)
            rule = WakeSleep(cast(list[Directed], list(network)[:-1]), top, top_rule, labels)
            work = 6 * (rule.work - top_rule.work) + (3 + 2 * k) * top_rule.work
            epochs = wake_sleep_epochs or affordable_epochs(
                len(rows), _WAKE_SLEEP.batch_size, work, timed=run.timed
            )
            train(rule, source, rows, dataclasses.replace(_WAKE_SLEEP, epochs=epochs), stage)
    return network


def tied(
    layers: Sequence[RBM], spec: Spec, target: Classes | None
) -> tuple[nn.Sequential, Top, list[Spec]]:
    """The lower machines, the top, and what goes into each of them."""
    machines, specs = build(layers[:-1], spec)
    n_labels = target.n_outputs if target else 0
    blocks = specs[-1].flat().blocks + (Block("categorical", n_labels),) * bool(target)
    machine = layers[-1].build(Spec((specs[-1].size + n_labels,), blocks))[0]
    return machines, Top(cast(Machine, machine), n_labels), specs


def untied(machines: nn.Sequential, top: Top) -> nn.Sequential:
    lower = (Directed(cast(Machine, machine), i > 0) for i, machine in enumerate(machines))
    return nn.Sequential(*lower, top)


def _with_scarce_labels_repeated(labels: Tensor, run: Run) -> Tensor:
    """The rows of an epoch. Among many unlabelled rows, the label units would learn only noise."""
    rows = run.rows(len(labels))
    known = rows[labels >= 0]
    repeats = min(_MOST_REPEATS, (len(rows) - len(known)) // max(1, 3 * len(known)))
    return torch.cat([rows, known.repeat(repeats)])
