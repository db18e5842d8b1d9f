"""`Stack`: a list of layers, learned with no labels."""

from collections.abc import Mapping
from typing import Any, Self, final

import torch
from torch import Tensor, nn

from layerwise.data.spec import Spec
from layerwise.encoders.corpus import documents_in
from layerwise.errors import InputError, check_choice, check_count, listing
from layerwise.estimator import read
from layerwise.estimators.layered import Layered
from layerwise.layers.base import Layer, UnsupervisedLayer, build
from layerwise.layers.reconstructing import Reconstructing
from layerwise.readers.media import is_path, kind_of_file
from layerwise.records import saved
from layerwise.stacking import network as networks
from layerwise.stacking import presets
from layerwise.stacking.plan import Layers, Plan
from layerwise.stacking.unrolling import Untied, downwards, tune_unrolled, untied
from layerwise.training.budget import work_left
from layerwise.training.inference import warn_of_collapse
from layerwise.training.run import RandomState, Run

_GREEDY_TIME = 0.3


@saved
@final
class Stack(Layered, Reconstructing):
    """Layers that learn without labels, each on the output of the one below.

    Parameters
    ----------
    layers : str or list of layers
        "auto" is competitive layers for images, denoising autoencoders for tables, and word
        vectors for text.
    unroll : bool or None
        Whether the layers then become a deep autoencoder, with weights of its own for the way
        down, which is tuned from end to end on `reconstruction_error`. `None` is whether
        `unroll_epochs` is given.
    unroll_epochs : int or None
        Of that tuning. `None` chooses from the data.
    epochs : int or None
        For every layer, in place of its own setting.
    kind, types, size, window, time_limit, device, random_state, verbose
        As for `Classifier`.
    """

    can_be_bottom = True
    unrolled_: bool

    def __init__(
        self,
        layers: Layers = "auto",
        *,
        unroll: bool | None = None,
        unroll_epochs: int | None = None,
        kind: str = "auto",
        types: Mapping[Any, str] | None = None,
        size: int | None = None,
        window: float | None = None,
        epochs: int | None = None,
        time_limit: float | None = None,
        device: str = "auto",
        random_state: RandomState = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.layers = layers
        self.unroll = unroll
        self.unroll_epochs = unroll_epochs
        self.kind = kind
        self.types = types
        self.size = size
        self.window = window
        self.epochs = epochs
        self.time_limit = time_limit
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, X_unlabeled: Any = None) -> Self:
        """Learn from the rows of `X`, and of `X_unlabeled` if there are more. `y` is ignored."""
        check_count("epochs", self.epochs, optional=True)
        check_count("unroll_epochs", self.unroll_epochs, optional=True)
        check_choice("unroll", self.unroll, (None, True, False))
        plan = Plan.of(self.layers)
        unrolls = bool(self.unroll_epochs if self.unroll is None else self.unroll)
        config = plan.encoder_config(self)
        if is_path(X) and (config.text == "always" or kind_of_file(X) == "text"):
            X = documents_in(X)
        with Run.of_fit(self) as run:
            encoder, source, _ = read([X, X_unlabeled], config, run)
            for line in [
                f"Read {source.n_inputs:,} rows of {encoder.kind} data",
                *encoder.describe(),
            ]:
                run.note(line)
            spec = encoder.spec
            layers = plan.layers(presets.Size(spec, len(source), work=work_left(run)))
            network, specs = build(layers, spec)
            self._prepare(layers, network, specs[-1], unrolls)
            run.note(f"Layers: {listing([layer.title for layer in layers], 30)}")
            plan.copy_bottom(network.to(run.device), run)
            share = _GREEDY_TIME if unrolls else 0.98
            networks.pretrain(layers, network, specs, source, run, share, plan.n_fitted)
            below = plan.bottom.network_ if plan.bottom else nn.Sequential()
            is_untied = unrolls or any(isinstance(module, Untied) for module in below)
            if is_untied:
                network = untied(network, below)
            if unrolls:
                tune_unrolled(layers, network, source, spec, self.unroll_epochs, run)
            warn_of_collapse(network, source, run.rows(len(source), 64), spec, "features")
            self._set_fitted(run, encoder, network, layers_=layers, unrolled_=is_untied)
        return self

    def _prepare(
        self, layers: list[Layer], network: nn.Sequential, top: Spec, unrolls: bool
    ) -> None:
        """Refuse, before any training, what could not be learned; and pass `epochs` on."""
        for layer, module in zip(layers, network, strict=True):
            if not isinstance(layer, UnsupervisedLayer) and list(module.parameters()):
                raise InputError(
                    f"{layer.title} learns only from labels, so it cannot be in a Stack."
                )
            names = [name for name in layer.get_params() if name.endswith("epochs")]
            layer.set_params(**dict.fromkeys(names if self.epochs else (), self.epochs))
        if unrolls:
            if not list(network.parameters()):
                raise InputError("There is no layer with weights to unroll.")
            downwards(layers, network, torch.zeros(1, *top.shape))

    def _downwards(self, features: Tensor) -> Tensor:
        return downwards(self.layers_, self.network_, features)

    def _new_network(self) -> nn.Sequential:
        network = build(self.layers_, self.encoder_.spec)[0]
        return untied(network, nn.Sequential()) if self.unrolled_ else network
