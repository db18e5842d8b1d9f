"""A convolutional RBM with probabilistic max-pooling (Lee, Grosse, Ranganath and Ng, 2009).

With at most one detector on in each block, and `v` whitened if its units are Gaussian,

    E(v, h) = (v - a)**2 / (2 variance) - h (W * v + b)    for Gaussian units
    E(v, h) = -a v - h (W * v + b)                         for binary ones
"""

import math
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from layerwise.data.source import Batch
from layerwise.ops.noise import coin_flips
from layerwise.ops.whitening import Whitening
from layerwise.ops.window import Window
from layerwise.training.objective import Objective

_SPARSITY_COST = 4.0
_BACKGROUND = 3.0  # Starting this far below the mean logit, no map is spent on empty background.
_LEAST_LOG_VARIANCE = math.log(0.02)


class Blocks:
    """Regroups maps `(rows, maps, *space)` as `(detectors of a block, rows, *blocks, maps)`."""

    def __init__(self, space: tuple[int, ...], side: int) -> None:
        self.space, self.sides = space, tuple(min(side, length) for length in space)
        self.counts = tuple(-(-length // s) for length, s in zip(space, self.sides, strict=True))
        self.size = math.prod(self.sides)
        self._inner = tuple(range(2, 2 * len(space) + 1, 2))
        self._front = tuple(range(len(space)))

    def split(self, maps: Tensor) -> Tensor:
        """A block at the edge is filled up with detectors that can never be on."""
        values = maps.movedim(1, -1)
        lengths = list(zip(map(int, values.shape[1:-1]), self.sides, strict=True))
        if any(excess := [n for length, s in reversed(lengths) for n in (0, -length % s)]):
            values = functional.pad(values, [0, 0, *excess], value=-math.inf)
        shape = [n for length, side in lengths for n in (-(-length // side), side)]
        values = values.reshape(values.shape[0], *shape, values.shape[-1])
        return values.movedim(self._inner, self._front).flatten(0, len(self.sides) - 1)

    def join(self, grouped: Tensor) -> Tensor:
        values = grouped.unflatten(0, self.sides).movedim(self._front, self._inner)
        for axis in range(1, len(self.sides) + 1):
            values = values.flatten(axis, axis + 1).narrow(axis, 0, self.space[axis - 1])
        return values.movedim(-1, 1)


class ConvMachine(nn.Module):
    """Going forward it gives the pooling units' probabilities.

    Its other methods take and give visible units, which `units` and `data` convert.
    """

    gaussian: Tensor

    def __init__(self, window: Window, n_maps: int, pool: int) -> None:
        super().__init__()
        self.window, self.blocks = window, Blocks(window.output_space, pool)
        self.whitening, self.convolution = Whitening(window.spec), window.convolution(n_maps)
        self.work = self.convolution.weight.numel() * math.prod(window.output_space)
        self.visible_bias = nn.Parameter(torch.zeros_like(self.whitening.centre))
        self.log_variance = nn.Parameter(torch.zeros_like(self.whitening.centre))
        self.register_buffer("gaussian", torch.tensor(False))
        self.is_gaussian = False  # The same, where asking does not wait for a GPU.
        self.register_load_state_dict_post_hook(_note_units)

    def forward(self, values: Tensor) -> Tensor:
        return self.pool_input(self.detector_input(self.units(values))).sigmoid().movedim(-1, 1)

    @torch.no_grad()
    def start_from(self, values: Tensor, gaussian: bool, activity: float | None) -> None:
        self.gaussian.fill_(gaussian)
        self.is_gaussian = gaussian
        if gaussian:
            self.whitening.learn(values)
        else:
            rates = values.transpose(0, 1).flatten(1).mean(1)
            self.visible_bias.copy_(rates.logit(1e-4).view_as(self.visible_bias) - _BACKGROUND)
        self.convolution.weight.mul_(0.3)
        odds = activity / (1 - activity * self.blocks.size) if activity else 1 / self.blocks.size
        cast(Tensor, self.convolution.bias).fill_(math.log(odds))

    def units(self, data: Tensor) -> Tensor:
        return self.whitening(data.float()) if self.is_gaussian else data

    def data(self, units: Tensor) -> Tensor:
        return self.whitening.inverse(units) if self.is_gaussian else units

    def detector_input(self, values: Tensor) -> Tensor:
        """In the layout of `Blocks`."""
        return self.blocks.split(self.convolution(values))

    @staticmethod
    def pool_input(detector_input: Tensor) -> Tensor:
        """The log odds that some detector of the block is on."""
        return detector_input.logsumexp(0)

    def detector_means(self, inputs: Tensor) -> Tensor:
        return (inputs - functional.softplus(self.pool_input(inputs))).exp()

    @staticmethod
    def sample_detectors(means: Tensor) -> Tensor:
        reached = means.cumsum(0).gt_(torch.rand_like(means[0]))
        return reached.diff(dim=0, prepend=torch.zeros_like(reached[:1]))

    def visible_mean(self, detectors: Tensor) -> Tensor:
        maps = self.blocks.join(detectors)
        above = self.window.transposed(maps, self.convolution.weight).float()
        if not self.is_gaussian:
            return (above + self.visible_bias).sigmoid()
        return self.visible_bias + above * self.log_variance.exp()

    def sample_visible(self, detectors: Tensor) -> Tensor:
        means = self.visible_mean(detectors)
        if not self.is_gaussian:
            return coin_flips(means)
        return means + torch.randn_like(means) * (self.log_variance / 2).exp()

    def gibbs(self, values: Tensor, steps: int = 1) -> Tensor:
        for _ in range(steps):
            means = self.detector_means(self.detector_input(values).float())
            values = self.sample_visible(self.sample_detectors(means))
        return values

    def decode(self, pooled: Tensor) -> Tensor:
        """Pooling forgets which detector was on, so each of a block's gets an even share."""
        shares = self.blocks.split(pooled.new_zeros(1, 1, *self.blocks.space)).softmax(0)
        return self.data(self.visible_mean(shares * pooled.movedim(1, -1)))

    def free_energy(self, values: Tensor) -> Tensor:
        hidden = functional.softplus(self.pool_input(self.detector_input(values).float()))
        return self.visible_energy(values) - hidden.flatten(1).sum(1)

    def visible_energy(self, values: Tensor) -> Tensor:
        if not self.is_gaussian:
            return -(values * self.visible_bias).flatten(1).sum(1)
        squares = (values - self.visible_bias).square() / self.log_variance.exp()
        return squares.flatten(1).sum(1) / 2


def _note_units(machine: ConvMachine, _: object) -> None:
    machine.is_gaussian = bool(machine.gaussian)


class ConvContrastive(Objective):
    """CD-k. The figure that it reports is the free energy's gap for each input value."""

    def __init__(self, machine: ConvMachine, k: int, sparsity: float | None) -> None:
        super().__init__()
        self.machine, self.k, self.sparsity = machine, k, sparsity
        self.work = machine.work

    def forward(self, batch: Batch, rows: Tensor) -> Tensor:
        machine, data = self.machine, self.machine.units(batch.values)
        inputs = machine.detector_input(data).float()
        pool_input = machine.pool_input(inputs)
        hidden = functional.softplus(pool_input)
        with torch.no_grad():
            detectors = machine.sample_detectors((inputs - hidden).exp_())
            samples = machine.gibbs(machine.sample_visible(detectors), self.k - 1)
        energy = machine.visible_energy(data).sum() - hidden.sum()
        gap = (energy - machine.free_energy(samples).sum()) / data.numel()
        if self.sparsity is None:
            return gap
        target = self.sparsity * machine.blocks.size
        activity = pool_input.sigmoid().flatten(0, -2).mean(0).clamp(1e-6, 1 - 1e-6)
        penalty = -(target * activity.log() + (1 - target) * (-activity).log1p()).mean()
        penalty = penalty * (_SPARSITY_COST * hidden.numel() / data.numel())
        return gap + (penalty - penalty.detach())

    def after_step(self, rate: float) -> None:
        self.machine.log_variance.data.clamp_(min=_LEAST_LOG_VARIANCE)
