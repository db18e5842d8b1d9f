from typing import final

from torch import Tensor, nn

from layerwise.data.spec import Spec
from layerwise.errors import check_count
from layerwise.layers.activation import after_weights, unit_after
from layerwise.layers.base import Layer
from layerwise.ops.products import product
from layerwise.ops.steps import Flat
from layerwise.records import saved


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return product(input, self.weight, self.bias)


@saved
@final
class Dense(Layer):
    """A fully connected layer, learned by backpropagation. It flattens its input.

    Above layers that give sequences of any length, it takes their mean over time.

    Parameters
    ----------
    n_components : int
        Number of units.
    activation : {"relu", "sigmoid", "tanh", "scaled_tanh", "silu", "linear"}
    dropout : float
        Share of the outputs that are dropped while training.
    batch_norm : bool
        Whether to normalise before the activation.
    """

    takes_ragged = True

    def __init__(
        self,
        n_components: int = 256,
        activation: str = "relu",
        *,
        dropout: float = 0.0,
        batch_norm: bool = False,
    ) -> None:
        self.n_components = n_components
        self.activation = activation
        self.dropout = dropout
        self.batch_norm = batch_norm

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        check_count("n_components", self.n_components)
        module = nn.Sequential(
            Flat(spec.ragged),
            Linear(spec.width, self.n_components, bias=not self.batch_norm),
            *after_weights(self.n_components, 0, self.batch_norm, self.activation, self.dropout),
        )
        return module, Spec.of(self.n_components, unit=unit_after(self.activation))
