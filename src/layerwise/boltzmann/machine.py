"""A restricted Boltzmann machine's energy and conditionals, for any mix of visible units.

With `u = v / variance` for Gaussian units and `u = v` for the others, the energy is

    sum_gaussian (v - a)**2 / (2 variance) - sum_others a v - b h - h W u
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from layerwise.boltzmann.hidden import Hidden
from layerwise.data.spec import Spec
from layerwise.training.device import product
from layerwise.training.noise import coin_flips
from layerwise.training.visible import Visible


class Machine(nn.Module):
    """Going forward it gives the hidden means, so that it can be a layer of a network."""

    base_bias: Tensor  # The visible biases that fit the data with no hidden units.

    def __init__(self, spec: Spec, n_hidden: int, hidden: Hidden) -> None:
        super().__init__()
        self.shape, self.hidden, self.visible = spec.shape, hidden, Visible(spec)
        self.has_real = bool(spec.mask("real").any())
        self.weight = nn.Parameter(0.01 * torch.randn(n_hidden, spec.size))
        self.visible_bias = nn.Parameter(torch.zeros(spec.size))
        self.hidden_bias = nn.Parameter(torch.zeros(n_hidden))
        self.log_variance = nn.Parameter(torch.zeros(spec.size))
        self.register_buffer("base_bias", torch.zeros(spec.size))

    def forward(self, values: Tensor) -> Tensor:
        return self.hidden.mean(self.hidden_input(values.flatten(1)))

    @torch.no_grad()
    def start_from(self, values: Tensor) -> None:
        """Give each visible unit the distribution that it has in these rows."""
        rate = (values.sum(0) + 0.5) / (len(values) + 1)
        self.base_bias.copy_(torch.where(self.visible.binary, rate.logit(), rate.log()))
        self.base_bias.copy_(torch.where(self.visible.real, values.mean(0), self.base_bias))
        self.visible_bias.copy_(self.base_bias)
        spread = values.var(0, correction=0).clamp(min=1e-3).log()
        self.log_variance.copy_(torch.where(self.visible.real, spread, 0))

    def scaled(self, values: Tensor) -> Tensor:
        return values * self._precision() if self.has_real else values

    def hidden_input(self, values: Tensor) -> Tensor:
        multiply = product if self.training else functional.linear
        return multiply(self.scaled(values), self.weight, self.hidden_bias)

    def visible_input(self, hidden: Tensor) -> Tensor:
        """The means of Gaussian units, and the logits of the others."""
        return (hidden @ self.weight).to(self.visible_bias.dtype).add_(self.visible_bias)

    def sample_hidden(self, values: Tensor) -> Tensor:
        return self.hidden.sample(self.hidden_input(values).float())

    def sample_visible(self, inputs: Tensor) -> Tensor:
        values = coin_flips(inputs.sigmoid())
        if self.has_real:
            noise = torch.randn_like(inputs) * (self.log_variance / 2).exp()
            values = torch.where(self.visible.real, inputs + noise, values)
        for span in self.visible.categories:
            logits = inputs[:, span]
            chosen = (logits - torch.empty_like(logits).exponential_().log()).argmax(1)
            values[:, span] = functional.one_hot(chosen, logits.shape[1])
        return values

    def gibbs(self, values: Tensor, steps: int = 1, free: Tensor | None = None) -> Tensor:
        """Sample up and down. If `free` marks some cells, the others are held."""
        for _ in range(steps):
            drawn = self.sample_visible(self.visible_input(self.sample_hidden(values)))
            values = drawn if free is None else torch.where(free, drawn, values)
        return values

    def free_energy(self, values: Tensor) -> Tensor:
        hidden = self.hidden.log_partition(self.hidden_input(values)).sum(1)
        return self.visible_energy(values, self.visible_bias) - hidden

    def visible_energy(self, values: Tensor, bias: Tensor) -> Tensor:
        """The terms of the energy that have no hidden unit in them."""
        if not self.has_real:
            return -values @ bias
        quadratic = (values - bias).square() * self._precision() / 2
        return torch.where(self.visible.real, quadratic, -values * bias).sum(1)

    def visible_log_partition(self, inputs: Tensor, bias: Tensor) -> Tensor:
        """The log of the sum over all visible states, when `inputs - bias` comes from above."""
        gaussian = (inputs.square() - bias.square()) * self._precision() + self.log_variance
        terms = torch.where(self.visible.real, (gaussian + math.log(2 * math.pi)) / 2, 0)
        total = torch.where(self.visible.binary, functional.softplus(inputs), terms).sum(1)
        for span in self.visible.categories:
            total = total + inputs[:, span].logsumexp(1)
        return total

    def _precision(self) -> Tensor:
        return torch.where(self.visible.real, -self.log_variance, 0).exp()
