"""Cheap random draws. `torch.bernoulli` takes twenty times as long as a raw byte a value."""

import torch
from torch import Tensor, nn


def _random_bits(like: Tensor, dtype: torch.dtype) -> Tensor:
    count = like.numel()
    words = torch.empty(-(-count * dtype.itemsize // 8), dtype=torch.int64, device=like.device)
    return words.random_(-(2**63), None).view(dtype)[:count].view(like.shape)


def coin_flips(probabilities: Tensor) -> Tensor:
    """Ones with these probabilities, to within 2**-17, and otherwise zeros; as float32."""
    draws = _random_bits(probabilities, torch.uint16).float()
    return draws.add_(0.5).mul_(2**-16).lt_(probabilities)


def dropout(values: Tensor, rate: float) -> Tensor:
    """The rate is rounded to a multiple of 1/256."""
    if not (dropped := min(round(rate * 256), 255)):
        return values
    return values * _random_bits(values, torch.uint8).ge_(dropped).to(values.dtype).mul_(
        256 / (256 - dropped)
    )


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p) if self.training else input
