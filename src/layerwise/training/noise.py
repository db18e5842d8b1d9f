"""Cheap random draws. `torch.bernoulli` takes twenty times as long as a raw byte a value."""

import torch
from torch import Tensor, nn


def random_bytes(like: Tensor) -> Tensor:
    """Uniform `uint8` values, shaped like `like` and on its device."""
    words = torch.empty(-(-like.numel() // 8), dtype=torch.int64, device=like.device)
    return words.random_(-(2**63), None).view(torch.uint8)[: like.numel()].view(like.shape)


def dropout(values: Tensor, rate: float) -> Tensor:
    """The rate is rounded to a multiple of 1/256."""
    if not (dropped := min(round(rate * 256), 255)):
        return values
    return values * random_bytes(values).ge_(dropped).to(values.dtype).mul_(256 / (256 - dropped))


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p) if self.training else input
