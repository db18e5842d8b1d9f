"""A kernel model of the fixed features, which votes with a network that had few labels."""

from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from layerwise.fitting.blend import Judge
from layerwise.fitting.problem import Problem
from layerwise.fitting.spreading import Opinion
from layerwise.fitting.survey import Survey
from layerwise.fitting.voting import summed
from layerwise.geometry.probe import ridge
from layerwise.layers.base import Layer
from layerwise.layers.kernel import Kernel, KernelModule
from layerwise.stacking.network import Output
from layerwise.training.augment import augment

_COPIED_ROWS = 2400
_GAINS = (1.0, 3.0)


@dataclass(frozen=True)
class Partner:
    """Its calibrated scores are `module(images) @ weights`."""

    layers: list[Layer]
    module: nn.Sequential
    weights: Tensor
    opinion: Opinion

    @classmethod
    def learn(
        cls, survey: Survey, problem: Problem, fold: np.ndarray, changes: list[str]
    ) -> "Partner":
        """By ridge regression on the labelled images and on changed copies of them."""
        if problem.spec.is_sequence:
            return cls._linear(survey, problem, fold)
        projection, count = survey.projection, len(problem.labeled)
        copies = max(1, int(_COPIED_ROWS * survey.thrift) // count) if changes else 1
        points = [problem.apply(projection)]
        for _ in range(copies - 1):
            points.append(
                problem.apply(lambda images: projection(augment(images, changes, problem.spec)))
            )
        layer = Kernel(rank=projection.axes.shape[1])
        kernel = KernelModule(len(projection.axes), layer.rank, layer.n_components)
        kernel.to(problem.offset.device)
        kernel.mean, kernel.axes = projection.mean, projection.axes
        targets = problem.as_matrix(problem.labels).repeat(copies, 1)
        weights, held_out = ridge(kernel.waves(torch.cat(points)), targets, np.tile(fold, copies))
        pool = torch.cat(
            [kernel.waves(part) @ weights for part in survey.pool_features.split(4096)]
        )
        scale = _calibrating_factor(held_out[:count], problem)
        module = nn.Sequential(*cast(nn.Sequential, projection.module), kernel)
        opinion = Opinion(scale * held_out[:count], scale * pool)
        return cls([*survey.layers, layer], module, scale * weights, opinion)

    @classmethod
    def _linear(cls, survey: Survey, problem: Problem, fold: np.ndarray) -> "Partner":
        """Motifs are so many that a linear model of them is the best, at the right penalty."""
        module = cast(nn.Sequential, survey.module)
        features, targets = problem.apply(module), problem.as_matrix(problem.labels)
        fits = [(gain, *ridge(gain * features, targets, fold)) for gain in _GAINS]
        gain, weights, held_out = min(
            fits, key=lambda fit: float((fit[2] + targets.mean(0) - targets).square().sum())
        )
        scale = _calibrating_factor(held_out, problem)
        weights = scale * gain * weights
        pool = held_out[:0]
        if len(survey.pool):
            pool = problem.apply(lambda values: module(values) @ weights, survey.pool)
        return cls(survey.layers, module, weights, Opinion(scale * held_out, pool))

    def joined_to(
        self, layers: list[Layer], network: nn.Sequential, offset: Tensor
    ) -> tuple[list[Layer], nn.Sequential]:
        """One network whose outputs are the mean of the two."""
        output = Output(*self.weights.shape)
        output.weight.data, output.bias.data = self.weights.T, offset
        own = self.layers, nn.Sequential(*self.module, output)
        return summed([(layers, network), own], (0.5, 0.5), offset)


def _calibrating_factor(held_out: Tensor, problem: Problem) -> float:
    scale = problem.score_scale(held_out)
    return scale * Judge(problem).calibrate(scale * held_out)[0]
