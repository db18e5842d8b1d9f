import math
from collections.abc import Callable
from typing import Any, cast, final

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn
from torch.nn import functional

from layerwise.data.source import Source
from layerwise.data.spec import Spec
from layerwise.errors import InputError, check_count, check_positive
from layerwise.layers.online import RebuildingLayer
from layerwise.layers.pool import Pool
from layerwise.ops.cost import Costed
from layerwise.ops.products import product
from layerwise.ops.window import Window
from layerwise.records import saved
from layerwise.training.objective import Objective
from layerwise.training.optimizer import Schedule
from layerwise.training.run import RandomState, Run

_STEPS = 150
_PATCHES = 1024  # From each batch of images.


@saved
@final
class SparseCoding(RebuildingLayer):
    """A dictionary of unit atoms, learned online, and each row's sparse code over it.

    A code `z` minimises `|x - z D|**2 / 2 + alpha |z|_1`. On its own the layer solves that exactly,
    for the input as given. In a list of layers it takes a few shrinkage steps towards it, which
    backpropagation can tune.

    On images it codes each patch, less its mean, and averages the codes' sizes in blocks.

    Parameters
    ----------
    n_components : int
        Number of atoms.
    alpha : float or None
        `None` follows the data's scale: 1.2 times the root mean square of a value, or a quarter of
        that of a row's norm if that is less.
    positive : bool
        Whether codes may not be negative.
    steps : int
        Shrinkage steps in a list of layers.
    kernel_size, stride, padding, pool
        For images, as for `Competitive`.
    kind : str
        As for `Classifier`; it applies when the layer is fitted on its own.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, values in a row or patch)
    alpha_ : float
    """

    scaling_alone = "none"

    def __init__(
        self,
        n_components: int = 256,
        *,
        alpha: float | None = None,
        positive: bool = False,
        steps: int = 3,
        kernel_size: int = 5,
        stride: int = 1,
        padding: int | str = "same",
        pool: int = 2,
        epochs: int | None = None,
        batch_size: int = 1024,
        kind: str = "auto",
        device: str = "auto",
        random_state: RandomState = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.positive = positive
        self.steps = steps
        self.kernel_size = kernel_size
        self.stride = stride
        self.padding = padding
        self.pool = pool
        self.epochs = epochs
        self.batch_size = batch_size
        self.kind = kind
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        for name in ("n_components", "steps", "batch_size"):
            check_count(name, getattr(self, name))
        check_count("epochs", self.epochs, optional=True)
        check_positive("alpha", self.alpha)
        if not spec.space:
            coder = Coder(spec.size, self.n_components, self.positive, self.steps)
            return coder, Spec.of(self.n_components)
        window = Window.over(spec, self.title, self.kernel_size, self.stride, self.padding)
        maps = Spec.of(self.n_components, *window.output_space)
        pool, output = Pool(self.pool, "average").build(maps)
        return PatchCoder(window, pool, self.n_components, self.positive, self.steps), output

    def objective(self, module: "Coder", source: Source, run: Run) -> Objective:
        from layerwise.sparse.dictionary import DictionaryRule

        if not module.alpha:
            sample = source.take(run.rows(len(source), max(1000, 4 * self.n_components))).values
            module.start_from(module.signals(sample), self.alpha)
        return DictionaryRule(module.atoms, float(module.alpha), self.positive, module.signals)

    def schedule(self, rows: int, module: "Coder") -> Schedule:
        epochs = self.epochs or _STEPS / math.ceil(rows / self.batch_size)
        return Schedule(epochs, self.batch_size, learning_rate=math.nan)

    def settle(self, module: "Coder") -> None:
        module.set_step_size()

    def transform(self, X: Any) -> np.ndarray:
        """The exact codes."""
        check_is_fitted(self)
        return self._apply(X, self._upwards)

    def _upwards(self, values: Tensor) -> Tensor:
        from layerwise.sparse.lasso import lasso

        coder = self._coder
        return coder.coded(values, lambda x: lasso(x, coder.atoms, self.alpha_, coder.positive))

    def decode(self, module: Any, features: Tensor) -> Tensor:
        if isinstance(module, PatchCoder):
            raise InputError(
                f"{self.title} keeps only the pooled sizes of an image's codes, so it cannot "
                "turn them back into data. Fit it on rows of patches for that."
            )
        return features @ module.atoms

    @property
    def components_(self) -> np.ndarray:
        return self._coder.atoms.numpy(force=True)

    @property
    def alpha_(self) -> float:
        return float(self._coder.alpha)

    @property
    def _coder(self) -> "Coder":
        check_is_fitted(self)
        return cast(Coder, self.network_[0])


class Coder(Costed):
    """Unrolled shrinkage steps (ISTA). Fine-tuning moves the atoms, step sizes and thresholds."""

    alpha: Tensor

    def __init__(self, size: int, n_atoms: int, positive: bool, steps: int) -> None:
        super().__init__()
        self.positive = positive
        self.atoms = nn.Parameter(functional.normalize(torch.randn(n_atoms, size)))
        self.log_steps = nn.Parameter(
            torch.full((steps,), -2 * math.log(1 + (n_atoms / size) ** 0.5))
        )
        self.thresholds = nn.Parameter(torch.ones(n_atoms))  # In units of alpha.
        self.register_buffer("alpha", torch.zeros((), dtype=torch.float64))
        self.multiplications = n_atoms * (size + (steps - 1) * n_atoms)

    def forward(self, values: Tensor) -> Tensor:
        return self.coded(values, self._unrolled)

    def coded(self, values: Tensor, code: Callable[[Tensor], Tensor]) -> Tensor:
        return code(values)

    def signals(self, values: Tensor) -> Tensor:
        """The vectors of these rows that the dictionary learns from."""
        return values

    @torch.no_grad()
    def start_from(self, signals: Tensor, alpha: float | None) -> None:
        norms = signals.double().norm(dim=1)
        typical = float(norms.square().mean().sqrt()) or 1.0
        self.alpha.fill_(alpha or typical * min(0.25, 1.2 / signals.shape[1] ** 0.5))
        chosen = norms.gt(self.alpha).nonzero()[: len(self.atoms), 0]
        self.atoms[: len(chosen)] = (signals[chosen] / norms[chosen, None]).float()

    @torch.no_grad()
    def set_step_size(self) -> None:
        """The largest with which every step lowers the objective."""
        self.log_steps.fill_(-2 * torch.linalg.matrix_norm(self.atoms, 2).log())

    def _unrolled(self, signals: Tensor) -> Tensor:
        multiply = product if self.training else functional.linear
        pull = multiply(signals, self.atoms)
        threshold = (self.thresholds * self.alpha).to(pull.dtype)
        gram = self.atoms @ self.atoms.T
        codes = None
        for step in self.log_steps.exp().to(pull.dtype):
            moved = step * pull if codes is None else codes + step * (pull - multiply(codes, gram))
            codes = (moved - step * threshold).relu()
            if not self.positive:
                codes = codes - (-moved - step * threshold).relu()
        return cast(Tensor, codes)


class PatchCoder(Coder):
    def __init__(self, window: Window, pool: nn.Module, *settings: Any) -> None:
        super().__init__(window.patch_size, *settings)
        self.window, self.pool = window, pool
        self.multiplications *= math.prod(window.output_space)

    def coded(self, values: Tensor, code: Callable[[Tensor], Tensor]) -> Tensor:
        patches = _less_mean(self.window.patches(values))
        codes = code(patches.flatten(0, -2)).view(*patches.shape[:-1], -1)
        return self.pool((codes if self.positive else codes.abs()).movedim(-1, 1))

    def signals(self, values: Tensor) -> Tensor:
        return _less_mean(self.window.random_patches(values, _PATCHES))


def _less_mean(patches: Tensor) -> Tensor:
    return patches - patches.mean(-1, keepdim=True)
