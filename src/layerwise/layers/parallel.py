from collections.abc import Sequence
from typing import final

import torch
from torch import Tensor, nn

from layerwise.data.spec import Spec
from layerwise.layers.base import Layer, build
from layerwise.ops.steps import Flat
from layerwise.records import saved


@saved
@final
class Parallel(Layer):
    """Several lists of layers on the same input, with their features joined."""

    lengths = "any"

    def __init__(self, branches: Sequence[Sequence[Layer]]) -> None:
        self.branches = branches

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        built = [build(branch, spec) for branch in self.branches]
        tops = [specs[-1] for _, specs in built]
        module = Branches([module for module, _ in built], [Flat(top.ragged) for top in tops])
        return module, Spec.of(sum(top.width for top in tops))


class Branches(nn.ModuleList):
    def __init__(self, branches: Sequence[nn.Module], flats: Sequence[Flat]) -> None:
        super().__init__(branches)
        self.flats = list(flats)

    def forward(self, values: Tensor) -> Tensor:
        return torch.cat(
            [flat(branch(values)) for branch, flat in zip(self, self.flats, strict=True)], dim=1
        )
