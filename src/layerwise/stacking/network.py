"""A list of layers as one torch network, and stage 1: learning them from the bottom up."""

from collections.abc import Sequence
from typing import cast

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

    @classmethod
    def of(cls, weight: Tensor, bias: Tensor, ragged: bool = False) -> "Output":
        """With these weights, shaped `(inputs, outputs)`."""
        output = cls(1, 1, ragged)
        output.in_features, output.out_features = weight.shape
        output.weight, output.bias = (
            nn.Parameter(p.detach().contiguous()) for p in (weight.T, bias)
        )
        return output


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
        with run.stage("pre-train", title, 1 / (len(learners) - done), reserve) as stage:
            below = source
            if position:
                lower = network[:position]
                below = outputs_of(lower, source, specs[0], spec, run, layer.rereads_rows)
            layer.learn(network[position], below, spec, stage)
    network.eval()
