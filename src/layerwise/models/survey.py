"""A quick look at the data through fixed features, before the network is tuned."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from layerwise.layers.base import Layer, build
from layerwise.layers.kernel import Kernel, KernelModule
from layerwise.models import network as networks
from layerwise.models.budget import DEFAULT_WORK, work_left
from layerwise.models.evidence import harmless_changes
from layerwise.models.features import Projection, locally_whitened
from layerwise.models.graph import Graph
from layerwise.models.presets import Size, neocognitron
from layerwise.models.probe import Probe, ridge
from layerwise.models.problem import Problem
from layerwise.models.spreading import Opinion, second_opinion, spread
from layerwise.training.augment import augment
from layerwise.training.inference import apply
from layerwise.training.run import Run

_POOL_ROWS = {"table": 20_000, "image": 40_000}
_EVIDENCE_ROWS = 1000
_COPIED_ROWS = 2400
PROBE_ROWS = 4000
_GRAPH_VALUES = 2**22  # Rows times classes.


class FixedModel(NamedTuple):
    """Its scores are `module(images) @ weights`."""

    layers: list[Layer]
    module: nn.Sequential
    weights: Tensor
    opinion: Opinion


class Survey:
    """The pool is the capped sample of unlabelled rows that labels may spread to."""

    def __init__(
        self, problem: Problem, pretrained: nn.Module | None, has_pool: bool, run: Run
    ) -> None:
        self.problem, self.pretrained, self.run = problem, pretrained, run
        # Classes follow the images' graph much further than they do a table's.
        self.leak = 0.008 if problem.spec.space else 0.02
        self.thrift = min(1.0, work_left(run) / DEFAULT_WORK / 2) if run.timed else 1.0
        most = min(
            _POOL_ROWS["image" if problem.spec.space else "table"],
            _GRAPH_VALUES // problem.n_outputs,
        )
        self.pool = problem.unlabeled[
            run.rows(len(problem.unlabeled), max(300, int(most * self.thrift)) if has_pool else 0)
        ]

    @cached_property
    def _layers(self) -> list[Layer]:
        return neocognitron(Size(self.problem.spec))

    @cached_property
    def projection(self) -> Projection:
        """Through the user's pre-trained layers, or else a cheap competitive stack for images."""
        problem, module = self.problem, self.pretrained
        if module is None and problem.spec.space:
            module, specs = build(self._layers, problem.spec)
            networks.pretrain(
                self._layers, module.to(self.run.device), specs, problem.source, self.run, 0.1
            )
        return self._project(module)

    def harmless(self, problem: Problem, candidates: list[str]) -> list[str]:
        projection = self.projection
        with self.run.stage("test augmentations"):
            sample = _even_sample(problem, max(120, int(_EVIDENCE_ROWS * self.thrift)))
            return harmless_changes(problem.keeping(sample), projection, candidates)

    def probe(self, problem: Problem, fold: np.ndarray) -> Opinion:
        probe = Probe(
            self._features(self.projection, problem.labeled), problem.as_matrix(problem.labels)
        )
        held_out, pool = probe.out_of_fold(fold), probe.predict(self._pool_features)
        scale = 2 / (held_out.std(correction=0) + 1e-12) if problem.has_classes else 1.0
        return Opinion(held_out * scale, pool * scale)

    def own_model(self, problem: Problem, fold: np.ndarray, changes: list[str]) -> "FixedModel":
        """Kernel ridge regression on the fixed features of the images and of changed copies."""
        projection, count = self.projection, len(problem.labeled)
        copies = max(1, int(_COPIED_ROWS * self.thrift) // count) if changes else 1
        points = [self._features(projection, problem.labeled)] + [
            apply(
                lambda images: projection(augment(images, changes)),
                problem.source,
                problem.labeled,
                problem.spec,
            )
            for _ in range(copies - 1)
        ]
        layer = Kernel(rank=projection.axes.shape[1])
        kernel = KernelModule(len(projection.axes), layer.rank, layer.n_components).to(
            self.run.device
        )
        kernel.mean, kernel.axes = projection.mean, projection.axes
        targets = problem.as_matrix(problem.labels).repeat(copies, 1)
        weights, held_out = ridge(kernel.waves(torch.cat(points)), targets, np.tile(fold, copies))
        scale = 2 / (held_out.std(correction=0) + 1e-12) if problem.has_classes else 1.0
        pool = torch.cat([kernel.waves(part) @ weights for part in self._pool_features.split(4096)])
        assert isinstance(projection.module, nn.Sequential)
        module = nn.Sequential(*projection.module, kernel)
        return FixedModel(
            [*self._layers, layer],
            module,
            scale * weights,
            Opinion(scale * held_out[:count], scale * pool),
        )

    def consult_graph(self, first: Opinion, problem: Problem, fold: np.ndarray) -> Opinion | None:
        return second_opinion(first, self._graphs(problem), problem, fold)

    def spread_again(self, tuned: nn.Module, problem: Problem) -> Tensor:
        """Scores for the pool, from the tuned features joined to the fixed ones.

        Alone, tuned features would echo the mistakes that they were trained on.
        """
        learned = self._features(self._project(tuned), torch.cat([problem.labeled, self.pool]))
        graph = Graph(torch.cat([learned, self._points(problem)], dim=1), self.leak)
        return spread(graph, problem)[len(problem.labeled) :]

    def _graphs(self, problem: Problem) -> list[Graph]:
        points = self._points(problem)
        graph = Graph(points, self.leak)
        return (
            [graph]
            if self.projection.module
            else [graph, Graph(locally_whitened(points, graph.neighbours), self.leak)]
        )

    @cached_property
    def _pool_features(self) -> Tensor:
        return self._features(self.projection, self.pool)

    def _points(self, problem: Problem) -> Tensor:
        return torch.cat([self._features(self.projection, problem.labeled), self._pool_features])

    def _project(self, module: nn.Module | None) -> Projection:
        rows = torch.cat([self.problem.labeled, self.problem.unlabeled])
        return Projection(module, self.problem.source, self.problem.spec, rows, self.thrift)

    def _features(self, projection: Projection, rows: Tensor) -> Tensor:
        return apply(projection, self.problem.source, rows, self.problem.spec)


def _even_sample(problem: Problem, count: int) -> np.ndarray:
    """Positions of `count` labelled rows, as evenly from the classes as they allow."""
    order = torch.randperm(len(problem.labels)).numpy()
    if not problem.has_classes:
        return order[:count]
    labels = problem.labels.cpu().numpy()[order]
    rank = np.empty(len(order), int)
    by_class = np.argsort(labels, kind="stable")
    rank[by_class] = np.arange(len(order)) - np.searchsorted(labels[by_class], labels[by_class])
    return order[np.argsort(rank, kind="stable")[:count]]
