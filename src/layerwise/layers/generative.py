"""What the models that can draw rows, and give their likelihood, share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from layerwise.boltzmann import likelihood
from layerwise.boltzmann.likelihood import LogPartition
from layerwise.boltzmann.machine import Machine
from layerwise.data.source import Batch
from layerwise.errors import InputError, check_count, listing
from layerwise.estimator import Model
from layerwise.hardware import device_of
from layerwise.ops.visible import Visible
from layerwise.training.inference import chunk_rows
from layerwise.training.run import RandomState, Run


class Generative(Model):
    random_state: RandomState

    @contextmanager
    def _sampling(self, fresh: bool = True) -> Iterator[Run]:
        """Seeded draws: new ones at each call if `fresh`, else the same ones every time."""
        check_is_fitted(self)
        device = device_of(self.network_)
        with Run(self.random_state, device, verbose=False) as run, torch.no_grad():
            if fresh:
                self._draws = vars(self).get("_draws", 0) + 1
                run.reseed("draw", self._draws)
            yield run

    def _batches(self, X: Any) -> Iterator[Batch]:
        source, rows = self._encode(X)
        return map(source.take, rows.split(chunk_rows(self.encoder_.spec)))

    def _complete(self, X: Any) -> Iterator[Tensor]:
        check_is_fitted(self)
        spec = self.encoder_.spec.flat()
        names = np.repeat(
            [b.name or "of pixels" for b in spec.blocks], [b.size for b in spec.blocks]
        )
        units = [part.binary for part in self.network_.modules() if isinstance(part, Visible)]
        for batch in self._batches(X):
            if batch.blanks is not None and batch.blanks.any():
                columns = listing(dict.fromkeys(names[batch.blanks.any(0).numpy(force=True)]))
                raise InputError(
                    f"Column {columns} has blanks or new categories, and such rows have no "
                    "likelihood: leave them out, or fill the blanks as RBM.impute does."
                )
            if units and not self.encoder_.spec.space:
                outside = ((batch.values - 0.5).abs() > 0.501).any(0) & units[0][: spec.size]
                if outside.any():
                    raise InputError(
                        f"Column {listing(names[outside.numpy(force=True)])} has binary units, but "
                        "values outside [0, 1]: scale the data as in training."
                    )
            yield batch.values

    def _log_stretch(self, X: Any, real: Tensor) -> np.ndarray:
        """What turns each row's log density over the `real` features into the data's own units."""
        rows = (values.flatten(1).numpy(force=True) for values in self._complete(X))
        return np.concatenate([self.encoder_.log_stretch(r) @ real.numpy(force=True) for r in rows])

    def _log_partition(self, machine: Machine, runs: int, steps: int) -> LogPartition:
        check_count("runs", runs)
        check_count("steps", steps)
        with self._sampling(fresh=False):
            return likelihood.enumerated(machine) or likelihood.annealed(machine, runs, steps)

    def _rows(self, parts: list[Tensor], drawn: bool = False) -> Any:
        """Encoded rows in the data's form; `drawn` ones also keep to its range and precision."""
        values = torch.cat(parts).flatten(1).numpy(force=True)
        return self.encoder_.decode_drawn(values) if drawn else self.encoder_.decode(values)
