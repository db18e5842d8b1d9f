"""Choosing and checking labels, clusters, pairs of faces, and a pretrained bottom."""

from functools import partial
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix
from sklearn.preprocessing import normalize

import layerwise as lw
from benchmarks.data import Dataset, cifar10, folder, mnist, table
from benchmarks.images import fit_and_score, report
from benchmarks.report import Protocol, header, percent, row, seconds, timed
from layerwise.encoders.pretrained import PretrainedEncoder
from layerwise.estimators.verifier import best_threshold

FACE_SETTINGS = {"margin": 0.25, "augment": ["shift", "mirror", "light", "erase"], "size": 64}


def _on_rows(data: Dataset, rows: np.ndarray, seed: int) -> float:
    model = lw.Classifier(metric="accuracy", random_state=seed, verbose=False)
    return model.fit(data.X, data.blanked(rows)).score(data.X_test, data.y_test)


def suggested(protocol: Protocol) -> None:
    """Labels that a Stack suggests from none, beside labels drawn at random."""

    def chosen(data: Dataset, count: int, seed: int) -> tuple[float, float]:
        stack = lw.Stack(random_state=seed, verbose=False)
        rows, time = timed(lambda: stack.fit(data.X).suggest(data.X, count))
        return _on_rows(data, rows, seed), time

    letters, digits = protocol.split(table("letter")), protocol.split(mnist())
    header("Labels", "Accuracy", "Time to choose")
    report("letter, 104 suggested", [chosen(letters, 104, seed) for seed in protocol.seeds])
    draws = {s: np.random.default_rng(s).choice(len(letters.y), 104, False) for s in protocol.seeds}
    row("letter, 104 at random", percent([_on_rows(letters, r, s) for s, r in draws.items()]), "")
    report("MNIST, 30 suggested", [chosen(digits, 30, seed) for seed in protocol.seeds])


def clusters(protocol: Protocol) -> None:
    """MNIST's training images in ten groups, each matched to a digit."""
    data = protocol.split(mnist())

    def matched(find: Any) -> tuple[float, float]:
        groups, time = timed(find)
        counts = confusion_matrix(data.y, groups)
        return counts[linear_sum_assignment(-counts)].sum() / len(groups), time

    def ours(seed: int) -> np.ndarray:
        return lw.Stack(random_state=seed, verbose=False).fit(data.X).cluster(data.X, 10)

    header("MNIST in 10 clusters", "Right", "Time")
    report("layerwise", [matched(partial(ours, seed)) for seed in protocol.seeds])
    pixels = data.X.reshape(len(data.X), -1) / np.float32(255)
    report("k-means on pixels", [matched(partial(KMeans(10, random_state=0).fit_predict, pixels))])


def flipped(protocol: Protocol) -> None:
    """100 of 2,000 MNIST labels, each changed to another digit."""
    data, found = protocol.split(mnist()), []
    for seed in protocol.seeds:
        rows, random = data.draw(2000, seed), np.random.default_rng(seed)
        X, y, wrong = data.X[rows], data.y[rows].astype(int), random.choice(2000, 100, False)
        y[wrong] = (y[wrong] + random.integers(1, 10, 100)) % 10
        model = lw.Classifier(random_state=seed, verbose=False).fit(X, y)
        suspects, time = timed(partial(model.suspects, X, y, 100))
        found.append((np.isin(wrong, suspects.row).mean(), time))
    header("2,000 MNIST labels, 100 wrong", "Among the 100 most suspect", "Time to find")
    report("layerwise", found)


def _face(name: str, number: Any) -> np.ndarray:
    path = folder("lfw") / "images" / name / f"{name}_{int(number):04d}.jpg"
    return np.asarray(Image.open(path).convert("RGB"))


def _lines(name: str) -> list[list[str]]:
    return [line.split() for line in (folder("lfw") / name).read_text().splitlines()[1:]]


def _face_pairs(name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    lines = _lines(name)
    first = np.stack([_face(*line[:2]) for line in lines])
    second = np.stack([_face(line[0] if len(line) == 3 else line[2], line[-1]) for line in lines])
    return first, second, np.array([len(line) == 3 for line in lines])


def people() -> tuple[np.ndarray, np.ndarray]:
    shots = [
        (name, n + 1) for name, count in _lines("peopleDevTrain.txt") for n in range(int(count))
    ]
    return np.stack([_face(*shot) for shot in shots]), np.array([name for name, _ in shots])


def faces(protocol: Protocol) -> None:
    """LFW: trained on peopleDevTrain in fifteen minutes, and tested on pairsDevTest."""
    (X, names), seed = people(), protocol.seeds[0]
    model = lw.Verifier(lw.Classifier(time_limit=900, random_state=seed, **FACE_SETTINGS))
    time = timed(partial(model.fit, X, names))[1]
    header("LFW", "Accuracy", "Time")
    row("Its own estimate", percent(model.estimate_.score, 1), "")
    if protocol.tuning:
        return
    *pairs, same = _face_pairs("pairsDevTest.txt")
    row("layerwise", percent(np.mean(model.predict(*pairs) == same), 1), seconds(time))

    def flat(images: np.ndarray) -> np.ndarray:
        return images.mean(3, dtype=np.float32).reshape(len(images), -1)

    pca, time = timed(partial(PCA(200, whiten=True, random_state=seed).fit, flat(X)))

    def cosines(*sides: np.ndarray) -> np.ndarray:
        return np.prod([normalize(pca.transform(flat(side))) for side in sides], axis=0).sum(1)

    *known, alike = _face_pairs("pairsDevTrain.txt")
    threshold = best_threshold(cosines(*known)[alike], cosines(*known)[~alike])
    row("Whitened PCA", percent(np.mean((cosines(*pairs) >= threshold) == same), 1), seconds(time))


def pretrained(protocol: Protocol) -> None:
    """CIFAR-10 on DINOv2's features, with 100 labels among 5,000 images."""
    whole, layer = protocol.split(cifar10()), lw.Pretrained("facebook/dinov2-small")
    rows = np.random.default_rng(0).choice(len(whole.y), 5000, replace=False)
    data = Dataset(whole.X[rows], whole.y[rows], whole.X_test, whole.y_test)
    header("CIFAR-10, 100 labels", "Accuracy", "Time")
    encoder = layer.fit(data.X[:100]).encoder_
    features, time = timed(partial(encoder.features, data.X))
    row("The features of 5,000 images, which every fit needs", "", seconds(time))
    known = {
        len(data.y): features,
        len(data.y_test): encoder.features(data.X_test),
        1: features[:1],
    }
    with mock.patch.object(PretrainedEncoder, "features", lambda _, images: known[len(images)]):
        report("layerwise", [fit_and_score(data, 100, s, layers=[layer]) for s in protocol.seeds])

    def peer(seed: int) -> tuple[float, float]:
        rows = data.draw(100, seed)
        model, time = timed(partial(LogisticRegression().fit, features[rows], data.y[rows]))
        return model.score(known[len(data.y_test)], data.y_test), time

    report("Logistic regression", list(map(peer, protocol.seeds)))
