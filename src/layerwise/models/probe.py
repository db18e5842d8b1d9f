"""Kernel ridge regression on fixed features: a quick, closed-form look at what they can tell."""

import numpy as np
import torch
from torch import Tensor

_RIDGE = 0.1


class Probe:
    def __init__(self, features: Tensor, targets: Tensor) -> None:
        self.features, self.targets = features, targets
        self.width = 2 * features.var(0, correction=0).sum() + 1e-12
        self.kernel = self._kernel(features)
        self.kernel.diagonal().add_(_RIDGE)

    def predict(self, features: Tensor) -> Tensor:
        """Scores for other rows, around zero."""
        weights = self._weights(self.kernel, self.targets)
        return torch.cat([self._kernel(part) @ weights for part in features.split(4096)])

    def out_of_fold(self, fold: np.ndarray, features: Tensor | None = None) -> Tensor:
        """Each row's scores from the other folds. `features` may be another view of the rows."""
        across = self.kernel if features is None else self._kernel(features)
        scores = torch.zeros_like(self.targets)
        for held in (fold == number for number in np.unique(fold)):
            if not held.all():
                weights = self._weights(self.kernel[~held][:, ~held], self.targets[~held])
                scores[held] = across[held][:, ~held] @ weights
        return scores

    def _kernel(self, features: Tensor) -> Tensor:
        return torch.cdist(features, self.features).square_().div_(-self.width).exp_()

    @staticmethod
    def _weights(kernel: Tensor, targets: Tensor) -> Tensor:
        return torch.cholesky_solve(targets - targets.mean(0), torch.linalg.cholesky(kernel))
