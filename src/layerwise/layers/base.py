"""A layer holds settings, and builds a separate torch module for the input that it is given."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from torch import Tensor, nn

from layerwise.data.source import Source
from layerwise.data.spec import Spec
from layerwise.encoders.base import Encoder, EncoderConfig, LengthRule, ScalingRule
from layerwise.errors import InputError
from layerwise.estimator import Model, read
from layerwise.limits import Allowance, free_memory
from layerwise.training.inference import warn_of_collapse
from layerwise.training.run import RandomState, Run, Stage

_COPIES = 6  # Of each weight in training: its gradient, its moments, and those kept to go back to.


class Layer(BaseEstimator, ABC):
    scaling: ScalingRule = "standard"  # Of a table, when this is the bottom layer.
    lengths: ClassVar[LengthRule] = "one"  # Of the sequences that it can read.
    reads_words: ClassVar[bool] = False

    @abstractmethod
    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        """A freshly initialised module for this input, and what it puts out."""

    def in_list(self, above: "Layer | None") -> Self:
        """An unfitted copy, with any "auto" setting as it should be under the layer above."""
        return clone(self)

    def decode(self, module: Any, features: Tensor) -> Tensor:
        """The input that these features stand for."""
        raise InputError(f"{self.title} cannot turn its features back into data.")

    @property
    def takes_ragged(self) -> bool:
        return self.lengths != "one"

    @property
    def title(self) -> str:
        return f"{type(self).__name__}({vars(self).get('n_components', '')})"


def build(layers: Sequence[Layer], spec: Spec) -> tuple[nn.Sequential, list[Spec]]:
    """One module a layer; and what goes into each, then what comes out of the last."""
    modules, specs, free = nn.Sequential(), [spec], free_memory()
    refusal = (
        f"These layers, on rows shaped {spec.shape}, need more than the {free / 1e9:.1f} GB of "
        "memory that is free: use narrower ones, or a smaller size."
    )
    allowance = Allowance(free / _COPIES, refusal)
    for layer in layers:
        if specs[-1].ragged and not layer.takes_ragged:
            raise InputError(
                f"{layer.title} needs rows of one size, but the layers below it give sequences of "
                "any length: put Pool(None) before it."
            )
        with allowance:
            module, output = layer.build(specs[-1])
        modules.append(module)
        specs.append(output)
    return modules, specs


class UnsupervisedLayer(Layer, Model):
    """A layer that can learn without labels. It is also a transformer on its own."""

    # Whether learning passes over the rows many times, so that storing their input pays.
    rereads_rows: ClassVar[bool] = True
    scaling_alone: ClassVar[ScalingRule | None] = None  # If it differs when fitted on its own.
    convolves: ClassVar[bool] = False  # If so, on its own it reads flat rows as signals.
    pretrains_beside_labels: ClassVar[bool] = True  # By default, when most rows have a label.
    can_be_bottom = True

    kind = "auto"
    random_state: RandomState
    device: str
    verbose: bool | str

    @abstractmethod
    def learn(self, module: Any, source: Source, spec: Spec, stage: Stage) -> None:
        """Train a module from `build` on all the rows of `source`, which `spec` describes."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from the rows of `X`. `y` is ignored."""
        with Run.of_fit(self) as run:
            encoder, source, network = self._start([X], run)
            with run.stage("pre-train", self.title) as stage:
                self.learn(network[0], source, encoder.spec, stage)
            sample = run.rows(len(source), 64)
            warn_of_collapse(network, source, sample, encoder.spec, "features")
            self._set_fitted(run, encoder, network)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The learned features, shaped `(rows, features)`."""
        return self._apply(X, self._up_to())

    def _start(self, parts: list[Any], run: Run) -> tuple[Encoder, Source, nn.Sequential]:
        encoder, source, _ = read(parts, self._encoder_config(parts[0]), run)
        return encoder, source, build([self], encoder.spec)[0].to(run.device)

    def _encoder_config(self, X: Any) -> EncoderConfig:
        is_flat = getattr(X, "ndim", None) == 2  # Then it is a transformer like any other.
        return EncoderConfig(
            self.kind,
            scaling=self.scaling_alone or self.scaling,
            cuts_windows=False,
            lengths="one" if is_flat else self.lengths,
            wants_steps=self.lengths == "any",
            flat_is_series=self.convolves or self.lengths != "one",
        )

    def _new_network(self) -> nn.Sequential:
        return nn.Sequential(self.build(self.encoder_.spec)[0])
