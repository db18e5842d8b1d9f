"""What the models that can rebuild their input share."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from layerwise.data.source import Batch
from layerwise.encoders.kinds import for_kind
from layerwise.estimator import FEW_ROWS, Model
from layerwise.hardware import device_of
from layerwise.ops.visible import Visible
from layerwise.training.inference import by_recording, chunk_rows

_NOVELTY = 10.0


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
        Kullback-Leibler divergence of categories and of values in [0, 1]. A new category, or a new
        value in a column that was constant, adds 10. A row with no value at all gets NaN.
        """
        source, rows = self._encode(X)
        size = 1 if len(rows) <= FEW_ROWS else chunk_rows(self.encoder_.spec)
        batches = map(source.take, rows.split(size))
        visible = Visible(self.encoder_.spec).to(device_of(self.network_))

        @torch.no_grad()
        def error_of(batch: Batch) -> Tensor:
            errors = visible.error(self._downwards(self._upwards(batch.values)), batch)
            return (
                errors
                if batch.blanks is None
                else errors.masked_fill(batch.blanks.all(1), torch.nan)
            )

        by_window = torch.cat(list(map(error_of, batches)))
        errors = by_recording(by_window, source.recordings).double().numpy(force=True)
        novel = sum(self.encoder_.novelties(for_kind(X, self.encoder_.kind)).values())
        return np.where(novel, np.nan_to_num(errors) + _NOVELTY * novel, errors)

    def score_samples(self, X: Any) -> np.ndarray:
        """Minus `reconstruction_error`: higher for rows that are more like the training data."""
        return -self.reconstruction_error(X)

    def _upwards(self, values: Tensor) -> Tensor:
        return self.network_(values)
