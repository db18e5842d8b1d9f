"""Stage 2: spreading the labels to the unlabelled rows, if held-out labels say that it helps."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from layerwise.fitting.blend import Judge
from layerwise.fitting.problem import Problem
from layerwise.geometry.graph import Graph

# The gain in held-out log-likelihood, in nats and in nats a label, that a table's graph must bring.
_CONVINCING, _CONVINCING_PER_LABEL = 2.0, 0.02
_DOUBT = 0.1


class Opinion(NamedTuple):
    """Scores around zero: cross-validated for the labelled rows, from all labels for the pool."""

    held_out: Tensor
    pool: Tensor


def spread(graph: Graph, problem: Problem, known: np.ndarray | None = None) -> Tensor:
    """Scores for every point of a graph whose first points are the labelled rows."""
    points = torch.arange(len(problem.labels), device=problem.labels.device)
    points = points if known is None else points[known]
    sources = problem.as_matrix(problem.labels[points])
    if problem.has_classes:  # Each class sends the same in all, however many labels it has.
        sources = sources / sources.sum(0).clamp(min=1)
        strength = sources.sum(1, keepdim=True)
        sources = sources - strength / problem.n_outputs
    else:
        sources, strength = sources - sources.mean(), torch.ones_like(sources)
    scores, reach = graph.spread(points, torch.cat([sources, strength], 1)).tensor_split([-1], 1)
    # Labels thin out in a large cluster; dividing by their reach keeps it from seeming unsure.
    scores = scores / (reach.clamp(min=0) + 1e-3 * reach.mean())
    typical = scores[len(problem.labels) :].std(correction=0) + 1e-20
    return scores * ((2.0 if problem.has_classes else 0.7) / typical)


def graph_opinion(graph: Graph, problem: Problem, fold: np.ndarray) -> Opinion:
    count = len(problem.labels)
    scores = spread(graph, problem)
    held_out = torch.zeros_like(scores[:count])
    for held in (fold == number for number in np.unique(fold)):
        if not held.all():
            held_out[held] = spread(graph, problem, ~held)[:count][held]
    return Opinion(held_out, scores[count:])


def second_opinion(
    first: Opinion, graphs: list[Graph], problem: Problem, fold: np.ndarray
) -> Opinion | None:
    """The first opinion mixed with the best graph's, or `None` if no graph earns its place.

    Images that look alike nearly always are alike, so their graph need only be as good as the first
    opinion. A table's distances are often meaningless, so its graph must be clearly useful.
    """
    judge = Judge(problem)
    if problem.has_classes:
        first = Opinion(*(_humbled(scores, problem) for scores in first))
    opinions = [graph_opinion(graph, problem, fold) for graph in graphs]
    second = min(opinions, key=lambda opinion: judge.calibrate(opinion.held_out)[1])
    mix = judge.mix(first.held_out, second.held_out)
    mixed = Opinion(*(mix.first * a + mix.second * b for a, b in zip(first, second, strict=True)))
    if problem.is_perceptual:
        if mix.share > 0.6:  # A clearly better graph is steadier without the noise of a fitted mix.
            mixed = Opinion(mixed.held_out, second.pool)
        return mixed if mix.share > 0.45 else None
    gain = judge.calibrate(first.held_out)[1] - mix.surprise
    # Squared errors have heavy tails, so chance gains are larger in regression.
    needed = (_CONVINCING + _CONVINCING_PER_LABEL * len(fold)) * (1 if problem.has_classes else 2)
    return mixed if gain > needed else None


def _humbled(scores: Tensor, problem: Problem) -> Tensor:
    """Far from the labels a model can be sure and wrong, so no class is ruled out entirely."""
    prior = problem.offset.exp()
    return torch.lerp((scores + problem.offset).softmax(1), prior, _DOUBT).log() - problem.offset
