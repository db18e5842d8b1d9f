"""Rows as points in which groups lie apart: for clusters, and for choosing what to label."""

import torch
from sklearn.cluster import KMeans
from torch import Tensor, nn
from torch.nn import functional

from layerwise.data.source import Source
from layerwise.data.spec import Spec
from layerwise.features.graph import NEIGHBOURS, Graph
from layerwise.features.projection import projection
from layerwise.training.inference import apply, by_recording
from layerwise.training.neighbours import local_whitening, nearest

MOST_POINTS = 40_000
_SPARE_MODES = 1.3  # A long cluster has slow modes of its own, beside the one that parts it off.
_CANDIDATES, _LLOYD_ROUNDS = 48, 8
_MOST_GUESSED_CLUSTERS = 20


def points_of(module: nn.Module | None, source: Source, spec: Spec, rows: Tensor) -> Tensor:
    """A point for each input, from the module's features or else from the encoded rows."""
    project = projection(module, source, spec, rows.device)
    return by_recording(apply(project, source, rows, spec), source.recordings)


def evened(points: Tensor) -> Tensor:
    """A table's rows, with its noisy directions shrunk and its far rows drawn in to a sphere."""
    if len(points) <= NEIGHBOURS:
        return points
    points = (points - points.mean(0)) @ local_whitening(points, nearest(points, NEIGHBOURS)[1])
    return functional.normalize(
        functional.pad(points, (0, 1), value=float(points.norm(dim=1).median()) / 2)
    )


def representatives(points: Tensor, count: int, weights: Tensor, known: Tensor) -> Tensor:
    """The points that best cover the others, by their weights, beside those that are `known`.

    That is k-means with the known points as fixed centres. Those that cover the most come first.
    """
    covered = _nearest(points, points[known])[0] if known.any() else None
    gaps = (
        torch.full_like(weights, 4 * float(points.var(0, correction=0).sum()))
        if covered is None
        else covered
    )
    chosen = []
    for _ in range(count):
        candidates = torch.multinomial(weights * gaps + 1e-30, _CANDIDATES, replacement=True)
        options = torch.cdist(points[candidates], points).square_().minimum(gaps)
        best = (options @ weights).argmin()
        chosen.append(candidates[best])
        gaps = options[best]
    centres = points[torch.stack(chosen)]
    for _ in range(_LLOYD_ROUNDS):
        gaps, owners = _nearest(points, centres)
        shares = weights if covered is None else weights * (gaps < covered)
        masses = shares.new_zeros(count).index_add_(0, owners, shares)[:, None]
        sums = torch.zeros_like(centres).index_add_(0, owners, points * shares[:, None])
        centres = torch.where(masses > 0, sums / masses, centres)
    taken, picks = known.clone(), []
    for centre in centres[masses[:, 0].argsort(descending=True, stable=True)]:
        picks.append((points - centre).square().sum(1).masked_fill(taken, torch.inf).argmin())
        taken[picks[-1]] = True
    return torch.stack(picks)


def clusters(points: Tensor, count: int | None) -> Tensor:
    """A number for each point, with 0 for the largest cluster."""
    points, copies = points.unique(dim=0, return_inverse=True)
    count = count and min(count, len(points))
    sample = torch.randperm(len(points), device=points.device)[:MOST_POINTS]
    found = _clusters(points[sample], count)
    if len(sample) < len(points):
        found = found[_nearest(points, points[sample])[1]]
    else:
        found = found[sample.argsort()]
    found = found[copies]
    return torch.bincount(found).argsort(descending=True, stable=True).argsort()[found]


def _clusters(points: Tensor, count: int | None) -> Tensor:
    most = count or _MOST_GUESSED_CLUSTERS
    if len(points) < 3 * NEIGHBOURS * (count or 2):  # Neighbours would reach into other clusters.
        return _k_means(points, count or min(2, len(points)))
    speeds, modes = Graph.of(points).slowest_modes(1 + int(_SPARE_MODES * most))
    count = count or 2 + int((speeds[1 : most + 1] + 0.01).log().diff().argmax())
    # Modes that are far quicker than the last one needed only cut clusters up.
    is_slow = speeds[: int(_SPARE_MODES * count)] <= 3 * speeds[count - 1] + 1e-4
    return _k_means(functional.normalize(modes[:, : int(is_slow.sum())]), count)


def _k_means(points: Tensor, count: int) -> Tensor:
    model = KMeans(count, n_init=5, random_state=int(torch.randint(2**31, ())))
    return torch.from_numpy(model.fit_predict(points.numpy(force=True))).long().to(points.device)


def _nearest(points: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """For each point, the squared distance to the nearest of the others, and which that is."""
    found = [
        torch.cdist(part, others).min(1) for part in points.split(max(1, 2**22 // len(others)))
    ]
    distances, places = map(torch.cat, zip(*found, strict=True))
    return distances.square(), places
