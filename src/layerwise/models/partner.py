"""A kernel model of the fixed features, which votes with a network that had few labels."""

from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from layerwise.layers.base import Layer
from layerwise.layers.kernel import Beside, Branches, Kernel, KernelModule
from layerwise.models.blend import Judge
from layerwise.models.network import Output, output_of
from layerwise.models.probe import ridge
from layerwise.models.problem import Problem
from layerwise.models.spreading import Opinion
from layerwise.models.survey import Survey
from layerwise.training.augment import augment

_COPIED_ROWS = 2400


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
        projection, count = survey.projection, len(problem.labeled)
        copies = max(1, int(_COPIED_ROWS * survey.thrift) // count) if changes else 1
        points = [problem.apply(projection)]
        for _ in range(copies - 1):
            points.append(problem.apply(lambda images: projection(augment(images, changes))))
        layer = Kernel(rank=projection.axes.shape[1])
        kernel = KernelModule(len(projection.axes), layer.rank, layer.n_components)
        kernel.to(problem.offset.device)
        kernel.mean, kernel.axes = projection.mean, projection.axes
        targets = problem.as_matrix(problem.labels).repeat(copies, 1)
        weights, held_out = ridge(kernel.waves(torch.cat(points)), targets, np.tile(fold, copies))
        pool = torch.cat(
            [kernel.waves(part) @ weights for part in survey.pool_features.split(4096)]
        )
        scale = problem.score_scale(held_out)
        scale *= Judge(problem).calibrate(scale * held_out[:count])[0]
        module = nn.Sequential(*cast(nn.Sequential, projection.module), kernel)
        opinion = Opinion(scale * held_out[:count], scale * pool)
        return cls([*survey.layers, layer], module, scale * weights, opinion)

    def joined_to(
        self, layers: list[Layer], network: nn.Sequential, offset: Tensor
    ) -> tuple[list[Layer], nn.Sequential]:
        """One network whose outputs are the mean of the two."""
        own = output_of(network)
        output = Output(own.in_features + len(self.weights), own.out_features)
        output.weight.data = torch.cat([own.weight.data, self.weights.T], dim=1)
        output.bias = own.bias
        output.rescale(0.5, offset)
        both = nn.Sequential(Branches([network[:-1], self.module]), output)
        return [Beside([layers, self.layers])], both
