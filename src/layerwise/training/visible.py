"""How likely a row is under a layer's reconstruction, by the type of each column."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from layerwise.data.source import Batch
from layerwise.data.spec import Spec


class Visible(nn.Module):
    """Reads outputs as a mean for real columns, and as logits for binary and categorical ones."""

    real: Tensor
    binary: Tensor

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.categories = spec.categories()
        self.all_binary = bool(spec.mask("binary").all())
        self.register_buffer("real", torch.from_numpy(spec.mask("real")), persistent=False)
        self.register_buffer("binary", torch.from_numpy(spec.mask("binary")), persistent=False)

    def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Each row's negative log-likelihood up to a constant. Blanks cost nothing."""
        outputs, values = outputs.float(), batch.values.flatten(1)
        losses = functional.binary_cross_entropy_with_logits(outputs, values, reduction="none")
        if not self.all_binary:
            losses = torch.where(self.binary, losses, (outputs - values).square() / 2)
            for span in self.categories:
                losses[:, span] = -values[:, span] * outputs[:, span].log_softmax(1)
        return (losses if batch.blanks is None else losses.masked_fill(batch.blanks, 0)).sum(1)

    def mean(self, outputs: Tensor) -> Tensor:
        means = outputs.sigmoid()
        if not self.all_binary:
            means = torch.where(self.real, outputs, means)
            for span in self.categories:
                means[:, span] = outputs[:, span].softmax(1)
        return means
