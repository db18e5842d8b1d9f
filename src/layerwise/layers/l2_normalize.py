from typing import final

from torch import Tensor, nn
from torch.nn import functional

from layerwise.data.spec import Spec
from layerwise.layers.base import Layer
from layerwise.layers.dense import Dense
from layerwise.records import saved


@saved
@final
class L2Normalize(Layer):
    """A linear map to features of unit length, whose products are thus cosines."""

    takes_ragged = True

    def __init__(self, n_components: int = 128) -> None:
        self.n_components = n_components

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        module, output = Dense(self.n_components, "linear", batch_norm=True).build(spec)
        return nn.Sequential(module, _UnitLength()), output


class _UnitLength(nn.Module):
    def forward(self, values: Tensor) -> Tensor:
        return functional.normalize(values.float())
