"""The encoder for sound files: each clip's spectrogram relative to its peak, and that peak."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, final

import numpy as np

from layerwise.data.spool import slices
from layerwise.encoders.base import EncoderConfig
from layerwise.encoders.sequence import Framing, SequenceEncoder
from layerwise.errors import InputError, check_positive
from layerwise.readers import sound
from layerwise.readers.media import each, is_path
from layerwise.records import saved

# A band's value is 0 at this many decibels below the clip's peak, and rises by 1 every `UNIT`.
MIDDLE, UNIT, FLOOR = 30.0, 15.0, 60.0
SILENCE = 1e-12
_HIGHEST_RATE = 16_000
_LONG_SECONDS, _WINDOW_SECONDS = 12, 4


@saved
@final
@dataclass(frozen=True)
class AudioEncoder(SequenceEncoder):
    """The last channel is the peak's level, so that loudness survives and need not distract."""

    kind: ClassVar[str] = "audio"
    step: ClassVar[float] = sound.HOP_SECONDS

    framing: Framing
    rate: int

    @classmethod
    def learn(cls, parts: Sequence[Any], config: EncoderConfig) -> "AudioEncoder":
        check_positive("window, in seconds,", config.window)
        paths = [path for part in parts for path in _paths(part)]
        # The lowest rate, or a model could tell the classes apart by how they were recorded.
        rates, seconds = zip(*each(paths, sound.rate_and_seconds), strict=True)
        rate = min(_HIGHEST_RATE, int(np.quantile(rates, 0.02, method="lower")))
        lengths = [_frames(duration) for duration in seconds]
        is_long = np.median(seconds) > _LONG_SECONDS or max(seconds) > 10 * _LONG_SECONDS
        window = config.window and _frames(config.window)
        guess = _frames(_WINDOW_SECONDS) if is_long else None
        framing = Framing.learn(lengths, window, guess, config)  # type: ignore[arg-type]
        # Clips that happen to be of one length must not bar the others.
        mode = framing.mode.replace("equal", "stretched" if config.lengths == "one" else "any")
        return cls(Framing(framing.steps, framing.window, mode), rate)

    @property
    def n_channels(self) -> int:
        return sound.BANDS + 1

    @property
    def n_features_in(self) -> int:
        return 1

    def recordings(self, data: Any) -> Iterator[np.ndarray]:
        for paths in slices(_paths(data), 2**14):
            yield from each(paths, self._features)

    def _features(self, path: Any) -> np.ndarray:
        power = sound.mel_power(sound.read_sound(path, self.rate), self.rate)
        peak = max(float(power.max()), SILENCE)
        bands = (10 * np.log10(power / peak + 10 ** (-FLOOR / 10)) + MIDDLE) / UNIT
        level = np.full((len(bands), 1), (10 * np.log10(peak) + MIDDLE) / (2 * UNIT))
        return np.hstack([bands, level], dtype=np.float32)

    def decode(self, values: np.ndarray) -> np.ndarray:
        """Spectrograms in decibels, `(rows, frames, bands)`: the sound itself is not kept."""
        frames = values.reshape(len(values), self.n_channels, -1).transpose(0, 2, 1)
        level = frames[..., -1:].mean(1, keepdims=True) * 2 * UNIT - MIDDLE
        return frames[..., :-1] * UNIT - MIDDLE + level

    def log_stretch(self, values: np.ndarray) -> np.ndarray:
        return np.full(values.shape, -np.log(UNIT))

    def describe(self) -> list[str]:
        framing = self.framing
        lines = [
            f"Sound at {self.rate:,} Hz in one channel, as {sound.BANDS} mel bands; "
            f"clips of about {framing.steps * sound.HOP_SECONDS:.2g} s"
        ]
        if framing.window:
            seconds = framing.window * sound.HOP_SECONDS
            lines.append(f"Cut into windows of {seconds:g} s (window overrides this)")
        if framing.mode == "stretched":
            lines.append("These layers need one length, so each clip is stretched to it")
        return lines


def _frames(seconds: float) -> int:
    return max(1, round(seconds / sound.HOP_SECONDS))


def _paths(data: Any) -> list[Any]:
    if not (isinstance(data, list) and all(map(is_path, data))):
        raise InputError(
            "Sound is read from files, which know their rate: give a list of paths. "
            "For arrays of samples, use kind='series'."
        )
    return data
