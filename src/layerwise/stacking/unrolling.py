"""A stack unrolled into a deep autoencoder, and tuned from end to end."""

import copy
from collections.abc import Sequence

from torch import Tensor, nn

from layerwise.data.source import Batch, Source
from layerwise.data.spec import Spec
from layerwise.layers.base import Layer
from layerwise.ops.cost import multiplications
from layerwise.ops.visible import Visible
from layerwise.training.augment import augment
from layerwise.training.budget import affordable_epochs
from layerwise.training.loop import train
from layerwise.training.objective import Objective
from layerwise.training.optimizer import Schedule
from layerwise.training.run import Run

_BATCH_SIZE = 128


class Untied(nn.Module):
    """A layer's module twice over: one copy goes up, and the other comes down."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.up, self.down = module, copy.deepcopy(module)

    def forward(self, values: Tensor) -> Tensor:
        return self.up(values)


def untied(network: nn.Sequential, bottom: nn.Sequential) -> nn.Sequential:
    """A fitted `bottom` that was itself unrolled lends its way down."""
    modules = list(map(Untied, network))
    for module, fitted in zip(modules, bottom, strict=False):
        if isinstance(fitted, Untied):
            module.down.load_state_dict(fitted.down.state_dict())
    return nn.Sequential(*modules)


def downwards(layers: Sequence[Layer], network: nn.Sequential, features: Tensor) -> Tensor:
    for layer, module in reversed(list(zip(layers, network, strict=True))):
        features = layer.decode(module.down if isinstance(module, Untied) else module, features)
    return features


class Reconstruction(Objective):
    """Images are nudged, since a deep autoencoder soon learns its training rows by heart."""

    def __init__(self, layers: Sequence[Layer], network: nn.Sequential, spec: Spec) -> None:
        super().__init__()
        self.layers, self.network, self.visible = layers, network, Visible(spec)
        self.spec, self.augmentations = spec, ["nudge"] * (spec.kind == "image")
        self.work = 2 * multiplications(network, spec)

    def forward(self, batch: Batch, rows: Tensor) -> Tensor:
        batch = batch._replace(values=augment(batch.values, self.augmentations, self.spec))
        rebuilt = downwards(self.layers, self.network, self.network(batch.values))
        return self.visible.error(rebuilt, batch).mean()


def tune_unrolled(
    layers: Sequence[Layer],
    network: nn.Sequential,
    source: Source,
    spec: Spec,
    epochs: int | None,
    run: Run,
) -> None:
    objective = Reconstruction(layers, network, spec).to(run.device)
    length = epochs or affordable_epochs(
        len(source), _BATCH_SIZE, 3 * objective.work, most_steps=5000, timed=run.timed
    )
    widest = max((w[0].numel() for w in network.parameters() if w.ndim > 1), default=1)
    schedule = Schedule(length, _BATCH_SIZE, min(0.005, 1.5 / widest), weight_decay=0.02)
    with run.stage("tune unrolled", share=0.98) as stage:
        train(objective, source, run.rows(len(source)), schedule, stage)
