from typing import final

from torch import nn

from layerwise.data.spec import Spec
from layerwise.errors import check_count
from layerwise.layers.activation import after_weights, unit_after
from layerwise.layers.base import Layer
from layerwise.ops.steps import Masked
from layerwise.ops.window import Window
from layerwise.records import saved


@saved
@final
class Conv(Layer):
    """A convolution in as many dimensions as its input has, learned by backpropagation.

    Parameters
    ----------
    n_components : int
        Number of feature maps.
    kernel_size, stride : int
        The same along every axis.
    padding : "same", "valid" or int
        "same" divides the size by the stride, for odd kernels or a stride above 1.
    activation, dropout, batch_norm
        As for `Dense`.
    """

    lengths = "as given"

    def __init__(
        self,
        n_components: int = 32,
        kernel_size: int = 3,
        *,
        stride: int = 1,
        padding: int | str = "same",
        activation: str = "relu",
        dropout: float = 0.0,
        batch_norm: bool = True,
    ) -> None:
        self.n_components = n_components
        self.kernel_size = kernel_size
        self.stride = stride
        self.padding = padding
        self.activation = activation
        self.dropout = dropout
        self.batch_norm = batch_norm

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        check_count("n_components", self.n_components)
        window = Window.over(spec, self.title, self.kernel_size, self.stride, self.padding)
        module = nn.Sequential(
            window.convolution(self.n_components, bias=not self.batch_norm),
            *after_weights(
                self.n_components, len(spec.space), self.batch_norm, self.activation, self.dropout
            ),
        )
        unit = unit_after(self.activation)
        maps = Spec.of(self.n_components, *window.output_space, unit=unit, ragged=spec.ragged)
        return Masked(module, window) if spec.ragged else module, maps
