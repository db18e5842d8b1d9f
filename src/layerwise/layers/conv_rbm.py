from typing import Any, cast, final

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import nn

from layerwise.boltzmann.convolutional import ConvContrastive, ConvMachine
from layerwise.data.source import Source
from layerwise.data.spec import Spec
from layerwise.encoders.intensity import is_ink
from layerwise.errors import InputError, check_choice, check_count, check_fraction
from layerwise.layers.generative import Generative
from layerwise.layers.online import RebuildingLayer
from layerwise.ops.window import Window
from layerwise.records import saved
from layerwise.training.budget import affordable_epochs
from layerwise.training.inference import chunk_rows
from layerwise.training.optimizer import Schedule, check_schedule
from layerwise.training.run import RandomState, Run


@saved
@final
class ConvRBM(RebuildingLayer, Generative):
    """A convolutional RBM with probabilistic max-pooling, in as many dimensions as its input has.

    At most one detector is on in each block. The features are the probabilities that one is.

    Parameters
    ----------
    n_components : int
        Number of feature maps.
    kernel_size, stride, padding
        As for `Conv`.
    pool : int
        The side of a block; 1 pools nothing.
    visible : {"auto", "binary", "gaussian"}
        "auto" is binary if the values lie in [0, 1] and mostly near its ends, as ink and the output
        of another `ConvRBM` do, and otherwise Gaussian over whitened input.
    sparsity : float or None
        A target for the mean activity of each map's detectors. Without one, the maps have so many
        units that they learn to copy their input.
    k : int
        Gibbs steps of contrastive divergence.
    epochs : int or None
        `None` chooses from the data, and may see only a part of a large set.
    kind : str
        As for `Classifier`; it applies when the layer is fitted on its own.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, channels, *kernel)
    """

    scaling = "ink"
    convolves = True

    def __init__(
        self,
        n_components: int = 32,
        kernel_size: int = 5,
        *,
        stride: int = 1,
        padding: int | str = "same",
        pool: int = 2,
        visible: str = "auto",
        sparsity: float | None = 0.02,
        k: int = 1,
        epochs: int | None = None,
        batch_size: int = 16,
        learning_rate: float | None = None,
        kind: str = "auto",
        device: str = "auto",
        random_state: RandomState = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.n_components = n_components
        self.kernel_size = kernel_size
        self.stride = stride
        self.padding = padding
        self.pool = pool
        self.visible = visible
        self.sparsity = sparsity
        self.k = k
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.kind = kind
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        for name in ("n_components", "pool", "k"):
            check_count(name, getattr(self, name))
        check_choice("visible", self.visible, ("auto", "binary", "gaussian"))
        check_fraction("sparsity", self.sparsity or 0)
        check_schedule(self.epochs, self.batch_size, self.learning_rate)
        window = Window.over(spec, self.title, self.kernel_size, self.stride, self.padding)
        if self.visible == "binary" and not spec.mask("binary").all():
            raise InputError(
                "Binary units need data all in [0, 1], but it is not. "
                "Scale it, or use visible='auto'."
            )
        machine = ConvMachine(window, self.n_components, self.pool)
        if (self.sparsity or 0) * machine.blocks.size >= 1:
            raise InputError(
                f"At most one of a block's {machine.blocks.size} detectors is on, so sparsity must "
                f"be below {1 / machine.blocks.size:.3g}; got {self.sparsity}."
            )
        return machine, Spec.of(self.n_components, *machine.blocks.counts, unit="binary")

    def objective(self, module: ConvMachine, source: Source, run: Run) -> ConvContrastive:
        if not module.visible_bias.any():
            spec = module.window.spec
            values = source.take(run.rows(len(source), chunk_rows(spec))).values
            is_binary = self.visible == "binary" or (
                self.visible == "auto" and spec.mask("binary").all() and is_ink(values)
            )
            module.start_from(values, gaussian=not is_binary, activity=self.sparsity)
        return ConvContrastive(module, self.k, self.sparsity)

    def schedule(self, rows: int, module: ConvMachine) -> Schedule:
        epochs = self.epochs or affordable_epochs(
            rows, self.batch_size, 5 * module.work, most_steps=1500, share=0.1
        )
        return Schedule(epochs, self.batch_size, self.learning_rate or 0.02, momentum=0.5, decay=2)

    @property
    def components_(self) -> np.ndarray:
        return self._machine.convolution.weight.numpy(force=True)

    def gibbs(self, X: Any, steps: int = 1) -> Any:
        """Rows after this many steps of Gibbs sampling. Each call draws afresh."""
        check_count("steps", steps)
        machine = self._machine
        with self._sampling():
            rows = (machine.units(batch.values) for batch in self._batches(X))
            return self._rows([machine.data(machine.gibbs(values, steps)) for values in rows])

    def free_energy(self, X: Any) -> np.ndarray:
        """Lower for likelier rows."""
        machine = self._machine
        with torch.no_grad():
            parts = [machine.free_energy(machine.units(values)) for values in self._complete(X)]
        return torch.cat(parts).numpy(force=True)

    @property
    def _machine(self) -> ConvMachine:
        check_is_fitted(self)
        return cast(ConvMachine, self.network_[0])
