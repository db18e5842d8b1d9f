from typing import Literal, final

import torch
from torch import Tensor, nn

from layerwise.data.spec import Spec
from layerwise.layers.base import Layer
from layerwise.ops.cost import Atomic
from layerwise.records import saved
from layerwise.training.neighbours import squared_distances

Kernel = Literal["matern", "rbf"]


def correlations(first: Tensor, second: Tensor, kernel: Kernel) -> Tensor:
    """Between the rows of two sets of points. The Matérn kernel is of order 3/2."""
    squares = squared_distances(first, second)
    if kernel == "rbf":
        return (-0.5 * squares).exp()
    distances = (squares + 1e-6).sqrt()
    return (1 + distances) * (-distances).exp()


@saved
@final
class PosteriorMean(Layer):
    """A Gaussian process's answers: a kernel expansion over anchors, plus a linear function.

    Distances are taken after scaling each feature, and with `mixes` after a square matrix too.
    """

    def __init__(self, n_components: int, n_anchors: int, kernel: Kernel, mixes: bool) -> None:
        self.n_components = n_components
        self.n_anchors = n_anchors
        self.kernel = kernel
        self.mixes = mixes

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        module = KernelExpansion(
            self.kernel,
            torch.zeros(*[spec.size] * (1 + self.mixes)),
            torch.zeros(self.n_anchors, spec.size),
            torch.zeros(self.n_anchors + spec.size + 1, self.n_components),
        )
        return module, Spec.of(self.n_components)


def measured(values: Tensor, metric: Tensor) -> Tensor:
    """Rows as points, by a square matrix, or by a scale for each feature shaped `(..., 1, n)`."""
    return values * metric if metric.ndim == 1 or metric.shape[-2] == 1 else values @ metric


class KernelExpansion(Atomic):
    """`weights` has a row for each anchor, then for each feature, then the bias."""

    operation = "kernel"

    metric: Tensor
    anchors: Tensor
    weights: Tensor

    def __init__(self, kernel: Kernel, metric: Tensor, anchors: Tensor, weights: Tensor) -> None:
        super().__init__()
        self.kernel, self.count = kernel, len(anchors)
        for name, tensor in {"metric": metric, "anchors": anchors, "weights": weights}.items():
            self.register_buffer(name, tensor)

    def forward(self, values: Tensor) -> Tensor:
        near = correlations(measured(values, self.metric), self.anchors, self.kernel)
        linear = torch.addmm(self.weights[-1], values, self.weights[self.count : -1])
        return torch.addmm(linear, near, self.weights[: self.count])
