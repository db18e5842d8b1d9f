"""Autoencoders on MNIST: deep, stacked, convolutional, and for finding odd rows."""

from functools import partial

import numpy as np
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.svm import OneClassSVM

import layerwise as lw
from benchmarks.data import Dataset, mnist, table
from benchmarks.images import fit_and_score, report
from benchmarks.report import Protocol, header, percent, row, seconds, timed


def _flat(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    X, X_test = (part.reshape(len(part), -1) / np.float32(255) for part in (data.X, data.X_test))
    return X, X_test


def deep(protocol: Protocol) -> None:
    """The 784-1000-500-250-30 autoencoder, beside PCA."""
    data = protocol.split(mnist())
    X, X_test = _flat(data)
    layers = [*map(lw.Autoencoder, (1000, 500, 250)), lw.Autoencoder(30, activation="linear")]
    settings = {"epochs": 2, "unroll_epochs": 100, "kind": "image", "verbose": False}
    stack = lw.Stack(layers, random_state=protocol.seeds[0], **settings)
    header("30 features", "Squared error", "Time")
    for name, model in {"layerwise": stack, "PCA": PCA(30)}.items():
        time = timed(partial(model.fit, X))[1]
        misses = model.inverse_transform(model.transform(X_test)) - X_test
        row(name, f"{(misses**2).sum(1).mean():.2f}", seconds(time))


def stacked_denoising(protocol: Protocol) -> None:
    """Three denoising layers, fine-tuned with no augmentation."""
    data = protocol.split(mnist())
    layers = [lw.Autoencoder(1000, noise=0.5)] * 3
    settings = {"layers": layers, "augment": False, "epochs": 20, "learning_rate": 0.001}
    header("Three `Autoencoder(1000, noise=0.5)`", "Error", "Time")
    for name, pretrain in {"Pre-trained": True, "From scratch": False}.items():
        score, time = fit_and_score(data, None, protocol.seeds[0], pretrain=pretrain, **settings)
        row(name, f"{1 - score:.2%}", seconds(time))


def convolutional(protocol: Protocol) -> None:
    """The conv-autoencoder preset with 1,000 labels, with and without pre-training."""
    data = protocol.split(mnist())
    header("`conv-autoencoder`, 1,000 labels", "Accuracy", "Time")
    for name, settings in {
        "Defaults": {},
        "`pretrain=False`": {"pretrain": False},
        "`spread=False`": {"spread": False},
        "`pretrain=False, spread=False`": {"pretrain": False, "spread": False},
    }.items():
        fit = partial(fit_and_score, data, 1000, layers="conv-autoencoder", **settings)
        report(name, [fit(seed) for seed in protocol.seeds])


def odd_rows(protocol: Protocol) -> None:
    """Train on one digit, and tell it from the other nine."""
    data, seed = protocol.split(mnist()), protocol.seeds[0]
    X, X_test = _flat(data)
    header("One digit of ten", "Mean AUC", "Worst digit", "Time to fit and score")
    for model in (
        lw.Autoencoder(random_state=seed, verbose=False),
        IsolationForest(random_state=seed),
        OneClassSVM(),
    ):

        def area(digit: int, model: OneClassSVM = model) -> float:
            scores = model.fit(X[data.y == digit]).score_samples(X_test)
            return roc_auc_score(data.y_test == digit, scores)

        areas, times = zip(*(timed(partial(area, digit)) for digit in range(10)), strict=True)
        row(
            f"`{type(model).__name__}`",
            f"{np.mean(areas):.3f}",
            f"{min(areas):.3f}",
            seconds(times),
        )


def presets(protocol: Protocol) -> None:
    """The presets that pre-train, beside auto, on one draw of few labels."""
    tasks = {"MNIST, 100": (mnist(), 100), "letter, 104": (table("letter"), 104)}
    tasks["housing, 100"] = (table("housing"), 100)
    header("Preset", *tasks)
    for name in ("auto", "dbn", "autoencoder", "sparse-coding", "conv-dbn", "conv-autoencoder"):
        cells = []
        for data, labels in tasks.values():
            if name.startswith("conv") and data.X.ndim == 2:
                cells.append("")
                continue
            score, time = fit_and_score(
                protocol.split(data), labels, protocol.seeds[0], layers=name
            )
            cells.append(f"{percent(score, 1)} in {seconds(time)}")
        row(f"`{name}`", *cells)
