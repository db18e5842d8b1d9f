from typing import final

import torch
from torch import Tensor, nn

from layerwise.data.spec import Spec
from layerwise.errors import InputError, check_count, check_fraction
from layerwise.layers.activation import activation, limits_of, unit_after
from layerwise.layers.denoising import Codec, Corruption, DenoisingLayer
from layerwise.layers.dense import Linear
from layerwise.ops.products import product_back
from layerwise.records import saved
from layerwise.training.budget import affordable_epochs
from layerwise.training.optimizer import Schedule, check_schedule
from layerwise.training.run import RandomState


@saved
@final
class Autoencoder(DenoisingLayer):
    """It learns to rebuild each row, from a corrupted copy unless `noise` is 0.

    The loss fits each column's type: squared error for numbers, cross-entropy for categories and
    for values in [0, 1]. Cells that are blank in the data are left out of it.

    Parameters
    ----------
    n_components : int
        Number of hidden units.
    noise : float
        The share of the values that are masked or swapped, or the standard deviation of the noise.
    corruption : {"auto", "mask", "gaussian", "swap"}
        "swap" takes a cell from another row. "auto" does that for a table of numbers or categories,
        and otherwise masks.
    sparsity : float or None
        A target for the mean activity of each unit.
    top_k : int or None
        Only this many units of each row stay on.
    tied : bool
        Whether the decoder's weights are the encoder's, transposed.
    activation : str
        As for `Dense`.
    epochs, learning_rate : number or None
        `None` chooses from the data.
    """

    scaling = "ink"

    def __init__(
        self,
        n_components: int = 256,
        *,
        noise: float = 0.25,
        corruption: str = "auto",
        sparsity: float | None = None,
        top_k: int | None = None,
        tied: bool = False,
        activation: str = "relu",
        epochs: int | None = None,
        batch_size: int = 128,
        learning_rate: float | None = None,
        device: str = "auto",
        random_state: RandomState = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.n_components = n_components
        self.noise = noise
        self.corruption = corruption
        self.sparsity = sparsity
        self.top_k = top_k
        self.tied = tied
        self.activation = activation
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        check_count("n_components", self.n_components)
        check_count("top_k", self.top_k, optional=True)
        check_fraction("sparsity", self.sparsity or 0)
        check_schedule(self.epochs, self.batch_size, self.learning_rate)
        if (self.top_k or 0) > self.n_components:
            raise InputError(f"top_k is {self.top_k}, but there are {self.n_components} units.")
        Corruption.check(self.corruption, self.noise)
        module = DenseCodec(spec, self.n_components, self.activation, self.top_k, self.tied)
        return module, Spec.of(self.n_components, unit=unit_after(self.activation))

    def schedule(self, rows: int, module: "DenseCodec") -> Schedule:
        work = module.work
        epochs = self.epochs or affordable_epochs(rows, self.batch_size, 3 * work, most_steps=2000)
        rate = self.learning_rate or min(0.02, 0.1 * (self.n_components / work) ** 0.5)
        return Schedule(epochs, self.batch_size, rate)


class DenseCodec(Codec):
    def __init__(self, spec: Spec, size: int, name: str, top_k: int | None, tied: bool) -> None:
        super().__init__(spec, spec.flat(), limits_of(name))
        self.encoder, self.activation, self.top_k = Linear(spec.size, size), activation(name), top_k
        self.decoder = None if tied else Linear(size, spec.size, bias=False)
        self.work = 2 * self.encoder.weight.numel()

    def forward(self, values: Tensor) -> Tensor:
        codes = self.activation(self.encoder(values.flatten(1)))
        if self.top_k is None:
            return codes
        kept = codes.detach().abs().topk(self.top_k, sorted=False).indices
        return torch.zeros_like(codes).scatter(1, kept, codes.gather(1, kept))

    def outputs(self, codes: Tensor) -> Tensor:
        if self.decoder is not None:
            return self.decoder(codes) + self.bias
        return product_back(codes, self.encoder.weight) + self.bias
