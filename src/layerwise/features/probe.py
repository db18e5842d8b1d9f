"""Kernel ridge regression on fixed features: a quick, closed-form look at what they can tell."""

import numpy as np
import torch
from torch import Tensor

_RIDGE = 0.1


class Probe:
    """With an RBF kernel. Scores lie around zero."""

    def __init__(self, features: Tensor, targets: Tensor) -> None:
        self.features, self.targets = features, targets
        self.width = 2 * features.var(0, correction=0).sum() + 1e-12
        self.kernel = self._kernel(features)

    def out_of_fold(self, fold: np.ndarray, features: Tensor | None = None) -> Tensor:
        """Each row's scores from the other folds. `features` may be another view of the rows."""
        across = self.kernel if features is None else self._kernel(features)
        return _out_of_fold(self.kernel, across, self.targets, fold)

    def _kernel(self, features: Tensor) -> Tensor:
        return torch.cdist(features, self.features).square_().div_(-self.width).exp_()


def _out_of_fold(kernel: Tensor, across: Tensor, targets: Tensor, fold: np.ndarray) -> Tensor:
    scores = torch.zeros_like(targets)
    for held in (fold == number for number in np.unique(fold)):
        if not held.all():
            weights = _dual_weights(kernel[~held][:, ~held], targets[~held])
            scores[held] = across[held][:, ~held] @ weights
    return scores


def _dual_weights(kernel: Tensor, targets: Tensor) -> Tensor:
    regular = kernel.diagonal_scatter(kernel.diagonal() + _RIDGE)
    return torch.cholesky_solve(targets - targets.mean(0), torch.linalg.cholesky(regular))
