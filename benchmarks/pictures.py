"""The pictures in the manual."""

from pathlib import Path

import numpy as np

import layerwise as lw
from benchmarks.data import mnist
from benchmarks.report import Protocol
from layerwise.report.grid import image_grid, stretched_contrast

_FOLDER = Path(__file__).parent.parent / "docs" / "pictures"


def _write(name: str, *rows: np.ndarray) -> None:
    tiles = [stretched_contrast(tile).reshape(1, 28, 28) for row in rows for tile in row]
    image_grid(np.stack(tiles), 10).save(_FOLDER / f"{name}.png", optimize=True)


def draw(protocol: Protocol) -> None:
    """Draws the manual's pictures of MNIST again."""
    data, quiet = mnist(), {"random_state": 0, "verbose": False}
    machine = lw.RBM(500, **quiet).fit(data.X)
    _write("rbm", machine.components_[:20], machine.sample(20))
    net = lw.DBN(time_limit=90, **quiet).fit(data.X, data.y)
    _write("dbn", net.sample(40, np.arange(40) % 10))
    coder = lw.Autoencoder(32, noise=0, **quiet).fit(data.X[:20_000])
    rebuilt = coder.inverse_transform(coder.transform(data.X_test[:10]))
    atoms = lw.SparseCoding(256, alpha=1.0, **quiet).fit(data.X.reshape(-1, 784) / 255).components_
    _write("autoencoders", data.X_test[:10], rebuilt, atoms[:20])
