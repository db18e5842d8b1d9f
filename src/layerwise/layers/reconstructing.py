"""What the models that can rebuild their input share."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from layerwise.estimator import Model
from layerwise.training.device import device_of
from layerwise.training.inference import by_recording, chunk_rows
from layerwise.training.visible import Visible


class Reconstructing(Model):
    @abstractmethod
    def _downwards(self, features: Tensor) -> Tensor:
        """The encoded rows that these features stand for."""

    def inverse_transform(self, X: Any) -> Any:
        """The rows that these features stand for, in the form of the training data."""
        return self._decode(X, self._downwards)

    def reconstruction_error(self, X: Any) -> np.ndarray:
        """How badly each row is rebuilt from its features; 0 if it is rebuilt perfectly.

        Over the cells that are not blank, it sums half the squared error of scaled numbers, and the
        Kullback-Leibler divergence of categories and of values in [0, 1].
        """
        source, rows = self._encode(X)
        batches = map(source.take, self._padded(rows).split(chunk_rows(self.encoder_.spec)))
        visible = Visible(self.encoder_.spec).to(device_of(self.network_))
        with torch.no_grad():
            parts = [visible.error(self._downwards(self._upwards(b.values)), b) for b in batches]
        return (
            by_recording(torch.cat(parts)[: len(rows)], source.recordings)
            .double()
            .numpy(force=True)
        )

    def _upwards(self, values: Tensor) -> Tensor:
        return self.network_(values)
