"""Contrastive divergence: lower the energy of the data, and raise that of the model's samples."""

import math

import torch
from torch import Tensor

from layerwise.boltzmann.hidden import Rectified
from layerwise.boltzmann.machine import Machine
from layerwise.data.source import Batch
from layerwise.training.objective import Objective

_FILL_STEPS = 3
_CENTRE_DRIFT = 0.02
_SPARSITY_COST = 4.0
_LEAST_LOG_VARIANCE = math.log(1e-3)
_MOST_GAIN = 0.95


class Contrastive(Objective):
    """The gradient by hand. The figure that it reports is the free energy's gap, data less samples.

    With centring (Melchior, Fischer and Wiskott, 2016), the optimiser moves the biases of an energy
    in `v - mean` and `h - mean`. The machine keeps plain biases, which `after_step` corrects.
    """

    chains: Tensor
    visible_centre: Tensor
    hidden_centre: Tensor
    strongest: Tensor  # The Gaussian units' direction of highest gain, followed by power iteration.

    def __init__(
        self,
        machine: Machine,
        first_rows: Tensor,
        *,
        k: int,
        persistent: bool,
        centered: bool,
        sparsity: float | None,
    ) -> None:
        super().__init__()
        self.machine, self.k, self.sparsity = machine, k, sparsity
        self.persistent, self.centered = persistent, centered
        self.work = machine.weight.numel()
        with torch.no_grad():
            means = machine.visible.mean(machine.base_bias[None])[0]
            self.register_buffer("chains", first_rows.clone())
            self.register_buffer("visible_centre", machine.scaled(means) * centered)
            self.register_buffer("hidden_centre", machine(first_rows).mean(0) * centered)
            self.register_buffer("strongest", machine.weight[0, machine.visible.real])

    @torch.no_grad()
    def forward(self, batch: Batch, rows: Tensor) -> Tensor:
        machine, data = self.machine, batch.values.flatten(1)
        if batch.blanks is not None:
            data = machine.gibbs(data, _FILL_STEPS, free=batch.blanks)
        samples = self.chains if self.persistent else machine.gibbs(data, self.k)
        both = torch.cat([data, samples])
        inputs = machine.hidden_input(both).float()
        if self.persistent:  # The chains' hidden input serves for their next step too.
            hidden = machine.hidden.sample(inputs[len(data) :])
            self.chains = machine.gibbs(
                machine.sample_visible(machine.visible_input(hidden)), self.k - 1
            )
        shares = both.new_full((len(both),), -1 / len(samples))
        shares[: len(data)] = 1 / len(data)
        means = machine.hidden.mean(inputs)
        if self.centered:
            self.hidden_centre.lerp_(means[: len(data)].mean(0), _CENTRE_DRIFT)
        self.set_gradients(both, means, shares)
        with torch.autocast(data.device.type, enabled=False):
            self._drift = self._bias_shifts() if self.centered else ()
            energy = machine.visible_energy(both, machine.visible_bias)
            return (energy - machine.hidden.log_partition(inputs).sum(1)) @ shares

    def set_gradients(self, values: Tensor, hidden: Tensor, shares: Tensor) -> None:
        """Of the free energy summed over rows with these shares: above 0 for data, else below."""
        machine = self.machine
        scaled = machine.scaled(values)
        if machine.has_real:
            pull = scaled * (hidden @ machine.weight)
            spread = machine.scaled((values - machine.visible_bias).square()) / 2
            machine.log_variance.grad = ((pull - spread) * shares[:, None]).sum(
                0
            ) * machine.visible.real
        signed = (self.hidden_centre - hidden).mul_(shares[:, None])
        if self.sparsity is not None:
            of_data = shares.clamp(min=0)[:, None]
            signed += of_data * _SPARSITY_COST * ((hidden * of_data).sum(0) - self.sparsity)
        machine.weight.grad = (signed.T @ (scaled - self.visible_centre)).to(hidden.dtype)
        machine.hidden_bias.grad = signed.sum(0)
        with torch.autocast(values.device.type, enabled=False):
            machine.visible_bias.grad = -shares @ scaled

    @torch.no_grad()
    def after_step(self, rate: float) -> None:
        machine = self.machine
        if machine.has_real:
            machine.log_variance.clamp_(min=_LEAST_LOG_VARIANCE)
            if isinstance(machine.hidden, Rectified):
                self._keep_normalisable()
        if self.centered:
            biases = (machine.visible_bias, machine.hidden_bias)
            for bias, before, after in zip(biases, self._drift, self._bias_shifts(), strict=True):
                bias.add_(before - after)

    def _bias_shifts(self) -> tuple[Tensor, ...]:
        return self.hidden_centre @ self.machine.weight, self.machine.weight @ self.visible_centre

    def _keep_normalisable(self) -> None:
        """Unbounded units on both sides feed each other without end once their gain passes 1."""
        machine, real = self.machine, self.machine.visible.real
        coupling = machine.weight[:, real] * (-machine.log_variance[real] / 2).exp()
        direction = self.strongest
        for _ in range(2):
            direction = torch.nn.functional.normalize((coupling @ direction) @ coupling, dim=0)
        self.strongest = direction
        machine.weight[:, real] *= (_MOST_GAIN / (coupling @ direction).norm()).clamp(max=1)
