"""Whitening whole images or signals, invertibly."""

import torch
from torch import Tensor, nn

from layerwise.data.spec import Spec

_FLOOR = 0.05  # Of the mean variance: fainter directions are mostly noise.


class Whitening(nn.Module):
    """Evens out the variance over the products of each axis's principal directions.

    On photos these are colours and cosines, so that this is the usual 1/f filter. A signal in one
    dimension may have any length, so only its channels are whitened. It starts as the identity.
    """

    centre: Tensor
    gain: Tensor

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.sides = spec.shape if len(spec.space) > 1 else spec.shape[:1]
        self.register_buffer("centre", torch.zeros(spec.shape[0], *[1] * len(spec.space)))
        self.register_buffer("gain", torch.ones(*self.sides, *[1] * (len(spec.space) == 1)))
        for axis, side in enumerate(self.sides):
            self.register_buffer(f"directions_{axis}", torch.eye(side))

    def learn(self, values: Tensor) -> None:
        self.centre.copy_(values.transpose(0, 1).flatten(1).mean(1).view_as(self.centre))
        centred = values - self.centre
        for axis in range(len(self.sides)):
            lines = centred.movedim(axis + 1, -1).flatten(0, -2).double()
            self._directions(axis).copy_(torch.linalg.eigh(lines.T @ lines).eigenvectors)
        variance = self._turned(centred).square().mean(0).sum_to_size(self.gain.shape)
        gain = (variance + _FLOOR * variance.mean() + 1e-20).rsqrt()
        self.gain.copy_(gain)
        self.gain.div_(self(values).square().mean().sqrt().clamp(min=1e-3))

    def forward(self, values: Tensor) -> Tensor:
        return self._turned(self._turned(values - self.centre) * self.gain, back=True)

    def inverse(self, white: Tensor) -> Tensor:
        return self._turned(self._turned(white) / self.gain, back=True) + self.centre

    def _directions(self, axis: int) -> Tensor:
        return self.get_buffer(f"directions_{axis}")

    def _turned(self, values: Tensor, back: bool = False) -> Tensor:
        with torch.autocast(values.device.type, enabled=False):
            for axis in range(len(self.sides)):
                turn = self._directions(axis).T if back else self._directions(axis)
                values = (values.movedim(axis + 1, -1) @ turn).movedim(-1, axis + 1)
        return values
