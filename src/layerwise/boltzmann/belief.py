"""A deep belief net: directed layers under an undirected top, its bound, and wake-sleep."""

import zlib
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from layerwise.boltzmann.contrastive import Chains, Contrastive
from layerwise.boltzmann.machine import Machine
from layerwise.data.source import Batch
from layerwise.ops.noise import coin_flips, one_of
from layerwise.ops.products import product, product_back
from layerwise.training.objective import Objective

_RESTARTED, _RESTART_STEPS = 4, 4
_SPARSE_RATES = 0.3  # Of the peak.


class Directed(nn.Module):
    """An RBM untied into recognition weights, going up, and generative ones, going down."""

    least_log_variance: Tensor

    def __init__(self, machine: Machine) -> None:
        super().__init__()
        self.visible = machine.visible

        def own(tensor: Tensor) -> nn.Parameter:
            return nn.Parameter(tensor.detach().clone())

        self.up, self.up_bias = own(machine.scaled(machine.weight)), own(machine.hidden_bias)
        self.down, self.down_bias = own(machine.weight), own(machine.visible_bias)
        self.log_variance = own(machine.log_variance)
        self.register_buffer("least_log_variance", machine.least_log_variance)

    def forward(self, values: Tensor) -> Tensor:
        return self.hidden_input(values).sigmoid()

    def hidden_input(self, values: Tensor) -> Tensor:
        multiply = product if self.training else functional.linear
        return multiply(values.flatten(1), self.up, self.up_bias)

    def visible_input(self, hidden: Tensor) -> Tensor:
        return product_back(hidden, self.down) + self.down_bias

    def dream(self, hidden: Tensor) -> Tensor:
        return self.visible.sample(self.visible_input(hidden), self.log_variance)

    def cost_down(self, below: Batch, hidden: Tensor) -> Tensor:
        """`-log p(below | hidden)` for each row."""
        return self.visible.loss(self.visible_input(hidden), below, self.log_variance)


class Top(nn.Module):
    """The undirected top two layers. Label units, if there are any, follow the features."""

    start_biases: Tensor  # For each class, or for all the rows if there are no classes.
    class_shares: Tensor

    def __init__(self, machine: Machine, n_labels: int) -> None:
        super().__init__()
        self.machine, self.n_labels = machine, n_labels
        self.n_features = machine.weight.shape[1] - n_labels
        self.register_buffer(
            "start_biases", torch.zeros(max(1, n_labels), n_labels + self.n_features)
        )
        self.register_buffer("class_shares", torch.ones(max(1, n_labels)))

    def forward(self, values: Tensor) -> Tensor:
        values = values.flatten(1)
        if not self.n_labels:
            return self.machine(values)
        # In float32, rows of an odd width round differently with their place in the batch.
        values = torch.cat([values, self.label_scores(values.double()).softmax(1)], dim=1)
        parts = (self.machine.scaled(values), self.machine.weight, self.machine.hidden_bias)
        return functional.linear(*(part.double() for part in parts)).sigmoid().float()

    def label_scores(self, values: Tensor) -> Tensor:
        """How much each label lowers the free energy, from that with every label unit off."""
        machine, unlabelled = self.machine, functional.pad(values.flatten(1), (0, self.n_labels))
        weights = (part.to(values.dtype) for part in (machine.weight, machine.hidden_bias))
        inputs = functional.linear(machine.scaled(unlabelled), *weights).to(values.dtype)
        on, off = inputs.sigmoid(), inputs.neg().sigmoid()
        # A label multiplies each hidden unit's odds: a third the cost of a softplus for each.
        factors = machine.weight.T[self.n_features :].contiguous().exp()
        gains = [torch.addcmul(off, on, factor).log_().sum(1) for factor in factors]
        return torch.stack(gains, dim=1) + machine.visible_bias[self.n_features :]

    def free_energy(self, values: Tensor) -> Tensor:
        """With the labels summed out."""
        energy = self.machine.free_energy(functional.pad(values.flatten(1), (0, self.n_labels)))
        return energy - self.label_scores(values).logsumexp(1) if self.n_labels else energy

    @torch.no_grad()
    def start_from(self, values: Tensor) -> None:
        """Note where chains should start, from rows that are joined to their label units."""
        members = values[:, self.n_features :].T > 0 if self.n_labels else values.T[:1].isfinite()
        for biases, member in zip(self.start_biases, members, strict=True):
            biases.copy_(
                self.machine.visible.outputs_for(values[member] if member.any() else values)
            )
        self.class_shares.copy_(members.sum(1) + 1e-3)

    def starts(self, count: int, classes: Tensor | None = None) -> Tensor:
        """Rows of independent units, each on as often as it is in the row's class."""
        if classes is None:
            classes = self.class_shares.multinomial(count, replacement=True)
        values = self.machine.sample_visible(self.start_biases[classes])
        return self.joined(Batch(values[:, : self.n_features]), classes).values

    def joined(self, batch: Batch, labels: Tensor) -> Batch:
        """The rows beside their label units, which are all off where the label is -1.

        The mask of blanks, if there is one, still covers the features alone.
        """
        units = labels[:, None] == torch.arange(self.n_labels, device=labels.device)
        return Batch(torch.cat([batch.values.flatten(1), units], dim=1), batch.blanks)


class TopRule(Contrastive):
    """Contrastive divergence for a top, whose chains are now and then begun again as samples are.

    Chains that ran for ever would never meet, and so never unlearn, the false modes that lie
    between that start and the data.

    A missing label is drawn from its exact posterior. With `label_weight`, so is a rival for each
    known label, which adds that much of the gradient of `log p(label | features)` (Larochelle and
    Bengio, 2008).
    """

    def __init__(self, top: Top, settings: Chains, label_weight: float) -> None:
        super().__init__(top.machine, settings)
        self.top, self.label_weight, self.peak_rate = top, label_weight, 0.0

    def after_step(self, rate: float) -> None:
        super().after_step(rate)
        # Sparsity shapes the features early on, but the model makes up for it with a false mode in
        # which all the hidden units are off.
        self.peak_rate = max(self.peak_rate, rate)
        if rate < _SPARSE_RATES * self.peak_rate:
            self.sparsity = None

    def _sides(self, batch: Batch) -> tuple[list[Tensor], list[Tensor | float]]:
        top, values, blanks = self.top, batch.values, batch.blanks
        if self.steps % _RESTART_STEPS == 0:
            self.chains = torch.cat([top.starts(_RESTARTED), self.chains])[: len(self.chains)]
        if not top.n_labels:
            return super()._sides(batch)
        features, labels = values.split([top.n_features, top.n_labels], dim=1)
        rival = torch.cat([features, one_of(top.label_scores(features))], dim=1)
        known = labels.sum(1, keepdim=True) > 0
        if blanks is not None:
            blanks = functional.pad(blanks, (0, top.n_labels))
        (data, *samples), (_, *weights) = super()._sides(
            Batch(torch.where(known, values, rival), blanks)
        )
        rival = torch.cat([data[:, : top.n_features], rival[:, top.n_features :]], dim=1)
        stake = self.label_weight * (rival != data).any(1)
        return [data, rival, *samples], [1 + stake, -stake, *weights]


class WakeSleep(Objective):
    """Contrastive wake-sleep, or up-down (Hinton, Osindero and Teh, 2006).

    The figure that it reports is the wake phase's cost: the nats that describe a row and the codes
    below the top, given the codes above them.
    """

    def __init__(
        self, lower: Sequence[Directed], top: Top, top_rule: Contrastive, labels: Tensor
    ) -> None:
        super().__init__()
        self.layers, self.top, self.top_rule = list(lower), top, top_rule
        self.lower = nn.ModuleList(lower)
        self.labels = labels
        self.work = top_rule.work + sum(layer.up.numel() for layer in lower)

    def forward(self, batch: Batch, rows: Tensor) -> Tensor:
        wake, code = self.wake(batch)
        self.top_rule(self.top.joined(code, self.labels[rows]), rows)
        sleep = self.sleep(self.top_rule.near[:, : self.top.n_features])
        return wake + (sleep - sleep.detach())

    def wake(self, batch: Batch) -> tuple[Tensor, Batch]:
        """Recognise the data. Returns the cost of generating it again, and the highest code."""
        costs = []
        for layer in self.layers:
            with torch.no_grad():
                hidden = coin_flips(layer.hidden_input(batch.values).float().sigmoid())
            costs.append(layer.cost_down(batch, hidden).mean())
            batch = Batch(hidden)
        return torch.stack(costs).sum(), batch

    def sleep(self, hidden: Tensor) -> Tensor:
        """Dream downwards from a state of the top. Returns the cost of recognising the dream."""
        costs = []
        for layer in reversed(self.layers):
            with torch.no_grad():
                below = layer.dream(hidden)
            costs.append(_cost_of_bits(layer.hidden_input(below).float(), hidden).mean())
            hidden = below
        return torch.stack(costs).sum()

    def after_step(self, rate: float) -> None:
        self.top_rule.after_step(rate)
        self.layers[0].log_variance.data.clamp_(min=self.layers[0].least_log_variance)


def bound(lower: Sequence[Directed], top: Top, values: Tensor, draws: int) -> Tensor:
    """For each row, the mean of `log p*(v, h) - log q(h | v)` over codes drawn from `q`.

    Less the top's log partition function, it is a lower bound on the log-likelihood. A row's draws
    are shared noise turned by a hash of the row, so that they do not depend on its neighbours.
    """
    hashes = [zlib.crc32(row) / 2**32 for row in values.flatten(1).contiguous().numpy(force=True)]
    turn = values.new_tensor(hashes)[:, None]
    noise = torch.Generator().manual_seed(0)
    total = values.new_zeros(len(values), dtype=torch.float64)
    for _ in range(draws):
        below = values
        for layer in lower:
            inputs = layer.hidden_input(below)
            uniform = (torch.rand(inputs.shape[1], generator=noise).to(turn.device) + turn) % 1
            hidden = (uniform < inputs.sigmoid()).float()
            total += _cost_of_bits(inputs, hidden) - layer.cost_down(Batch(below), hidden)
            below = hidden
        total -= top.free_energy(below)
    return total / draws


def _cost_of_bits(logits: Tensor, bits: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, bits, reduction="none").sum(1)
