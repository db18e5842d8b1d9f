"""The distribution of a row given a layer's outputs, by the type of each column."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from layerwise.data.source import Batch
from layerwise.data.spec import Spec
from layerwise.ops.categories import Categories
from layerwise.ops.noise import coin_flips, drawn

_SUREST = 1e-6


class Visible(nn.Module):
    """Reads outputs as a mean for real columns, and as logits for binary and categorical ones."""

    real: Tensor
    binary: Tensor
    grey: Tensor  # Binary units whose data is not only 0 and 1.

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.categories = Categories(spec)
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
        if (categories := self.categories).count:
            chosen = values[:, categories.positions] * categories.log_softmax(outputs)
            losses = categories.into(losses, -chosen)
        return _total(losses, batch)

    def error(self, means: Tensor, batch: Batch) -> Tensor:
        """`loss` from the means, less the least that it could be."""
        with torch.autocast(means.device.type, enabled=False):
            means, values = means.float().flatten(1), batch.values.flatten(1)
            p, q = values.clamp(0, 1), means.clamp(_SUREST, 1 - _SUREST)
            errors = p * (p.clamp(min=_SUREST) / q).log()
            off = (1 - p) * ((1 - p).clamp(min=_SUREST) / (1 - q)).log()
            errors = errors + (off if self.all_binary else off * self.binary)
            if self.has_real:
                errors = torch.where(self.real, (means - values).square() / 2, errors)
            return _total(errors, batch)

    def outputs_for(self, values: Tensor) -> Tensor:
        """The one row of outputs that fits all these rows best."""
        rate = (values.sum(0) + 0.5) / (len(values) + 1)
        logits = torch.where(self.binary, rate.logit(), rate.log())
        return torch.where(self.real, values.mean(0), logits)

    def mean(self, outputs: Tensor) -> Tensor:
        means = outputs.sigmoid()
        if not self.all_binary:
            means = torch.where(self.real, outputs, means)
        if self.categories.count:
            means = self.categories.into(means, self.categories.log_softmax(outputs).exp())
        return means

    def sample(self, outputs: Tensor, log_variance: Tensor) -> Tensor:
        values = coin_flips(outputs.sigmoid())
        if self.has_real:
            noise = drawn(torch.randn_like, outputs) * (log_variance / 2).exp()
            values = torch.where(self.real, outputs + noise, values)
        if self.categories.count:
            values = self.categories.into(values, self.categories.sample(outputs))
        return values

    def draw(self, outputs: Tensor, log_variance: Tensor) -> Tensor:
        """A sample that looks like the data: a grey level is its unit's probability."""
        if self.all_grey:
            return outputs.sigmoid()
        values = self.sample(outputs, log_variance)
        return torch.where(self.grey, outputs.sigmoid(), values) if self.has_grey else values


def _total(cells: Tensor, batch: Batch) -> Tensor:
    """Blanks cost nothing."""
    return (cells if batch.blanks is None else cells.masked_fill(batch.blanks.flatten(1), 0)).sum(1)
