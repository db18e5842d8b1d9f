"""A quick look at the data through fixed features, before the network is tuned."""

from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from layerwise.fitting.evidence import harmless_changes
from layerwise.fitting.problem import Problem
from layerwise.fitting.spreading import Opinion, second_opinion, spread
from layerwise.geometry.features import Projection, locally_whitened
from layerwise.geometry.graph import Graph
from layerwise.geometry.probe import Probe
from layerwise.layers.base import Layer, build
from layerwise.stacking import network as networks
from layerwise.stacking.presets import Size, fixed_features
from layerwise.training.budget import DEFAULT_WORK, work_left
from layerwise.training.run import Run

_EVIDENCE_ROWS, _EVIDENCE_STEPS = 1000, 100_000
_TUNED_LEAK = 0.001  # Tuned classes are well apart, and far reach outvotes an odd label.
_POOL_STEPS = 1_000_000
PROBE_ROWS = 4000
_GRAPH_VALUES = 2**22  # Rows times classes.


class Survey:
    """The pool is the capped sample of unlabelled rows that labels may spread to."""

    def __init__(
        self, problem: Problem, pretrained: nn.Module | None, has_pool: bool, run: Run
    ) -> None:
        self.problem, self.pretrained, self.run = problem, pretrained, run
        # Classes follow the images' graph much further than they do a table's.
        self.leak = 0.008 if problem.is_perceptual else 0.02
        # Under a short time limit, every sample shrinks by this factor.
        self.thrift = min(1.0, work_left(run) / DEFAULT_WORK / 2) if run.timed else 1.0
        most = min(40_000 if problem.is_spatial else 20_000, _GRAPH_VALUES // problem.n_outputs)
        if problem.spec.is_sequence:
            most = min(most, _POOL_STEPS // problem.spec.shape[1])
        size = max(300, int(most * self.thrift)) if has_pool else 0
        self.pool = problem.unlabeled[run.rows(len(problem.unlabeled), size)]

    @cached_property
    def layers(self) -> list[Layer]:
        return fixed_features(Size(self.problem.spec))

    @cached_property
    def module(self) -> nn.Module | None:
        """Cheap layers of its own for images, volumes and sequences; for a table, none."""
        problem, run = self.problem, self.run
        if not problem.is_spatial:
            return None
        module, specs = build(self.layers, problem.spec)
        networks.pretrain(self.layers, module.to(run.device), specs, problem.source, run, 0.1)
        return module

    @cached_property
    def projection(self) -> Projection:
        """Through the user's pre-trained layers, unless its own tell the labels apart better.

        A graph of poor features would agree with their probe, and teach the network its mistakes.
        """
        modules = [module for module in (self.pretrained, self.module) if module is not None]
        if len(modules) < 2:
            return self._project(next(iter(modules), None))
        sample = self.problem.keeping(_even_sample(self.problem, self._evidence_rows))
        fold, targets = np.arange(len(sample.labels)) % 4, sample.as_matrix(sample.labels)

        def error(projection: Projection) -> float:
            scores = Probe(sample.apply(projection), targets).out_of_fold(fold)
            return float((scores + targets.mean(0) - targets).square().sum())

        return min(map(self._project, modules), key=error)

    @property
    def _evidence_rows(self) -> int:
        spec = self.problem.spec
        most = _EVIDENCE_STEPS // spec.shape[1] if spec.is_sequence else _EVIDENCE_ROWS
        return max(120, int(min(most, _EVIDENCE_ROWS) * self.thrift))

    def harmless(self, problem: Problem, candidates: list[str]) -> list[str]:
        features_of = cast(nn.Module, self.module) if problem.spec.is_sequence else self.projection
        with self.run.stage("test augmentations"):
            sample = _even_sample(problem, self._evidence_rows)
            return harmless_changes(problem.keeping(sample), features_of, candidates)

    def probe(self, problem: Problem, fold: np.ndarray) -> Opinion:
        probe = Probe(problem.apply(self.projection), problem.as_matrix(problem.labels))
        held_out, pool = probe.out_of_fold(fold), probe.predict(self.pool_features)
        scale = problem.score_scale(held_out)
        return Opinion(held_out * scale, pool * scale)

    def consult_graph(self, first: Opinion, problem: Problem, fold: np.ndarray) -> Opinion | None:
        return second_opinion(first, self._graphs(problem), problem, fold)

    def smoothed(self, teacher: Opinion) -> Opinion:
        """Its classes for the pool, through a linear model that cannot follow stray mistakes."""
        if not self.problem.has_classes:
            return teacher
        points, classes = self.pool_features, self.problem.as_matrix(teacher.pool.argmax(1))
        gram = points.T @ points + torch.eye(points.shape[1], device=points.device)
        scores = points @ torch.linalg.solve(
            gram, points.T @ (classes - classes.mean(0))
        ) + classes.mean(0)
        return Opinion(teacher.held_out, 10 * scores - self.problem.offset)

    def spread_again(self, tuned: nn.Module, problem: Problem) -> Tensor:
        """Scores for the pool, from the tuned features joined to the fixed ones.

        Alone, tuned features would echo the mistakes that they were trained on.
        """
        learned = problem.apply(self._project(tuned), torch.cat([problem.labeled, self.pool]))
        graph = Graph(torch.cat([learned, self.points(problem)], dim=1), _TUNED_LEAK)
        return spread(graph, problem)[len(problem.labeled) :]

    def _graphs(self, problem: Problem) -> list[Graph]:
        points = self.points(problem)
        graph = Graph(points, self.leak)
        if self.projection.module:
            return [graph]
        return [graph, Graph(locally_whitened(points, graph.neighbours), self.leak)]

    @cached_property
    def pool_features(self) -> Tensor:
        return self.problem.apply(self.projection, self.pool)

    def points(self, problem: Problem) -> Tensor:
        return torch.cat([problem.apply(self.projection), self.pool_features])

    def _project(self, module: nn.Module | None) -> Projection:
        rows = torch.cat([self.problem.labeled, self.problem.unlabeled])
        return Projection(module, self.problem.source, self.problem.spec, rows, self.thrift)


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
