"""For each kind, the numeric part of its encoder as a module, and the rest in words."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from layerwise.data.ragged import ended, filled, lengths_of, stretched
from layerwise.encoders import audio
from layerwise.encoders.audio import AudioEncoder
from layerwise.encoders.base import Encoder
from layerwise.encoders.columns import DATE_TYPES
from layerwise.encoders.image import ImageEncoder
from layerwise.encoders.scaling import LINEAR_RANGE, Scaling
from layerwise.encoders.sequence import Framing
from layerwise.encoders.series import SeriesEncoder
from layerwise.encoders.table import TableEncoder
from layerwise.encoders.text import LONGEST, TextEncoder
from layerwise.encoders.volume import VolumeEncoder
from layerwise.errors import InputError
from layerwise.readers import sound

Inputs = dict[str, Tensor]


class Preprocessing(nn.Module, ABC):
    has_length = False  # Whether the second axis of its last input is free.

    @abstractmethod
    def example(self, rows: int, stretch: float) -> Inputs:
        """Random inputs by name, `stretch` times as long as usual if their length is free."""

    @abstractmethod
    def description(self) -> dict[str, Any]:
        """How to make the inputs."""


def preprocessing_for(encoder: Encoder) -> Preprocessing:
    match encoder:
        case TableEncoder():
            return _Table(encoder)
        case ImageEncoder() | VolumeEncoder():
            return _Intensities(encoder)
        case SeriesEncoder():
            return _Series(encoder)
        case AudioEncoder():
            return _Sound(encoder)
        case TextEncoder():
            return _Words(encoder)
    raise InputError("A model on a pretrained bottom cannot be exported: only our own layers can.")


class _Scaled(nn.Module):
    """`Scaling.apply`, along the last axis."""

    def __init__(self, scaling: Scaling) -> None:
        super().__init__()
        self.scaling = scaling

    def forward(self, numbers: Tensor) -> Tensor:
        scaling = self.scaling
        gain = np.divide(
            1, scaling.scale, out=np.zeros_like(scaling.scale), where=scaling.scale > 0
        )
        values = ((numbers - torch.tensor(scaling.center)) * torch.tensor(gain)).float()
        if scaling.compresses:
            excess = (values.abs() - LINEAR_RANGE).clamp(min=0)
            values = values.clamp(-LINEAR_RANGE, LINEAR_RANGE) + values.sign() * (1 + excess).log()
        return torch.where(values.isnan(), torch.tensor(scaling.fill).float(), values)

    def example(self, *shape: int) -> Tensor:
        low, high = (
            torch.tensor(bound, dtype=torch.float64)
            for bound in (self.scaling.low, self.scaling.high)
        )
        return low + (high - low) * torch.rand(*shape, len(low), dtype=torch.float64)


class _Table(Preprocessing):
    def __init__(self, encoder: TableEncoder) -> None:
        super().__init__()
        self.encoder, self.scaled = encoder, _Scaled(encoder.scaling)
        self.numbers = [c for c in encoder.columns if c.type in ("number", *DATE_TYPES)]
        self.categories = [c for c in encoder.columns if c.type == "category"]

    def forward(self, *inputs: Tensor) -> Tensor:
        numbers, codes = inputs[: bool(self.numbers)], inputs[bool(self.numbers) :]
        blanks = torch.cat(
            [*(n.isnan().float() for n in numbers), *((c == -1).float() for c in codes)], 1
        )
        flags = (
            [blanks[:, np.flatnonzero(self.encoder.flagged).tolist()]]
            if self.encoder.flagged.any()
            else []
        )
        levels = [
            (codes[0][:, i, None] == torch.arange(len(column.words))).float()
            for i, column in enumerate(self.categories)
        ]
        return torch.cat([*map(self.scaled, numbers), *flags, *levels], dim=1)

    def example(self, rows: int, stretch: float) -> Inputs:
        inputs = {"numbers": self.scaled.example(rows)} if self.numbers else {}
        if self.categories:
            codes = [torch.randint(-2, len(column.words), (rows,)) for column in self.categories]
            inputs["categories"] = torch.stack(codes, dim=1)
        return inputs

    def description(self) -> dict[str, Any]:
        numbers: dict[str, Any] = {
            "columns": [part for column in self.numbers for part in column.parts],
            "values": "As they are, with NaN for a blank. A date is days since 1970 in UTC; its "
            "sin and cos are of 2 pi days / period, for periods of 365.2425, 7 and 1.",
        }
        categories: dict[str, Any] = {
            "columns": [column.name for column in self.categories],
            "levels": [list(column.words) for column in self.categories],
            "values": "The level's position; -1 for a blank; for a new level, that of '(other)' "
            "if there is one, or else -2.",
        }
        described = {"numbers": numbers} if self.numbers else {}
        return described | ({"categories": categories} if self.categories else {})


class _Intensities(Preprocessing):
    def __init__(self, encoder: ImageEncoder | VolumeEncoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, values: Tensor) -> Tensor:
        values = values.masked_fill(values.isnan(), self.encoder.low)
        return (values - self.encoder.low) / (self.encoder.high - self.encoder.low)

    def example(self, rows: int, stretch: float) -> Inputs:
        encoder = self.encoder
        return {
            f"{encoder.kind}s": torch.empty(rows, *encoder.shape).uniform_(
                encoder.low, encoder.high
            )
        }

    def description(self) -> dict[str, Any]:
        encoder = self.encoder
        resizing = (
            "bilinear interpolation with antialiasing" if encoder.kind == "image" else "averaging"
        )
        values = f"Intensities as in training, channels first, brought to this shape by {resizing}."
        form = {"shape": encoder.shape, "range": [encoder.low, encoder.high], "values": values}
        return {f"{encoder.kind}s": form}


class _Sequence(Preprocessing):
    def __init__(self, framing: Framing) -> None:
        super().__init__()
        self.framing, self.has_length = framing, framing.mode != "equal"

    def framed(self, values: Tensor, lengths: Tensor) -> Tensor:
        values = ended(values, lengths)
        return stretched(values, self.framing.steps) if self.framing.mode == "stretched" else values

    def steps(self, stretch: float) -> int:
        return (
            round(max(8, self.framing.steps) * stretch) if self.has_length else self.framing.steps
        )

    def padded(self, values: Tensor) -> Tensor:
        """The first row is whole, and each other ends at its own place."""
        for row in range(1, len(values) if self.has_length else 0):
            values[row, max(1, values.shape[1] * (row - 1) // len(values)) :] = torch.nan
        return values

    def windows(self) -> dict[str, Any]:
        rule = "Cut longer recordings into windows of this many steps, and average the logits."
        return {"window": self.framing.window, "windows": rule} if self.framing.window else {}


class _Series(_Sequence):
    def __init__(self, encoder: SeriesEncoder) -> None:
        super().__init__(encoder.framing)
        self.encoder, self.scaled = encoder, _Scaled(encoder.scaling)

    def forward(self, series: Tensor) -> Tensor:
        lengths = (~series.isnan()).any(2).sum(1)
        return self.framed(self.scaled(series).transpose(1, 2), lengths)

    def example(self, rows: int, stretch: float) -> Inputs:
        return {"series": self.padded(self.scaled.example(rows, self.steps(stretch)))}

    def description(self) -> dict[str, Any]:
        values = (
            "(rows, steps, channels), with gaps bridged by straight lines and NaN past a row's end."
        )
        return {"series": {"channels": self.encoder.channels, "values": values, **self.windows()}}


class _Sound(_Sequence):
    def __init__(self, encoder: AudioEncoder) -> None:
        super().__init__(encoder.framing)
        self.rate, self.bank = encoder.rate, torch.tensor(sound.mel_bank(encoder.rate))
        self.hop, window = sound.framing(encoder.rate)
        waves = np.fft.rfft(np.diag(window), 2 * len(self.bank) - 2).T
        self.waves = torch.tensor(np.vstack([waves.real, waves.imag])[:, None]).float()

    def forward(self, samples: Tensor) -> Tensor:
        samples, size = samples[:, None], self.waves.shape[2]
        mask, counts = samples.isnan(), lengths_of(samples)
        samples = filled(
            samples - filled(samples, mask).sum(2, keepdim=True) / counts[:, None, None], mask
        )
        samples = functional.pad(samples, (size // 2, size - size // 2))
        real, imaginary = functional.conv1d(samples, self.waves, stride=self.hop).chunk(2, 1)
        lengths = counts // self.hop + 1
        power = ended(self.bank.T @ (real.square() + imaginary.square()), lengths)
        power = filled(power, power.isnan())
        peak = power.amax((1, 2), keepdim=True).clamp(min=audio.SILENCE)
        bands = (
            10 * (power / peak + 10 ** (-audio.FLOOR / 10)).log10() + audio.MIDDLE
        ) / audio.UNIT
        level = (10 * peak.log10() + audio.MIDDLE) / (2 * audio.UNIT)
        return self.framed(torch.cat([bands, level.expand_as(bands[:, :1])], dim=1), lengths)

    def example(self, rows: int, stretch: float) -> Inputs:
        return {"samples": self.padded(0.1 * torch.randn(rows, self.hop * self.steps(stretch)))}

    def description(self) -> dict[str, Any]:
        values = (
            "One channel from -1 to 1 at this rate, with NaN past a row's end. A step is 10 ms."
        )
        return {"samples": {"rate": self.rate, "values": values, **self.windows()}}


class _Words(Preprocessing):
    has_length = True

    def __init__(self, encoder: TextEncoder) -> None:
        super().__init__()
        self.encoder = encoder
        self.table = _Table(encoder.table) if encoder.table and encoder.beside else None

    def forward(self, *inputs: Tensor) -> Tensor:
        *columns, words = inputs
        features = [self.table(*columns)] if self.table else []
        return torch.cat([*features, words.float().masked_fill(words < 0, torch.nan)], 1)[:, None]

    def example(self, rows: int, stretch: float) -> Inputs:
        words = torch.randint(len(self.encoder.vocabulary) + 1, (rows, round(12 * stretch)))
        words[1::2, 5:] = -1
        return (self.table.example(rows, stretch) if self.table else {}) | {"words": words}

    def description(self) -> dict[str, Any]:
        words = {
            "vocabulary": self.encoder.vocabulary.words,
            "values": "Each lower-case word's or punctuation mark's position in the vocabulary, "
            "counted from 1, with -1 past a row's end. An unknown word is the first one that "
            "shares its first 10, 8, 6 or 5 letters, or else 0. An empty text is one 0.",
            "window": LONGEST,
        }
        return (self.table.description() if self.table else {}) | {"words": words}
