"""Stacks of RBMs on MNIST: generative, fine-tuned and convolutional."""

from functools import partial

import numpy as np

import layerwise as lw
from benchmarks.data import mnist
from benchmarks.images import fit_and_score
from benchmarks.report import Protocol, header, row, seconds, timed


def wake_sleep(protocol: Protocol) -> None:
    """The 500-500-2000 DBN with labels, before and after wake-sleep."""
    data, seed = protocol.split(mnist()), protocol.seeds[0]
    sampled = np.random.default_rng(seed).random(data.X_test.shape) * 255 < data.X_test
    header("DBN 500-500-2000, `epochs=20`", "Error", "Bound on sampled pixels", "Time")
    for epochs in (0, 60):
        model = lw.DBN(epochs=20, wake_sleep_epochs=epochs, random_state=seed, verbose=False)
        time = timed(partial(model.fit, data.X, data.y))[1]
        error = 1 - model.score(data.X_test, data.y_test)
        bound = model.score_samples(sampled.astype(np.uint8) * 255, draws=1).mean()
        row(f"`wake_sleep_epochs={epochs}`", f"{error:.2%}", f"{bound:.1f}", seconds(time))


def fine_tuned(protocol: Protocol) -> None:
    """RBMs of 500, 500 and 2,000 units, fine-tuned with no augmentation."""
    data = protocol.split(mnist())
    header("500-500-2000, `augment=False`", "Error", "Time")
    layers = [lw.RBM(500), lw.RBM(500), lw.RBM(2000)]
    for name, pretrain in {"Pre-trained": True, "From scratch": False}.items():
        score, time = fit_and_score(
            data, None, protocol.seeds[0], layers=layers, augment=False, pretrain=pretrain
        )
        row(name, f"{1 - score:.2%}", seconds(time))


def convolutional(protocol: Protocol) -> None:
    """The conv-dbn preset, with and without augmentation."""
    data = protocol.split(mnist())
    header("MNIST", "Error", "Time")
    for name, augment in {"`conv-dbn`": "auto", "`conv-dbn`, `augment=False`": False}.items():
        score, time = fit_and_score(
            data, None, protocol.seeds[0], layers="conv-dbn", augment=augment
        )
        row(name, f"{1 - score:.2%}", seconds(time))
