"""A fitted network with its held-out scores, and two of them as one."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from layerwise.data.splits import Split
from layerwise.fitting.blend import Judge
from layerwise.fitting.problem import Problem
from layerwise.layers.base import Layer
from layerwise.layers.kernel import Beside, Branches
from layerwise.stacking.network import Output, output_of

_TELLING_LABELS = 250  # Fewer held-out labels than this cannot show that a second model helps.
_MOST_UNTESTED_SHARE = 0.4


@dataclass(frozen=True)
class Fitted:
    layers: list[Layer]
    network: nn.Sequential
    split: Split
    held_out: Tensor  # Calibrated scores, less the offset, for the rows that the split scores.
    method: str
    is_floor: bool = False  # Whether what was scored is known to be far weaker than the network.
    changes: tuple[str, ...] = ()  # The augmentation.


def summed(
    models: Sequence[tuple[list[Layer], nn.Sequential]], factors: Sequence[float], offset: Tensor
) -> tuple[list[Layer], nn.Sequential]:
    """One network, whose scores are the sum of these networks' times their factors."""
    pairs = [(output_of(n), factor) for (_, n), factor in zip(models, factors, strict=True)]
    weight = torch.cat([factor * own.weight.data for own, factor in pairs], dim=1)
    output = Output(weight.shape[1], len(offset))
    output.weight.data = weight
    output.bias.data = offset + sum(factor * (own.bias.data - offset) for own, factor in pairs)
    branches = Branches([network[:-1] for _, network in models], [own.flat for own, _ in pairs])
    return [Beside([layers for layers, _ in models])], nn.Sequential(branches, output).eval()


def voted(
    first: Fitted, second: Fitted, problem: Problem, is_needed: bool = False
) -> tuple[Fitted, float]:
    """Their best mix, and the second's share in it. The first must have scored every label.

    Unless the second `is_needed`, it gets little say where few labels can speak for it.
    """
    scored = second.split.scored
    judge, theirs = Judge(problem.keeping(scored), singles_count=True), first.held_out[scored]
    is_telling = is_needed or scored.sum() >= _TELLING_LABELS
    mix = judge.mix(theirs, second.held_out, 1.0 if is_telling else _MOST_UNTESTED_SHARE)
    factors = (mix.first, mix.second) if is_telling else (1 - mix.share / 2, mix.share)
    layers, network = summed(
        [(f.layers, f.network) for f in (first, second)], factors, problem.offset
    )
    if not is_telling:
        return Fitted(layers, network, first.split, first.held_out, first.method), mix.share
    held_out = mix.first * theirs + mix.second * second.held_out
    method = f"{second.split.n_folds}-fold cross-validation" if scored.all() else second.method
    return Fitted(layers, network, second.split, held_out, method), mix.share
