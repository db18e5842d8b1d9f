"""A list of layers: pre-trained from the bottom up, fine-tuned from the top down."""

import copy
import dataclasses
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from layerwise.data import splits
from layerwise.errors import listing
from layerwise.layers.base import Layer
from layerwise.learners.augmentation_selection import AugmentationSelection
from layerwise.learners.base import Ensemble, Learner, Member
from layerwise.learners.fine_tuning import FineTuner, Regimen
from layerwise.learners.settings import Settings
from layerwise.learners.task import Task
from layerwise.limits import check_memory
from layerwise.stacking.network import output_of, with_output
from layerwise.stacking.plan import Plan
from layerwise.training.run import Run

_COPIES_OF_A_MAP = 3
_USEFUL_STEPS = 150


@dataclass(frozen=True, kw_only=True)
class Network(Learner):
    """It is scored on a hold-out, and then learns from that too unless it is a small share."""

    layers: list[Layer]
    pretrained: int  # How many of them, from the bottom, learn without labels or are copied.
    plan: Plan
    settings: Settings
    regimen: Regimen
    augmentation: AugmentationSelection
    folds: int = 1  # With 0 it spares no label; with more, it is trained once for each.

    def cost(self, task: Task) -> float:
        return 0.3

    def fit(self, task: Task, so_far: Ensemble | None, run: Run) -> list[Member]:
        run.note(f"Layers: {listing([*(layer.title for layer in self.layers), 'output'], 30)}")
        start, parts = self._pretrained(task, run), []
        for number, held in enumerate(hold_outs := self._hold_outs(task)):
            left = len(hold_outs) - number
            with run.sharing(1 / left):
                network = copy.deepcopy(start) if left > 1 else start
                training = task.keeping(
                    ~held | held.all()
                )  # Rows that are all alike cannot be split.
                augmentations = self.augmentation.harmless(training, run)
                tuner = FineTuner(
                    network, training, self.settings, self.regimen, augmentations, run, task, held
                )
                tuner.tops_up &= left == 1
                self.train(tuner, so_far)
                tuner.finish()
            parts.append((task.positions(held), tuner.held_out))
        # Under a short limit it may have had too few steps to deserve its usual weight.
        merit = tuner.merit * min(1.0, tuner.objective.steps / _USEFUL_STEPS)
        member = Member(
            dataclasses.replace(self, prior=self.prior * merit),
            self.layers,
            network,
            task.held_out(parts),
            uses_unlabeled=tuner.has_seen_pool or bool(self.pretrained and len(task.unlabeled)),
            augmentations=tuple(augmentations),
            is_snapshot=tuner.is_snapshot,
        )
        return [member]

    def train(self, tuner: FineTuner, so_far: Ensemble | None) -> None:
        tuner.spend(1.0, "fine-tune")

    def _hold_outs(self, task: Task) -> list[np.ndarray]:
        if self.folds > 1:
            return [task.split.fold == fold for fold in range(task.split.n_folds)]
        return [splits.small_fold(task.split, task.labels.cpu().numpy()) & bool(self.folds)]

    def _pretrained(self, task: Task, run: Run) -> nn.Sequential:
        network, specs = with_output(self.layers, task.spec, task.n_outputs)
        rows = min(len(task.source), self.settings.batch_size or 128)
        maps = 4 * _COPIES_OF_A_MAP * rows * sum(spec.size for spec in specs)
        advice = "lower size, window or batch_size"
        check_memory(maps * (run.device.type == "cpu"), "A step of training", advice)
        output_of(network.to(run.device)).bias.data.copy_(task.offset)
        if fitted := self.plan.n_fitted:
            self.plan.copy_bottom(network, run)
            bottom = nn.Sequential(*copy.deepcopy(list(network)[:fitted]))
            task.dataset.adopt(tuple(self.layers[:fitted]), bottom)
        learned = task.dataset.module(tuple(self.layers[: self.pretrained]), run)
        with torch.no_grad():
            network[: self.pretrained].load_state_dict(learned.state_dict())
        return network.eval()
