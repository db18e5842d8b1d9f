"""Presets: functions from the shape and size of the data to a list of layers."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from layerwise.data.spec import Spec
from layerwise.encoders.base import LengthRule, ScalingRule
from layerwise.encoders.kinds import KINDS
from layerwise.layers import (
    RBM,
    Autoencoder,
    Competitive,
    Conv,
    ConvAutoencoder,
    ConvRBM,
    Dense,
    Pool,
    SparseCoding,
)
from layerwise.layers.base import Layer
from layerwise.layers.bins import FEW_LEVELS, Bins
from layerwise.layers.framewise import Framewise
from layerwise.layers.lenet import PartialConv, Subsampling
from layerwise.layers.mean_embedding import MeanEmbedding
from layerwise.layers.mlp_ensemble import MLPEnsemble
from layerwise.layers.multiscale_convolutions import MultiscaleConvolutions
from layerwise.layers.random_convolutions import RandomConvolutions
from layerwise.layers.recurrent import GRU, LSTM, RNN, Recurrent
from layerwise.layers.summary import Summary
from layerwise.training.budget import DEFAULT_WORK

_SHORT_RUN = 15  # Epochs.
_MOST_SCORES = 2**24


@dataclass(frozen=True)
class Size:
    spec: Spec
    rows: int = 0
    labels: int = 0
    work: float = DEFAULT_WORK
    epochs: int | None = None
    has_margin: bool = False
    outputs: int = 1


def mlp(size: Size) -> list[Layer]:
    width = 512 if size.spec.size > 256 else 256
    return [Dense(width, dropout=0.1), Dense(width, dropout=0.1)]


def cnn(size: Size) -> list[Layer]:
    """Halves the image down to about 4x4. One width, which grows with the budget, sets the rest."""
    if size.spec.kind == "text":
        return [Conv(128, 3, dropout=0.3), Summary()]
    if size.spec.is_sequence:
        return _cnn_over_time(size)
    if len(size.spec.space) == 3:
        return _cnn_of_volumes(size)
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


def _cnn_over_time(size: Size) -> list[Layer]:
    """Halves the steps until one unit sees most of a typical row."""
    steps, width = size.spec.shape[1], 96 if size.spec.kind == "audio" else 64
    layers: list[Layer] = [Conv(width // 2, 9, stride=2) if steps > 400 else Conv(width, 5)]
    while steps > 16 and len(layers) < 7:
        layers.append(Conv(width, 5, stride=2))
        steps //= 2
    return [*layers, Conv(width, 5), Conv(2 * width, 3 if steps < 8 else 1, dropout=0.1), Summary()]


def _cnn_of_volumes(size: Size) -> list[Layer]:
    side = min(size.spec.space)
    width = 16 * min(4, max(1, round((size.work / DEFAULT_WORK) ** 0.3)))
    layers: list[Layer] = [Conv(width, 4, stride=2) if side >= 12 else Conv(width)]
    side = max(size.spec.space) // (2 if side >= 12 else 1)
    while side > 4:
        width, side = 2 * width, -(-side // 2)
        layers += [Conv(width, stride=2), *([Conv(width)] if side <= 4 else [])]
    return [*layers, Pool(2, "average"), Dense(128, dropout=0.3, batch_norm=True)]


def recurrent(layer: type[Recurrent], size: Size) -> list[Layer]:
    if size.spec.kind == "text":
        return [layer(64, bidirectional=True, dropout=0.3), Summary()]
    return [layer(128 if size.spec.kind == "audio" else 64)]


def fixed_features(size: Size) -> list[Layer]:
    """What `auto` learns without labels from images, volumes and sequences."""
    if not size.spec.is_sequence:
        return neocognitron(size)
    is_sound = size.spec.kind == "audio"
    return [RandomConvolutions(768, parts=3) if is_sound else MultiscaleConvolutions()]


def neocognitron(size: Size) -> list[Layer]:
    side = min(size.spec.space)
    if len(size.spec.space) == 3:
        stride = max(1, round(side / 16))
        first = Competitive(24, 2 + stride, stride=stride, pool=2 if side >= 8 else 1)
        return [first, Competitive(96, 3, pool=max(1, max(first.build(size.spec)[1].space) // 3))]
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


def conv_autoencoder(size: Size) -> list[Layer]:
    """Halves the input down to about 4 a side."""
    side, width = min(size.spec.space), 32
    stride = max(1, round(side / 32))
    layers: list[Layer] = [
        ConvAutoencoder(width, 3 + 2 * stride if side >= 16 else 3, stride=stride)
    ]
    side //= 2 * stride
    while side > 4 or len(layers) < 2:
        side, width = -(-side // 2), min(128, 2 * width)
        layers.append(ConvAutoencoder(width))
    return layers


def sparse_coding(size: Size) -> list[Layer]:
    top = [Dense(256, dropout=0.1, batch_norm=True)] if size.labels else []
    if not size.spec.space:
        return [SparseCoding(min(512, max(32, 8 * size.spec.size)), positive=True), *top]
    side = min(size.spec.space)
    stride = max(1, round(side / 16))
    kernel_size, pool = 2 + 2 * stride, max(1, side // (4 * stride))
    return [
        SparseCoding(64, positive=True, kernel_size=kernel_size, stride=stride, pool=pool),
        *top,
    ]


def dbn(size: Size) -> list[Layer]:
    """500-500-2000 where the data can fill it. A narrow table gets two layers."""
    if size.spec.ragged:  # The classic acoustic model.
        machines = RBM(512).in_list(None), RBM(512).in_list(None)
        return [Framewise(machines[0], 11, stride=3), Framewise(machines[1]), Pool(None, "average")]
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


def mlp_ensemble(size: Size) -> list[Layer]:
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
    return [
        *([Bins(bins)] if bins > 3 and numbers else []),
        MLPEnsemble(width, 2, members, dropout),
    ]


def auto(size: Size) -> list[Layer]:
    if not size.labels and size.spec.kind == "text":
        return [MeanEmbedding()]
    if not size.labels:
        return fixed_features(size) if size.spec.space else autoencoder(size)
    if size.spec.space:
        return cnn(size)
    # Several networks with so many outputs each would leave none enough of the budget.
    is_large = size.labels * size.outputs > _MOST_SCORES
    return mlp(size) if size.has_margin or is_large else mlp_ensemble(size)


@dataclass(frozen=True)
class Preset:
    layers: Callable[[Size], list[Layer]]
    kinds: tuple[str, ...] = KINDS
    scaling: ScalingRule = "standard"
    lengths: LengthRule = "one"


_SEQUENCES = ("series", "audio", "text")
_SPATIAL = ("image", "volume", "series", "audio")

PRESETS = {
    "auto": Preset(auto, lengths="any"),
    "linear": Preset(lambda size: []),
    "mlp": Preset(mlp),
    "dbn": Preset(dbn, scaling="ink", lengths="any"),
    "autoencoder": Preset(autoencoder, scaling="ink"),
    "sparse-coding": Preset(sparse_coding),
    "cnn": Preset(cnn, (*_SPATIAL, "text"), lengths="any"),
    "lenet5": Preset(lenet5, ("image",)),
    "neocognitron": Preset(neocognitron, _SPATIAL),
    "conv-dbn": Preset(conv_dbn, _SPATIAL),
    "conv-autoencoder": Preset(conv_autoencoder, _SPATIAL),
    "rnn": Preset(partial(recurrent, RNN), _SEQUENCES, lengths="any"),
    "lstm": Preset(partial(recurrent, LSTM), _SEQUENCES, lengths="any"),
    "gru": Preset(partial(recurrent, GRU), _SEQUENCES, lengths="any"),
}
