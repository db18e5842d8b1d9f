import math
from typing import final

from torch import Tensor, nn

from layerwise.data.spec import Spec
from layerwise.errors import check_count, check_fraction
from layerwise.layers.activation import limits_of
from layerwise.layers.conv import Conv
from layerwise.layers.denoising import Codec, Corruption, DenoisingLayer
from layerwise.layers.pool import Pool
from layerwise.ops.window import Window
from layerwise.records import saved
from layerwise.training.budget import affordable_epochs
from layerwise.training.optimizer import Schedule, check_schedule
from layerwise.training.run import RandomState


@saved
@final
class ConvAutoencoder(DenoisingLayer):
    """A `Conv` layer and max-pooling, which learn to rebuild their input from a corrupted copy.

    It works in as many dimensions as its input has.

    Parameters
    ----------
    n_components, kernel_size, stride, padding
        As for `Conv`.
    pool : int
        The side of a max-pooling block; 1 pools nothing.
    noise, corruption, sparsity, epochs, learning_rate
        As for `Autoencoder`.
    kind : str
        As for `Classifier`; it applies when the layer is fitted on its own.
    """

    scaling = "ink"
    convolves = True

    def __init__(
        self,
        n_components: int = 32,
        kernel_size: int = 3,
        *,
        stride: int = 1,
        padding: int | str = "same",
        pool: int = 2,
        noise: float = 0.25,
        corruption: str = "auto",
        sparsity: float | None = None,
        epochs: int | None = None,
        batch_size: int = 32,
        learning_rate: float | None = None,
        kind: str = "auto",
        device: str = "auto",
        random_state: RandomState = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.n_components = n_components
        self.kernel_size = kernel_size
        self.stride = stride
        self.padding = padding
        self.pool = pool
        self.noise = noise
        self.corruption = corruption
        self.sparsity = sparsity
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.kind = kind
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        check_count("pool", self.pool)
        check_fraction("sparsity", self.sparsity or 0)
        check_schedule(self.epochs, self.batch_size, self.learning_rate)
        Corruption.check(self.corruption, self.noise)
        window = Window.over(spec, self.title, self.kernel_size, self.stride, self.padding)
        conv = Conv(self.n_components, self.kernel_size, stride=self.stride, padding=self.padding)
        encoder, maps = conv.build(spec)
        if self.pool > 1:
            pool, maps = Pool(self.pool).build(maps)
            encoder = nn.Sequential(encoder, pool)
        return ConvCodec(encoder, window, self.n_components, self.pool), maps

    def schedule(self, rows: int, module: "ConvCodec") -> Schedule:
        epochs = self.epochs or affordable_epochs(
            rows, self.batch_size, 3 * module.work, most_steps=600, share=0.1
        )
        return Schedule(epochs, self.batch_size, self.learning_rate or 0.01)


class ConvCodec(Codec):
    def __init__(self, encoder: nn.Module, window: Window, n_maps: int, pool: int) -> None:
        super().__init__(window.spec, window.spec, limits_of("relu"))
        # Each pooled unit paints all of the input that its block saw.
        reach = window.size + (pool - 1) * window.stride
        self.window = Window(window.spec, reach, window.stride * pool, window.padding)
        self.encoder, self.decoder = encoder, self.window.convolution(n_maps, bias=False).weight
        self.decoder.data.mul_(0.3)
        self.work = 2 * n_maps * window.patch_size * math.prod(window.output_space)

    def forward(self, values: Tensor) -> Tensor:
        return self.encoder(values)

    def outputs(self, codes: Tensor) -> Tensor:
        return self.window.transposed(codes, self.decoder) + self.bias
