"""`Classifier` and `Regressor`: the main job."""

import dataclasses
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self, final

import numpy as np
import pandas as pd
import torch
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted
from torch import nn

from layerwise.data.encoder import Encoder, Reading
from layerwise.data.kinds import row_count
from layerwise.data.splits import Split
from layerwise.data.targets import Classes, Quantity, Target, given_labels
from layerwise.errors import InputError, check_choice, warn
from layerwise.estimator import read
from layerwise.models import checks, presets
from layerwise.models import network as networks
from layerwise.models.estimate import Estimate, estimate
from layerwise.models.fitting import fit_network
from layerwise.models.layered import Layered
from layerwise.models.metrics import Predictions, metric_names
from layerwise.models.problem import Problem
from layerwise.models.settings import Settings
from layerwise.records import saved
from layerwise.training.inference import apply
from layerwise.training.run import RandomState, Run

_SKEWED = 3  # The largest class over the smallest.
_DIFFERENT, _FOREIGN = 0.75, 0.95  # AUCs of telling labelled rows from unlabelled ones.


class Trial(NamedTuple):
    """The data and split of a fit, for other models to be tried on. The model keeps neither."""

    problem: Problem
    split: Split


class Supervised(Layered):
    """Learns layers without labels, spreads the labels to similar rows, then fine-tunes.

    Parameters
    ----------
    layers : str or list of layers
        A preset ("auto", "linear", "mlp", "cnn", "neocognitron", "lenet5"), a list such as
        `[Autoencoder(256), Dense(64)]`, or that list as "autoencoder:256,dense:64".
    pretrain : "auto" or bool
        Whether the layers that can learn without labels first do so.
    spread : "auto" or bool
        Whether to try learning from the unlabelled rows. It is kept only where it helps.
    augment : "auto", False or list of str
        Random changes to images. "auto" uses those that the labels show to be harmless. A list is
        used as given: "shift", "warp", "light", "erase", "mirror", "flip", "transpose".
    kind : {"auto", "table", "image"}
    types : dict or None
        Column name or position to "number", "category", "date", "date-dmy", "date-mdy", "id" or
        "drop", where the guess is not wanted.
    size : int or None
        The working side of images in pixels; by default their own, up to 64.
    epochs, batch_size, learning_rate : number or None
        Of fine-tuning. `None` chooses from the data.
    optimizer : {"adamw", "sgd"}
        AdamW on a one-cycle schedule, or plain SGD with momentum 0.9 at a constant rate.
    time_limit : float or None
        Seconds for the whole fit. Schedules and network size adapt to it.
    metric : str
        What `estimate_` measures. "auto" is accuracy, balanced accuracy for skewed classes, or R².
    class_weight : None, "balanced" or dict
        Each class's weight in the loss. Classifiers only.
    device : "auto", "cpu" or "cuda"
    random_state : int or None
    verbose : "auto" or bool
        Whether to print notes and progress; "auto" does in a terminal or a notebook.

    Attributes
    ----------
    network_ : torch.nn.Sequential
        One module for each of `layers_`, then the output layer.
    estimate_ : Estimate
        The expected score on new data, with a 90% interval.
    history_ : DataFrame
        The mean loss by stage, layer and epoch.
    notes_ : list of str
        What was guessed and decided.
    """

    __metadata_request__fit: ClassVar = {"X_unlabeled": True}

    target_: Any
    estimate_: Estimate

    def __init__(
        self,
        layers: presets.Layers = "auto",
        *,
        pretrain: bool | str = "auto",
        spread: bool | str = "auto",
        augment: bool | str | Sequence[str] = "auto",
        kind: str = "auto",
        types: Mapping[Any, str] | None = None,
        size: int | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        optimizer: str = "adamw",
        time_limit: float | None = None,
        metric: str = "auto",
        class_weight: str | Mapping[Any, float] | None = None,
        device: str = "auto",
        random_state: RandomState = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.layers = layers
        self.pretrain = pretrain
        self.spread = spread
        self.augment = augment
        self.kind = kind
        self.types = types
        self.size = size
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.optimizer = optimizer
        self.time_limit = time_limit
        self.metric = metric
        self.class_weight = class_weight
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, X_unlabeled: Any = None) -> Self:
        """Fit on all the rows. One whose label is None, NaN, `pd.NA` or "" is unlabelled."""
        self._fit(X, y, X_unlabeled)
        return self

    def _fit(self, X: Any, y: Any, X_unlabeled: Any = None) -> Trial:
        settings = Settings(
            **{field.name: getattr(self, field.name) for field in dataclasses.fields(Settings)}
        )
        check_choice(
            "metric", self.metric, ["auto", *metric_names(isinstance(self, ClassifierMixin))]
        )
        with Run(self.random_state, self.device, self.time_limit, self.verbose) as run:
            encoder, target, problem = self._pose(X, y, X_unlabeled, run)
            checks.warn_of_leaks(problem)
            fitted = fit_network(problem, settings, run)
            sample = problem.labeled[run.rows(len(problem.labeled), 64)]
            checks.warn_of_collapse(
                apply(fitted.network.eval(), problem.source, sample, problem.spec), "predictions"
            )
            metric = self._metric_for(target)
            truth = problem.labels.cpu().numpy()[fitted.split.scored]
            held_out = self._judged(
                target, metric, truth, (fitted.held_out + problem.offset).cpu().numpy()
            )
            result = estimate(held_out, metric, fitted.method, fitted.split.n_folds > 1, run.seed)
            self._set_fitted(
                run,
                encoder,
                fitted.network,
                layers_=fitted.layers,
                target_=target,
                estimate_=result,
            )
        return Trial(problem, fitted.split)

    def _pose(self, X: Any, y: Any, X_unlabeled: Any, run: Run) -> tuple[Encoder, Target, Problem]:
        rows, labels = given_labels(y)
        reading = Reading(
            self.kind, self.types, self.size, True, presets.keeps_probabilities(self.layers)
        )
        encoder, source, lengths = read([X, X_unlabeled], reading, run)
        has_more = len(lengths) > 1
        if lengths[0] != row_count(y):
            raise InputError(f"X has {lengths[0]:,} rows, but y has {row_count(y):,} labels.")
        if len(rows) < 2:
            raise InputError(
                f"At least 2 rows need a label; got {len(rows)} sample{'s' * (len(rows) != 1)} with one. "
                "To learn features with no labels, use Stack."
            )
        target, offset, weights = self._learn_target(labels)
        is_labeled = np.zeros(len(source), bool)
        is_labeled[rows] = True
        problem = Problem(source, encoder.spec, *(
            None if array is None else torch.tensor(array, dtype=torch.float32 if array.dtype.kind == "f" else None, device=run.device)
            for array in (rows, np.flatnonzero(~is_labeled), target.encode(labels), offset, weights)
        ))  # fmt: skip
        separability = checks.separability(problem)
        if separability > _DIFFERENT:
            left_out = separability > _FOREIGN
            warn(
                f"The labelled and the unlabelled rows are easy to tell apart (AUC {separability:.2f}), "
                "so the estimate may not hold for rows like the unlabelled ones"
                + (", which are left out." if left_out else ".")
                + has_more
                * " A Pipeline transforms X_unlabeled only with metadata routing on and transform_input=['X_unlabeled']."
            )
            if left_out and has_more:
                return self._pose(X, y, None, run)
            if left_out:
                problem = dataclasses.replace(problem, unlabeled=problem.unlabeled[:0])
        run.note(
            f"Read {len(source):,} rows of {encoder.kind} data: {len(rows):,} labelled, {len(source) - len(rows):,} unlabelled"
        )
        for line in [*encoder.describe(), target.describe()]:
            run.note(line)
        return encoder, target, problem

    def _new_network(self) -> nn.Sequential:
        return networks.build(self.layers_, self.encoder_.spec, self.target_.n_outputs)[0]

    def _outputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._apply(X, self.network_)

    def _predictions(self, X: Any, y: Any) -> tuple[Predictions, np.ndarray]:
        """For the rows that have a label, and their positions."""
        outputs, (rows, labels) = self._outputs(X), given_labels(y)
        if len(outputs) != row_count(y):
            raise InputError(f"X has {len(outputs):,} rows, but y has {row_count(y):,} labels.")
        if not len(rows):
            raise InputError("None of these rows has a label to score against.")
        return self._judged(
            self.target_, self.estimate_.metric, self.target_.encode(labels), outputs[rows]
        ), rows

    @abstractmethod
    def _learn_target(self, labels: pd.Series) -> tuple[Target, np.ndarray, np.ndarray | None]:
        """The target, the outputs' offset, and any class weights."""

    @abstractmethod
    def _metric_for(self, target: Any) -> str: ...

    @abstractmethod
    def _judged(
        self, target: Any, metric: str, truth: np.ndarray, outputs: np.ndarray
    ) -> Predictions: ...


@saved
@final
class Classifier(ClassifierMixin, Supervised):
    __doc__ = Supervised.__doc__

    target_: Classes

    @property
    def classes_(self) -> np.ndarray:
        return self.target_.values

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class; under balanced accuracy, the likeliest for its size."""
        outputs = self._outputs(X)
        return self.classes_[self._decide(self.target_, self.estimate_.metric, outputs)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities, in the order of `classes_`."""
        return softmax(self._outputs(X), axis=1)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy on the rows that have a label."""
        predictions, rows = self._predictions(X, y)
        weights = None if sample_weight is None else np.asarray(sample_weight)[rows]
        return float(np.average(predictions.truth == predictions.predicted, weights=weights))

    def _decide(self, target: Classes, metric: str, outputs: np.ndarray) -> np.ndarray:
        power = {"balanced_accuracy": 1.0, "f1_macro": 0.5}.get(metric, 0.0) * (
            self.class_weight is None
        )
        return (outputs - power * np.log(target.prior)).argmax(1)

    def _learn_target(self, labels: pd.Series) -> tuple[Target, np.ndarray, np.ndarray | None]:
        target = Classes.learn(labels)
        if self.class_weight is None:
            return target, np.log(target.prior), None
        weights = target.weights(self.class_weight)
        return target, np.log((weights * target.prior).clip(1e-12)), weights

    def _metric_for(self, target: Classes) -> str:
        if self.metric != "auto":
            return self.metric
        return (
            "balanced_accuracy"
            if target.counts.max() >= _SKEWED * target.counts.min()
            else "accuracy"
        )

    def _judged(
        self, target: Classes, metric: str, truth: np.ndarray, outputs: np.ndarray
    ) -> Predictions:
        truth = np.where(truth < 0, target.n_outputs, truth)  # Classes that training never saw.
        return Predictions(
            truth, self._decide(target, metric, outputs), log_softmax(outputs.astype(float), axis=1)
        )


@saved
@final
class Regressor(RegressorMixin, Supervised):
    __doc__ = Supervised.__doc__

    target_: Quantity

    def predict(self, X: Any) -> np.ndarray:
        outputs = self._outputs(X)
        return self.target_.decode(outputs[:, 0])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² on the rows that have a label."""
        predictions, rows = self._predictions(X, y)
        weights = None if sample_weight is None else np.asarray(sample_weight)[rows]
        return float(r2_score(predictions.truth, predictions.predicted, sample_weight=weights))

    def _learn_target(self, labels: pd.Series) -> tuple[Target, np.ndarray, None]:
        if self.class_weight is not None:
            raise InputError("class_weight is for classifiers; a Regressor has no classes.")
        return Quantity.learn(labels), np.zeros(1), None

    def _metric_for(self, target: Quantity) -> str:
        return "r2" if self.metric == "auto" else self.metric

    def _judged(
        self, target: Quantity, metric: str, truth: np.ndarray, outputs: np.ndarray
    ) -> Predictions:
        return Predictions(target.decode(truth), target.decode(outputs[:, 0]), outputs[:, :0])
