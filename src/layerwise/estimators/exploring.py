"""What every list of layers can say of rows that have no label."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from layerwise.data.source import Source
from layerwise.errors import InputError, check_count
from layerwise.estimator import Model
from layerwise.features import clustering
from layerwise.targets.labels import check_lengths, given_labels
from layerwise.training.run import RandomState, Run


class Exploring(Model):
    random_state: RandomState

    def suggest(self, X: Any, n: int = 50, y: Any = None) -> np.ndarray:
        """The positions of the `n` rows that are most worth labelling next, the best first.

        They are typical and unlike each other; a classifier adds, as its labels grow, that it is
        unsure of them. Rows that it was trained on with a label, or that have one in `y`, are not
        suggested.
        """
        check_count("n", n)
        source, rows = self._encode(X)
        with Run(self.random_state, rows.device, verbose=False) as run:
            known = self._had_labels(source, rows)
            if y is not None:
                check_lengths(source.n_inputs, y)
                known[given_labels(y)[0]] = True
            if known.all():
                raise InputError("Every one of these rows has a label already.")
            points = self._points(source, rows)
            # Too many known rows would leave no room in the sample.
            order = run.rows(len(points), len(points))
            most = max(clustering.MOST_POINTS, 2 * n)
            sample = torch.cat([order[known[order]][: most // 2], order[~known[order]][:most]])
            points = (
                points[sample]
                if self._embedding() is not None
                else clustering.evened(points[sample])
            )
            weights = self._doubts(source, rows)[sample] * ~known[sample]
            count = min(n, int((~known).sum()))
            chosen = clustering.representatives(points, count, weights, known[sample])
        return sample[chosen].numpy(force=True)

    def cluster(self, X: Any, n_clusters: int | None = None) -> np.ndarray:
        """A group's number for each row, 0 for the largest. `None` guesses at 2 to 20 groups."""
        check_count("n_clusters", n_clusters, optional=True)
        source, rows = self._encode(X)
        if source.n_inputs < max(4, n_clusters or 0):
            raise InputError(f"{source.n_inputs:,} rows are too few to sort into these groups.")
        with Run(self.random_state, rows.device, verbose=False):
            return clustering.clusters(self._points(source, rows), n_clusters).numpy(force=True)

    def _points(self, source: Source, rows: Tensor) -> Tensor:
        return clustering.points_of(self._embedding(), source, self.encoder_.spec, rows)

    def _embedding(self) -> nn.Module | None:
        """What gives the features to compare rows by; `None` for the encoded rows themselves."""
        return self._up_to()

    def _had_labels(self, source: Source, rows: Tensor) -> Tensor:
        return rows.new_zeros(source.n_inputs, dtype=torch.bool)

    def _doubts(self, source: Source, rows: Tensor) -> Tensor:
        """How much each input's label would be worth, apart from where it lies."""
        return torch.ones(source.n_inputs, device=rows.device)
