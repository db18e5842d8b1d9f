"""Distances and nearest neighbours among rows."""

import numpy as np
import torch
from torch import Tensor

from layerwise.ops.products import product
from layerwise.training.ranks import divided

_BLOCK_VALUES = 7 * 2**20
_FEW_POINTS = 300
_RIDGE = 0.002  # Of the total variance among neighbours.


def squared_distances(first: Tensor, second: Tensor) -> Tensor:
    """From each row of one to each of the other, over any leading axes. ONNX has no `cdist`."""
    lengths = first.square().sum(-1)[..., None] + second.square().sum(-1)[..., None, :]
    return (lengths - (2 * first) @ second.transpose(-1, -2)).relu()


def nearest(points: Tensor, count: int, among: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The squared distances to each point's nearest others, and their positions. Exact."""
    others = points if among is None else among
    halves, size = others.square().sum(1) / 2, max(64, _BLOCK_VALUES // len(others))
    count = min(count, len(others) - (among is None))

    def search(start: int) -> Tensor:
        products = product(points[start : start + size], others, -halves)
        if among is None:
            products.diagonal(start).fill_(-torch.inf)
        return torch.stack([part.double() for part in products.topk(count)])

    closeness, positions = torch.cat(divided(search, range(0, len(points), size)), dim=1)
    lengths = points.square().sum(1, keepdim=True)
    return (lengths - 2 * closeness.float()).clamp(min=0), positions.long()


def local_whitening(points: Tensor, neighbours: Tensor) -> Tensor:
    """The matrix that shrinks the directions in which neighbours differ."""
    rows = torch.arange(0, len(points), max(1, len(points) // 5000), device=points.device)
    steps = (points[rows, None] - points[neighbours[rows]]).flatten(0, 1)
    variances, axes = torch.linalg.eigh((steps.T @ steps / len(steps)).double())
    return (axes / (variances.clamp(min=0) + _RIDGE * variances.sum() + 1e-12).sqrt()).float()


def identities(points: Tensor) -> Tensor:
    """A number for each point, which only its copies share."""
    direction = torch.arange(1, points.shape[1] + 1, device=points.device).double().sin()
    return (points.double() * direction).sum(1).unique(return_inverse=True)[1]


def anchors_near(points: Tensor, among: Tensor) -> Tensor:
    """Means of three different rows, which a saved model holds in place of the rows themselves.

    A few points get two each, so that the anchors can follow what the points can.
    """
    firsts = np.unique(identities(among).numpy(force=True), return_index=True)[1]
    among = among[torch.from_numpy(firsts)]
    positions = nearest(points, 5, among)[1]
    triples = positions[:, :3]
    if positions.shape[1] == 5 and len(points) < _FEW_POINTS:
        triples = torch.cat([triples, positions[:, [0, 3, 4]]])
    return among[triples.sort(1).values.unique(dim=0)].mean(1)
