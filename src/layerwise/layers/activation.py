"""What follows the weights of a layer: normalisation, an activation by name, and dropout."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from layerwise.data.spec import Unit
from layerwise.errors import check_choice, check_fraction
from layerwise.ops.noise import Dropout


class ScaledTanh(nn.Module):
    """LeNet-5's activation, which maps -1 and 1 to themselves."""

    def forward(self, values: Tensor) -> Tensor:
        return 1.7159 * (values * (2 / 3)).tanh()


_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": lambda: nn.ReLU(inplace=True),
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "scaled_tanh": ScaledTanh,
    "silu": nn.SiLU,
    "linear": nn.Identity,
}


def activation(name: str) -> nn.Module:
    check_choice("activation", name, _ACTIVATIONS)
    return _ACTIVATIONS[name]()


def limits_of(name: str) -> tuple[float, float]:
    """The least and the most that an activation can give."""
    outputs = activation(name)(torch.cat([torch.linspace(-2, 0, 201), torch.tensor([-1e9, 1e9])]))
    return float(outputs.min()), float(outputs.max())


def unit_after(name: str) -> Unit:
    return "binary" if name == "sigmoid" else "real"


_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


def after_weights(
    features: int, dimensions: int, batch_norm: bool, name: str, dropout: float
) -> list[nn.Module]:
    check_fraction("dropout", dropout)
    return [
        *([_BATCH_NORMS[dimensions](features)] if batch_norm else []),
        activation(name),
        *([Dropout(dropout)] if dropout else []),
    ]


def batch_norms(network: nn.Module) -> list[nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d]:
    return [part for part in network.modules() if isinstance(part, _BATCH_NORMS)]
