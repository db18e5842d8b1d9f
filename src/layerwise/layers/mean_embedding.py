from typing import Any, final

import torch
from torch import Tensor, nn

from layerwise.data.ragged import filled, padding
from layerwise.data.source import Source
from layerwise.data.spec import Spec
from layerwise.layers.base import UnsupervisedLayer
from layerwise.records import saved
from layerwise.training.run import Stage

_SAMPLE_STEPS = 200_000


@saved
@final
class MeanEmbedding(UnsupervisedLayer):
    """A text's mean word vector, whitened by how often each word is used.

    Common words then lie near zero, and rare ones say what the text is about.
    """

    lengths = "any"
    rereads_rows = False

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        return MeanEmbeddingModule(spec.shape[0]), Spec.of(spec.shape[0])

    def learn(self, module: Any, source: Source, spec: Spec, stage: Stage) -> None:
        rows = stage.run.rows(len(source), max(32, _SAMPLE_STEPS // spec.shape[1]))
        steps = torch.cat([part.mT[~part[:, 0].isnan()] for part in source.chunks(rows, 64)])
        module.whiten(steps)


class MeanEmbeddingModule(nn.Module):
    mean: Tensor
    axes: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("axes", torch.eye(size))

    def whiten(self, vectors: Tensor) -> None:
        self.mean = vectors.mean(0)
        centred = (vectors - self.mean).double()
        variances, axes = torch.linalg.eigh(centred.T @ centred / len(centred))
        self.axes = (axes / (variances + 0.05 * variances.mean() + 1e-12).sqrt()).float()

    def forward(self, values: Tensor) -> Tensor:
        values = filled(values, padding(values))
        known = values.ne(0).any(1).sum(1, keepdim=True)
        # Over the root of the length, so that long and short texts spread alike.
        return (values.sum(2) - known * self.mean) @ self.axes / known.clamp(min=1).sqrt()
