import math
from typing import final

import torch
from torch import Tensor, nn

from layerwise.data.spec import Spec
from layerwise.layers.base import Layer
from layerwise.records import saved


@saved
@final
class RandomFourierFeatures(Layer):
    """Their products imitate an RBF kernel on rows of unit length (Rahimi and Recht, 2007)."""

    def __init__(self, n_components: int = 2048) -> None:
        self.n_components = n_components

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        return _Waves(spec.size, self.n_components), Spec.of(self.n_components)


class _Waves(nn.Module):
    frequencies: Tensor
    phases: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        # Unit-length points are about 2 apart in squared distance, which suits these frequencies.
        self.register_buffer("frequencies", torch.randn(inputs, outputs))
        self.register_buffer("phases", 2 * math.pi * torch.rand(outputs))

    def forward(self, points: Tensor) -> Tensor:
        with torch.autocast(points.device.type, enabled=False):
            waves = torch.addmm(self.phases, points, self.frequencies).cos()
        return waves * (2 / len(self.phases)) ** 0.5
