"""An ensemble as one network, in which what members share is computed once."""

from collections import defaultdict
from typing import NamedTuple

import torch
from torch import Tensor, nn

from layerwise.layers.base import Layer
from layerwise.layers.parallel import Branches, Parallel
from layerwise.learners.base import Ensemble
from layerwise.ops.steps import Flat
from layerwise.stacking.network import Output, output_of


class _Path(NamedTuple):
    layers: list[Layer]
    modules: list[nn.Module]
    weight: Tensor  # Of the output layer on its features, shaped `(outputs, features)`.
    flat: Flat


@torch.no_grad()
def assemble(ensemble: Ensemble, inputs: int = 0) -> tuple[list[Layer], nn.Sequential]:
    """With `inputs`, its features start with that many values of the row itself."""
    offset = ensemble.task.offset
    paths = [_Path([], [], offset.new_zeros(len(offset), inputs), Flat(False))] * bool(inputs)
    bias = offset
    for member, factor in ensemble.used:
        output = output_of(member.network)
        modules = list(member.network)[:-1]
        paths.append(_Path(member.layers, modules, factor * output.weight, output.flat))
        bias = bias + factor * (output.bias - offset)
    layers, modules, weight, flat = _merged(paths)
    return layers, nn.Sequential(*modules, Output.of(weight.T, bias, flat.ragged)).eval()


def _merged(paths: list[_Path]) -> _Path:
    by_start: dict[nn.Module | None, list[_Path]] = defaultdict(list)
    for path in paths:
        by_start[next(iter(path.modules), None)].append(path)
    if len(by_start) > 1:
        layers, modules, weights, flats = zip(*map(_merged, by_start.values()), strict=True)
        branches = Branches([nn.Sequential(*own) for own in modules], flats)
        return _Path([Parallel(list(layers))], [branches], torch.cat(weights, 1), Flat(False))
    first = paths[0]
    if not first.modules:
        return first._replace(weight=torch.stack([path.weight for path in paths]).sum(0))
    rest = _merged([p._replace(layers=p.layers[1:], modules=p.modules[1:]) for p in paths])
    return rest._replace(
        layers=first.layers[:1] + rest.layers, modules=first.modules[:1] + rest.modules
    )
