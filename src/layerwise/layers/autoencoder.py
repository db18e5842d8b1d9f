from typing import Any, final

from torch import Tensor, nn

from layerwise.data.source import Batch, Source
from layerwise.data.spec import Spec
from layerwise.errors import check_count, check_fraction
from layerwise.layers.activation import activation, unit_after
from layerwise.layers.dense import Linear
from layerwise.layers.online import OnlineLayer
from layerwise.records import saved
from layerwise.training.budget import affordable_epochs
from layerwise.training.noise import dropout
from layerwise.training.objective import Objective
from layerwise.training.optimizer import Schedule, check_schedule
from layerwise.training.run import RandomState, Run
from layerwise.training.visible import Visible


@saved
@final
class Autoencoder(OnlineLayer):
    """A denoising autoencoder: it learns to rebuild each row from a copy with values blanked out.

    The loss fits each column's type: squared error for numbers, cross-entropy for categories and
    for values in [0, 1]. Cells that are blank in the data are left out of it.

    Parameters
    ----------
    n_components : int
        Number of hidden units.
    noise : float
        Share of the input values that are masked.
    activation : str
        As for `Dense`.
    epochs : int or None
        `None` chooses from the number of rows.
    """

    models_probabilities = True

    def __init__(
        self,
        n_components: int = 256,
        *,
        noise: float = 0.25,
        activation: str = "relu",
        epochs: int | None = None,
        batch_size: int = 128,
        learning_rate: float = 0.005,
        device: str = "auto",
        random_state: RandomState = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.n_components = n_components
        self.noise = noise
        self.activation = activation
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        check_count("n_components", self.n_components)
        check_fraction("noise", self.noise)
        check_schedule(self.epochs, self.batch_size, self.learning_rate)
        module = AutoencoderModule(spec, self.n_components, self.activation)
        return module, Spec.of(self.n_components, unit=unit_after(self.activation))

    def objective(self, module: "AutoencoderModule", source: Source, run: Run) -> "Denoising":
        return Denoising(module, self.noise)

    def schedule(self, rows: int, work: int) -> Schedule:
        epochs = self.epochs or affordable_epochs(rows, self.batch_size, 3 * work, most_steps=3000)
        return Schedule(epochs, self.batch_size, self.learning_rate)

    def decode(self, module: Any, features: Tensor) -> Tensor:
        return module.visible.mean(module.decoder(features)).view(-1, *module.shape)


class AutoencoderModule(nn.Module):
    def __init__(self, spec: Spec, n_components: int, activation_name: str) -> None:
        super().__init__()
        self.encoder = Linear(spec.size, n_components)
        self.activation = activation(activation_name)
        self.decoder = Linear(n_components, spec.size)
        self.visible = Visible(spec)
        self.shape = spec.shape

    def forward(self, values: Tensor) -> Tensor:
        return self.activation(self.encoder(values.flatten(1)))


class Denoising(Objective):
    def __init__(self, module: AutoencoderModule, noise: float) -> None:
        super().__init__()
        self.module, self.noise = module, noise
        self.work = 2 * module.encoder.weight.numel()

    def forward(self, batch: Batch, rows: Tensor) -> Tensor:
        codes = self.module(dropout(batch.values, self.noise))
        return self.module.visible.loss(self.module.decoder(codes), batch).mean()
