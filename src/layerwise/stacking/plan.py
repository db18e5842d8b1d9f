"""What the user gave as `layers`: a preset, layers by name or as objects, and a fitted bottom."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, cast

from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from torch import nn

from layerwise import layers as public_layers
from layerwise.data.cells import find_column
from layerwise.encoders.base import Encoder, EncoderConfig, TextRule
from layerwise.encoders.columns import UNUSED_TYPES
from layerwise.encoders.table import TableEncoder
from layerwise.errors import InputError, listing
from layerwise.estimator import Model, load
from layerwise.layers.base import Layer, build
from layerwise.layers.mean_embedding import MeanEmbedding
from layerwise.layers.pretrained import Pretrained
from layerwise.layers.recurrent import Recurrent
from layerwise.layers.word2vec import Word2Vec
from layerwise.stacking.presets import PRESETS, Size
from layerwise.stacking.unrolling import Untied
from layerwise.training.run import Run

Layers = Any  # A preset's name, a list of layers, that list in words, or a fitted model.

_PRESETS_OVER_WORDS = ("auto", "cnn", "rnn", "lstm", "gru")


@dataclass(frozen=True)
class Plan:
    """`bottom` is a fitted model whose encoder and weights are copied, and not learned again."""

    preset: str | None = None
    listed: tuple[Layer, ...] = ()
    bottom: Model | None = None

    @classmethod
    def of(cls, layers: Layers) -> "Plan":
        if isinstance(layers, str) and layers in PRESETS:
            return cls(preset=layers)
        if isinstance(layers, str):
            layers = [_parse(word) for word in layers.split(",")]
        items = [
            _thawed(item) for item in (layers if isinstance(layers, list | tuple) else [layers])
        ]
        bottom = items.pop(0) if items and is_fitted(items[0]) else None
        if bottom is not None and not bottom.can_be_bottom:
            raise InputError(
                f"A fitted {type(bottom).__name__} cannot be the bottom of another model; "
                "a fitted Stack, or a fitted layer, can."
            )
        for item in items:
            if is_fitted(item):
                raise InputError(
                    f"Only the first of the layers can be a fitted one, and {item!r} is too: "
                    "fit them together as one Stack, or pass clone() of it to train it afresh."
                )
            if not isinstance(item, Layer):
                raise InputError(
                    "layers must be a preset's name or a list of layers, of which the first may "
                    f"be a fitted Stack; got {item!r}."
                )
        return cls(None, tuple(items), bottom)

    def encoder_config(self, model: Any, has_labels: bool = False) -> EncoderConfig:
        """From the `kind`, `types`, `size` and `window` of the model that these layers are for."""
        size, window = (vars(model).get(name) for name in ("size", "window"))
        if self.bottom is not None:
            if model.kind not in ("auto", self.bottom.encoder_.kind) or size or window:
                raise InputError(
                    "A fitted bottom reads data as it did in training: "
                    "leave out kind, size and window."
                )
            _check_types(model.types or {}, self.bottom.encoder_)
            return EncoderConfig(encoder=self.bottom.encoder_)
        first = PRESETS[self.preset] if self.preset else next(iter(self.listed), Layer)
        is_recurrent = self.preset in ("rnn", "lstm", "gru") or isinstance(first, Recurrent)
        text: TextRule = "beside" if has_labels and self.preset == "auto" else "alone"
        if isinstance(first, Layer) and first.reads_words:
            text = "always"
        elif has_labels and (self.preset == "cnn" or is_recurrent):
            text = "beside"
        return EncoderConfig(
            model.kind,
            model.types,
            size,
            has_labels,
            first.scaling,
            window,
            lengths=first.lengths,
            wants_steps=is_recurrent,
            text=text,
            pretrained=first.origin() if isinstance(first, Pretrained) else None,
        )

    @property
    def n_fitted(self) -> int:
        return 0 if self.bottom is None else len(self.bottom.network_)

    def _check_kind(self, kind: str) -> None:
        if self.preset and kind not in (kinds := PRESETS[self.preset].kinds):
            fitting = (name for name, preset in PRESETS.items() if kind in preset.kinds)
            raise InputError(
                f"The preset {self.preset!r} is not for {kind} data, but for: {listing(kinds)}. "
                f"For {kind} data there are: {listing(fitting, 20)}."
            )

    def layers(self, size: Size, above: Layer | None = None) -> list[Layer]:
        own, words = list(self.listed), self._word_layers(size)
        if self.preset:
            self._check_kind(size.spec.kind)
            if words:
                spec = build(words, size.spec)[1][-1]
                size = dataclasses.replace(size, spec=dataclasses.replace(spec, kind="text"))
            own = PRESETS[self.preset].layers(size)
        below = [] if self.bottom is None else vars(self.bottom).get("layers_", [self.bottom])
        return [
            *map(clone, below),
            *(
                layer.in_list(next_up)
                for layer, next_up in pairwise([*words, *own, above])
                if layer
            ),
        ]

    def _word_layers(self, size: Size) -> list[Layer]:
        """What turns text into the input that the first of these layers needs."""
        first = next(iter(self.listed), None)
        if not size.spec.words or self.bottom or (first and first.reads_words):
            return []
        reads_steps = first.lengths != "one" if first else self.preset in _PRESETS_OVER_WORDS
        return [
            Word2Vec(100, dropout=0.4) if size.labels else Word2Vec(),
            *([] if reads_steps else [MeanEmbedding()]),
        ]

    def copy_bottom(self, network: nn.Sequential, run: Run) -> None:
        if self.bottom is None:
            return
        for fitted, fresh in zip(self.bottom.network_, network, strict=False):
            encoder = fitted.up if isinstance(fitted, Untied) else fitted
            fresh.load_state_dict(encoder.state_dict())
        run.note(f"The bottom starts from the fitted {type(self.bottom).__name__}'s weights.")


def is_fitted(item: Any) -> bool:
    return isinstance(item, Model) and item.__sklearn_is_fitted__()


def cloned(layers: Layers) -> Layers:
    """As scikit-learn's `clone`, except that a fitted bottom stays fitted."""
    if isinstance(layers, list | tuple):
        return type(layers)(map(cloned, layers))
    return layers if is_fitted(layers) else clone(layers, safe=False)


def _check_types(types: Mapping[Any, str], encoder: Encoder) -> None:
    columns = encoder.columns if isinstance(encoder, TableEncoder) else ()
    for key, wanted in types.items():
        position = find_column(key, [c.name for c in columns]) if isinstance(key, str) else key
        if position in range(len(columns)):
            column = columns[cast(int, position)]
            if column.type != wanted and not {column.type, wanted} <= set(UNUSED_TYPES):
                raise InputError(
                    f"The fitted bottom reads {column.name!r} as {column.type}, so it cannot be "
                    f"{wanted!r} here: fit the bottom again with that type."
                )


def _thawed(item: Any) -> Any:
    return item.estimator if isinstance(item, FrozenEstimator) else item


def _parse(word: str) -> Any:
    if word.strip().lower().endswith(".safetensors"):
        return load(word.strip())
    if word.strip().lower().startswith("pretrained"):
        if not (name := word.strip().partition(":")[2]):
            raise InputError("Name the pretrained model, as in 'pretrained:facebook/dinov2-small'.")
        return Pretrained(name)
    classes = {name.lower(): getattr(public_layers, name) for name in public_layers.__all__}
    name, _, number = word.strip().lower().partition(":")
    if (name := name.replace("-", "")) not in classes or (number and not number.isdecimal()):
        raise InputError(
            f"{word!r} is not a preset ({listing(PRESETS, 20)}), a layer such as 'dense:64' "
            f"({listing(classes, 20)}) or a saved Stack's .safetensors file."
        )
    return classes[name](*([int(number)] if number else []))
