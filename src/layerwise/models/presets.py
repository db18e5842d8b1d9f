"""Presets: functions from the shape and size of the data to a list of layers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sklearn.base import clone

from layerwise import layers as public_layers
from layerwise.data.spec import Spec
from layerwise.errors import InputError, listing
from layerwise.layers import RBM, Autoencoder, Competitive, Conv, ConvRBM, Dense, Pool
from layerwise.layers.base import Layer
from layerwise.layers.bins import FEW_LEVELS, Bins
from layerwise.layers.committee import Committee
from layerwise.layers.lenet import PartialConv, Subsampling
from layerwise.training.budget import DEFAULT_WORK

Layers = str | Sequence[Layer]

_SHORT_RUN = 15  # Epochs.


@dataclass(frozen=True)
class Size:
    spec: Spec
    rows: int = 0
    labels: int = 0
    work: float = DEFAULT_WORK
    epochs: int | None = None


def mlp(size: Size) -> list[Layer]:
    width = 512 if size.spec.size > 256 else 256
    return [Dense(width, dropout=0.1), Dense(width, dropout=0.1)]


def cnn(size: Size) -> list[Layer]:
    """Halves the image down to about 4x4. One width, which grows with the budget, sets the rest."""
    side = min(size.spec.space)
    width = 16 * min(8, max(1, round(1.9 * (size.work / DEFAULT_WORK) ** 0.21)))
    layers: list[Layer] = []
    while side >= 48:
        layers.append(Conv(width // 2, 4, stride=2))
        side //= 2
    layers.append(Conv(width, 4, stride=2) if side >= 20 else Conv(width))
    side = side // 2 if side >= 20 else side
    layers.append(Conv(width))
    while side > 4:
        width, side = 2 * width, -(-side // 2)
        layers += [Conv(width, stride=2), *([Conv(width)] if side > 4 else [])]
    return [*layers, Pool(2, "average")]


def neocognitron(size: Size) -> list[Layer]:
    side = min(size.spec.space)
    if side < 16:
        return [Competitive(96, 3, pool=max(2, side // 4))]
    stride = max(1, round(side / 32))
    first = Competitive(32, 3 + 2 * stride, stride=stride, padding="valid")
    side = min(first.build(size.spec)[1].space)
    kernel_size = 5 if side >= 10 else 3
    return [
        first,
        Competitive(128, kernel_size, padding="valid", pool=-(-(side - kernel_size + 1) // 4)),
    ]


def lenet5(size: Size) -> list[Layer]:
    padding = max(0, -(-(32 - min(size.spec.space)) // 2))
    return [
        Conv(6, 5, padding=padding, activation="scaled_tanh", batch_norm=False),
        Subsampling(),
        PartialConv(),
        Subsampling(),
        Dense(120, "scaled_tanh"),
        Dense(84, "scaled_tanh"),
    ]


def autoencoder(size: Size) -> list[Layer]:
    width = min(512, max(32, 4 * size.spec.size))
    return [Autoencoder(width), Autoencoder(width // 2)]


def dbn(size: Size) -> list[Layer]:
    """500-500-2000 where the data can fill it. A narrow table gains nothing from a third layer."""
    width = max(32, min(500, 8 * size.spec.size, size.rows // 4))
    if size.spec.size < 64:
        return [RBM(width), RBM(width)]
    return [RBM(width), RBM(width), RBM(max(width, min(2000, size.rows // 20)))]


def conv_dbn(size: Size) -> list[Layer]:
    side = min(size.spec.space)
    stride = max(1, round(side / 32))
    first = ConvRBM(32, 3 + 2 * stride if side >= 16 else 3, stride=stride)
    second = ConvRBM(64, 5 if side >= 16 else 3)
    return [first, second, *([Dense(256, dropout=0.2, batch_norm=True)] if size.labels else [])]


def committee(size: Size) -> list[Layer]:
    numbers = sum(block.unit == "real" and block.levels > FEW_LEVELS for block in size.spec.blocks)
    bins = min(128, size.labels // 100, 1024 // max(numbers, 1))
    width = 64 if size.labels < 400 else 128 if size.labels < 4000 else 256
    members = min(10 if size.labels < 400 else 5, size.labels)
    epoch_work = 3 * size.labels * members * width * (width + size.spec.size + bins * numbers)
    if size.labels >= 400 and min(size.epochs or math.inf, size.work / epoch_work) < _SHORT_RUN:
        # A short run cannot overfit, and gains more from further passes than from size.
        width, bins, members, dropout = width // 2, bins // 4, 3, 0.0
    else:
        dropout = 0.15
    return [*([Bins(bins)] if bins > 3 and numbers else []), Committee(width, 2, members, dropout)]


def auto(size: Size) -> list[Layer]:
    if not size.labels:
        return neocognitron(size) if size.spec.space else autoencoder(size)
    return cnn(size) if size.spec.space else committee(size)


PRESETS: dict[str, Callable[[Size], list[Layer]]] = {
    "auto": auto,
    "linear": lambda size: [],
    "mlp": mlp,
    "cnn": cnn,
    "neocognitron": neocognitron,
    "lenet5": lenet5,
    "dbn": dbn,
    "conv-dbn": conv_dbn,
}
_NEED_SPACE = ("cnn", "neocognitron", "lenet5", "conv-dbn")
_KEEP_PROBABILITIES = ("dbn",)


def listed(layers: Layers) -> list[Layer] | None:
    """The layers, if the user spelled them out as a list or as "dense:64,dense:64"."""
    if isinstance(layers, str):
        return None if layers in PRESETS else [_parse(word) for word in layers.split(",")]
    if not isinstance(layers, list | tuple) or not all(
        isinstance(layer, Layer) for layer in layers
    ):
        raise InputError(f"layers must be a preset's name or a list of layers; got {layers!r}.")
    return [clone(layer) for layer in layers]


def resolve(layers: Layers, size: Size) -> list[Layer]:
    if (given := listed(layers)) is not None:
        return given
    if layers in _NEED_SPACE and not size.spec.space:
        raise InputError(
            f"The preset {layers!r} needs images, but the data is a table: try 'auto' or 'mlp'."
        )
    return PRESETS[str(layers)](size)


def keeps_probabilities(layers: Layers) -> bool:
    given = listed(layers)
    if given is None:
        return layers in _KEEP_PROBABILITIES
    return bool(given and given[0].models_probabilities)


def _parse(word: str) -> Layer:
    classes = {name.lower(): getattr(public_layers, name) for name in public_layers.__all__}
    name, _, number = word.strip().lower().partition(":")
    if (name := name.replace("-", "")) not in classes or (number and not number.isdecimal()):
        raise InputError(
            f"{word!r} is neither a preset ({listing(PRESETS, 20)}) nor a layer such as 'dense:64' "
            f"({listing(classes, 20)})."
        )
    return classes[name](*([int(number)] if number else []))
