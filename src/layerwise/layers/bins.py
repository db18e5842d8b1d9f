from typing import final

import numpy as np
import torch
from torch import Tensor, nn

from layerwise.data.source import Source
from layerwise.data.spec import Block, Spec
from layerwise.layers.base import UnsupervisedLayer
from layerwise.records import saved
from layerwise.training.run import RandomState, Stage

_SAMPLE_ROWS = 50_000
_HEIGHT = 0.3  # Many ramps describe one column; lower ones leave its plain value a say.


@saved
@final
class Bins(UnsupervisedLayer):
    """Adds ramps that rise between a numeric column's quantiles, up to `n_components` a column.

    Dense layers favour smooth functions of a number. Ramps let them learn steps and spikes as
    trees do.
    """

    def __init__(
        self,
        n_components: int = 32,
        *,
        device: str = "auto",
        random_state: RandomState = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.n_components = n_components
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        starts = np.cumsum([0, *(block.size for block in spec.blocks)])
        ramps = {
            int(start): Block("real", min(self.n_components, block.levels - 1), block.name)
            for start, block in zip(starts, spec.blocks, strict=False)
            if block.unit == "real" and block.levels > 2 and self.n_components > 1
        }
        module = _Ramps({column: block.size for column, block in ramps.items()})
        return module, Spec((spec.size + len(module.starts),), (*spec.blocks, *ramps.values()))

    def learn(self, module: "_Ramps", source: Source, spec: Spec, stage: Stage) -> None:
        if not module.counts:
            return
        rows = stage.run.rows(len(source), _SAMPLE_ROWS)
        columns = torch.cat([chunk[:, list(module.counts)] for chunk in source.chunks(rows, 4096)])
        edges = map(_edges, columns.T.cpu().numpy(), module.counts.values())
        module.place([torch.from_numpy(column_edges) for column_edges in edges])
        module.means.copy_(module.ramps(source.take(rows[:2000]).values).mean(0))


def _edges(values: np.ndarray, count: int) -> np.ndarray:
    """Common values get more edges than rare ones, but no value can take several."""
    distinct, frequency = np.unique(values, return_counts=True)
    if len(distinct) <= count + 1:
        return np.pad(distinct, (0, count + 1 - len(distinct)), "edge")
    weight = np.sqrt(frequency)
    position = np.cumsum(weight.clip(max=weight.sum() / count))
    return distinct[np.searchsorted(position, np.linspace(position[0], position[-1], count + 1))]


class _Ramps(nn.Module):
    columns: Tensor
    starts: Tensor
    slopes: Tensor
    means: Tensor

    def __init__(self, counts: dict[int, int]) -> None:
        super().__init__()
        self.counts = counts
        columns = torch.tensor(
            [c for c, count in counts.items() for _ in range(count)], dtype=torch.int64
        )
        self.register_buffer("columns", columns, persistent=False)
        for name in ("starts", "slopes", "means"):
            self.register_buffer(name, torch.zeros(len(columns)))
        if counts:
            self.place([torch.linspace(-3, 3, count + 1) for count in counts.values()])

    def place(self, edges: list[Tensor]) -> None:
        widths = torch.cat([column.diff() for column in edges])
        self.starts.copy_(torch.cat([column[:-1] for column in edges]))
        self.slopes.copy_(torch.where(widths > 0, _HEIGHT / widths, 0))

    def ramps(self, values: Tensor) -> Tensor:
        return values[:, self.columns].sub_(self.starts).mul_(self.slopes).clamp_(0, _HEIGHT)

    def forward(self, values: Tensor) -> Tensor:
        return torch.cat([values, self.ramps(values) - self.means], dim=1)
