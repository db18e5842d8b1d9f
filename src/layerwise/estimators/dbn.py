"""`DBN`: the generative deep belief net."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Self, cast, final

import numpy as np
import pandas as pd
import torch
from scipy.special import softmax
from sklearn.utils import ClassifierTags, Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from layerwise.boltzmann import belief
from layerwise.boltzmann.belief import Directed, Top
from layerwise.boltzmann.likelihood import LogPartition
from layerwise.data.spec import Spec
from layerwise.encoders.base import EncoderConfig
from layerwise.errors import InputError, check_count, check_positive, listing
from layerwise.estimator import read
from layerwise.estimators.layered import Layered
from layerwise.evaluation.metrics import Predictions
from layerwise.hardware import device_of
from layerwise.layers import RBM
from layerwise.layers.generative import Generative
from layerwise.layers.reconstructing import Reconstructing
from layerwise.records import saved
from layerwise.stacking import presets
from layerwise.stacking.belief import BeliefFit, tied, untied
from layerwise.stacking.plan import Plan
from layerwise.targets.classification import ClassificationTarget
from layerwise.targets.labels import check_lengths, given_labels, scored_rows
from layerwise.training.run import RandomState, Run

_SAMPLING_STEPS = 200


def _may_have_labels(model: "DBN") -> bool:
    if vars(model).get("target_", True) is None:
        raise AttributeError("This DBN was fitted without labels, so it has no classes.")
    return True


@saved
@final
class DBN(Layered, Generative, Reconstructing):
    """A deep belief net: RBMs stacked greedily, then untied and tuned by wake-sleep.

    To fine-tune the same stack by backpropagation instead, use `Classifier("dbn")`.

    Parameters
    ----------
    layers : "auto", or a list of sizes or of `RBM`s
        From the bottom up. The last is the undirected top, which labels are joined to.
    epochs : int or None
        Of each RBM's greedy training, in place of its own setting.
    wake_sleep_epochs : int or None
        0 stops after stacking. `None` chooses from the data.
    k : int
        Gibbs steps of the top for each wake-sleep update.
    label_weight : float
        The top learns `log p(code, label) + label_weight * log p(label | code)`. With 0 it is
        purely generative, and classifies less well.
    kind, types, size, time_limit, device, random_state, verbose
        As for `Classifier`.
    """

    target_: ClassificationTarget | None

    def __init__(
        self,
        layers: str | Sequence[int | RBM] = "auto",
        *,
        epochs: int | None = None,
        wake_sleep_epochs: int | None = None,
        k: int = 2,
        label_weight: float = 30.0,
        kind: str = "auto",
        types: Mapping[Any, str] | None = None,
        size: int | None = None,
        time_limit: float | None = None,
        device: str = "auto",
        random_state: RandomState = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.layers = layers
        self.epochs = epochs
        self.wake_sleep_epochs = wake_sleep_epochs
        self.k = k
        self.label_weight = label_weight
        self.kind = kind
        self.types = types
        self.size = size
        self.time_limit = time_limit
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, X_unlabeled: Any = None) -> Self:
        """Model the rows, and the classes of those that have one in `y`."""
        check_count("epochs", self.epochs, optional=True)
        check_count("wake_sleep_epochs", self.wake_sleep_epochs, 0, optional=True)
        check_count("k", self.k)
        check_positive("label_weight, unless it is 0,", self.label_weight or None)
        scaling = self._machines(presets.Size(Spec.of(1)))[0].scaling
        config = EncoderConfig(
            self.kind, self.types, self.size, scaling=scaling, cuts_windows=False
        )
        with Run.of_fit(self) as run:
            encoder, source, lengths = read([X, X_unlabeled], config, run)
            target, labels = _labels(y, lengths)
            lines = [*encoder.describe(), *([target.describe()] if target else [])]
            for line in [f"Read {len(source):,} rows of {encoder.kind} data", *lines]:
                run.note(line)
            layers = self._machines(presets.Size(encoder.spec, len(source)))
            run.note(f"Layers: {listing([layer.title for layer in layers], 30)}")
            fit = BeliefFit(layers, source, encoder.spec, target, labels, self.label_weight, run)
            wakes = len(layers) > 1 and self.wake_sleep_epochs != 0
            network = fit.stack(time_share=0.4 if wakes else 0.98)
            if wakes:
                fit.wake_and_sleep(network, self.wake_sleep_epochs, self.k)
            self._set_fitted(run, encoder, network, layers_=layers, target_=target)
        return self

    @property
    def classes_(self) -> np.ndarray:
        _may_have_labels(self)
        return cast(ClassificationTarget, self.target_).values

    @available_if(_may_have_labels)
    def predict(self, X: Any) -> np.ndarray:
        """The label of lowest free energy, after a pass up with no sampling."""
        chosen = self._answers(X)[0]
        return self.classes_[chosen]

    @available_if(_may_have_labels)
    def predict_proba(self, X: Any) -> np.ndarray:
        """The top's own probabilities, which are not calibrated and are often too sure."""
        return self._answers(X)[1]

    def score(self, X: Any, y: Any = None) -> float:
        """Accuracy on the labelled rows; with no labels, the mean of `score_samples`."""
        check_is_fitted(self)
        if y is None or self.target_ is None:
            return float(self.score_samples(X).mean())
        predictions = self._predictions(X, y)[0]
        return float(np.mean(predictions.truth == predictions.predicted))

    def sample(self, n: int = 1, label: Any = None, steps: int = _SAMPLING_STEPS) -> Any:
        """New rows: the top takes Gibbs steps from noise, and its state passed down.

        `label` is one class for all the rows, or a list with a class for each.
        """
        check_count("n", n)
        check_count("steps", steps)
        return self._rows([self._drawn(n, label, steps)], drawn=True)

    def _drawn(self, n: int, label: Any, steps: int = _SAMPLING_STEPS) -> Tensor:
        top, lower = self._top, self._lower
        with self._sampling():
            state = top.starts(n, None if label is None else self._classes_of(label, n))
            is_feature = torch.arange(state.shape[1], device=state.device) < top.n_features
            state = top.machine.gibbs(state, steps, free=is_feature)
            if not lower:
                return top.machine.redrawn(state)[:, : top.n_features]
            hidden, (bottom, *middle) = state[:, : top.n_features], lower
            for layer in reversed(middle):
                hidden = layer.dream(hidden)
            return bottom.visible.draw(bottom.visible_input(hidden), bottom.log_variance)

    def log_partition(self, runs: int = 100, steps: int = 10_000) -> LogPartition:
        """Of the top, as for `RBM`."""
        return self._log_partition(self._top.machine, runs, steps)

    def score_samples(self, X: Any, *, draws: int = 8, steps: int = 10_000) -> np.ndarray:
        """The variational lower bound on each row's log-likelihood, with the labels summed out.

        It is the mean over `draws` codes from the recognition weights, less `log_partition`.
        """
        check_count("draws", draws)
        top, lower = self._top, self._lower
        bottom = lower[0].visible.real if lower else top.machine.visible.real[: top.n_features]
        with torch.no_grad():
            parts = [belief.bound(lower, top, v, draws if lower else 1) for v in self._complete(X)]
        bound = torch.cat(parts).numpy(force=True) + self._log_stretch(X, bottom)
        return bound - self.log_partition(steps=steps).value

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags(poor_score=True)
        return tags

    def _downwards(self, features: Tensor) -> Tensor:
        top = self._top
        values = top.machine.visible.mean(top.machine.visible_input(features))[:, : top.n_features]
        for layer in reversed(self._lower):
            values = layer.visible.mean(layer.visible_input(values))
        return values

    def _outputs(self, X: Any) -> np.ndarray:
        top, lower = self._top, self.network_[:-1]
        return self._apply(X, lambda values: top.label_scores(lower(values)).log_softmax(1))

    def _answers(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """Each row's class, and the probabilities of all."""
        probabilities = softmax(self._outputs(X).astype(np.float64), axis=1)
        return probabilities.argmax(1), probabilities

    def _predictions(self, X: Any, y: Any) -> tuple[Predictions, np.ndarray]:
        outputs = self._outputs(X).astype(np.float64)
        rows, truth = scored_rows(len(outputs), y, cast(ClassificationTarget, self.target_))
        return Predictions(truth, outputs[rows].argmax(1), outputs[rows]), rows

    @property
    def _top(self) -> Top:
        check_is_fitted(self)
        return cast(Top, self.network_[-1])

    @property
    def _lower(self) -> list[Directed]:
        return cast(list[Directed], list(self.network_)[:-1])

    def _machines(self, size: presets.Size) -> list[RBM]:
        given: Any = "dbn" if self.layers == "auto" else self.layers
        if isinstance(given, list | tuple):
            given = [RBM(int(layer)) if isinstance(layer, Integral) else layer for layer in given]
        plan = Plan.of(given)
        layers = presets.dbn(size) if plan.preset == "dbn" else list(plan.listed)
        layers = [] if plan.bottom else [layer.in_list(None) for layer in layers]
        machines = [m for m in layers if isinstance(m, RBM) and m.hidden == "binary"]
        if not machines or len(machines) < len(layers):
            raise InputError(
                f"A DBN is one or more unfitted RBMs with binary hidden units; "
                f"got {self.layers!r}. Other layers go in a Stack (--task features)."
            )
        return [m.set_params(epochs=self.epochs or m.epochs) for m in machines]

    def _classes_of(self, label: Any, n: int) -> Tensor:
        if self.target_ is None:
            raise InputError("This DBN was fitted without labels, so it cannot draw a class.")
        labels = pd.Series(np.array(label, dtype=object).ravel())
        if len(labels) not in (1, n):
            raise InputError(f"label must be one class or {n:,} of them; got {len(labels):,}.")
        classes = self.target_.encode(labels)
        if (unknown := classes == self.target_.n_outputs).any():
            raise InputError(
                f"There is no class {labels[unknown].iloc[0]!r}; "
                f"there are {listing(map(repr, self.classes_.tolist()), 20)}."
            )
        return torch.tensor(classes, device=device_of(self.network_)).expand(n)

    def _new_network(self) -> nn.Sequential:
        machines, top, _ = tied(cast(list[RBM], self.layers_), self.encoder_.spec, self.target_)
        return untied(machines, top)


def _labels(y: Any, lengths: list[int]) -> tuple[ClassificationTarget | None, Tensor]:
    """The classes, and each row's own, which is -1 if it has none."""
    classes = torch.full((sum(lengths),), -1)
    if y is None:
        return None, classes
    rows, labels = given_labels(y)
    check_lengths(lengths[0], y)
    if not len(rows):
        raise InputError("y has no label, only blanks such as NaN: leave it out to model X alone.")
    target = ClassificationTarget.learn(labels)
    classes[rows] = torch.tensor(target.encode(labels))
    return target, classes
