"""A Gaussian process's covariance, a kernel plus a linear term, and the prior over it."""

from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from layerwise.data.spec import Spec
from layerwise.layers.posterior_mean import Kernel, correlations, measured

INTERCEPT, JITTER = 0.3, 1e-3  # Variances: of the constant term, and the least of the noise.
_STRENGTHS = (1.5, 2.0, 0.3, 1.0)  # Of the priors on scales, slopes, overall sizes and the mixing.
_LEVEL_GAIN = 1.4  # Two levels are then as far apart as two typical values of a number.


class Covariance(NamedTuple):
    """Of one process, or of a batch of them."""

    metric: Tensor
    slopes: Tensor  # The prior variance of each feature's linear effect.
    amplitude: Tensor
    noise: Tensor

    def between(self, first: Tensor, second: Tensor, kernel: Kernel) -> Tensor:
        points = measured(first, self.metric), measured(second, self.metric)
        linear = (first * self.slopes) @ second.mT + INTERCEPT
        return torch.addcmul(linear, self.amplitude, correlations(*points, kernel))

    def factor(self, rows: Tensor, kernel: Kernel) -> tuple[Tensor, Tensor]:
        """The covariance of the labels at these rows, and its Cholesky factor."""
        noise = self.noise * torch.eye(rows.shape[-2], device=rows.device)
        matrix = self.between(rows, rows, kernel) + noise
        factor, failures = torch.linalg.cholesky_ex(matrix.detach())
        if failures.any():  # Float32 has run out, on large values with little noise.
            factor = torch.linalg.cholesky(matrix.detach() + 30 * noise.detach())
        return matrix, factor


class Prior:
    """From a vector of log hyperparameters, whose prior has its mode at zero, to a covariance."""

    def __init__(self, spec: Spec, features: Tensor, mixes: bool) -> None:
        # All the features that come from one column share its name, and so its scale.
        owners = torch.tensor(pd.factorize(pd.Series([b.name for b in spec.blocks]))[0])
        sizes = torch.tensor([block.size for block in spec.blocks])
        self.owners = owners.repeat_interleave(sizes).to(features.device)
        columns, self.mixes = int(owners.max()) + 1, mixes
        self.sizes = [columns, columns, 4, spec.size**2 * mixes]
        spreads = features.new_zeros(int(owners.numel()))
        blocks = torch.arange(len(sizes)).repeat_interleave(sizes).to(features.device)
        spreads.index_add_(0, blocks, features.var(0, correction=0))
        is_real = torch.tensor([b.unit == "real" for b in spec.blocks], device=features.device)
        gains = torch.where(is_real, (spreads + 1e-3).rsqrt(), _LEVEL_GAIN)[blocks]
        shared = torch.bincount(owners)[owners].to(features.device)[blocks]
        self.unit = gains / (columns * shared).sqrt()

    def covariance(self, logs: Tensor) -> Covariance:
        scales, slopes, overall, mixing = logs[:, None].split(self.sizes, 2)
        length, linear, amplitude, noise = overall.split(1, 2)
        metric = (scales + length).exp()[..., self.owners] * self.unit
        if self.mixes:
            identity = torch.eye(count := len(self.unit), device=logs.device)
            metric = metric.mT * (identity + mixing.view(-1, count, count) / count**0.5)
        effects = (scales + slopes + linear - 1).exp()[..., self.owners] * self.unit
        return Covariance(
            metric, effects.square(), (2 * amplitude).exp(), (2 * noise - 1.5).exp() + JITTER
        )

    def penalty(self, logs: Tensor) -> Tensor:
        """Laplace on the columns' scales, so that only those with evidence move; else Gaussian."""
        groups = logs.split(self.sizes, 1)
        terms = [(g.square() + 0.05).sqrt() for g in groups[:2]] + [g.square() for g in groups[2:]]
        return torch.stack(
            [s * term.sum() for s, term in zip(_STRENGTHS, terms, strict=True)]
        ).sum()
