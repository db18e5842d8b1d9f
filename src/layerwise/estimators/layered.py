"""What the models that are a list of layers share."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted
from torch import nn

from layerwise.errors import InputError
from layerwise.estimators.exploring import Exploring
from layerwise.layers.base import Layer
from layerwise.readers.inputs import Layout
from layerwise.stacking.plan import Layers, cloned


class Layered(Exploring):
    layers: Layers
    layers_: list[Layer]
    layout_: Layout  # Set by the command line, for reading later files as it read the first.

    def __sklearn_clone__(self) -> Self:
        return super().__sklearn_clone__().set_params(layers=cloned(self.layers))

    def transform(self, X: Any, layer: int = -1) -> np.ndarray:
        """The features of one of `layers_`, counted from 0 or from the end, a row each."""
        return self._apply(X, self._up_to(layer))

    def _embedding(self) -> nn.Module | None:
        # Learned features of a table lose more of its columns' own distances than they add.
        return None if self.encoder_.kind == "table" and self.layers == "auto" else self._up_to()

    def _up_to(self, layer: int = -1) -> nn.Module:
        check_is_fitted(self)
        count = len(self.layers_)
        if not -max(count, 1) <= layer < count:
            raise InputError(f"There is no layer {layer}: the model has {count}, counted from 0.")
        return self.network_[: layer % count + 1] if count else nn.Identity()
