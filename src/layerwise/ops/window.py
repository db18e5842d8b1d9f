"""Sliding windows in one, two or three dimensions, shared by all convolutional layers."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from layerwise.data.spec import Spec
from layerwise.errors import InputError, check_count
from layerwise.ops.products import channels_last

Convolution = nn.Conv1d | nn.Conv2d | nn.Conv3d

_CONVOLUTIONS: dict[int, type[Convolution]] = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}
_TRANSPOSED = {1: torch.conv_transpose1d, 2: torch.conv_transpose2d, 3: torch.conv_transpose3d}


@dataclass(frozen=True)
class Window:
    spec: Spec
    size: int
    stride: int
    padding: int

    @classmethod
    def over(
        cls, spec: Spec, owner: str, size: int, stride: int = 1, padding: int | str = 0
    ) -> "Window":
        check_space(spec, owner)
        check_count("kernel_size", size)
        check_count("stride", stride)
        if isinstance(padding, str) and padding in ("same", "valid"):
            padding = max(0, size - stride + 1) // 2 if padding == "same" else 0
        check_count("padding, unless it is 'same' or 'valid',", padding, least=0)
        window = cls(spec, size, stride, int(padding))
        if min(window.output_space) < 1:
            raise InputError(
                f"{owner} has a kernel of size {size}, but its input is only "
                f"{'x'.join(map(str, spec.space))}: use a smaller kernel, padding or less pooling."
            )
        return window

    @property
    def output_space(self) -> tuple[int, ...]:
        sides = (
            (side + 2 * self.padding - self.size) // self.stride + 1 for side in self.spec.space
        )
        return tuple(max(side, 1) if self.spec.ragged else side for side in sides)

    def convolution(self, channels: int, bias: bool = True) -> Convolution:
        module = _CONVOLUTIONS[len(self.spec.space)](
            self.spec.shape[0], channels, self.size, self.stride, self.padding, bias=bias
        )
        if not self.spec.is_sequence:  # In one dimension, torch has no use for that layout.
            module.weight.data = channels_last(module.weight.data)
        return module

    @property
    def patch_size(self) -> int:
        return self.spec.shape[0] * self.size ** len(self.spec.space)

    def transposed(self, maps: Tensor, weight: Tensor) -> Tensor:
        """The convolution's adjoint: each map value lays its kernel back over the input."""
        values = _TRANSPOSED[len(self.spec.space)](maps, weight, None, self.stride)
        sides = list(zip(self.spec.space, values.shape[2:], strict=True))[::-1]
        margins = [n for side, got in sides for n in (-self.padding, side + self.padding - got)]
        return nn.functional.pad(values, margins)

    def patches(self, values: Tensor) -> Tensor:
        """Every window, shaped `(rows, *output_space, patch_size)`."""
        return self._unfolded(values, self.stride).flatten(1 + len(self.spec.space))

    def random_patches(self, values: Tensor, count: int) -> Tensor:
        """Windows from anywhere in a batch, shaped `(count, patch_size)`."""
        windows = self._unfolded(values, 1)
        places = windows.shape[: 1 + len(self.spec.space)]
        picks = tuple(torch.randint(n, (count,), device=values.device) for n in places)
        return windows[picks].flatten(1)

    def _unfolded(self, values: Tensor, stride: int) -> Tensor:
        dimensions = len(self.spec.space)
        values = nn.functional.pad(values, [self.padding] * 2 * dimensions)
        for axis in range(2, 2 + dimensions):
            values = values.unfold(axis, self.size, stride)
        return values.movedim(1, 1 + dimensions)


def check_space(spec: Spec, owner: str) -> None:
    if len(spec.space) not in _CONVOLUTIONS:
        raise InputError(
            f"{owner} needs input with a layout in space, such as images or series, but gets "
            f"{spec.size} flat features: it cannot read a table or follow a dense layer."
        )
