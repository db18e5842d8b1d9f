"""What `Classifier` and `Regressor` share: the main job."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, ClassVar, Self

import joblib
import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from layerwise.auto.assembly import assemble
from layerwise.auto.recipes import recipe_for
from layerwise.auto.recipes.mixed import MixedRecipe
from layerwise.auto.search import Attempt, best
from layerwise.data.source import Source
from layerwise.data.splits import fingerprints
from layerwise.encoders.base import Encoder
from layerwise.encoders.kinds import for_kind
from layerwise.encoders.sequence import SequenceEncoder
from layerwise.encoders.text import TextEncoder
from layerwise.errors import InputError, check_choice, check_count, listing, warn
from layerwise.estimators.layered import Layered
from layerwise.estimators.preparing import RowReader, describe, prepare, prepare_again
from layerwise.evaluation.estimate import Estimate
from layerwise.evaluation.members import MEMBER_COLUMNS, Outcome, predictions
from layerwise.evaluation.metrics import Predictions, metric_names
from layerwise.evaluation.suspects import second_guesses, suspicion
from layerwise.features.cache import DiskCache
from layerwise.files import PathLike
from layerwise.hardware import device_of
from layerwise.layers.base import Layer
from layerwise.learners.base import Ensemble
from layerwise.learners.settings import Settings
from layerwise.learners.task import Task
from layerwise.stacking import network as networks
from layerwise.stacking.plan import Layers, Plan
from layerwise.targets.base import Target
from layerwise.targets.classification import ClassificationTarget
from layerwise.targets.labels import scored_rows
from layerwise.training.inference import by_recording, warn_of_collapse
from layerwise.training.run import HISTORY_COLUMNS, RandomState, Run

_FINISHING = 0.04  # The share of a time limit that is kept for the estimate.
_PIPELINE_HINT = (
    " A Pipeline transforms X_unlabeled only with metadata routing on "
    "and transform_input=['X_unlabeled']."
)


class Supervised(Layered):
    """Learns from labelled and unlabelled rows, with an ensemble or with the layers given.

    Parameters
    ----------
    layers : str or list of layers
        "auto" tries several learners, and blends those that do well on held-out labels. Or
        a preset such as "mlp", "cnn" or "dbn" (the manual has them all), a list such as
        `[Autoencoder(256), Dense(64)]`, or that list as "autoencoder:256,dense:64". A fitted
        `Stack` or layer may come first: it is copied, and not pre-trained again.
    pretrain : "auto" or bool
        Whether the layers that can learn without labels first do so.
    spread : "auto" or bool
        Whether to try learning from the unlabelled rows. It is kept only where it helps.
    augment : "auto", False or list of str
        For anything but tables and text. "auto" uses what the labels show to be harmless.
        A list, such as `["shift", "mirror"]`, is used as given; the manual has the names.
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
        Of fine-tuning. `None` chooses from the data. With `epochs`, "auto" is a network alone.
    optimizer : {"auto", "adamw", "muon", "sgd"}
        AdamW on a one-cycle schedule; the same with Muon for the kernels of 2-D and 3-D
        convolutions; or plain SGD with momentum 0.9 at a constant rate. "auto" is "muon" for
        `layers="auto"` and "adamw" otherwise.
    margin : float
        If above 0, the features have unit length, and a row's cosine with its class is trained to
        lead by this much. They then suit classes that were never seen; see `Verifier`.
    time_limit : float or None
        Seconds for the whole fit. Schedules and network size adapt to it, and learners that it has
        no room for are skipped.
    warm_start : bool
        Whether a fit on the same rows as the last reuses all that was computed without labels. The
        model then keeps those rows in memory, though never in its file.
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
    members_ : DataFrame
        Each `learner` that was tried, with its held-out `score`, its `weight` and its `seconds`.
    history_ : DataFrame
        The mean loss by stage, layer and epoch.
    notes_ : list of str
        What was guessed and decided.
    """

    __metadata_request__fit: ClassVar = {"X_unlabeled": True}

    _target_type: ClassVar[type[Target]]
    _frames: ClassVar = {"history_": HISTORY_COLUMNS, "members_": MEMBER_COLUMNS}
    members_: pd.DataFrame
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
        warm_start: bool = False,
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
        self.warm_start = warm_start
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
        self,
        X: Any,
        y: Any,
        X_unlabeled: Any = None,
        groups: Any = None,
        hint: str = "",
        cache: DiskCache | None = None,
    ) -> Outcome:
        settings = self._settings()
        with Run.of_fit(self) as run:
            encoder, task = self._prepare(X, y, X_unlabeled, groups, run, hint, cache)
            with run.sharing(1 - _FINISHING):
                outcome, layers, network = self._search(task, settings, run)
            sample = task.labeled[run.rows(len(task.labeled), 64)]
            warn_of_collapse(network, task.source, sample, task.spec, "predictions")
            result, members = outcome.estimate(), outcome.members()
            if outcome.ensemble.is_floor:
                floor = f"a floor, from {result.method}"
                result = dataclasses.replace(result, high=1.0, method=floor, is_floor=True)
            if np.isnan(result.score):
                warn(
                    "The labels are too few to test the model on any: it has no estimate. "
                    "Each class needs a second row, from another group if there are groups."
                )
            if len(members) > 1:
                used = members[members.weight > 0].sort_values("weight", ascending=False)
                run.note(
                    f"Blended: {listing(map('{} {:.0%}'.format, used.learner, used.weight), 20)}"
                )
            self._set_fitted(
                run,
                encoder,
                network,
                layers_=layers,
                target_=outcome.ensemble.task.target,
                estimate_=result,
                members_=members,
                labeled_=np.unique(fingerprints(task.source, task.labeled, task.spec)),
            )
        return outcome

    def _search(
        self, task: Task, settings: Settings, run: Run
    ) -> tuple[Outcome, list[Layer], nn.Sequential]:
        recipe, attempts = (
            recipe_for(task, Plan.of(settings.layers), settings, run),
            list[Attempt](),
        )
        learners = recipe.learners()
        ensemble = best(recipe.task_for(learners), learners, run, attempts)
        inputs = task.spec.size * (recipe.keeps_input and settings.is_automatic)
        metric = self._metric_for(task.target)
        outcome = Outcome(ensemble, attempts, metric, self._prior_power(metric))
        return outcome, *assemble(ensemble, inputs)

    @property
    def _is_ensemble(self) -> bool:
        return self._settings().is_automatic

    def _settings(self) -> Settings:
        has_classes = self._target_type.is_categorical
        check_choice("metric", self.metric, ["auto", *metric_names(has_classes)])
        check_choice("warm_start", self.warm_start, (True, False))
        if (self.class_weight is not None or self.margin) and not has_classes:
            raise InputError(
                "class_weight and margin are for classifiers; a Regressor has no classes."
            )
        names = {field.name for field in dataclasses.fields(Settings)} & set(vars(self))
        return Settings(**{name: getattr(self, name) for name in names})

    def _prepare(
        self,
        X: Any,
        y: Any,
        X_unlabeled: Any,
        groups: Any,
        run: Run,
        hint: str = "",
        cache: DiskCache | None = None,
    ) -> tuple[Encoder, Task]:
        reader, parts = self._row_reader(cache), [X, X_unlabeled]
        encoder, task = prepare(
            parts, y, self._target_type, self.class_weight, reader, run, hint, groups
        )
        config = reader.config
        is_offered = config.text == "beside" and "text" not in (
            config.kind,
            *(config.types or {}).values(),
        )
        if (
            is_offered
            and isinstance(encoder, TextEncoder)
            and (encoder.beside and encoder.table)
            and not MixedRecipe(task, Plan("auto"), Settings(), run).text_helps()
        ):
            run.note(
                f"The text in {listing(encoder.table.text_columns)} adds little to the other "
                "columns, and is left out (the type 'text' keeps it)"
            )
            encoder, task = encoder.table, task.part("columns")
        describe(encoder, task, run)
        return encoder, task

    def _row_reader(self, cache: DiskCache | None) -> RowReader:
        """Under `warm_start` the last fit's, unless it read or sampled the rows in another way."""
        config = Plan.of(self.layers).encoder_config(self, has_labels=True)
        reader, limit = self.__dict__.pop("_warm", (None, 0))
        if not self.warm_start:
            return RowReader(config, cache=cache)
        seed = self.random_state if isinstance(self.random_state, Integral) else None
        key = joblib.hash(
            [self.layers, self.kind, self.types, self.size, self.window, self.device, seed]
        )
        if reader is None or reader.key != key or (self.time_limit or math.inf) > limit:
            reader, limit = RowReader(config, key, cache), self.time_limit or math.inf
        self._warm = reader, limit
        return reader

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_warm"}

    def _metric_for(self, target: Target) -> str:
        return target.default_metric if self.metric == "auto" else self.metric

    def export(self, path: PathLike) -> None:
        """Write the model as ONNX, with its numeric preprocessing. It needs the extra `onnx`."""
        from layerwise.export.graph import export

        check_is_fitted(self)
        prior = self.target_.prior if isinstance(self.target_, ClassificationTarget) else np.ones(1)
        discounts = self._prior_power(self.estimate_.metric) * np.log(prior)
        export(self.encoder_, self.network_, self.target_, discounts, path)

    def suspects(self, X: Any, y: Any, n: int = 100) -> pd.DataFrame:
        """The `n` labels that are most likely wrong: `row`, `label`, a `likelier` one, `suspicion`.

        That is how far the likelier class leads, in logits; or a number's error over a typical one.
        """
        check_count("n", n)
        check_is_fitted(self)
        with Run(self.random_state, device_of(self.network_), verbose=False) as run:
            task = prepare_again(self.encoder_, self.target_, X, y, run)
            return self._suspects(task, run).head(n)

    def _suspects(self, task: Task, run: Run, ensemble: Ensemble | None = None) -> pd.DataFrame:
        outputs, rows = second_guesses(self.network_, task, run, ensemble), task.labeled.cpu()
        labels = task.labels.cpu().numpy()
        if (recordings := task.source.recordings) is not None:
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
        power = self._prior_power(self.estimate_.metric)
        return predictions(self.target_, truth, outputs[rows], power), rows
