"""Online dictionary learning (Mairal, Bach, Ponce and Sapiro, 2010)."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from layerwise.data.source import Batch
from layerwise.ops.kernels import kernel
from layerwise.sparse.lasso import lasso
from layerwise.training.objective import Objective
from layerwise.training.ranks import current

_IDLE_SIGNALS_PER_ATOM = 16
_MOST_KEPT = 0.93
_REACH = 2.0  # Over-relaxation: the codes will follow an atom, so it should move past their fit.


class DictionaryRule(Objective):
    """Codes each batch exactly, then fits the atoms to running sums over all the codes so far.

    It needs no optimiser. The figure that it reports is the lasso objective.
    """

    work = 0
    code_products: Tensor
    signal_products: Tensor
    idle: Tensor  # How many signals have passed since each atom was used.

    def __init__(
        self, atoms: Tensor, alpha: float, positive: bool, signals: Callable[[Tensor], Tensor]
    ) -> None:
        """`signals` turns a batch's values into the vectors to code."""
        super().__init__()
        self.atoms, self.alpha, self.positive, self.signals = atoms, alpha, positive, signals
        self.steps = 0
        self.register_buffer("code_products", atoms.new_zeros(len(atoms), len(atoms)))
        self.register_buffer("signal_products", torch.zeros_like(atoms.detach()))
        self.register_buffer("idle", atoms.new_zeros(len(atoms)))

    @torch.no_grad()
    def forward(self, batch: Batch, rows: Tensor) -> Tensor:
        signals = self.signals(batch.values)
        codes = lasso(signals, self.atoms, self.alpha, self.positive)
        signals, codes = map(current().gathered, (signals, codes))
        self.steps += 1
        residuals = signals.clone()
        # Older sums fade, since the codes of earlier dictionaries mislead.
        self._refit(codes, residuals, kept=min(1 - 1 / self.steps, _MOST_KEPT))
        errors, sizes = residuals.square().sum(1), codes.abs().sum(0)
        self.idle = torch.where(sizes > 0, 0, self.idle + len(signals))
        self._revive(residuals, errors)
        return (errors.sum() / 2 + self.alpha * sizes.sum()) / len(signals)

    def _refit(self, codes: Tensor, residuals: Tensor, kept: float) -> None:
        """`signal_products` is kept less what the atoms explain, so that it is their gradient."""
        changed = (
            residuals,
            self.atoms,
            self.code_products.mul_(kept),
            self.signal_products.mul_(kept),
        )
        arrays = [part.numpy(force=True) for part in changed]
        _accumulate(codes.numpy(force=True), *arrays)
        _sweep(arrays[1], arrays[2], arrays[3], _REACH)
        if not codes.is_cpu:
            for part, array in zip(changed, arrays, strict=True):
                part.copy_(torch.from_numpy(array))

    def _revive(self, residuals: Tensor, errors: Tensor) -> None:
        """Replace long-unused atoms by what the dictionary explains worst."""
        dead = (self.idle > _IDLE_SIGNALS_PER_ATOM * len(self.atoms)).nonzero()[:, 0]
        if len(dead := dead[: int((errors > 0).sum())]):
            self.signal_products += self.code_products[:, dead] @ self.atoms[dead]
            self.atoms[dead] = functional.normalize(
                residuals[errors.topk(len(dead)).indices], eps=0
            )
            self.code_products[dead] = self.code_products[:, dead] = 0
            self.signal_products[dead] = self.idle[dead] = 0


@kernel
def _accumulate(
    codes: np.ndarray,
    signals: np.ndarray,
    atoms: np.ndarray,
    products: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Turn the signals into their residuals `R`, and add `Z.T @ Z` and `Z.T @ R` to the sums."""
    used = np.empty(len(atoms), np.int64)
    for row in range(len(codes)):
        code, signal, count = codes[row], signals[row], 0
        for k in range(len(code)):
            used[count] = k
            count += code[k] != 0
        for k in used[:count]:
            for j in range(len(signal)):
                signal[j] -= code[k] * atoms[k, j]
        for k in used[:count]:
            for j in range(len(signal)):
                gradient[k, j] += code[k] * signal[j]
            for other in used[:count]:
                products[k, other] += code[k] * code[other]


@kernel
def _sweep(atoms: np.ndarray, products: np.ndarray, gradient: np.ndarray, reach: float) -> None:
    """Give each atom in turn the unit vector that fits best, and keep the gradient up to date."""
    change = np.empty(atoms.shape[1], np.float32)
    for k in range(len(atoms)):
        atom, square = atoms[k], 0.0
        for j in range(len(atom)):
            change[j] = reach * gradient[k, j] + products[k, k] * atom[j]
            square += np.float64(change[j]) ** 2
        if square == 0:
            continue
        scale = np.float32(square**-0.5)
        for j in range(len(atom)):
            change[j] = change[j] * scale - atom[j]
            atom[j] += change[j]
        for other in range(len(atoms)):
            overlap, line = products[k, other], gradient[other]
            if overlap != 0:
                for j in range(len(atom)):
                    line[j] -= overlap * change[j]
