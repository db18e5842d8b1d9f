"""The pictures in the manual."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_sample_images
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.metrics.pairwise import cosine_similarity

import layerwise as lw
from benchmarks.data import folder, mnist
from benchmarks.report import Protocol
from benchmarks.sequences import sums
from layerwise.report.grid import image_grid, stretched_contrast

_FOLDER = Path(__file__).parent.parent / "docs" / "pictures"
_QUIET = {"random_state": 0, "verbose": False}


def _write(name: str, *rows: np.ndarray) -> None:
    tiles = [stretched_contrast(tile).reshape(1, 28, 28) for row in rows for tile in row]
    image_grid(np.stack(tiles), 10).save(_FOLDER / f"{name}.png", optimize=True)


def draw(protocol: Protocol) -> None:
    """Draws the manual's pictures again."""
    for picture in (digits, edges, running_sum, words):
        picture()


def digits() -> None:
    data = mnist()
    machine = lw.RBM(500, **_QUIET).fit(data.X)
    _write("rbm", machine.components_[:20], machine.sample(20))
    net = lw.DBN(time_limit=90, **_QUIET).fit(data.X, data.y)
    _write("dbn", net.sample(40, np.arange(40) % 10))
    coder = lw.Autoencoder(32, noise=0, **_QUIET).fit(data.X[:20_000])
    rebuilt = coder.inverse_transform(coder.transform(data.X_test[:10]))
    atoms = lw.SparseCoding(256, alpha=1.0, **_QUIET).fit(data.X.reshape(-1, 784) / 255).components_
    _write("autoencoders", data.X_test[:10], rebuilt, atoms[:20])


def edges() -> None:
    photos = (photo.mean(2) for photo in load_sample_images().images)
    patches = [extract_patches_2d(p, (32, 32), max_patches=2000, random_state=0) for p in photos]
    machine = lw.ConvRBM(20, 9, epochs=8, **_QUIET).fit(np.concatenate(patches))
    tiles = np.stack(list(map(stretched_contrast, machine.components_)))
    image_grid(tiles, 10).save(_FOLDER / "conv-rbm.png", optimize=True)


def running_sum() -> None:
    X, y = sums(4001, 60, seed=0)
    X[0, X[0, :, 1] > 0, 0], y[0] = (0.9, 0.8), 1.7  # Far from the mean, so that each step shows.
    model = lw.Regressor("lstm", **_QUIET).fit(X[1:], y[1:])
    answers = model.predict([X[0, :end] for end in range(1, 61)])
    axes = Figure((6, 2.4), layout="constrained").subplots()
    axes.bar(range(60), X[0, :, 0], color=np.where(X[0, :, 1], "tab:orange", "lightgrey"))
    axes.axhline(y[0], color="tab:orange", linestyle=":", label="the true sum")
    axes.plot(answers, label="its answer so far")
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("step")
    axes.figure.legend(loc="outside upper center", ncols=2, frameon=False)
    axes.figure.savefig(_FOLDER / "recurrent.png", dpi=100)


def words() -> None:
    model = lw.Word2Vec(100, epochs=5, **_QUIET).fit(folder("text") / "corpus.txt")
    seeds = ("copper", "violin", "sparrow", "anger", "france", "triangle")
    groups = [[seed, *dict(model.most_similar(seed, topn=4))] for seed in seeds]
    vectors = model.vectors_[[model.vocabulary_[word] for group in groups for word in group]]
    axes = Figure((6.5, 5.5), layout="constrained").subplots()
    axes.figure.colorbar(axes.imshow(cosine_similarity(vectors), "Blues", vmin=0), shrink=0.6)
    axes.set_yticks(range(len(vectors)), np.ravel(groups), size=9)
    axes.set_xticks(range(0, len(vectors), 5), seeds, size=9)
    axes.figure.savefig(_FOLDER / "words.png", dpi=100)
