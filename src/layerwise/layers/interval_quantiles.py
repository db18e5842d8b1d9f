import math
from collections.abc import Iterator
from typing import final

import torch
from torch import Tensor, nn
from torch.nn import functional

from layerwise.data.ragged import stretched
from layerwise.data.spec import Spec
from layerwise.layers.base import Layer
from layerwise.ops.cost import Atomic, Costed
from layerwise.records import saved

_LEVELS = 6
_STEPS_A_QUANTILE = 4
_MOST_STEPS, _MOST_VALUES = 1024, 4096  # Of a row, once it is stretched.


@saved
@final
class IntervalQuantiles(Layer):
    """Quantiles over the halves, quarters and so on of a series, its differences and its spectrum.

    The idea is QUANT's (Dempster, Schmidt and Webb, 2024). A random `n_components` are kept.
    """

    lengths = "any"

    def __init__(self, n_components: int = 2048) -> None:
        self.n_components = n_components

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        module = _Quantiles(spec, self.n_components)
        return module, Spec.of(len(module.kept))


class _Quantiles(Costed, Atomic):
    operation = "quantiles"

    waves: Tensor
    kept: Tensor

    def __init__(self, spec: Spec, count: int) -> None:
        super().__init__()
        channels, steps = spec.shape
        self.steps = max(4, min(steps, _MOST_STEPS, max(16, _MOST_VALUES // channels)))
        self.multiplications = 20_000 * channels * self.steps  # Sorting, at a product's pace.
        # The Fourier transform as a product, which ONNX has.
        turns = (
            torch.outer(torch.arange(self.steps), torch.arange(self.steps // 2 + 1)) % self.steps
        )
        angles = turns * (2 * math.pi / self.steps)
        self.register_buffer("waves", torch.cat([angles.cos(), angles.sin()], 1), persistent=False)
        self.sizes = [self.steps, self.steps - 1, self.steps - 2, self.steps // 2 + 1]
        total = sum(
            channels * len(windows) * len(ranks)
            for size in self.sizes
            for windows, ranks in _intervals(size, torch.device("cpu"))
        )
        self.register_buffer("kept", torch.randperm(total)[:count].sort().values)

    def forward(self, values: Tensor) -> Tensor:
        series = stretched(values, self.steps)
        with torch.autocast(values.device.type, enabled=False):
            real, imaginary = (series @ self.waves).split(self.sizes[3], dim=2)
        slopes = functional.avg_pool1d(series.diff(), 5, 1, 2, count_include_pad=False)
        forms = series, slopes, series.diff().diff(), (real.square() + imaginary.square()).sqrt()
        features = []
        for form, size in zip(forms, self.sizes, strict=True):
            for windows, ranks in _intervals(size, values.device):
                inside = form[:, :, windows]
                quantiles = inside.sort(3).values.index_select(3, ranks)
                # Every other one is taken about the mean, so that it describes the shape alone.
                is_centred = torch.arange(len(ranks), device=values.device) % 2
                features.append((quantiles - is_centred * inside.mean(3, True)).flatten(1))
        return torch.cat(features, 1).index_select(1, self.kept)


def _intervals(steps: int, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
    """For each level, the steps of its half-overlapping intervals, and the ranks to keep."""
    for level in range(min(_LEVELS, steps.bit_length())):
        width, count = steps >> level, 2 ** (level + 1) - 1
        starts = torch.arange(count, device=device) * (steps - width) // max(count - 1, 1)
        quantiles = min(64, 1 + (width - 1) // _STEPS_A_QUANTILE)
        ranks = torch.arange(quantiles, device=device) * (width - 1) // max(quantiles - 1, 1)
        windows = starts[:, None] + torch.arange(width, device=device)
        yield windows, ranks if quantiles > 1 else ranks + width // 2
