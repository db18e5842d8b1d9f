"""The distribution of a row given a layer's outputs, by the type of each column."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from layerwise.data.source import Batch
from layerwise.data.spec import Spec
from layerwise.training.noise import coin_flips, one_of

LEAST_VARIANCE = 1e-3


class Visible(nn.Module):
    """Reads outputs as a mean for real columns, and as logits for binary and categorical ones."""

    real: Tensor
    binary: Tensor
    grey: Tensor  # Binary units whose data is not only 0 and 1.

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.categories = spec.categories()
        real, binary, blocks = spec.mask("real"), spec.mask("binary"), spec.flat().blocks
        levels = np.repeat([block.levels for block in blocks], [block.size for block in blocks])
        grey = binary & ~np.isin(levels, (1, 2))
        self.all_binary, self.has_real = bool(binary.all()), bool(real.any())
        self.all_grey, self.has_grey = bool(grey.all()), bool(grey.any())
        for name, mask in {"real": real, "binary": binary, "grey": grey}.items():
            self.register_buffer(name, torch.from_numpy(mask), persistent=False)

    def loss(self, outputs: Tensor, batch: Batch, log_variance: Tensor | None = None) -> Tensor:
        """Each row's negative log-likelihood, up to a constant if no variance is given."""
        outputs, values = outputs.float().flatten(1), batch.values.flatten(1)
        losses = functional.binary_cross_entropy_with_logits(outputs, values, reduction="none")
        if not self.all_binary:
            squares = (outputs - values).square()
            if log_variance is not None:
                squares = squares * (-log_variance).exp() + (log_variance + math.log(2 * math.pi))
            losses = torch.where(self.binary, losses, squares / 2)
            for span in self.categories:
                losses[:, span] = -values[:, span] * outputs[:, span].log_softmax(1)
        if batch.blanks is not None:
            losses = losses.masked_fill(batch.blanks.flatten(1), 0)
        return losses.sum(1)

    def mean(self, outputs: Tensor) -> Tensor:
        means = outputs.sigmoid()
        if not self.all_binary:
            means = torch.where(self.real, outputs, means)
            for span in self.categories:
                means[:, span] = outputs[:, span].softmax(1)
        return means

    def sample(self, outputs: Tensor, log_variance: Tensor) -> Tensor:
        values = coin_flips(outputs.sigmoid())
        if self.has_real:
            noise = torch.randn_like(outputs) * (log_variance / 2).exp()
            values = torch.where(self.real, outputs + noise, values)
        for span in self.categories:
            values[:, span] = one_of(outputs[:, span])
        return values

    def draw(self, outputs: Tensor, log_variance: Tensor) -> Tensor:
        """A sample that looks like the data: a grey level is its unit's probability."""
        if self.all_grey:
            return outputs.sigmoid()
        values = self.sample(outputs, log_variance)
        return torch.where(self.grey, outputs.sigmoid(), values) if self.has_grey else values

    def floor_variance(self, log_variance: Tensor) -> None:
        """A column with few values would otherwise have its variance shrink without end."""
        if self.has_real:
            log_variance.data.clamp_(min=math.log(LEAST_VARIANCE))
