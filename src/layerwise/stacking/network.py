"""A list of layers as one torch network, and stage 1: learning them from the bottom up."""

import copy
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from layerwise.data.source import Source
from layerwise.data.spec import Spec
from layerwise.layers.base import Layer, UnsupervisedLayer, build
from layerwise.ops.products import product
from layerwise.ops.steps import Flat
from layerwise.training.inference import outputs_of
from layerwise.training.run import Run


class Output(nn.Linear):
    """The top of a supervised network: logits, or the target at unit scale."""

    def __init__(self, inputs: int, outputs: int, ragged: bool = False) -> None:
        super().__init__(inputs, outputs)
        self.flat = Flat(ragged)

    def forward(self, input: Tensor) -> Tensor:
        return product(self.flat(input), self.weight, self.bias)

    @torch.no_grad()
    def rescale(self, factor: float, offset: Tensor) -> None:
        """Stretch the outputs around the offset, so that the network itself is calibrated."""
        self.weight.mul_(factor)
        self.bias.copy_(offset + factor * (self.bias - offset))


def with_output(
    layers: Sequence[Layer], spec: Spec, n_outputs: int
) -> tuple[nn.Sequential, list[Spec]]:
    network, specs = build(layers, spec)
    return network.append(Output(specs[-1].width, n_outputs, specs[-1].ragged)), specs


def output_of(network: nn.Sequential) -> Output:
    return cast(Output, network[-1])


def pretrainable(layers: Sequence[Layer], is_needed: bool) -> int:
    """How many layers there are up to the last one that is to learn without labels."""
    return max(
        (
            position + 1
            for position, layer in enumerate(layers)
            if isinstance(layer, UnsupervisedLayer) and (is_needed or layer.pretrains_beside_labels)
        ),
        default=0,
    )


def pretrain(
    layers: Sequence[Layer],
    network: nn.Sequential,
    specs: list[Spec],
    source: Source,
    run: Run,
    share: float,
    fitted: int = 0,
) -> None:
    """Each layer above the `fitted` ones learns on the output of those below it.

    Together they take `share` of the time.
    """
    learners = [
        (position, layer)
        for position, layer in enumerate(layers)
        if isinstance(layer, UnsupervisedLayer) and position >= fitted
    ]
    reserve = run.seconds_beyond(share)
    for done, (position, layer) in enumerate(learners):
        title, spec = f"{position + 1} {layer.title}", specs[position]
        key = repr(
            (specs[0].kind, [(type(own), own.get_params()) for own in layers[: position + 1]])
        )
        if run.pretraining and key in run.pretraining:
            network[: position + 1].load_state_dict(run.pretraining[key][0])
            run.charge(run.pretraining[key][1])
            continue
        with run.stage("pre-train", title, 1 / (len(learners) - done), reserve) as stage:
            below = source
            if position:
                lower = network[:position]
                below = outputs_of(lower, source, specs[0], spec, run, layer.rereads_rows)
            layer.learn(network[position], below, spec, stage)
        if run.pretraining is not None:
            run.pretraining[key] = (
                copy.deepcopy(network[: position + 1].state_dict()),
                stage.elapsed,
            )
    network.eval()
