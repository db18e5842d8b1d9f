"""Contrastive divergence: lower the energy of the data, and raise that of the model's samples."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from layerwise.boltzmann.hidden import Rectified
from layerwise.boltzmann.machine import Machine
from layerwise.data.source import Batch
from layerwise.ops.products import lowered, outer_sum, product_back
from layerwise.training.objective import Objective
from layerwise.training.ranks import current

_REVIEW_STEPS = 8
_FILL_STEPS = 3
_PERSISTENT_SHARE = 0.375  # Of the samples' weight when both kinds are used.
_CENTRE_DRIFT = 0.15
_SPARSITY_COST = 4.0
_MOST_GAIN = 0.95


def faint_gradient(batch_size: int) -> float:
    """The size below which Adam must not scale a gradient up: a tenth or so of a batch's noise.

    Centring gives every unit that is nearly always off the same faint gradient. In full steps their
    weights would grow alike, into a deep false mode in which they are all on.
    """
    return 0.02 / math.sqrt(batch_size)


class Chains(NamedTuple):
    """Where a rule's Gibbs chains start, and how it uses them."""

    first_rows: Tensor
    k: int = 1
    method: str = "cd"
    centered: bool = False
    sparsity: float | None = None


class Contrastive(Objective):
    """The gradient by hand. The figure that it reports is the free energy's gap, data less samples.

    With centring (Melchior, Fischer and Wiskott, 2016), the optimiser moves the biases of an energy
    in `v - mean` and `h - mean`. The machine keeps plain biases, which `after_step` corrects.
    """

    chains: Tensor
    near: Tensor  # The latest samples from chains that started at the data.
    visible_centre: Tensor
    hidden_centre: Tensor
    strongest: Tensor  # The Gaussian units' direction of highest gain, followed by power iteration.

    def __init__(self, machine: Machine, settings: Chains) -> None:
        super().__init__()
        self.machine = machine
        first_rows, self.k, self.method, self.centered, self.sparsity = settings
        self.work, self.steps = machine.weight.numel(), 0
        self.register_load_state_dict_post_hook(_review_next)
        with torch.no_grad():
            means = machine.visible.mean(machine.base_bias[None])[0]
            self.register_buffer("chains", first_rows.clone())
            self.register_buffer("visible_centre", machine.scaled(means) * self.centered)
            self.register_buffer("hidden_centre", machine(first_rows).mean(0) * self.centered)
            self.register_buffer("strongest", machine.weight[0] * machine.visible.real)

    @torch.no_grad()
    def forward(self, batch: Batch, rows: Tensor) -> Tensor:
        machine = self.machine
        parts, weights = self._sides(batch)
        values = torch.cat(parts if machine.has_real else [lowered(part) for part in parts])
        pairs = zip(parts, weights, strict=True)
        shares = torch.cat([torch.ones_like(part[:, 0]) * w / len(part) for part, w in pairs])
        inputs = machine.hidden_input(values)
        if self.method != "cd":  # The chains' hidden input serves for their next step too.
            hidden = machine.hidden.sample(inputs[-len(self.chains) :].float())
            drawn = machine.sample_visible(machine.visible_input(hidden))
            self.chains = machine.gibbs(drawn, self.k - 1 if self.method == "pcd" else 0)
        if self.steps % _REVIEW_STEPS == 0:
            self._review(values, inputs, shares, len(parts[0]))
        self.steps += 1
        self.set_gradients(values, machine.hidden.mean(inputs), shares, len(parts[0]))
        return self._gap

    def _sides(self, batch: Batch) -> tuple[list[Tensor], list[Tensor | float]]:
        """Sets of rows with the weight of each: first the data, and last the model's samples."""
        data = batch.values.flatten(1)
        if batch.blanks is not None:
            data = self.machine.gibbs(data, _FILL_STEPS, free=batch.blanks)
        if self.method == "pcd":
            return [data, self.chains], [1, -1]
        self.near = self.machine.gibbs(data, self.k)
        if self.method == "cd":
            return [data, self.near], [1, -1]
        return [data, self.near, self.chains], [1, _PERSISTENT_SHARE - 1, -_PERSISTENT_SHARE]

    def _review(self, values: Tensor, inputs: Tensor, shares: Tensor, n_data: int) -> None:
        """What changes too slowly to be worth its cost at every step."""
        machine, values, inputs = self.machine, values.float(), inputs.float()
        with torch.autocast(values.device.type, enabled=False):
            energy = machine.visible_energy(values, machine.visible_bias)
            self._gap = (energy - machine.hidden.log_partition(inputs).sum(1)) @ shares
            if self.centered:
                activity = machine.hidden.mean(inputs[:n_data]).mean(0)
                (ranks := current()).add_up([activity], 1 / ranks.size)  # It moves the biases.
                self.hidden_centre.lerp_(activity, _CENTRE_DRIFT)
                self._shifts = self._bias_shifts()

    def set_gradients(self, values: Tensor, hidden: Tensor, shares: Tensor, n_data: int) -> None:
        """Of the free energy summed over rows with these shares. The data's rows come first."""
        machine = self.machine
        scaled, shares = machine.scaled(values), shares.to(hidden.dtype)
        if machine.has_real:
            pull = scaled * product_back(hidden, machine.weight)
            spread = machine.scaled((values - machine.visible_bias).square()) / 2
            gradient = ((pull - spread) * shares[:, None]).sum(0)
            machine.log_variance.grad = gradient * machine.visible.real
        signed = (self.hidden_centre.to(hidden.dtype) - hidden).mul_(shares[:, None])
        if self.sparsity is not None:
            excess = hidden[:n_data].mean(0) - self.sparsity
            signed[:n_data] += _SPARSITY_COST / n_data * excess
        centred = scaled - self.visible_centre.to(scaled.dtype)
        machine.weight.grad = outer_sum(signed, centred).float()
        machine.hidden_bias.grad = signed.sum(0).float()
        machine.visible_bias.grad = -(scaled * shares[:, None]).sum(0).float()

    @torch.no_grad()
    def after_step(self, rate: float) -> None:
        machine = self.machine
        if machine.has_real:
            machine.log_variance.clamp_(min=machine.least_log_variance)
            if isinstance(machine.hidden, Rectified):
                self._keep_normalisable()
        if self.centered:
            before, self._shifts = self._shifts, self._bias_shifts()
            machine.visible_bias.add_(before[0] - self._shifts[0])
            machine.hidden_bias.add_(before[1] - self._shifts[1])

    def _bias_shifts(self) -> tuple[Tensor, ...]:
        return self.hidden_centre @ self.machine.weight, self.machine.weight @ self.visible_centre

    def _keep_normalisable(self) -> None:
        """Unbounded units on both sides feed each other without end once their gain passes 1."""
        machine, real = self.machine, self.machine.visible.real
        coupling = machine.weight * (real * (-machine.log_variance / 2).exp())
        direction = self.strongest
        for _ in range(2):
            direction = torch.nn.functional.normalize((coupling @ direction) @ coupling, dim=0)
        self.strongest = direction
        machine.weight.mul_(
            (_MOST_GAIN / (coupling @ direction).norm()).clamp(max=1).where(real, 1)
        )


def _review_next(rule: Contrastive, _: object) -> None:
    """Weights that were put back make what the last review kept of them stale."""
    rule.steps = 0
