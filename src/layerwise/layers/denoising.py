"""Learning to rebuild corrupted rows, for dense and convolutional autoencoders alike."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from layerwise.data.source import Batch, Source
from layerwise.data.spec import Spec
from layerwise.errors import check_choice, check_fraction, check_positive
from layerwise.layers.online import RebuildingLayer
from layerwise.ops.noise import dropout
from layerwise.ops.visible import Visible
from layerwise.training.inference import chunk_rows
from layerwise.training.objective import Objective
from layerwise.training.run import Run

_SPARSITY_COST = 3.0
_COSTLY_WORK, _COSTLY_PERIOD = 100_000, 8


class Codec(nn.Module, ABC):
    """An encoder, which is `forward`, and its decoder."""

    work: int

    def __init__(self, spec: Spec, biased: Spec, limits: tuple[float, float]) -> None:
        """The decoder has a bias for each entry along the first axis of `biased`."""
        super().__init__()
        self.spec, self.visible, self.limits = spec, Visible(spec), limits
        self.bias = nn.Parameter(torch.zeros(biased.shape[0], *[1] * len(biased.space)))

    @abstractmethod
    def outputs(self, codes: Tensor) -> Tensor:
        """The means of real values, and the logits of the others."""

    def decode(self, codes: Tensor) -> Tensor:
        # In a stack these come from the decoder above, which does not know their range.
        outputs = self.outputs(codes.clamp(*self.limits)).float()
        return self.visible.mean(outputs.flatten(1)).view(-1, *self.spec.shape)

    @torch.no_grad()
    def start_from(self, source: Source, run: Run) -> None:
        """Begin by giving the mean row, unless learning has begun."""
        if not self.bias.any():
            rows = source.take(run.rows(len(source), chunk_rows(self.spec))).values
            best = self.visible.outputs_for(rows.flatten(1)).view(len(self.bias), -1)
            self.bias.copy_(best.mean(1).view_as(self.bias))


class Corruption(nn.Module):
    column: Tensor  # Of each feature: the levels of a category are swapped together.

    def __init__(self, name: str, noise: float, spec: Spec) -> None:
        super().__init__()
        is_table = any(block.name and block.unit != "binary" for block in spec.blocks)
        self.name = ("swap" if is_table else "mask") if name == "auto" else name
        self.noise, column = noise, np.arange(spec.size)
        for span in spec.categories():
            column[span] = span.start
        self.register_buffer("column", torch.from_numpy(column), persistent=False)

    @staticmethod
    def check(name: str, noise: float) -> None:
        check_choice("corruption", name, ("auto", "mask", "gaussian", "swap"))
        (check_positive if name == "gaussian" and noise else check_fraction)("noise", noise)

    def forward(self, values: Tensor) -> Tensor:
        if self.name == "mask" or not self.noise:
            return dropout(values, self.noise)
        if self.name == "gaussian":
            return values + self.noise * torch.randn_like(values)
        rows = values.flatten(1)
        # A draw below `noise` both picks a cell and, stretched, the row that it is taken from.
        draws = torch.rand_like(rows)[:, self.column] / self.noise
        donors = (draws * len(rows)).long().clamp(max=len(rows) - 1)
        return torch.where(draws < 1, rows.gather(0, donors), rows).view_as(values)


class Denoising(Objective):
    """The figure that it reports is the reconstruction error of the rows as they are."""

    def __init__(self, codec: Codec, corruption: Corruption, sparsity: float | None) -> None:
        super().__init__()
        self.codec, self.sparsity, self.work = codec, sparsity, codec.work
        self.corruption = corruption.to(codec.bias.device)
        self.steps, self.period = 0, _COSTLY_PERIOD if codec.work > _COSTLY_WORK else 1

    def forward(self, batch: Batch, rows: Tensor) -> Tensor:
        codec = self.codec
        codes = codec(self.corruption(batch.values))
        loss = codec.visible.loss(codec.outputs(codes), batch).mean()
        if self.sparsity is not None:
            activity = codes.float().abs().transpose(0, 1).flatten(1).mean(1) + 1e-6
            # The divergence between two rates, which unlike that of two coins needs no upper bound.
            divergence = activity - self.sparsity * activity.log()
            loss = loss + _SPARSITY_COST * divergence.mean() * codes[0].numel()
        if self.steps % self.period == 0:
            with torch.no_grad():
                self.error = codec.visible.error(codec.decode(codec(batch.values)), batch).mean()
        self.steps += 1
        return self.error + (loss - loss.detach())


class DenoisingLayer(RebuildingLayer):
    corruption: str
    noise: float
    sparsity: float | None

    def objective(self, module: Codec, source: Source, run: Run) -> Denoising:
        module.start_from(source, run)
        return Denoising(
            module, Corruption(self.corruption, self.noise, module.spec), self.sparsity
        )
