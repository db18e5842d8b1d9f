"""Hidden units, each given by three functions of its total input."""

import math
from abc import ABC, abstractmethod
from typing import final

import torch
from torch import Tensor
from torch.nn import functional

from layerwise.ops.noise import coin_flips, drawn

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class Hidden(ABC):
    @abstractmethod
    def log_partition(self, inputs: Tensor) -> Tensor:
        """The log of the sum over a unit's states, whose derivative is its mean."""

    @abstractmethod
    def mean(self, inputs: Tensor) -> Tensor: ...

    @abstractmethod
    def sample(self, inputs: Tensor) -> Tensor: ...


@final
class Binary(Hidden):
    def log_partition(self, inputs: Tensor) -> Tensor:
        return functional.softplus(inputs)

    def mean(self, inputs: Tensor) -> Tensor:
        return inputs.sigmoid()

    def sample(self, inputs: Tensor) -> Tensor:
        return coin_flips(inputs.sigmoid())


@final
class Rectified(Hidden):
    """A unit Gaussian around the input, cut off below zero.

    Its mean is a smooth rectifier. Unlike a noisy ReLU it has an energy, `h**2 / 2`, and so the
    machine has a likelihood.
    """

    def log_partition(self, inputs: Tensor) -> Tensor:
        return inputs.square() / 2 + torch.special.log_ndtr(inputs) + _LOG_ROOT_TWO_PI

    def mean(self, inputs: Tensor) -> Tensor:
        scaled = torch.special.erfcx(-inputs.float().clamp(max=8) / 2**0.5)
        return inputs + (2 / math.pi) ** 0.5 / scaled

    def sample(self, inputs: Tensor) -> Tensor:
        inputs = inputs.double()
        share = (1 - drawn(torch.rand_like, inputs)) * torch.special.log_ndtr(inputs).exp()
        return (inputs - torch.special.ndtri(share.clamp(min=1e-300))).clamp(min=0).float()


HIDDEN_UNITS: dict[str, Hidden] = {"binary": Binary(), "relu": Rectified()}
