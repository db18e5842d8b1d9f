"""One sound file to samples, and samples to a log-mel spectrogram."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from layerwise.limits import MOST_SOUND_HOURS, check_memory
from layerwise.readers.media import UnreadableFile

BANDS = 40
FRAME_SECONDS, HOP_SECONDS = 0.025, 0.01
_TOP = 0.9  # Of the highest frequency: above it, resamplers and codecs each cut differently.


def rate_and_seconds(path: Any) -> tuple[int, float]:
    with _opened(path) as file:
        return file.samplerate, file.frames / file.samplerate


def read_sound(path: Any, rate: int | None = None) -> np.ndarray:
    """Mixed down to one channel, at this rate or else its own."""
    with _opened(path) as file:
        own_rate, blocks = file.samplerate, [np.zeros(0, np.float32)]
        while len(block := file.read(2**20 // file.channels, "float32", always_2d=True)):
            blocks.append(block.mean(1))
    samples = np.concatenate(blocks)
    if not len(samples) or not np.isfinite(samples).all():
        raise UnreadableFile(f"{path} holds {'invalid' if len(samples) else 'no'} samples.")
    if rate in (None, own_rate):
        return samples
    from scipy.signal import resample_poly  # It takes half a second to import.

    return resample_poly(samples, rate, own_rate, window=("kaiser", 8.0))


def mel_power(samples: np.ndarray, rate: int) -> np.ndarray:
    """`(frames, bands)`: the power in each band of each Hann-windowed frame."""
    (hop, window), bank = framing(rate), mel_bank(rate)
    size = len(window)
    samples = np.pad(samples - samples.mean(), (size // 2, size - size // 2))
    frames = sliding_window_view(samples, size)[::hop]
    chunks = np.split(frames, range(4096, len(frames), 4096))
    spectra = (np.abs(fft.rfft(chunk * window, 2 * len(bank) - 2)) ** 2 for chunk in chunks)
    return np.concatenate([spectrum @ bank for spectrum in spectra])


@functools.cache
def framing(rate: int) -> tuple[int, np.ndarray]:
    """The samples from one frame to the next, and a frame's window."""
    window = np.hanning(round(FRAME_SECONDS * rate) + 1)[:-1]
    return round(HOP_SECONDS * rate), (window / window.sum()).astype(np.float32)


@functools.cache
def mel_bank(rate: int) -> np.ndarray:
    """`(frequencies, bands)`: triangles, evenly spaced in mels."""
    points = 2 ** int(np.ceil(np.log2(2 * FRAME_SECONDS * rate)))
    mels = np.log1p(fft.rfftfreq(points, 1 / rate) / 700)
    edges = np.linspace(0, np.log1p(_TOP * rate / 2 / 700), BANDS + 2)
    return (1 - np.abs(mels[:, None] - edges[1:-1]) / edges[1]).clip(0).astype(np.float32)


@contextmanager
def _opened(path: Any) -> Iterator[Any]:
    import soundfile

    try:
        with Path(path).open("rb") as raw, soundfile.SoundFile(raw) as file:
            if (hours := file.frames / file.samplerate / 3600) > MOST_SOUND_HOURS:
                raise UnreadableFile(
                    f"{path} lasts {hours:,.1f} hours; the limit is {MOST_SOUND_HOURS}."
                )
            check_memory(12 * file.frames, f"Decoding {path}", "split it")
            yield file
    except (OSError, soundfile.LibsndfileError) as error:
        reason = error.strerror if isinstance(error, OSError) else error.error_string.rstrip(".")
        raise UnreadableFile(f"{path} cannot be read as sound ({reason}).") from error
