"""Softmax and sampling for all the categorical columns of a row at once."""

import torch
from torch import Tensor, nn

from layerwise.data.spec import Spec
from layerwise.ops.noise import drawn


class Categories(nn.Module):
    """Its methods take whole rows of logits, and give values for the `positions` alone."""

    positions: Tensor
    column: Tensor  # Of each of those positions.
    first: Tensor  # Where each column starts and ends among them.
    last: Tensor

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        sizes = torch.tensor(
            [span.stop - span.start for span in spec.categories()], dtype=torch.int64
        )
        self.count = len(sizes)
        buffers = {
            "positions": torch.from_numpy(spec.mask("categorical")).nonzero()[:, 0],
            "column": torch.arange(self.count).repeat_interleave(sizes),
            "first": sizes.cumsum(0) - sizes,
            "last": sizes.cumsum(0) - 1,
        }
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor, persistent=False)

    def log_softmax(self, outputs: Tensor) -> Tensor:
        logits = outputs.index_select(1, self.positions)
        column, blank = self.column.expand_as(logits), logits.new_zeros(len(logits), self.count)
        peaks = blank.scatter_reduce(1, column, logits.detach(), "amax", include_self=False)
        logits = logits - peaks.gather(1, column)
        return logits - blank.scatter_add(1, column, logits.exp()).log().gather(1, column)

    def sample(self, outputs: Tensor) -> Tensor:
        """One-hot. In the running sum of the probabilities, column `c` spans `c` to `c + 1`."""
        sums = self.log_softmax(outputs).exp().cumsum(1)
        draws = drawn(torch.rand_like, sums[:, : self.count]) + self.column[self.first]
        chosen = torch.searchsorted(sums, draws).clamp(self.first, self.last)
        return torch.zeros_like(sums).scatter_(1, chosen, 1)

    def into(self, rows: Tensor, values: Tensor) -> Tensor:
        return rows.index_copy(1, self.positions, values)
