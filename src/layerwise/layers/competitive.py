from typing import cast, final

import torch
from torch import Tensor, nn
from torch.nn import functional

from layerwise.data.source import Source
from layerwise.data.spec import Spec
from layerwise.errors import check_count
from layerwise.hardware import precision
from layerwise.layers.base import UnsupervisedLayer
from layerwise.layers.pool import Pool
from layerwise.ops.window import Window
from layerwise.records import saved
from layerwise.training.run import RandomState, Stage

_PATCHES_PER_CELL = 160
_WHITENING_FLOOR = 0.1  # Of the mean variance: fainter directions are mostly noise.


@saved
@final
class Competitive(UnsupervisedLayer):
    """The neocognitron's stage: feature cells that compete for patches, then pooling cells.

    Patches are whitened. Each goes to the cell that responds most, and only that cell moves towards
    it. Afterwards every cell responds wherever it matches, and responses are averaged in blocks.
    On flat input a whole row is the patch, and nothing is pooled.

    Parameters
    ----------
    n_components : int
        Number of feature cells.
    kernel_size, stride, padding
        As for `Conv`.
    pool : int
        The side of a pooling cell's block.
    epochs : int
        Rounds of competition over the sampled patches.
    """

    rereads_rows = False

    def __init__(
        self,
        n_components: int = 64,
        kernel_size: int = 5,
        *,
        stride: int = 1,
        padding: int | str = "same",
        pool: int = 2,
        epochs: int = 8,
        device: str = "auto",
        random_state: RandomState = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.n_components = n_components
        self.kernel_size = kernel_size
        self.stride = stride
        self.padding = padding
        self.pool = pool
        self.epochs = epochs
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        check_count("n_components", self.n_components)
        check_count("epochs", self.epochs)
        if not spec.space:
            cells = nn.Linear(spec.size, self.n_components)
            return nn.Sequential(cells, nn.ReLU()), Spec.of(self.n_components)
        window = self._window(spec)
        maps = Spec.of(self.n_components, *window.output_space)
        pool, output = Pool(self.pool, "average").build(maps)
        module = nn.Sequential(window.convolution(self.n_components), nn.ReLU(inplace=True), pool)
        return module, output

    @torch.no_grad()
    def learn(self, module: nn.Sequential, source: Source, spec: Spec, stage: Stage) -> None:
        patches = self._patches(source, spec, stage)
        mean = patches.mean(0)
        patches = patches - mean
        whitening = _whitening(patches)
        with precision(stage.run.device, patches.numel() * len(whitening)):
            patches = (patches @ whitening).float()
        strength = patches.square().sum(1)
        are_few = len(patches) < self.n_components
        cells = functional.normalize(
            patches[torch.multinomial(strength + 1e-12, self.n_components, are_few)]
        )
        for epoch in range(1, self.epochs + 1):
            with precision(stage.run.device, patches.numel() * len(cells)):
                response, winner = (patches @ cells.T).float().max(1)
            cells = functional.normalize(
                cells.index_add(0, winner, patches * response.clamp(min=0)[:, None])
            )
            stage.record(epoch, float(1 - response.square().sum() / (strength.sum() + 1e-12)))
            if stage.progress(epoch / self.epochs) >= 1:
                break
        spread = (patches[:2000] @ cells.T).square().mean().sqrt().clamp(min=1e-6)
        weights = cells @ whitening / spread
        cell_layer = cast(nn.Linear, module[0])
        cell_layer.weight.copy_(weights.view(cell_layer.weight.shape))
        cell_layer.bias.copy_(-weights @ mean)

    def _window(self, spec: Spec) -> Window:
        return Window.over(spec, self.title, self.kernel_size, self.stride, self.padding)

    def _patches(self, source: Source, spec: Spec, stage: Stage) -> Tensor:
        count = max(10_000, _PATCHES_PER_CELL * self.n_components)
        if not spec.space:
            return source.take(stage.run.rows(len(source), count)).values
        rows = stage.run.rows(len(source), count // 10)
        return self._window(spec).random_patches(
            source.take(rows).values, min(count, 100 * len(rows))
        )


def _whitening(patches: Tensor) -> Tensor:
    variances, axes = torch.linalg.eigh((patches.T @ patches / len(patches)).double())
    variances = variances.clamp(min=0)
    gains = (variances + _WHITENING_FLOOR * variances.mean() + 1e-12).rsqrt()
    return (axes * gains @ axes.T).float()
