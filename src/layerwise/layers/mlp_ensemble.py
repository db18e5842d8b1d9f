from itertools import pairwise
from typing import Any, final

import torch
from torch import Tensor, nn
from torch.nn import functional

from layerwise.data.spec import Spec
from layerwise.layers.base import Layer
from layerwise.ops.noise import dropout
from layerwise.ops.products import is_large_product, product
from layerwise.records import saved

_GATE_SPEED = 3.0


@saved
@final
class MLPEnsemble(Layer):
    """Several small dense networks side by side, computed as one batched product a layer.

    Its features are its input followed by every member's last hidden layer, so that a linear output
    layer can add the members' votes to a model that is linear in the input.
    """

    def __init__(
        self, n_components: int = 256, depth: int = 2, members: int = 5, dropout: float = 0.1
    ) -> None:
        self.n_components = n_components
        self.depth = depth
        self.members = members
        self.dropout = dropout

    @property
    def title(self) -> str:
        return f"MLPEnsemble({self.members} networks of {self.depth}x{self.n_components})"

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        module = MLPEnsembleModule(
            spec, self.members, [self.n_components] * self.depth, self.dropout
        )
        return module, Spec.of(spec.size + self.members * self.n_components)


class MemberLinear(nn.Module):
    """Each member's own weights: `(members, rows, inputs)` to `(members, rows, outputs)`."""

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(
            torch.empty(members, inputs, outputs).uniform_(-1, 1) / inputs**0.5
        )
        self.bias = nn.Parameter(torch.zeros(members * outputs))

    def forward(self, values: Tensor) -> Tensor:
        return torch.baddbmm(self.bias.view(len(self.weight), 1, -1), values, self.weight)

    def of_member(self, member: int, rows: Tensor) -> Tensor:
        return product(rows, self.weight[member].T, self.bias.view(len(self.weight), -1)[member])


class MLPEnsembleModule(nn.Module):
    block_of: Tensor
    layers: Any

    def __init__(self, spec: Spec, count: int, widths: list[int], dropout_rate: float) -> None:
        super().__init__()
        self.count, self.dropout_rate = count, dropout_rate
        self.layers = nn.ModuleList(
            MemberLinear(count, *sizes) for sizes in pairwise([spec.size, *widths])
        )
        # One gain a column lets a member turn an irrelevant one off, all its features at once.
        self.gates = nn.Parameter(torch.zeros(count, 1, len(spec.blocks)))
        sizes = torch.tensor([block.size for block in spec.blocks])
        self.register_buffer("block_of", torch.repeat_interleave(sizes), persistent=False)

    def hidden(self, values: Tensor) -> Tensor:
        """Each member's last hidden layer, shaped `(members, rows, width)`."""
        gains = self._gains()
        if torch.is_autocast_enabled(values.device.type):  # The product is the largest tensor here.
            values, gains = values.bfloat16(), gains.bfloat16()
        values = values * gains
        for layer in self.layers:
            values = dropout(functional.gelu(layer(values)), self.dropout_rate * self.training)
        return values

    def forward(self, values: Tensor) -> Tensor:
        if self.training or not is_large_product(values, self.layers[-1].weight[0].numel()):
            return torch.cat([values, *self.hidden(values)], dim=1)
        # Over many rows, one member at a time stays in the cache.
        parts = list(values * self._gains())
        for member in range(self.count):
            for layer in self.layers:
                parts[member] = functional.gelu(layer.of_member(member, parts[member]))
        return torch.cat([values, *parts], dim=1)

    def _gains(self) -> Tensor:
        return (self.gates * _GATE_SPEED).exp().index_select(2, self.block_of)
