"""Fixed features: compact coordinates, learned without labels, in which near means alike."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from layerwise.data.source import Source
from layerwise.data.spec import Spec
from layerwise.hardware import precision
from layerwise.layers.kernel import rooted
from layerwise.ops.cost import multiplications
from layerwise.ops.steps import Flat
from layerwise.training.augment import augment
from layerwise.training.inference import apply, chunk_rows

COMPONENTS = 64
_SAMPLE_ROWS = 3000
_SAMPLE_VALUES = 2**24


class Projection:
    """A module's output, reduced to its principal components.

    Features of a network are square-rooted and half-whitened, and rows scaled to unit length, so
    that no strong feature or bright image rules the distances. A table's own columns are only
    rotated.
    """

    def __init__(
        self,
        module: nn.Module | None,
        source: Source,
        spec: Spec,
        rows: Tensor,
        thrift: float = 1.0,
    ) -> None:
        self.module, self.spec = module, spec
        self.work = multiplications(module, spec) * chunk_rows(spec) if module else 0
        width = self._raw(source.take(rows[:1]).values).shape[1]
        count = max(3 * COMPONENTS, int(thrift * min(_SAMPLE_ROWS, _SAMPLE_VALUES // width)))
        rows = rows[torch.randperm(len(rows), device=rows.device)[:count]]
        sample = apply(self._raw, source, rows, spec)
        if len(spec.space) > 1 and (missing := count // 2 - len(rows)) > 0:
            # Components of so few images would describe those images alone.
            again = rows[torch.arange(missing, device=rows.device) % len(rows)]
            shifted = apply(
                lambda images: self._raw(augment(images, ["shift"], spec)), source, again, spec
            )
            sample = torch.cat([sample, shifted])
        self.mean = sample.mean(0)
        _, spread, self.axes = torch.svd_lowrank(
            sample - self.mean, min(COMPONENTS, *sample.shape), 1
        )
        if module:
            self.axes = self.axes / (spread + 1e-3 * spread[0] + 1e-12).sqrt()

    @torch.no_grad()
    def __call__(self, values: Tensor) -> Tensor:
        centred = self._raw(values).sub_(self.mean)
        if self.module is None:
            return centred @ self.axes
        with precision(values.device, self.work):
            return functional.normalize((centred @ self.axes).float())

    @torch.no_grad()
    def _raw(self, values: Tensor) -> Tensor:
        if self.module is None:
            return values.flatten(1).clone()
        with precision(values.device, self.work):
            features = self.module.eval()(values)
        return rooted(Flat(True)(features) if self.spec.ragged else features)


def locally_whitened(points: Tensor, neighbours: Tensor) -> Tensor:
    """Shrink the directions in which neighbours differ: those seldom separate classes."""
    rows = torch.arange(0, len(points), max(1, len(points) // 5000), device=points.device)
    steps = (points[rows, None] - points[neighbours[rows]]).flatten(0, 1)
    variances, axes = torch.linalg.eigh(steps.T @ steps / len(steps))
    return points @ axes / (variances.clamp(min=0) + 0.02 * variances.mean() + 1e-12).sqrt()
