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
from layerwise.ops.products import product, product_back
from layerwise.ops.visible import Visible

# Of a column's own variance. Sharper units stop the chains from mixing, and then learn false modes.
_LEAST_VARIANCE = 0.1


def temperatures(steps: int) -> list[float]:
    """Inverse temperatures from 0 to 1, closer together near 1, where chains mix worst."""
    return (1 - torch.linspace(1, 0, steps + 1, dtype=torch.float64).square()).tolist()


class Machine(nn.Module):
    """Going forward it gives the hidden means, so that it can be a layer of a network."""

    base_bias: Tensor  # The visible biases that fit the data with no hidden units.
    least_log_variance: Tensor

    def __init__(self, spec: Spec, n_hidden: int, hidden: Hidden) -> None:
        super().__init__()
        self.shape, self.hidden, self.visible = spec.shape, hidden, Visible(spec)
        self.has_real = self.visible.has_real
        self.weight = nn.Parameter(0.01 * torch.randn(n_hidden, spec.size))
        self.visible_bias = nn.Parameter(torch.zeros(spec.size))
        self.hidden_bias = nn.Parameter(torch.zeros(n_hidden))
        self.log_variance = nn.Parameter(torch.zeros(spec.size))
        self.register_buffer("base_bias", torch.zeros(spec.size))
        self.register_buffer("least_log_variance", torch.zeros(spec.size))

    def forward(self, values: Tensor) -> Tensor:
        # `product` rounds differently with the number of rows, and a row's features must not.
        multiply = product if self.training else functional.linear
        scaled = self.scaled(values.flatten(1))
        return self.hidden.mean(multiply(scaled, self.weight, self.hidden_bias))

    @torch.no_grad()
    def start_from(self, values: Tensor) -> None:
        """Give each visible unit the distribution that it has in these rows."""
        self.base_bias.copy_(self.visible.outputs_for(values))
        self.visible_bias.copy_(self.base_bias)
        deviations = (values[:, self.visible.real] - self.base_bias[self.visible.real]).square()
        self.log_variance[self.visible.real] = deviations.mean(0).clamp(min=1e-2).log()
        self.least_log_variance.copy_(self.log_variance + math.log(_LEAST_VARIANCE))

    def scaled(self, values: Tensor) -> Tensor:
        return values * self._precision() if self.has_real else values

    def hidden_input(self, values: Tensor) -> Tensor:
        return product(self.scaled(values), self.weight, self.hidden_bias)

    def visible_input(self, hidden: Tensor) -> Tensor:
        """The means of Gaussian units, and the logits of the others."""
        return product_back(hidden, self.weight) + self.visible_bias

    def sample_hidden(self, values: Tensor) -> Tensor:
        return self.hidden.sample(self.hidden_input(values).float())

    def sample_visible(self, inputs: Tensor) -> Tensor:
        return self.visible.sample(inputs, self.log_variance)

    def gibbs(self, values: Tensor, steps: int = 1, free: Tensor | None = None) -> Tensor:
        """Sample up and down. If `free` marks some cells, the others are held."""
        for _ in range(steps):
            drawn = self.sample_visible(self.visible_input(self.sample_hidden(values)))
            values = drawn if free is None else torch.where(free, drawn, values)
        return values

    def noise(self, count: int) -> Tensor:
        """Rows of independent visible units, where annealing starts."""
        return self.sample_visible(self.base_bias.expand(count, -1))

    def tempered_step(self, hidden_input: Tensor, beta: float) -> Tensor:
        """A Gibbs step with hidden inputs scaled by `beta`, and visible biases that far along."""
        hidden = self.hidden.sample(beta * hidden_input)
        return self.sample_visible(self.base_bias.lerp(self.visible_input(hidden), beta))

    def cooled(self, values: Tensor, steps: int) -> Tensor:
        """Anneal these rows from noise to the model, which finds modes that `gibbs` would miss."""
        for beta in temperatures(steps)[1:]:
            values = self.tempered_step(self.hidden_input(values), beta)
        return values

    def redrawn(self, values: Tensor) -> Tensor:
        """One more Gibbs step, whose result looks like the data."""
        return self.visible.draw(self.visible_input(self.sample_hidden(values)), self.log_variance)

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
        if (categories := self.visible.categories).count:
            logs = inputs[:, categories.positions] - categories.log_softmax(inputs)
            total = total + logs[:, categories.first].sum(1)
        return total

    def _precision(self) -> Tensor:
        return torch.where(self.visible.real, -self.log_variance, 0).exp()
