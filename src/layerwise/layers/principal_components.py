from typing import Any, Literal, final

import torch
from torch import Tensor, nn
from torch.nn import functional

from layerwise.data.source import Source
from layerwise.data.spec import Spec
from layerwise.layers.base import UnsupervisedLayer
from layerwise.ops.products import product_back
from layerwise.ops.steps import flattened
from layerwise.records import saved
from layerwise.training.budget import sample_share
from layerwise.training.inference import apply
from layerwise.training.neighbours import local_whitening, nearest
from layerwise.training.run import Stage

_SAMPLE_ROWS, _SAMPLE_VALUES = 3000, 2**24
_NEIGHBOURS = 5


@saved
@final
class PrincipalComponents(UnsupervisedLayer):
    """Compact coordinates in which near means alike.

    Parameters
    ----------
    whiten : {"none", "half", "local"}
        "half" divides each component by the root of its spread, so that no strong one rules the
        distances. "local" shrinks the directions in which neighbours differ, which seldom separate
        classes: linear discriminant analysis, with neighbours in place of labels.
    root : bool
        Whether the input is square-rooted first, which suits a network's activations.
    normalize : bool
        Whether rows are scaled to unit length.
    """

    takes_ragged = True
    rereads_rows = False

    def __init__(
        self,
        n_components: int = 64,
        whiten: Literal["none", "half", "local"] = "none",
        root: bool = False,
        normalize: bool = False,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.root = root
        self.normalize = normalize

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        count = min(self.n_components, spec.width)
        return _Projection(spec, count, self.root, self.normalize), Spec.of(count)

    def learn(self, module: Any, source: Source, spec: Spec, stage: Stage) -> None:
        self.learn_from(module, source, spec, stage.run.device, sample_share(stage.run))

    @torch.no_grad()
    def learn_from(
        self, module: Any, source: Source, spec: Spec, device: torch.device, share: float = 1.0
    ) -> None:
        """From a sample of the rows, which `share` shrinks."""
        most = int(share * min(_SAMPLE_ROWS, _SAMPLE_VALUES // spec.width))
        rows = torch.randperm(len(source), device=device)[: max(200, most)]
        sample = apply(module.centred, source, rows, spec)
        module.mean.copy_(sample.mean(0))
        axes, spreads = _principal_axes(sample.sub_(module.mean), module.axes.shape[1])
        halved = axes / (spreads + 1e-3 * spreads[0] + 1e-12).sqrt()
        if self.whiten == "local" and len(sample) > 2 * _NEIGHBOURS:
            points = functional.normalize(sample @ halved) if self.normalize else sample @ axes
            axes = axes @ local_whitening(sample @ axes, nearest(points, _NEIGHBOURS)[1])
        module.axes[:, : axes.shape[1]] = halved if self.whiten == "half" else axes


def _principal_axes(centred: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """By a randomised SVD, whose last step is on a small Gram matrix."""
    count = min(count, *centred.shape)
    if len(centred) > 2 * count:
        basis = centred @ torch.randn(centred.shape[1], count + 8, device=centred.device)
        basis = centred @ (centred.T @ torch.linalg.qr(basis).Q)
        centred = torch.linalg.qr(basis).Q.T @ centred
    variances, turns = torch.linalg.eigh((centred @ centred.T).double())
    spreads = variances.flip(0)[:count].clamp(min=0).sqrt().float()
    axes = functional.normalize(centred.T @ turns.flip(1)[:, :count].float(), dim=0)
    return axes * (spreads > 1e-3 * spreads[0]), spreads  # Weaker ones are rounding errors.


class _Projection(nn.Module):
    mean: Tensor
    axes: Tensor

    def __init__(self, spec: Spec, count: int, root: bool, normalize: bool) -> None:
        super().__init__()
        self.ragged, self.root, self.normalize = spec.ragged, root, normalize
        self.register_buffer("mean", torch.zeros(spec.width))
        self.register_buffer("axes", torch.zeros(spec.width, count))

    def centred(self, values: Tensor) -> Tensor:
        values = flattened(values, True) if self.ragged else values
        values = values.detach().movedim(1, -1).flatten(1).float()
        return (values.abs().sqrt_().copysign_(values) if self.root else values) - self.mean

    def forward(self, values: Tensor) -> Tensor:
        points = product_back(self.centred(values), self.axes).float()
        return functional.normalize(points) if self.normalize else points
