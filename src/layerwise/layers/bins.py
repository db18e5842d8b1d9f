from typing import final

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor, nn

from layerwise.data.source import Source
from layerwise.data.spec import Block, Spec
from layerwise.layers.base import UnsupervisedLayer
from layerwise.records import saved
from layerwise.training.run import RandomState, Stage

_SAMPLE_ROWS = 50_000
_HEIGHT = 0.2  # Many ramps describe one column; lower ones leave its plain value a say.
FEW_LEVELS = 20  # Dense layers tell this many values apart unaided.


@saved
@final
class Bins(UnsupervisedLayer):
    """Adds to each numeric column its normal score, and up to `n_components` quantile ramps.

    Dense layers favour smooth functions of a number. Ramps let them learn steps and spikes as
    trees do, and the normal score straightens a skewed column as a logarithm would. A column of
    no more than `few_levels` different values gets neither.
    """

    def __init__(
        self,
        n_components: int = 32,
        *,
        few_levels: int = FEW_LEVELS,
        device: str = "auto",
        random_state: RandomState = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.n_components = n_components
        self.few_levels = few_levels
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        starts = np.cumsum([0, *(block.size for block in spec.blocks)])
        ramps = {
            int(start): Block("real", min(self.n_components, block.levels - 1), block.name)
            for start, block in zip(starts, spec.blocks, strict=False)
            if block.unit == "real" and block.levels > self.few_levels and self.n_components
        }
        blocks = (
            *spec.blocks,
            *ramps.values(),
            *(Block("real", 1, b.name) for b in ramps.values()),
        )
        module = _Ramps({column: block.size for column, block in ramps.items()})
        return module, Spec((sum(block.size for block in blocks),), blocks)

    def learn(self, module: "_Ramps", source: Source, spec: Spec, stage: Stage) -> None:
        if not module.counts:
            return
        rows = stage.run.rows(len(source), _SAMPLE_ROWS)
        columns = torch.cat([chunk[:, list(module.counts)] for chunk in source.chunks(rows, 4096)])
        module.place(list(map(_knots, columns.T.cpu().numpy(), module.counts.values())))
        module.means += module(source.take(rows[:2000]).values)[:, spec.size :].mean(0)


def _knots(values: np.ndarray, count: int) -> np.ndarray:
    """The ramps' edges and the normal score at each, shaped `(2, count + 1)`.

    Common values get more edges than rare ones, but no value can take several.
    """
    distinct, frequency = np.unique(values, return_counts=True)
    scores = ndtri((np.cumsum(frequency) - frequency / 2) / len(values)).clip(-3, 3)
    chosen = np.arange(count + 1).clip(max=len(distinct) - 1)
    if len(distinct) > count + 1:
        weight = np.sqrt(frequency)
        position = np.cumsum(weight.clip(max=weight.sum() / count))
        chosen = np.searchsorted(position, np.linspace(position[0], position[-1], count + 1))
    return np.stack([distinct[chosen], scores[chosen]])


class _Ramps(nn.Module):
    columns: Tensor
    owners: Tensor
    starts: Tensor
    slopes: Tensor
    rises: Tensor
    means: Tensor

    def __init__(self, counts: dict[int, int]) -> None:
        super().__init__()
        self.counts = counts
        owners = torch.repeat_interleave(torch.tensor(list(counts.values()), dtype=torch.int64))
        self.register_buffer(
            "columns", torch.tensor(list(counts), dtype=torch.int64)[owners], persistent=False
        )
        self.register_buffer(
            "owners", (owners[:, None] == torch.arange(len(counts))).float(), persistent=False
        )
        for name in ("starts", "slopes", "rises"):
            self.register_buffer(name, torch.zeros(len(owners)))
        self.register_buffer("means", torch.zeros(len(owners) + len(counts)))
        if counts:
            self.place(
                [np.tile(np.linspace(-3, 3, count + 1), (2, 1)) for count in counts.values()]
            )

    def place(self, knots: list[np.ndarray]) -> None:
        widths, rises = torch.from_numpy(np.hstack([np.diff(column) for column in knots]))
        self.starts.copy_(torch.from_numpy(np.hstack([column[0, :-1] for column in knots])))
        self.slopes.copy_(torch.where(widths > 0, _HEIGHT / widths, 0))
        self.rises.copy_(rises / _HEIGHT)

    def forward(self, values: Tensor) -> Tensor:
        ramps = values[:, self.columns].sub_(self.starts).mul_(self.slopes).clamp_(0, _HEIGHT)
        with torch.autocast(values.device.type, enabled=False):
            added = torch.cat([ramps, (ramps * self.rises) @ self.owners], dim=1)
        return torch.cat([values, added - self.means], dim=1)
