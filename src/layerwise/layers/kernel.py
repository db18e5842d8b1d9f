"""The layers that put the fixed features' own model into a network, beside a tuned one."""

import math
from collections.abc import Sequence
from typing import final

import torch
from torch import Tensor, nn
from torch.nn import functional

from layerwise.data.spec import Spec
from layerwise.layers.base import Layer, build
from layerwise.ops.steps import Flat
from layerwise.records import saved


def rooted(features: Tensor) -> Tensor:
    """Flat, and square-rooted so that no strong feature rules the distances."""
    features = features.movedim(1, -1).flatten(1).float()
    return features.abs().sqrt_().copysign_(features)


@saved
@final
class Kernel(Layer):
    """Projects to `rank` components of unit length, then imitates an RBF kernel on them.

    Its random Fourier features (Rahimi and Recht, 2007) need no stored training rows.
    """

    def __init__(self, n_components: int = 2048, rank: int = 64) -> None:
        self.n_components = n_components
        self.rank = rank

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        return KernelModule(spec.size, self.rank, self.n_components), Spec.of(self.n_components)


class KernelModule(nn.Module):
    mean: Tensor
    axes: Tensor
    frequencies: Tensor
    phases: Tensor

    def __init__(self, inputs: int, rank: int, outputs: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("axes", torch.zeros(inputs, rank))
        # Unit-length points are about 2 apart in squared distance, which suits these frequencies.
        self.register_buffer("frequencies", torch.randn(rank, outputs))
        self.register_buffer("phases", 2 * math.pi * torch.rand(outputs))

    def waves(self, points: Tensor) -> Tensor:
        return (
            torch.addmm(self.phases, points, self.frequencies).cos() * (2 / len(self.phases)) ** 0.5
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.waves(functional.normalize((rooted(features.detach()) - self.mean) @ self.axes))


@saved
@final
class Beside(Layer):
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
