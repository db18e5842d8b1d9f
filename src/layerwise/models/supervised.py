"""What `Classifier` and `Regressor` share: the main job."""

import dataclasses
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from layerwise.data.source import Source
from layerwise.data.splits import fingerprints
from layerwise.encoders.base import Encoder
from layerwise.encoders.kinds import for_kind
from layerwise.encoders.sequence import SequenceEncoder
from layerwise.encoders.targets import Classes, Quantity, scored_rows
from layerwise.errors import InputError, check_choice, check_count, warn
from layerwise.files import PathLike
from layerwise.fitting.course import fit_network
from layerwise.fitting.posing import pose, repose
from layerwise.fitting.problem import Problem
from layerwise.fitting.settings import Settings
from layerwise.fitting.suspects import second_guesses, suspicion
from layerwise.fitting.voting import Fitted
from layerwise.hardware import device_of
from layerwise.models.layered import Layered
from layerwise.scoring.estimate import Estimate, estimate_from
from layerwise.scoring.metrics import Predictions, metric_names
from layerwise.stacking import network as networks
from layerwise.stacking.plan import Layers, Plan
from layerwise.training.inference import by_recording, warn_of_collapse
from layerwise.training.run import RandomState, Run

_PIPELINE_HINT = (
    " A Pipeline transforms X_unlabeled only with metadata routing on "
    "and transform_input=['X_unlabeled']."
)


class Trial(NamedTuple):
    """The data and split of a fit, for other models to be tried on. The model keeps neither."""

    problem: Problem
    fitted: Fitted
    held_out: Predictions  # For the rows that the split scores.


class Supervised(Layered):
    """Learns layers without labels, spreads the labels to similar rows, then fine-tunes.

    Parameters
    ----------
    layers : str or list of layers
        A preset such as "auto", "mlp", "cnn" or "dbn" (the manual has them all), a list such as
        `[Autoencoder(256), Dense(64)]`, or that list as "autoencoder:256,dense:64". A fitted
        `Stack` or layer may come first: it is copied, and not pre-trained again.
    pretrain : "auto" or bool
        Whether the layers that can learn without labels first do so.
    spread : "auto" or bool
        Whether to try learning from the unlabelled rows. It is kept only where it helps.
    augment : "auto", False or list of str
        Random changes to anything but tables and text. "auto" uses those that the labels show to be
        harmless. A list, such as `["shift", "mirror"]`, is used as given; the manual has the names.
    kind : {"auto", "table", "image", "series", "audio", "volume", "text"}
    types : dict or None
        Column name or position to "number", "category", "date", "date-dmy", "date-mdy", "id",
        "group", "text" or "drop", where the guess is not wanted.
    size : int or None
        The working side of images in pixels; by default their own, up to 64 (32 for volumes).
    window : number or None
        Longer recordings are cut into windows of this many steps, or for sound seconds. `None`
        cuts only very long ones.
    epochs, batch_size, learning_rate : number or None
        Of fine-tuning. `None` chooses from the data.
    optimizer : {"auto", "adamw", "muon", "sgd"}
        AdamW on a one-cycle schedule; the same with Muon for the kernels of 2-D and 3-D
        convolutions; or plain SGD with momentum 0.9 at a constant rate. "auto" is "muon" for
        `layers="auto"` and "adamw" otherwise.
    margin : float
        If above 0, the features have unit length, and a row's cosine with its class is trained to
        lead by this much. They then suit classes that were never seen; see `Verifier`.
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

    _target_type: ClassVar[type[Classes | Quantity]]
    target_: Any
    estimate_: Estimate
    labeled_: np.ndarray  # Checksums of the labelled rows, so that `suggest` passes over them.

    def __init__(
        self,
        layers: Layers = "auto",
        *,
        pretrain: bool | str = "auto",
        spread: bool | str = "auto",
        augment: bool | str | Sequence[str] = "auto",
        kind: str = "auto",
        types: Mapping[Any, str] | None = None,
        size: int | None = None,
        window: float | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        optimizer: str = "auto",
        margin: float = 0.0,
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
        self.window = window
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.optimizer = optimizer
        self.margin = margin
        self.time_limit = time_limit
        self.metric = metric
        self.class_weight = class_weight
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, X_unlabeled: Any = None, groups: Any = None) -> Self:
        """Fit on all the rows. One whose label is None, NaN, `pd.NA` or "" is unlabelled.

        `groups` names the speaker, patient or machine of each row of `X`. No split then divides a
        group, so that `estimate_` holds for new ones.
        """
        self._fit(X, y, X_unlabeled, groups, _PIPELINE_HINT)
        return self

    def _fit(
        self, X: Any, y: Any, X_unlabeled: Any = None, groups: Any = None, hint: str = ""
    ) -> Trial:
        settings, has_classes = self._settings(), self._target_type is Classes
        with Run.of_fit(self) as run:
            encoder, target, problem = self._pose(X, y, X_unlabeled, groups, run, hint)
            fitted = fit_network(problem, Plan.of(self.layers), settings, run)
            sample = problem.labeled[run.rows(len(problem.labeled), 64)]
            warn_of_collapse(fitted.network, problem.source, sample, problem.spec, "predictions")
            metric = self._metric_for(target)
            truth = problem.labels.cpu().numpy()[fitted.split.scored]
            outputs = fitted.held_out + problem.offset
            if has_classes and fitted.split.n_folds > 1:
                # A decision that divides by the prior must not count the held-out label in it.
                outputs += self._prior_power(metric) * problem.own_share_of_prior()
            held_out = self._judged(target, metric, truth, outputs.cpu().numpy())
            scored = np.flatnonzero(fitted.split.scored)
            result = estimate_from(held_out, scored, metric, fitted.method, fitted.split)
            if fitted.is_floor:
                floor = f"a floor, from {result.method}"
                result = dataclasses.replace(result, high=1.0, method=floor, is_floor=True)
            if np.isnan(result.score):
                warn(
                    "The labels are too few to test the model on any: it has no estimate. "
                    "Each class needs a second row, from another group if there are groups."
                )
            self._set_fitted(
                run,
                encoder,
                fitted.network,
                layers_=fitted.layers,
                target_=target,
                estimate_=result,
                labeled_=np.unique(fingerprints(problem.source, problem.labeled, problem.spec)),
            )
        return Trial(problem, fitted, held_out)

    def _settings(self) -> Settings:
        has_classes = self._target_type is Classes
        check_choice("metric", self.metric, ["auto", *metric_names(has_classes)])
        if (self.class_weight is not None or self.margin) and not has_classes:
            raise InputError(
                "class_weight and margin are for classifiers; a Regressor has no classes."
            )
        return Settings(**{f.name: getattr(self, f.name) for f in dataclasses.fields(Settings)})

    def _pose(
        self, X: Any, y: Any, X_unlabeled: Any, groups: Any, run: Run, hint: str = ""
    ) -> tuple[Encoder, Classes | Quantity, Problem]:
        reading = Plan.of(self.layers).reading(self, has_labels=True)
        parts = [X, X_unlabeled]
        return pose(parts, y, self._target_type, self.class_weight, reading, run, hint, groups)

    def _metric_for(self, target: Any) -> str:
        return self._default_metric(target) if self.metric == "auto" else self.metric

    def export(self, path: PathLike) -> None:
        """Write the model as ONNX, with its numeric preprocessing. It needs the extra `onnx`."""
        from layerwise.shipping.export import export

        check_is_fitted(self)
        prior = self.target_.prior if isinstance(self.target_, Classes) else np.ones(1)
        discounts = self._prior_power(self.estimate_.metric) * np.log(prior)
        export(self.encoder_, self.network_, self.target_, discounts, path)

    def suspects(self, X: Any, y: Any, n: int = 100) -> pd.DataFrame:
        """The `n` labels that are most likely wrong: `row`, `label`, a `likelier` one, `suspicion`.

        That is how far the likelier class leads, in logits; or a number's error over a typical one.
        """
        check_count("n", n)
        check_is_fitted(self)
        with Run(self.random_state, device_of(self.network_), verbose=False) as run:
            problem = repose(self.encoder_, self.target_, X, y, run)
            return self._suspects(problem, run).head(n)

    def _suspects(self, problem: Problem, run: Run) -> pd.DataFrame:
        outputs, rows = second_guesses(self.network_, problem, run), problem.labeled.cpu()
        labels = problem.labels.cpu().numpy()
        if (recordings := problem.source.recordings) is not None:
            outputs = by_recording(outputs, recordings[rows])
            inputs, first = np.unique(recordings[rows], return_index=True)
            rows, labels = torch.from_numpy(inputs), labels[first]
        likelier, lead = suspicion(outputs.numpy(force=True), labels)
        columns = {"label": self.target_.decode(labels), "likelier": self.target_.decode(likelier)}
        frame = pd.DataFrame({"row": rows.numpy(), **columns, "suspicion": lead})
        return frame.sort_values("suspicion", ascending=False, kind="stable", ignore_index=True)

    def _had_labels(self, source: Source, rows: Tensor) -> Tensor:
        seen = np.isin(fingerprints(source, rows, self.encoder_.spec), self.labeled_)
        return by_recording(torch.tensor(seen, device=rows.device).float(), source.recordings) == 1

    def _prior_power(self, metric: str) -> float:
        """How far decisions discount a class for being common."""
        powers = {"balanced_accuracy": 1.0, "f1_macro": 0.5}
        return powers.get(metric, 0.0) if self.class_weight is None else 0.0

    def _new_network(self) -> nn.Sequential:
        return networks.with_output(self.layers_, self.encoder_.spec, self.target_.n_outputs)[0]

    def windows(self, X: Any) -> pd.DataFrame:
        """For each answer of `predict(X, per_window=True)`: its `row` of `X`, `start` and `end`.

        These are in steps for series, and in seconds for sound.
        """
        check_is_fitted(self)
        encoder = self.encoder_
        if not isinstance(encoder, SequenceEncoder) or not encoder.framing.window:
            raise InputError("This model does not cut its input into windows: set window for that.")
        return encoder.windows(for_kind(X, encoder.kind))

    def _outputs(self, X: Any, per_window: bool = False) -> np.ndarray:
        return self._apply(X, per_window=per_window)

    def _predictions(self, X: Any, y: Any) -> tuple[Predictions, np.ndarray]:
        """For the rows that have a label, and their positions."""
        outputs = self._outputs(X)
        rows, truth = scored_rows(len(outputs), y, self.target_)
        return self._judged(self.target_, self.estimate_.metric, truth, outputs[rows]), rows

    @abstractmethod
    def _default_metric(self, target: Any) -> str: ...

    @abstractmethod
    def _judged(
        self, target: Any, metric: str, truth: np.ndarray, outputs: np.ndarray
    ) -> Predictions: ...
