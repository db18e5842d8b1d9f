"""The two layers that only LeNet-5 has."""

from typing import final

import torch
from torch import Tensor, nn
from torch.nn import functional

from layerwise.data.spec import Spec
from layerwise.layers.activation import ScaledTanh
from layerwise.layers.base import Layer
from layerwise.ops.products import channels_last
from layerwise.ops.window import Window
from layerwise.records import saved

# The maps of S2 that each map of C3 sees.
CONNECTIONS = (
    *([(first + step) % 6 for step in range(run)] for run in (3, 4) for first in range(6)),
    [0, 1, 3, 4],
    [1, 2, 4, 5],
    [0, 2, 3, 5],
    [0, 1, 2, 3, 4, 5],
)


@saved
@final
class Subsampling(Layer):
    """Sums blocks of 2x2, with a learned gain and bias for each map."""

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        space = Window.over(spec, self.title, 2, stride=2).output_space
        maps = spec.shape[0]
        return nn.Sequential(_Subsampling(maps), ScaledTanh()), Spec.of(maps, *space)


@saved
@final
class PartialConv(Layer):
    """Sixteen 5x5 maps, each connected to some of the six maps below."""

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        space = Window.over(spec, self.title, 5).output_space
        return nn.Sequential(_PartialConv(), ScaledTanh()), Spec.of(len(CONNECTIONS), *space)


class _Subsampling(nn.Module):
    def __init__(self, maps: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.full((maps,), 0.25))
        self.bias = nn.Parameter(torch.zeros(maps))

    def forward(self, maps: Tensor) -> Tensor:
        sums = 4 * functional.avg_pool2d(maps, 2)
        return sums * self.gain[:, None, None] + self.bias[:, None, None]


class _PartialConv(nn.Module):
    """Stores only the kernels that exist, and lays them into a full set for each call."""

    places: Tensor

    def __init__(self) -> None:
        super().__init__()
        places = [
            6 * output + source for output, sources in enumerate(CONNECTIONS) for source in sources
        ]
        self.register_buffer("places", torch.tensor(places), persistent=False)
        self.kernels = nn.Parameter(torch.empty(len(places), 5, 5).uniform_(-0.1, 0.1))
        self.bias = nn.Parameter(torch.zeros(len(CONNECTIONS)))

    def forward(self, maps: Tensor) -> Tensor:
        weight = self.kernels.new_zeros(6 * len(CONNECTIONS), 5, 5).index_copy(
            0, self.places, self.kernels
        )
        return functional.conv2d(maps, channels_last(weight.view(-1, 6, 5, 5)), self.bias)
