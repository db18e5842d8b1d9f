import copy
import dataclasses
import math
from numbers import Integral
from typing import Any, Self, cast, final

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from layerwise.boltzmann import likelihood
from layerwise.boltzmann.contrastive import Chains, Contrastive, faint_gradient
from layerwise.boltzmann.hidden import HIDDEN_UNITS
from layerwise.boltzmann.likelihood import LogPartition
from layerwise.boltzmann.machine import Machine
from layerwise.data.source import Batch, Source
from layerwise.data.spec import Spec, Unit
from layerwise.encoders.base import ScalingRule
from layerwise.encoders.kinds import plain
from layerwise.errors import InputError, check_choice, check_count, check_fraction, listing
from layerwise.layers.base import Layer
from layerwise.layers.generative import Generative
from layerwise.layers.online import RebuildingLayer
from layerwise.records import saved
from layerwise.training.budget import affordable_epochs
from layerwise.training.optimizer import Schedule, check_schedule
from layerwise.training.run import RandomState, Run

_STARTING_ROWS = 10_000
_IMPUTATION_CHAINS, _IMPUTED_AT_ONCE = 32, 32


@saved
@final
class RBM(RebuildingLayer, Generative):
    """A restricted Boltzmann machine.

    `RBM(method="cd", k=1, centered=False, optimizer="sgd")` is the textbook rule.

    Parameters
    ----------
    n_components : int
        Number of hidden units.
    visible : {"auto", "binary", "gaussian"}
        "auto" is binary for columns of 0 and 1, for images, and for a table all in [0, 1] whose
        values lie mostly near its ends; categorical for categories; and Gaussian
        with a learned variance for other numbers.
    hidden : {"binary", "relu"}
    method : {"auto", "pcd", "cd", "both"}
        Whether the model's samples come from persistent chains or start at the data. "auto" is
        "pcd", or "both" if there are Gaussian units, whose chains mix slowly.
    k : int
        Gibbs steps for each update.
    centered : bool
        Whether to learn on units less their means, which is quicker and steadier.
    sparsity : "auto", float or None
        A target for the mean activity of each hidden unit. "auto" is none for a machine on its
        own, which then has the best likelihood. In a list of layers it is 0.1 (down to 0.05 for the
        widest) for 100 or more centred binary units, whose features are then better.
    weight_decay : float
        Each step shrinks the weights by this times the learning rate.
    optimizer : {"adamw", "sgd"}
        Adam on a one-cycle schedule, or SGD at a constant rate. Neither has momentum, with which
        the weights outrun their chains.
    epochs, learning_rate : number or None
        `None` chooses from the data and the optimiser.

    Attributes
    ----------
    components_, intercept_visible_, intercept_hidden_, variance_ : ndarray
        Of the plain energy, over the encoded features.
    """

    def __init__(
        self,
        n_components: int = 256,
        *,
        visible: str = "auto",
        hidden: str = "binary",
        method: str = "auto",
        k: int = 1,
        centered: bool = True,
        sparsity: float | str | None = "auto",
        weight_decay: float = 0.0,
        optimizer: str = "adamw",
        epochs: int | None = None,
        batch_size: int = 128,
        learning_rate: float | None = None,
        device: str = "auto",
        random_state: RandomState = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.n_components = n_components
        self.visible = visible
        self.hidden = hidden
        self.method = method
        self.k = k
        self.centered = centered
        self.sparsity = sparsity
        self.weight_decay = weight_decay
        self.optimizer = optimizer
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        check_count("n_components", self.n_components)
        check_count("k", self.k)
        check_choice("hidden", self.hidden, HIDDEN_UNITS)
        check_choice("method", self.method, ("auto", "pcd", "cd", "both"))
        check_choice("optimizer", self.optimizer, ("adamw", "sgd"))
        check_fraction("sparsity", self._sparsity or 0)
        check_fraction("weight_decay", self.weight_decay)
        check_schedule(self.epochs, self.batch_size, self.learning_rate)
        machine = Machine(self._units(spec), self.n_components, HIDDEN_UNITS[self.hidden])
        unit: Unit = "binary" if self.hidden == "binary" else "real"
        return machine, Spec.of(self.n_components, unit=unit)

    @property
    def scaling(self) -> ScalingRule:  # type: ignore[override]
        return "ink" if self.visible == "auto" else "probabilities"

    def in_list(self, above: Layer | None) -> Self:
        layer = super().in_list(above)
        is_wide = isinstance(self.n_components, Integral) and self.n_components >= 100
        if self.sparsity == "auto" and is_wide and self.centered and self.hidden == "binary":
            layer.sparsity = min(0.1, max(0.05, 100 / self.n_components))
        return layer

    def objective(self, module: Machine, source: Source, run: Run) -> Contrastive:
        return Contrastive(module, self.start(module, source, run))

    def start(self, module: Machine, source: Source, run: Run) -> Chains:
        """Fit the biases to the data, unless learning has begun."""
        values = source.take(run.rows(len(source), _STARTING_ROWS)).values.flatten(1)
        if not module.base_bias.any():
            module.start_from(values)
            if (activity := self._sparsity) and self.hidden == "binary":
                module.hidden_bias.data.fill_(math.log(activity / (1 - activity)))
        method = ("both" if module.has_real else "pcd") if self.method == "auto" else self.method
        first_rows = values[run.rows(self.batch_size) % len(values)]
        return Chains(first_rows, self.k, method, self.centered, self._sparsity)

    def schedule(self, rows: int, module: Machine) -> Schedule:
        # Over Gaussian units, long training adds more false modes than fit.
        steps, work = 4000 if module.has_real else 9000, (3 + 2 * self.k) * module.weight.numel()
        epochs = self.epochs or affordable_epochs(rows, self.batch_size, work, most_steps=steps)
        usual = min(0.025, max(0.01, 0.15 / module.weight.shape[1] ** 0.5))
        rate = self.learning_rate or (0.05 if self.optimizer == "sgd" else usual)
        return Schedule(
            epochs, self.batch_size, rate, self.optimizer, self.weight_decay,
            momentum=0.0, decay=2, epsilon=faint_gradient(min(rows, self.batch_size)),
        )  # fmt: skip

    def decode(self, module: Any, features: Tensor) -> Tensor:
        return module.visible.mean(module.visible_input(features)).view(-1, *module.shape)

    @property
    def components_(self) -> np.ndarray:
        return self._machine.weight.numpy(force=True)

    @property
    def intercept_visible_(self) -> np.ndarray:
        return self._machine.visible_bias.numpy(force=True)

    @property
    def intercept_hidden_(self) -> np.ndarray:
        return self._machine.hidden_bias.numpy(force=True)

    @property
    def variance_(self) -> np.ndarray:
        """Of each visible unit given the hidden ones; NaN unless it is Gaussian."""
        machine = self._machine
        return machine.log_variance.exp().where(machine.visible.real, torch.nan).numpy(force=True)

    def gibbs(self, X: Any, steps: int = 1) -> Any:
        """Rows after this many steps of Gibbs sampling. Each call draws afresh."""
        check_count("steps", steps)
        with self._sampling():
            rows = (batch.values.flatten(1) for batch in self._batches(X))
            return self._rows([self._machine.gibbs(values, steps) for values in rows])

    def sample(self, n: int = 1, steps: int = 1000) -> Any:
        """New rows, each from its own chain that is cooled slowly from noise."""
        check_count("n", n)
        check_count("steps", steps)
        machine = self._machine
        with self._sampling():
            values = machine.redrawn(machine.cooled(machine.noise(n), steps))
            return self._rows([values], drawn=True)

    def impute(self, X: Any, steps: int = 16) -> Any:
        """`X` with each blank filled by its mean or likeliest level, given the rest of its row."""
        check_count("steps", steps)
        with self._sampling(fresh=False) as run:
            means = [self._conditional_means(batch, steps, run) for batch in self._batches(X)]
        return self.encoder_.fill_blanks(plain(X), self._rows(means))

    def free_energy(self, X: Any) -> np.ndarray:
        """Lower for likelier rows."""
        machine = copy.deepcopy(self._machine).double().requires_grad_(False)
        parts = [machine.free_energy(values.flatten(1).double()) for values in self._complete(X)]
        return torch.cat(parts).numpy(force=True)

    def log_partition(self, runs: int = 100, steps: int = 10_000) -> LogPartition:
        """Exact if a layer has at most 20 binary units; else annealed, with its standard error."""
        return self._log_partition(self._machine, runs, steps)

    def score_samples(self, X: Any, *, reverse: bool = False, steps: int = 10_000) -> np.ndarray:
        """Each row's log-likelihood in nats, as a density in the data's own units.

        It rests on `log_partition`, which flatters a machine that mixes badly. `reverse` anneals
        from each row instead, which errs the other way; use it on a hundred rows or so.
        """
        check_count("steps", steps)
        machine = self._machine
        log_density = self._log_stretch(X, machine.visible.real) - self.free_energy(X)
        if not reverse:
            return log_density - self.log_partition(steps=steps).value
        with self._sampling(fresh=False):
            rows = (values.flatten(1) for values in self._complete(X))
            parts = [likelihood.reverse_annealed(machine, values, steps) for values in rows]
            least = likelihood.least_log_partition(machine)
        return log_density - torch.cat(parts).clamp(min=least).numpy(force=True)

    @property
    def _machine(self) -> Machine:
        check_is_fitted(self)
        return cast(Machine, self.network_[0])

    @property
    def _sparsity(self) -> Any:
        return None if self.sparsity == "auto" else self.sparsity

    def _units(self, spec: Spec) -> Spec:
        check_choice("visible", self.visible, ("auto", "binary", "gaussian"))
        real = [block.name or "of features" for block in spec.blocks if block.unit == "real"]
        if self.visible == "binary" and real:
            raise InputError(
                f"Binary units need data all in [0, 1], but it is not; see column {listing(real)}. "
                "Scale it, or use visible='auto'."
            )
        if self.visible != "gaussian":
            return spec
        blocks = [
            dataclasses.replace(b, unit="real") if b.unit == "binary" else b for b in spec.blocks
        ]
        return Spec(spec.shape, tuple(blocks))

    def _conditional_means(self, batch: Batch, steps: int, run: Run) -> Tensor:
        values = batch.values.flatten(1).clone()
        if batch.blanks is not None:
            for rows in batch.blanks.any(1).nonzero()[:, 0].split(_IMPUTED_AT_ONCE):
                run.reseed("impute")
                values[rows] = likelihood.conditional_means(
                    self._machine, values[rows], batch.blanks[rows], _IMPUTATION_CHAINS, steps
                )
        return values
