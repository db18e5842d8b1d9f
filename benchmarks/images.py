"""Images: MNIST and CIFAR-10, with few labels and with all."""

import os
from typing import Any

import numpy as np
from sklearn.semi_supervised import LabelSpreading
from sklearn.svm import SVC

import layerwise as lw
from benchmarks.data import Dataset, cifar10, mnist
from benchmarks.report import Protocol, header, percent, row, seconds, timed


def fit_and_score(
    data: Dataset, labels: int | None, seed: int, **settings: Any
) -> tuple[float, float]:
    y = data.y if labels is None else data.blanked(data.draw(labels, seed))
    estimator = lw.Regressor if data.regression else lw.Classifier
    model, time = timed(
        lambda: estimator(random_state=seed, verbose=False, **settings).fit(data.X, y)
    )
    return model.score(data.X_test, data.y_test), time


def report(name: str, results: list[tuple[float, float]]) -> None:
    scores, times = zip(*results, strict=True)
    row(name, percent(scores), seconds(times))


def _pixels(images: np.ndarray) -> np.ndarray:
    return images.reshape(len(images), -1).astype(np.float32) / 255


def mnist_labels(protocol: Protocol) -> None:
    """MNIST with 100 labels and with all, beside LabelSpreading."""
    data = protocol.split(mnist())
    header("MNIST", "Accuracy", "Time")
    report("layerwise, 100 labels", [fit_and_score(data, 100, seed) for seed in protocol.seeds])
    report(
        "layerwise, those 100 images alone",
        [fit_and_score(data, 100, seed, spread=False) for seed in protocol.seeds],
    )
    report("layerwise, all labels", [fit_and_score(data, None, protocol.seeds[0])])
    y = np.full(len(data.y), -1)
    rows = data.draw(100, protocol.seeds[0])
    y[rows] = data.y[rows]
    peer, time = timed(lambda: LabelSpreading(kernel="knn", n_neighbors=10).fit(_pixels(data.X), y))
    report(
        "`LabelSpreading`, 100 labels, first draw",
        [(peer.score(_pixels(data.X_test), data.y_test), time)],
    )


def mnist_draws(protocol: Protocol) -> None:
    """MNIST with 100 labels, over ten draws."""
    data, seeds = protocol.split(mnist()), range(protocol.seeds[0], protocol.seeds[0] + 10)
    header("MNIST", "Accuracy", "Time")
    report("100 labels, ten draws", [fit_and_score(data, 100, seed) for seed in seeds])


def lenet5(protocol: Protocol) -> None:
    """LeNet-5 on MNIST, as in the paper with no distortions, and with the defaults."""
    data = protocol.split(mnist())
    header("MNIST", "Accuracy", "Time")
    report(
        "`lenet5`, `augment=False`",
        [fit_and_score(data, None, protocol.seeds[0], layers="lenet5", augment=False)],
    )
    report("`lenet5`", [fit_and_score(data, None, protocol.seeds[0], layers="lenet5")])


def mnist_sprint(protocol: Protocol) -> None:
    """Time to 99.0% on MNIST, beside the convnet of Keras's example."""
    data = protocol.split(mnist())
    layers = [
        lw.Conv(16, 4, stride=2),
        lw.Conv(32, stride=2),
        lw.Conv(64, stride=2),
        lw.Dense(128, batch_norm=True),
    ]
    header("MNIST to 99.0%", "Accuracy", "Time")
    settings = {"optimizer": "muon", "batch_size": 256, "learning_rate": 0.015, "augment": False}
    for limit in (1.25, 1.5, 1.75, 2, 2.5, 3, 4, 6, 10):
        results = [
            fit_and_score(data, None, seed, layers=layers, time_limit=limit, **settings)
            for seed in protocol.seeds
        ]
        report(f"layerwise, `time_limit={limit}`", results)
        if np.mean([score for score, _ in results]) >= 0.99:
            break
    _keras_convnet(data, protocol.seeds[0])


def _keras_convnet(data: Dataset, seed: int) -> None:
    os.environ["KERAS_BACKEND"] = "torch"
    import keras

    keras.utils.set_random_seed(seed)
    blocks = [
        layer
        for maps in (32, 64)
        for layer in (keras.layers.Conv2D(maps, 3, activation="relu"), keras.layers.MaxPooling2D())
    ]
    top = [
        keras.layers.Flatten(),
        keras.layers.Dropout(0.5),
        keras.layers.Dense(10, activation="softmax"),
    ]
    model = keras.Sequential([keras.Input((28, 28, 1)), *blocks, *top])
    model.compile("adam", "sparse_categorical_crossentropy")
    X, X_test = (_pixels(images).reshape(-1, 28, 28, 1) for images in (data.X, data.X_test))
    total = 0.0
    for epochs in range(1, 16):
        total += timed(lambda: model.fit(X, data.y, batch_size=128, verbose=0))[1]
        score = (model.predict(X_test, batch_size=500, verbose=0).argmax(1) == data.y_test).mean()
        if score >= 0.99 or epochs == 15:
            return report(f"Keras on torch, {epochs} epochs", [(score, total)])
    return None


def cifar_few(protocol: Protocol) -> None:
    """CIFAR-10 with 4,000 labels and ten minutes, beside an SVM."""
    data = protocol.split(cifar10())
    header("CIFAR-10, 4,000 labels", "Accuracy", "Time")
    for seed in protocol.seeds:
        report(
            f"layerwise, `time_limit=600`, draw {seed}",
            [fit_and_score(data, 4000, seed, time_limit=600)],
        )
    rows = data.draw(4000, protocol.seeds[0])
    peer, time = timed(lambda: SVC(C=10).fit(_pixels(data.X[rows]), data.y[rows]))
    report("RBF SVM, first draw", [(peer.score(_pixels(data.X_test), data.y_test), time)])


def cifar_all(protocol: Protocol) -> None:
    """CIFAR-10 with all its labels and ten minutes."""
    header("CIFAR-10, all labels", "Accuracy", "Time")
    report(
        "layerwise, `time_limit=600`",
        [fit_and_score(protocol.split(cifar10()), None, protocol.seeds[0], time_limit=600)],
    )
