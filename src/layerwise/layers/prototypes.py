from typing import final

import torch
from torch import Tensor, nn

from layerwise.data.spec import Spec
from layerwise.layers.base import Layer
from layerwise.ops.cost import Atomic
from layerwise.records import saved
from layerwise.training.neighbours import squared_distances

_SHARPNESS = 4.0


@saved
@final
class Prototypes(Layer):
    """Each anchor holds some scores, and a row gets the mean of those of the anchors near it."""

    def __init__(self, n_components: int, n_anchors: int) -> None:
        self.n_components = n_components
        self.n_anchors = n_anchors

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        anchors, scores = (torch.zeros(self.n_anchors, n) for n in (spec.size, self.n_components))
        return SoftNeighbours(anchors, scores, torch.ones(())), Spec.of(self.n_components)


class SoftNeighbours(Atomic):
    """`spacing` is the usual squared distance between neighbours."""

    operation = "prototypes"

    anchors: Tensor
    scores: Tensor
    spacing: Tensor

    def __init__(self, anchors: Tensor, scores: Tensor, spacing: Tensor) -> None:
        super().__init__()
        for name, tensor in {"anchors": anchors, "scores": scores, "spacing": spacing}.items():
            self.register_buffer(name, tensor)

    def forward(self, points: Tensor) -> Tensor:
        squares = squared_distances(points, self.anchors)
        # The further a row is from all the anchors, the more of them have a say.
        width = squares.amin(1, keepdim=True) + self.spacing
        return (squares * (-2 * _SHARPNESS / width)).softmax(1) @ self.scores
