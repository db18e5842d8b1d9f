"""Spoken digits, beside a Gaussian mixture for each digit."""

from functools import partial
from typing import Any

import numpy as np
from scipy import fft
from sklearn.mixture import GaussianMixture

import layerwise as lw
from benchmarks.data import Dataset, spoken_digits
from benchmarks.images import fit_and_score, report
from benchmarks.report import Protocol, header, percent, row, timed
from layerwise.readers.sound import mel_power, read_sound


def _cepstra(path: str) -> np.ndarray:
    """13 MFCCs less their mean over the clip, with their first and second differences."""
    cepstra = fft.dct(np.log(mel_power(read_sound(path), 8000) + 1e-12), norm="ortho")[:, :13]
    slopes = np.gradient(cepstra, axis=0)
    return np.hstack([cepstra - cepstra.mean(0), slopes, np.gradient(slopes, axis=0)])


def _mixtures(data: Dataset) -> tuple[float, float]:
    def fit(digit: str) -> GaussianMixture:
        frames = np.vstack([_cepstra(path) for path in data.X[data.y == digit]])
        return GaussianMixture(16, covariance_type="diag", random_state=0).fit(frames)

    digits = np.unique(data.y)
    models, time = timed(lambda: list(map(fit, digits)))
    scores = [[model.score(frames) for model in models] for frames in map(_cepstra, data.X_test)]
    return np.mean(digits[np.argmax(scores, axis=1)] == data.y_test), time


def official(protocol: Protocol) -> None:
    """The official split, with all the labels."""
    data = protocol.split(spoken_digits()[0])
    header("Spoken digits, all labels", "Accuracy", "Time")
    report("layerwise", [fit_and_score(data, None, protocol.seeds[0])])
    report("16 Gaussians a digit", [_mixtures(data)])


def few_labels(protocol: Protocol) -> None:
    """The official split, with 100 labels and with 30."""
    data = protocol.split(spoken_digits()[0])
    header("Spoken digits", "Accuracy", "Time")
    for labels in (100, 30):
        report(f"{labels} labels", [fit_and_score(data, labels, seed) for seed in protocol.seeds])


def new_speakers(protocol: Protocol) -> None:
    """Each of the six speakers left out in turn."""
    data, *speakers = spoken_digits()
    parts = ((data.X, data.X_test), (data.y, data.y_test), speakers)
    X, y, speaker = (part[0] if protocol.tuning else np.concatenate(part) for part in parts)

    def ours(held: np.ndarray, **settings: Any) -> tuple[float, float]:
        model = lw.Classifier(random_state=protocol.seeds[0], verbose=False, **settings)
        time = timed(partial(model.fit, X[~held], y[~held], groups=speaker[~held]))[1]
        estimates.append(model.estimate_)
        return model.score(X[held], y[held]), time

    masks, estimates = [speaker == name for name in np.unique(speaker)], []
    header("A new speaker", "Accuracy", "Time")
    report("16 Gaussians a digit", [_mixtures(Dataset(X[~m], y[~m], X[m], y[m])) for m in masks])
    report("layerwise", [ours(mask) for mask in masks])
    row("Its own estimate", percent([estimate.score for estimate in estimates]), "")
    report("layerwise, `dbn`", [ours(mask, layers="dbn") for mask in masks])
