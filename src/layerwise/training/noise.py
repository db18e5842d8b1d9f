"""Cheap random draws. `torch.bernoulli` takes ten times as long as sixteen raw bits a value."""

import math

import torch
from torch import Tensor, nn

_LEVELS = 2**16


def coin_flips(like: Tensor, probability: float) -> Tensor:
    """Ones with this probability and zeros otherwise, shaped and typed like `like`."""
    count = math.prod(like.shape)
    words = torch.empty(-(-count // 4), dtype=torch.int64, device=like.device)
    draws = words.random_(-(2**63), None).view(torch.int16)[:count].view(like.shape)
    threshold = min(round(probability * _LEVELS), _LEVELS - 1) - _LEVELS // 2
    return draws.lt_(threshold).to(like.dtype)


def dropout(values: Tensor, rate: float) -> Tensor:
    return values * coin_flips(values, 1 - rate).mul_(1 / (1 - rate)) if rate else values


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p) if self.training else input
