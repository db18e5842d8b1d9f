"""What every fitted model is: an encoder and a network, which save to one file."""

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn
from torch.nn import functional

from layerwise import records, storage
from layerwise.data.source import Source, TensorSource, joined
from layerwise.data.splits import fingerprints
from layerwise.encoders.base import Encoder, EncoderConfig
from layerwise.encoders.kinds import for_kind, learn_encoder, row_count
from layerwise.errors import InputError, ModelFileError, check_count
from layerwise.files import PathLike
from layerwise.hardware import device_of
from layerwise.limits import Allowance
from layerwise.ops.cost import output_shape
from layerwise.ops.steps import flattened
from layerwise.readers.media import is_path
from layerwise.report.record import Record
from layerwise.training.inference import apply, by_recording
from layerwise.training.run import HISTORY_COLUMNS, Run

# A matrix product rounds a row by its place. So few go one by one, and their order changes nothing.
FEW_ROWS = 24
_SPARE_BYTES = 2**25  # For what a network holds beside the weights that are saved.
_LEAST_CENTRED = 10  # Rows.
_SPARE_TIME = 0.15  # A fit that leaves more of its time limit than this had no use for it.


class Model(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, ABC):
    """Fitted state is the attributes that end in an underscore, and it is set all at once."""

    can_be_bottom: ClassVar[bool] = False  # Of another model's layers, once it is fitted.
    _frames: ClassVar = {"history_": HISTORY_COLUMNS}  # Its tables, with their columns.

    encoder_: Encoder
    network_: nn.Sequential
    history_: pd.DataFrame
    notes_: list[str]

    @abstractmethod
    def _new_network(self) -> nn.Sequential:
        """An untrained network of the fitted shape, for saved weights to go into."""

    def save(self, path: PathLike) -> None:
        """Write the model as one safetensors file, which `layerwise.load` opens."""
        check_is_fitted(self)
        state = {name: value for name, value in vars(self).items() if name.endswith("_")}
        state |= {name: state[name].to_dict("list") for name in self._frames}
        state["network_"] = {k: v.cpu().numpy() for k, v in self.network_.state_dict().items()}
        arrays: storage.Arrays = {}
        storage.write(path, records.pack([self, state], arrays), arrays)

    def similar(self, queries: Any, X: Any, n: int = 10) -> pd.DataFrame:
        """For each `query`, the `n` nearest `row`s of `X`, counted from 0, and a `similarity`.

        That is the cosine of their features, less the mean of those of `X`.
        """
        check_count("n", n)
        queries = [queries] if is_path(queries) else queries
        asked, features = (torch.tensor(self._apply(rows, self._up_to())) for rows in (queries, X))
        mean = features.mean(0) * (len(features) >= _LEAST_CENTRED)
        asked, features = (functional.normalize(rows - mean) for rows in (asked, features))
        size = max(1, 2**24 // len(features))
        found = [(part @ features.T).topk(min(n, len(features))) for part in asked.split(size)]
        cosines, rows = (torch.cat(parts).numpy() for parts in zip(*found, strict=True))
        queried = np.arange(len(rows)).repeat(rows.shape[1])
        return pd.DataFrame(
            {"query": queried, "row": rows.ravel(), "similarity": cosines.ravel().astype(float)}
        )

    @property
    def _repr_html_(self) -> Callable[[], str]:
        """A notebook shows a fitted model as the short form of its report."""
        return self._short_form if self.__sklearn_is_fitted__() else super()._repr_html_

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if not self.__sklearn_is_fitted__():
            return super()._repr_mimebundle_(**options)
        return {"text/plain": repr(self), "text/html": self._short_form()}

    def _short_form(self) -> str:
        from layerwise.report.page import short_form

        return short_form(self._record())

    def _record(self) -> Record:
        estimate = vars(self).get("estimate_")
        verdict = (
            "" if estimate else f"It learned {self._n_features_out:,} features, and has no score."
        )
        expectation = estimate.in_words() if estimate else ""
        return Record(type(self).__name__, verdict, self.notes_, self.history_, expectation)

    @property
    def n_features_in_(self) -> int:
        return self.encoder_.n_features_in

    @property
    def feature_names_in_(self) -> np.ndarray:
        if (names := self.encoder_.feature_names_in) is None:
            raise AttributeError("The model was not fitted on named columns.")
        return names

    @property
    def _n_features_out(self) -> int:
        shape = output_shape(self._up_to(), self.encoder_.spec)
        return shape[0] if self.encoder_.spec.ragged else shape.numel()

    def _up_to(self) -> nn.Module:
        """The part of the network that gives the features."""
        check_is_fitted(self)
        return self.network_

    def __sklearn_is_fitted__(self) -> bool:
        return "network_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _set_fitted(self, run: Run, encoder: Encoder, network: nn.Sequential, **state: Any) -> None:
        if run.timed and run.seconds_left < _SPARE_TIME * run.deadline:
            run.note("Training used up its time limit, and may do better with more.")
        state |= {"history_": run.history, "notes_": run.notes}
        self.__dict__.update(state, encoder_=encoder, network_=network.eval())

    def _encode(self, X: Any) -> tuple[Source, Tensor]:
        """`X` as a source, and the positions of all its rows on the network's device."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        source = self.encoder_.encode(for_kind(X, self.encoder_.kind), type(self).__name__)
        return source, torch.arange(len(source), device=device_of(self.network_))

    def _apply(
        self, X: Any, function: Callable[[Tensor], Tensor] | None = None, per_window: bool = False
    ) -> np.ndarray:
        """A row for each of `X`: for one that was cut into windows, the mean over them.

        The function is by default the network.
        """
        source = self._encode(X)[0]
        return self._answers_of(self.network_ if function is None else function, source, per_window)

    @torch.no_grad()
    def _answers_of(
        self, function: Callable[[Tensor], Tensor], source: Source, per_window: bool = False
    ) -> np.ndarray:
        rows, spec = torch.arange(len(source), device=device_of(self.network_)), self.encoder_.spec

        def flat(values: Tensor) -> Tensor:
            return flattened(function(values), spec.ragged)

        if len(rows) == 1:
            outputs = flat(source.take(rows).values).float()
        elif len(rows) <= FEW_ROWS and not spec.space:
            outputs = torch.cat([flat(source.take(row).values) for row in rows.split(1)]).float()
        else:
            outputs = apply(flat, source, rows, spec)
        return by_recording(outputs, None if per_window else source.recordings).numpy(force=True)

    def _decode(self, features: Any, function: Callable[[Tensor], Tensor]) -> Any:
        """Features from `transform`, through `function` and the encoder's inverse."""
        check_is_fitted(self)
        if self.encoder_.spec.ragged:
            raise InputError("Features that are pooled over time cannot be turned back into data.")
        features = check_array(features, dtype=np.float32)
        if features.shape[1] != self._n_features_out:
            raise InputError(
                f"Expected {self._n_features_out} features a row; got {features.shape[1]}."
            )
        rows = torch.arange(len(features), device=device_of(self.network_))
        shaped = torch.tensor(features).view(-1, *output_shape(self._up_to(), self.encoder_.spec))
        values = apply(function, TensorSource(shaped), rows, self.encoder_.spec)
        return self.encoder_.decode(values.cpu().numpy())


def read(
    parts: Sequence[Any], config: EncoderConfig, run: Run
) -> tuple[Encoder, Source, list[int]]:
    """Learn an encoder from all the parts; returns it, their rows end to end, and their lengths."""
    parts = [list(part) if isinstance(part, Iterator) else part for part in parts]
    parts = [parts[0], *(part for part in parts[1:] if part is not None and row_count(part))]
    encoder, notes = (config.encoder, []) if config.encoder else learn_encoder(parts, config)
    for note in notes:
        run.note(note)
    sources = [encoder.encode(for_kind(part, encoder.kind)) for part in parts]
    source = joined(sources)
    if run.ranks.size > 1:
        sample = torch.linspace(0, len(source) - 1, 64).long()
        run.ranks.check_alike(
            (len(source), fingerprints(source, sample, encoder.spec).tolist()), "their rows"
        )
    return encoder, source.to(run.device), [source.n_inputs for source in sources]


def load(path: PathLike) -> Any:
    """Open a saved model, on the CPU. No code in the file is run."""
    record, arrays = storage.read(path)
    allowance = Allowance(
        _SPARE_BYTES + 8 * Path(path).stat().st_size, "its layers exceed its weights"
    )
    try:
        model, state = records.unpack(record, arrays)
        weights = state.pop("network_")
        are_fitted = all(re.fullmatch(r"[a-z]\w*_", name) for name in state)
        if not (isinstance(model, Model) and are_fitted):
            raise TypeError("it is not a fitted estimator")
        for name, columns in model._frames.items():
            state[name] = pd.DataFrame(state[name], columns=columns)
        _check_types(type(model), state)
        model.__dict__.update(state)
        with torch.random.fork_rng([]), allowance:
            network = model._new_network()
        network.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
    except Exception as error:  # A record that was tampered with can go wrong anywhere.
        raise ModelFileError(
            f"{path} does not describe a model that this release knows ({error!r:.200})."
        ) from error
    model.network_ = network.eval()
    return model


def _check_types(owner: type, state: dict[str, Any]) -> None:
    for base in owner.__mro__:
        for name, hint in inspect.get_annotations(base).items():
            is_plain = isinstance(hint, type) and hint is not Any and name in state
            if is_plain and not isinstance(state[name], hint):
                raise TypeError(f"its {name} is no {hint.__name__}")
