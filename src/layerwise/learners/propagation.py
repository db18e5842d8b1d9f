"""Label propagation over the neighbour graph, distilled into prototypes that need no graph."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from layerwise.features.graph import Graph
from layerwise.layers.prototypes import Prototypes, SoftNeighbours
from layerwise.learners.base import PRODUCTS_A_SECOND, Ensemble, Learner, Member
from layerwise.learners.calibration import accuracy_of
from layerwise.learners.task import Task
from layerwise.training.budget import sample_share
from layerwise.training.neighbours import identities
from layerwise.training.run import Run

_ANCHORS = 4000
_USUAL_CUT = 0.02
_VOTES, _VOTE_LEAK = 2, 0.03
_MOST_VALUES = 2**22  # Rows times classes.


@dataclass(frozen=True, kw_only=True)
class Propagation(Learner):
    leak: float = 0.02  # The share of a label's influence that is lost at each step.

    def cost(self, task: Task) -> float:
        nodes = min(len(task.source), 5000)  # A short time limit shrinks the sample to about this.
        work = nodes * (len(task.folds) + 1) * task.n_outputs * 3000
        return 0.02 + self.view_cost(task, nodes) + work / PRODUCTS_A_SECOND

    def fit(self, task: Task, so_far: Ensemble | None, run: Run) -> list[Member]:
        if len(task.dataset.sample(run)) * task.n_outputs > _MOST_VALUES:
            return []
        graph, rows, points = task.dataset.graph(self.view, task.labeled, run)
        fits = [train for train, _ in task.folds] + [task.training()]
        scores = propagate(graph, rows, task, fits, self.leak)
        seeds = run.rows(len(rows), max(300, int(_ANCHORS * sample_share(run))))
        if not len(triples := _triples(seeds, graph, points)):
            return []
        anchors, spacing = points[triples].mean(1), graph.distances[:, 0].mean() + 1e-9
        modules = [SoftNeighbours(anchors, own[triples].mean(1), spacing) for own in scores]
        parts = [
            (held, module(task.features(self.view, held, run)))
            for (_, held), module in zip(task.folds, modules, strict=False)
        ]
        head = [(Prototypes(task.n_outputs, len(anchors)), modules[-1])]
        member = self.member(task, run, head, task.held_out(parts))
        if (
            so_far
            and task.target.is_categorical
            and accuracy_of(member.held_out, task) >= so_far.accuracy
        ):
            # Classes that the graph parts with hardly an edge cut are clusters, which a few labels
            # cannot show.
            merit = 1 + _USUAL_CUT / (_cut(graph, scores[-1].argmax(1)) + _USUAL_CUT / 30)
            member = dataclasses.replace(
                member, learner=dataclasses.replace(self, prior=self.prior * merit)
            )
        return [dataclasses.replace(member, pool=scores[-1][places_of(task.pool(run), rows)])]


def _triples(seeds: Tensor, graph: Graph, points: Tensor) -> Tensor:
    """Each seed with its two nearest other points. A mean of copies would be a training row."""
    nodes = torch.cat([seeds[:, None], graph.neighbours[seeds]], 1)
    own = identities(points)[nodes]
    is_new = ~(own[:, :, None] == own[:, None]).tril(-1).any(2)
    is_taken = is_new & (is_new.cumsum(1) <= 3) & (is_new.sum(1, keepdim=True) >= 3)
    return nodes[is_taken].view(-1, 3).sort(1).values.unique(dim=0)


def _cut(graph: Graph, classes: Tensor) -> float:
    """The share of the edges that join different classes, over what chance would give."""
    shares = torch.bincount(classes) / len(classes)
    crossing = (classes[graph.neighbours] != classes[:, None]).float().mean()
    return float((crossing + 1e-6) / (1 - shares.square().sum() + 1e-6))


def propagate(
    graph: Graph, rows: Tensor, task: Task, fits: Sequence[Tensor], leak: float
) -> list[Tensor]:
    """For each set of positions, their labels' scores at every node. `rows` are the nodes'."""
    columns = []
    for known in fits:
        own = task.offset.new_zeros(len(task.labels), task.n_outputs + 1)
        columns.append(own.index_copy_(0, known, _sources(task.labels[known], task)))
    places = places_of(task.labeled, rows)
    solved = [graph.spread(places, part, leak) for part in torch.cat(columns, 1).split(64, 1)]
    return [_scores(own, task) for own in torch.cat(solved, 1).split(task.n_outputs + 1, 1)]


def by_majority(graph: Graph, rows: Tensor, task: Task, scores: Tensor) -> Tensor:
    """With every node's class spread in turn, a cluster outvotes an odd label that took part of it.

    That is the MBO scheme (Merriman, Bence and Osher). On an inaccurate graph it spreads mistakes.
    """
    nodes, places = torch.arange(len(rows), device=rows.device), places_of(task.labeled, rows)
    for _ in range(_VOTES):
        classes = scores.argmax(1).index_copy_(0, places, task.labels)
        scores = _scores(graph.spread(nodes, _sources(classes, task), _VOTE_LEAK), task)
    return scores


def _sources(labels: Tensor, task: Task) -> Tensor:
    """What each label sends, and in a last column how strongly."""
    sources = task.target.as_matrix(labels)
    if not task.target.is_categorical:
        return torch.cat([sources - sources.mean(), torch.ones_like(sources)], 1)
    sources = sources / sources.sum(0).clamp(min=1)  # Each class sends the same in all.
    strength = sources.sum(1, keepdim=True)
    return torch.cat([sources - strength / task.n_outputs, strength], 1)


def _scores(solution: Tensor, task: Task) -> Tensor:
    """Labels thin out in a large cluster; dividing by their reach keeps it from seeming unsure."""
    scores, reach = solution[:, :-1], solution[:, -1:]
    scores = scores / (reach.clamp(min=0) + 1e-3 * reach.mean())
    return scores * task.target.output_scale(scores)


def places_of(rows: Tensor, among: Tensor) -> Tensor:
    ordered, order = among.sort()
    return order[torch.searchsorted(ordered, rows)]
