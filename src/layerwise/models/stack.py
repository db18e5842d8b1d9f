"""`Stack`: a list of layers, learned with no labels."""

from collections.abc import Mapping
from typing import Any, Self, final

from torch import Tensor, nn

from layerwise.data.encoder import Reading
from layerwise.errors import InputError, check_count, listing
from layerwise.estimator import read
from layerwise.layers.base import UnsupervisedLayer, build
from layerwise.models import checks, presets
from layerwise.models import network as networks
from layerwise.models.layered import Layered
from layerwise.records import saved
from layerwise.training.budget import work_left
from layerwise.training.inference import apply
from layerwise.training.run import RandomState, Run


@saved
@final
class Stack(Layered):
    """Layers that learn without labels, each on the output of the one below.

    Parameters
    ----------
    layers : str or list of layers
        "auto" is competitive layers for images and denoising autoencoders for tables.
    epochs : int or None
        For every layer, in place of its own setting.
    kind, types, size, time_limit, device, random_state, verbose
        As for `Classifier`.
    """

    def __init__(
        self,
        layers: presets.Layers = "auto",
        *,
        kind: str = "auto",
        types: Mapping[Any, str] | None = None,
        size: int | None = None,
        epochs: int | None = None,
        time_limit: float | None = None,
        device: str = "auto",
        random_state: RandomState = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.layers = layers
        self.kind = kind
        self.types = types
        self.size = size
        self.epochs = epochs
        self.time_limit = time_limit
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, X_unlabeled: Any = None) -> Self:
        """Learn from the rows of `X`, and of `X_unlabeled` if there are more. `y` is ignored."""
        check_count("epochs", self.epochs, optional=True)
        reading = Reading(
            self.kind, self.types, self.size, False, presets.keeps_probabilities(self.layers)
        )
        with Run(self.random_state, self.device, self.time_limit, self.verbose) as run:
            encoder, source, _ = read([X, X_unlabeled], reading, run)
            for line in [f"Read {len(source):,} rows of {encoder.kind} data", *encoder.describe()]:
                run.note(line)
            size = presets.Size(encoder.spec, len(source), work=work_left(run))
            layers = presets.resolve(self.layers, size)
            network, specs = build(layers, encoder.spec)
            for layer, module in zip(layers, network, strict=True):
                if not isinstance(layer, UnsupervisedLayer) and list(module.parameters()):
                    raise InputError(
                        f"{layer.title} learns only from labels, so it cannot be in a Stack."
                    )
                if self.epochs and "epochs" in layer.get_params():
                    layer.set_params(epochs=self.epochs)
            run.note(f"Layers: {listing([layer.title for layer in layers], 30)}")
            networks.pretrain(layers, network.to(run.device), specs, source, run, share=0.98)
            checks.warn_of_collapse(
                apply(network, source, run.rows(len(source), 64), encoder.spec), "features"
            )
            self._set_fitted(run, encoder, network, layers_=layers)
        return self

    def inverse_transform(self, X: Any) -> Any:
        """The rows that the top layer's features stand for, in the form of the training data."""

        def downwards(features: Tensor) -> Tensor:
            for layer, module in reversed(list(zip(self.layers_, self.network_, strict=True))):
                features = layer.decode(module, features)
            return features

        return self._decode(X, downwards)

    def _new_network(self) -> nn.Sequential:
        return build(self.layers_, self.encoder_.spec)[0]
