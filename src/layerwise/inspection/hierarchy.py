"""What each layer has learned: the first one's filters, and the inputs that excite the others."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from layerwise.data.spec import Spec
from layerwise.layers.base import Layer
from layerwise.layers.mlp_ensemble import MLPEnsemble
from layerwise.layers.parallel import Parallel
from layerwise.layers.part import Part
from layerwise.layers.random_convolutions import PooledConvolutions
from layerwise.layers.word2vec import WordVectors
from layerwise.report.grid import picture, stretched_contrast
from layerwise.report.record import Gallery

_FILTERS, _UNITS, _EXAMPLES, _MOST_LAYERS = 32, 8, 6, 4
_CHUNK = 32


def hierarchy(
    layers: Sequence[Layer], network: nn.Sequential, values: Tensor, spec: Spec
) -> list[Gallery]:
    """`values` is a batch of rows to look for the patches in."""
    steps = list(_tuned_branch(layers, network))
    if steps and isinstance(steps[0][0], Part):
        values, spec = steps[0][1](values), steps.pop(0)[0].build(spec)[1]
    learners = [
        i
        for i, (_, module) in enumerate(steps)
        if any(w.ndim > 1 for w in module.state_dict().values())
    ]
    if len(learners) > _MOST_LAYERS:
        learners = [learners[round(i)] for i in np.linspace(0, len(learners) - 1, _MOST_LAYERS)]
    galleries = []
    for position in learners:
        (layer, module) = steps[position]
        title = f"Layer {position + 1}: {steps[position][0].title}"
        below = nn.Sequential(*(module for _, module in steps[: position + 1]))
        if isinstance(module, WordVectors):
            galleries.append(_neighbours(title, module, spec.words))
        elif not spec.space:
            if spec.kind == "table" and (position == learners[-1] or position or len(steps) > 2):
                skipped = spec.size if isinstance(layer, MLPEnsemble) else 0
                galleries.append(_columns(title, below, values, spec, skipped))
        elif not position and (filters := _filters(module, spec)) is not None:
            galleries.append(
                Gallery(title, "Its filters.", filters, 4 if filters.shape[3] > 100 else 8)
            )
        else:
            galleries.append(_exciting(title, below, values, spec))
    return galleries


def _tuned_branch(layers: Sequence[Layer], network: Any) -> Iterator[tuple[Layer, nn.Module]]:
    for layer, module in zip(layers, network, strict=False):
        if isinstance(layer, Parallel):
            pairs = zip(layer.branches, module, strict=True)
            yield from _tuned_branch(*max(pairs, key=lambda pair: len(list(pair[1].parameters()))))
        else:
            yield layer, module


def _filters(module: nn.Module, spec: Spec) -> np.ndarray | None:
    kernels = [module.kernels.flatten(0, 1)] if isinstance(module, PooledConvolutions) else []
    for weight in (parameter.detach() for parameter in (*kernels, *module.parameters())):
        if weight.ndim == 2 and weight.shape[1] == spec.size and not spec.ragged:
            weight = weight.view(-1, *spec.shape)
        if weight.ndim == len(spec.shape) + 1 and weight.shape[1] == spec.shape[0]:
            shown = weight[:_FILTERS].numpy(force=True)
            return np.stack([picture(stretched_contrast(one), spec.kind) for one in shown])
    return None


@torch.no_grad()
def _responses(network: nn.Module, values: Tensor) -> tuple[Tensor, Tensor, torch.Size]:
    """For each row and unit, its greatest response and where that is; and the maps' size."""
    peaks = []
    for chunk in values.split(_CHUNK):
        maps = network(chunk).nan_to_num(-math.inf)
        peaks.append(maps.reshape(*maps.shape[:2], -1).max(2))
    strengths, places = map(torch.cat, zip(*peaks, strict=True))
    return strengths, places, maps.shape[2:]


def _exciting(title: str, network: nn.Sequential, values: Tensor, spec: Spec) -> Gallery:
    strengths, places, space = _responses(network, values)
    units = strengths.std(0, correction=0).topk(min(_UNITS, strengths.shape[1])).indices
    rows = strengths[:, units].topk(min(_EXAMPLES, len(values)), 0).indices
    starts, strides, sizes = _field(network, values, space, bool(spec.words))
    patches = []
    for unit, row in ((u, r) for u, own in zip(units, rows.T, strict=True) for r in own):
        place = np.unravel_index(int(places[row, unit]), space) if space else ()
        corner = (
            (starts + strides * place).clip(0, np.subtract(values.shape[2:], sizes))
            if space
            else starts
        )
        box = tuple(slice(start, start + size) for start, size in zip(corner, sizes, strict=True))
        patches.append(values[row][(slice(None), *box)].numpy(force=True))
    if spec.words:
        words = np.array(["?", *spec.words], object)
        phrases = [" ".join(words[p[p >= 0].astype(int)][:12]) for p in patches]
        lines = [
            " | ".join(dict.fromkeys(phrases[i : i + len(rows)]))
            for i in range(0, len(phrases), len(rows))
        ]
        return Gallery(
            title, "Each line is one unit, with the words that excite it most.", lines=lines
        )
    about = (
        f"Each row is one unit, with the {'patches' if space else 'inputs'} that excite it most."
    )
    return Gallery(title, about, np.stack([picture(p, spec.kind) for p in patches]), len(rows))


def _field(
    network: nn.Sequential, values: Tensor, space: torch.Size, reads_words: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A unit's receptive field, by its gradient: its first corner, its stride and its size."""
    sides = np.array(values.shape[2:])
    if not space:
        return 0 * sides, 0 * sides, sides
    noise = torch.rand_like(values[:4])
    inputs = (network[0](noise).detach().normal_() if reads_words else noise).requires_grad_()
    with torch.enable_grad():
        maps = (network[1:] if reads_words else network)(inputs)

    def box(place: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        response = maps[(..., *place)]
        direction = torch.rand_like(response)
        (slope,) = torch.autograd.grad(response, inputs, direction, retain_graph=True)
        reached = slope.abs().sum((0, 1)).nonzero().numpy(force=True)
        return (reached.min(0), reached.max(0) + 1) if len(reached) else (0 * sides, sides)

    with torch.enable_grad():
        middle = np.array(space) // 2
        (low, high), (earlier_low, earlier_high) = box(middle), box((middle - 1).clip(0))
    strides = np.maximum(low - earlier_low, high - earlier_high)
    return low - strides * middle, strides, high - low


def _columns(title: str, network: nn.Module, values: Tensor, spec: Spec, skipped: int) -> Gallery:
    features = _responses(network, values)[0][:, skipped:]
    features = features[:, -256:]
    units = features.std(0, correction=0).topk(min(_UNITS, features.shape[1])).indices
    first, second = (
        nn.functional.normalize(x - x.mean(0), dim=0) for x in (features[:, units], values)
    )
    links = (first.T @ second).numpy(force=True)
    names = np.repeat([b.name for b in spec.blocks], [b.size for b in spec.blocks])
    is_level = spec.mask("categorical")

    def line(own: np.ndarray) -> str:
        order = np.argsort(-np.abs(own))
        firsts = order[np.sort(np.unique(names[order], return_index=True)[1])][:3]
        # Which of a category's levels it follows is not shown, so neither is the sign.
        values = (f"{abs(own[i]):.2f}" if is_level[i] else f"{own[i]:+.2f}" for i in firsts)
        return ", ".join(map("{} ({})".format, names[firsts], values))

    about = "Each line is one unit, with the columns that it follows most, and their correlations."
    return Gallery(title, about, lines=list(map(line, links)))


def _neighbours(title: str, module: WordVectors, words: Sequence[str]) -> Gallery:
    vectors = nn.functional.normalize(module.weight.detach()[1:5001])
    picks = np.unique(
        np.geomspace(min(40, len(vectors)), min(1500, len(vectors)), _UNITS).astype(int) - 1
    )
    nearest = (vectors[picks] @ vectors.T).topk(min(_EXAMPLES + 1, len(vectors))).indices.tolist()
    lines = [f"{words[row[0]]}: {', '.join(words[i] for i in row[1:])}" for row in nearest]
    return Gallery(title, "Some words, and those whose vectors are nearest.", lines=lines)
