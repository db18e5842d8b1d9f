from typing import final

import torch
from torch import Tensor, nn

from layerwise.data.spec import Spec
from layerwise.layers.base import Layer
from layerwise.records import saved

_POWERS = (0.02, 3.0, 16)  # From nearly the logarithm to the cube.
_REACH = 0.5  # How far past the largest label the inverse may go, as a share of it.


@saved
@final
class InverseBoxCox(Layer):
    """Undoes the power transform under which a skewed target was fitted."""

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        return BoxCox(), spec


class BoxCox(nn.Module):
    """`transform` makes numbers about normal, and the module's forward pass brings them back."""

    constants: Tensor  # The origin, the unit, the power, and the largest transformed value.

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("constants", torch.ones(4))

    @classmethod
    def fitted(cls, numbers: Tensor, zero: float) -> "BoxCox":
        """By maximum likelihood. Numbers that reach `zero` are first moved above it."""
        least, spread = numbers.min(), numbers.std(correction=0).clamp(min=0.01)
        # From a far origin every power is nearly linear, and float32 would lose the differences.
        origin = (
            (least - 20 * spread).clamp(min=zero) if least > zero + 1e-5 else least - spread / 20
        )
        unit = (numbers - origin).log().mean().exp()  # With it, the Jacobian is the same for all.
        powers = torch.linspace(*_POWERS, device=numbers.device)[:, None]
        transformed = (((numbers.flatten() - origin) / unit) ** powers - 1) / powers
        power = powers[transformed.var(1, correction=0).argmin(), 0]
        top = (((1 + _REACH) * (numbers.max() - origin) / unit) ** power - 1) / power
        module = cls()
        module.constants = torch.stack([origin, unit, power, top])
        return module

    def transform(self, numbers: Tensor) -> Tensor:
        origin, unit, power, _ = self.constants.unbind()
        return (((numbers - origin) / unit).clamp(min=0) ** power - 1) / power

    def forward(self, values: Tensor) -> Tensor:
        origin, unit, power, top = self.constants.double().unbind()
        base = (1 + power * values.double().minimum(top)).clamp(min=0)
        return (origin + unit * base ** (1 / power)).float()
