"""Writes a small model of each estimator, with its outputs, where this format version has none.

    python tests/models/make.py

A file that is there is never written again.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

import layerwise as lw
from layerwise.layers.bins import Bins
from layerwise.layers.interval_quantiles import IntervalQuantiles
from layerwise.layers.mlp_ensemble import MLPEnsemble
from layerwise.layers.multiscale_convolutions import MultiscaleConvolutions
from layerwise.layers.principal_components import PrincipalComponents
from layerwise.layers.random_convolutions import RandomConvolutions
from layerwise.layers.random_fourier_features import RandomFourierFeatures
from layerwise.storage import FORMAT_VERSION


def inputs(folder):
    """By formula, so that they are the same in any release of NumPy."""
    waves = np.sin(np.arange(24 * 125) ** 2 / 7).reshape(24, 125).round(3)
    texts = [
        " ".join(f"w{int(4 + 4 * v)}" for v in row[: 3 + n % 4]) for n, row in enumerate(waves)
    ]
    days = [f"2024-01-{n + 1:02}" for n in range(24)]
    table = pd.DataFrame(
        {"x": waves[:, 0], "z": waves[:, 1], "day": days, "sort": ["a", "b", None] * 8}
    )
    for number, row in enumerate(waves):
        soundfile.write(folder / f"{number:02}.wav", np.tile(row, 6), 8000)
    return {
        "table": table,
        "mixed": table.assign(note=texts),
        "image": (waves[:, :64].reshape(24, 8, 8) + 1) / 2,
        "volume": waves.reshape(24, 5, 5, 5),
        "series": [row[: 20 + 2 * n].reshape(-1, 2) for n, row in enumerate(waves)],
        "audio": sorted(map(str, folder.glob("*.wav"))),
        "text": texts,
    }


def outputs(model, X):
    return getattr(model, "predict_proba", model.transform)(X)[:4, :6]


MODELS = {
    "table": [
        lw.Classifier(epochs=1, layers="linear"),
        lw.Regressor([Bins(4), MLPEnsemble(4, 2, 3)], epochs=1),
        lw.Classifier(random_state=0),
        lw.Regressor(random_state=0),
        lw.Autoencoder(3, epochs=1),
        lw.RBM(3, epochs=1),
        lw.SparseCoding(3, epochs=1),
        lw.Verifier(lw.Classifier([lw.Dense(3)], margin=0.2, epochs=1)),
    ],
    "mixed": [lw.Classifier([lw.Word2Vec(3), lw.Conv(2)], types={"note": "text"}, epochs=1)],
    "image": [
        lw.DBN([3, 3], epochs=1, wake_sleep_epochs=1),
        lw.Stack([lw.Autoencoder(3), lw.RBM(2)], epochs=1, unroll_epochs=1),
        lw.Competitive(2, 3),
        lw.ConvRBM(2, 3, epochs=1),
        lw.ConvAutoencoder(2, epochs=1),
    ],
    "volume": [lw.Regressor([lw.Conv(2), lw.Pool()], kind="volume", epochs=1)],
    "series": [
        lw.RNN(2, epochs=1),
        lw.LSTM(2, bidirectional=True, epochs=1),
        lw.GRU(2, epochs=1),
        lw.Classifier([RandomConvolutions(24, parts=2)], epochs=1, augment=False),
        lw.Regressor(
            [MultiscaleConvolutions(24), PrincipalComponents(4), RandomFourierFeatures(8)], epochs=1
        ),
        lw.Stack([IntervalQuantiles(8)]),
    ],
    "audio": [lw.Classifier([lw.Conv(2)], epochs=1, augment=False)],
    "text": [lw.Word2Vec(3), lw.Stack([lw.Word2Vec(3)]), lw.Seq2Seq(n_components=3, epochs=1)],
}

if __name__ == "__main__":
    (folder := Path(__file__).with_name(f"format-{FORMAT_VERSION}")).mkdir(exist_ok=True)
    saved = folder / "outputs.npz"
    expected = dict(np.load(saved)) if saved.exists() else {}
    with tempfile.TemporaryDirectory() as scratch:
        given = inputs(Path(scratch))
        for kind, models in MODELS.items():
            for model in models:
                y = given["text"] if isinstance(model, lw.Seq2Seq) else np.arange(24) % 4
                name = f"{kind}-{type(model).__name__}"
                if getattr(model, "_is_ensemble", False):
                    name, y = f"{name}-auto", np.where(np.arange(24) < 14, y, None)
                if name not in expected:
                    model.fit(given[kind], y).save(folder / f"{name}.safetensors")
                    expected[name] = outputs(model, given[kind])
    np.savez(saved, **expected)
