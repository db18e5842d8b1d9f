from typing import final

import torch
from torch import Tensor, nn

from layerwise.data.spec import Spec
from layerwise.layers.base import Layer
from layerwise.ops.steps import over_steps
from layerwise.records import saved


@saved
@final
class Summary(Layer):
    """Each channel's mean and maximum over the steps: what lasts, and what happens once."""

    lengths = "any"

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        return _Summary(), Spec.of(2 * spec.shape[0])


class _Summary(nn.Module):
    def forward(self, values: Tensor) -> Tensor:
        return torch.cat([over_steps(values), over_steps(values, "max")], dim=1)
