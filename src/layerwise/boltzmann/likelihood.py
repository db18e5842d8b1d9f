"""The partition function: by enumeration, or by annealed importance sampling either way."""

import copy
import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from layerwise.boltzmann.hidden import Binary
from layerwise.boltzmann.machine import Machine, temperatures
from layerwise.errors import warn
from layerwise.ops.noise import repeating

_ENUMERATED_UNITS = 20
_AVERAGED_STEPS = 8
_PROBES, _PROBE_STEPS = 128, 100


class LogPartition(NamedTuple):
    value: float
    error: float  # One standard error; 0 if the value is exact, and infinite if it is a bound.


@torch.no_grad()
def enumerated(machine: Machine) -> LogPartition | None:
    """Exact, by summing over the smaller layer; `None` if that has too many states."""
    machine = copy.deepcopy(machine).double()
    n_hidden, n_visible = machine.weight.shape
    over_hidden: Callable[[Tensor], Tensor] = partial(_log_weight_of_hidden, machine)
    options = [(n_hidden, over_hidden)] if isinstance(machine.hidden, Binary) else []
    if machine.visible.all_binary:
        options.append((n_visible, lambda states: -machine.free_energy(states)))
    units, log_weight = min(options, key=lambda option: option[0], default=(math.inf, over_hidden))
    if units > _ENUMERATED_UNITS:
        return None
    bits = torch.arange(units, device=machine.weight.device)
    numbers = torch.arange(2**units, device=bits.device).split(4096)
    terms = [log_weight((part[:, None] >> bits & 1).double()) for part in numbers]
    return LogPartition(float(torch.cat(terms).logsumexp(0)), 0.0)


@torch.no_grad()
def annealed(machine: Machine, runs: int, steps: int) -> LogPartition:
    """Annealed importance sampling from independent visible units."""
    log_weights, _ = _anneal(machine, machine.noise(runs), temperatures(steps))
    ratio = log_weights.logsumexp(0) - math.log(runs)
    error = (log_weights - ratio).exp().std(correction=0) / runs**0.5
    value, least = float(ratio) + _base_log_partition(machine), least_log_partition(machine)
    if least > value + 1:
        warn(
            f"Annealing missed a mode of this machine that is worth {least - value:,.0f} nats or "
            "more. The likelihoods allow for that much, and the true ones may be lower still."
        )
        return LogPartition(least, math.inf)
    return LogPartition(value, float(error))


@torch.no_grad()
def least_log_partition(machine: Machine) -> float:
    """The mean-field bound, at the deepest mode that is reached from starts of every density.

    Annealing starts near the data, so in either direction it can miss a mode that is far away.
    """
    weight, hidden = machine.weight, machine.hidden
    shifts = torch.linspace(-4, 4, _PROBES, device=weight.device)[:, None]
    outputs = shifts + 2 * torch.randn(_PROBES, weight.shape[1], device=weight.device)
    for _ in range(_PROBE_STEPS):
        inputs = machine.hidden_input(machine.visible.mean(outputs))
        means = hidden.mean(inputs)
        outputs = machine.visible_input(means)
    entropy = (hidden.log_partition(inputs) - inputs * means).sum(1)
    return float((entropy + _log_weight_of_hidden(machine, means)).max())


@torch.no_grad()
def reverse_annealed(machine: Machine, values: Tensor, steps: int) -> Tensor:
    """Each row's own estimate of the log partition function, from a chain that melts it.

    Where the forward direction errs towards too good a likelihood, this errs towards too poor a one
    (Burda, Grosse and Salakhutdinov, 2015).
    """
    log_weights, _ = _anneal(machine, machine.gibbs(values), temperatures(steps)[::-1])
    return _base_log_partition(machine) - log_weights


@torch.no_grad()
def conditional_means(
    machine: Machine, values: Tensor, free: Tensor, chains: int, steps: int
) -> Tensor:
    """The mean of each `free` cell given the rest of its row, over weighted annealed chains.

    Plain Gibbs chains would stay in whichever mode they started near.
    """
    values, free = (part.repeat_interleave(chains, 0) for part in (values, free))
    with repeating(chains):
        start = torch.where(free, machine.noise(len(values)), values)
        log_weights, states = _anneal(machine, start, temperatures(steps), free)
        means = torch.zeros_like(states)
        for _ in range(_AVERAGED_STEPS):
            inputs = machine.visible_input(machine.sample_hidden(states))
            means += machine.visible.mean(inputs) / _AVERAGED_STEPS
            states = torch.where(free, machine.sample_visible(inputs), states)
    weights = log_weights.view(-1, chains, 1).softmax(1)
    return (weights * means.unflatten(0, (-1, chains))).sum(1).float()


def _log_weight_of_hidden(machine: Machine, states: Tensor) -> Tensor:
    """With the visible units summed out."""
    below = machine.visible_log_partition(machine.visible_input(states), machine.visible_bias)
    return states @ machine.hidden_bias + below


def _base_log_partition(machine: Machine) -> float:
    visible = machine.visible_log_partition(machine.base_bias[None], machine.base_bias)
    return float(
        visible + machine.hidden.log_partition(torch.zeros_like(machine.hidden_bias)).sum()
    )


def _anneal(
    machine: Machine, values: Tensor, betas: list[float], free: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Each chain's log importance weight and last state. Only `free` cells move, if it is given."""
    log_weights = values.new_zeros(len(values), dtype=torch.float64)
    base, bias = machine.base_bias, machine.visible_bias
    log_partition = machine.hidden.log_partition
    for previous, beta in pairwise(betas):
        inputs = machine.hidden_input(values)
        log_weights += (log_partition(beta * inputs) - log_partition(previous * inputs)).sum(1)
        log_weights += machine.visible_energy(values, base.lerp(bias, previous))
        log_weights -= machine.visible_energy(values, base.lerp(bias, beta))
        drawn = machine.tempered_step(inputs, beta)
        values = drawn if free is None else torch.where(free, drawn, values)
    return log_weights, values
