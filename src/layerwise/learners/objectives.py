"""The losses that a whole network is fine-tuned on."""

import math
from collections.abc import Collection
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from layerwise.data.source import Batch
from layerwise.layers.activation import batch_norms
from layerwise.learners.task import Task
from layerwise.ops.cost import multiplications
from layerwise.stacking.network import output_of
from layerwise.training.augment import augment
from layerwise.training.objective import Objective

_SETTLING_STEPS = 19
_MAX_POOLS = (nn.MaxPool1d, nn.MaxPool2d, nn.MaxPool3d)


def streamlined(network: nn.Module) -> nn.Sequential:
    """The same modules in one flat list, with each ReLU moved behind any max-pooling after it.

    The two commute, and the ReLU then has a fraction of the values to pass over.
    """
    if type(network) is not nn.Sequential:
        return nn.Sequential(network)
    parts = [part for module in network for part in streamlined(module)]
    for i, pair in enumerate(pairwise(parts[:])):
        if isinstance(pair[0], nn.ReLU) and isinstance(pair[1], _MAX_POOLS):
            parts[i : i + 2] = reversed(pair)
    return nn.Sequential(*parts)


class LabelLoss(Objective):
    """Softmax cross-entropy or squared error against `targets`, which has an entry a row."""

    def __init__(
        self,
        network: nn.Module,
        task: Task,
        augmentations: Collection[str] = (),
        smoothing: float = 0.0,
    ) -> None:
        super().__init__()
        self.network, self.task, self.augmentations = streamlined(network), task, augmentations
        # Smoothing towards even odds would swamp a rare class.
        self.smoothing = smoothing * float(task.offset.exp().min()) * task.n_outputs
        self.norms, self.steps = batch_norms(network), 0
        self.work = multiplications(network, task.spec)
        self.targets = task.labels.new_zeros(len(task.source))
        self.targets[task.labeled] = task.labels

    def forward(self, batch: Batch, rows: Tensor) -> Tensor:
        return self.loss(batch.values, self.targets[rows])

    def loss(self, values: Tensor, labels: Tensor) -> Tensor:
        if self.steps < _SETTLING_STEPS:
            # At the usual momentum, a short run would end with the norms' initial statistics.
            for norm in self.norms:
                norm.momentum = 2 / (self.steps + 2)
        self.steps += 1
        outputs = self.network(augment(values, self.augmentations, self.task.spec))
        return self.task.losses(self.handicapped(outputs, labels), labels, self.smoothing).mean()

    def handicapped(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return outputs


class CosineMargin(LabelLoss):
    """A row must be nearer to its class than to any other by a margin (Wang and others, 2018).

    The features have unit length and the classes' weights one length, so the logits are cosines.
    """

    before: Tensor

    def __init__(
        self, network: nn.Sequential, task: Task, augmentations: Collection[str], margin: float
    ) -> None:
        super().__init__(network, task, augmentations)
        self.margin, self.length = margin, 4 + 2.5 * math.log(task.n_outputs)
        self.register_buffer("before", output_of(network).weight.detach().clone())
        self.after_step(0.0)

    def handicapped(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return outputs.float().scatter_add(
            1,
            labels[:, None],
            outputs.new_full((len(labels), 1), -self.length * self.margin, dtype=torch.float32),
        )

    @torch.no_grad()
    def after_step(self, rate: float) -> None:
        output = output_of(self.network)
        # Steps of the usual size would barely turn weights that are this long.
        moved = (
            output.weight + (self.length - 1) * (output.weight - self.before)
            if rate
            else output.weight
        )
        self.before.copy_(output.weight.copy_(self.length * functional.normalize(moved)))
        output.bias.zero_()
