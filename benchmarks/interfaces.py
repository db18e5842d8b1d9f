"""What users wait for: starting, reading, predicting, and each estimator and command."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.decomposition import MiniBatchDictionaryLearning
from sklearn.neural_network import BernoulliRBM, MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import layerwise as lw
from benchmarks.data import folder, mnist, table
from benchmarks.report import Protocol, header, row, seconds, timed
from layerwise.encoders.base import EncoderConfig
from layerwise.encoders.kinds import learn_encoder
from layerwise.readers.inputs import Options
from layerwise.readers.opening import read_data


def _least(work: Callable[[], Any], tries: int = 5) -> float:
    return min(timed(work)[1] for _ in range(tries))


def _process(*words: object, tries: int = 5, **variables: str) -> float:
    command, quiet = [sys.executable, *map(str, words)], subprocess.DEVNULL
    run = partial(
        subprocess.run, command, stdout=quiet, stderr=quiet, check=True, env=os.environ | variables
    )
    return _least(run, tries)


def _beside(name: str, ours: float, theirs: float, unit: Callable[[float], str] = seconds) -> None:
    row(name, unit(ours), unit(theirs), f"{ours / theirs:.2f}")


def _header(title: str, peer: str) -> None:
    header(title, "layerwise", peer, "Ratio")


def start_up(protocol: Protocol) -> None:
    """Whole processes, beside Python's own start and the imports that no model can avoid."""
    data = table("adult")
    with tempfile.TemporaryDirectory() as name:
        lw.Classifier(epochs=1, verbose=False).fit(data.X, data.y).save(f"{name}/m")
        data.X_test[:10].to_csv(f"{name}/ten.csv", index=False)
        _header("A whole process", "Floor")
        _beside(
            "`--help`; `python -c pass`",
            _process("-m", "layerwise", "--help"),
            _process("-c", "pass"),
        )
        ours = _process("-m", "layerwise", "predict", f"{name}/m", f"{name}/ten.csv")
        _beside(
            "`predict` on ten rows; the imports",
            ours,
            _process("-c", "import torch, sklearn, pandas"),
        )
        script = "import layerwise as lw; lw.Word2Vec(epochs=1).fit(['a b c'])"
        cold, warm = (_process("-c", script, tries=1, NUMBA_CACHE_DIR=name) for _ in range(2))
        _beside("`Word2Vec` with a cold cache; with a warm one", cold, warm)


def _pipeline() -> Any:
    columns = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    return make_pipeline(columns, MLPClassifier(max_iter=1))


@torch.no_grad()
def predicting(protocol: Protocol) -> None:
    """One row, and many, through a loaded model."""
    letters, adult, digits = table("letter"), table("adult"), mnist()
    rows = letters.X.to_numpy(np.float32)
    cases = {
        "table": (rows, letters.y, "auto", np.tile(rows, (4, 1))),
        "images": (digits.X[:3000], digits.y[:3000], "auto", digits.X_test),
        "images, `mlp`": (digits.X[:3000], digits.y[:3000], "mlp", digits.X),
    }
    models = {}
    for name, (X, y, layers, many) in cases.items():
        model = lw.Classifier(layers, epochs=16, augment=False, verbose=False)
        with tempfile.TemporaryDirectory() as scratch:
            model.fit(X, y).save(f"{scratch}/m")
            model = lw.load(f"{scratch}/m")
        source, positions = model._encode(many)
        models[name] = model, many, source.take(positions).values

    def micro(time: float) -> str:
        return f"{1e6 * time:,.0f} µs"

    _header("One row", "`network_`, or scikit-learn")
    for name, (model, many, encoded) in models.items():
        times = (
            _least(partial(*call), 300)
            for call in ((model.predict, many[:1]), (model.network_, encoded[:1]))
        )
        _beside(f"An array: {name}", *times, micro)
    fitted = (
        model.fit(adult.X, adult.y)
        for model in (lw.Classifier(epochs=16, verbose=False), _pipeline())
    )
    _beside(
        "A DataFrame: adult", *(_least(partial(m.predict, adult.X[:1]), 100) for m in fitted), micro
    )

    _header("Many rows", "A `DataLoader` loop")
    for name, (model, many, encoded) in models.items():
        loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(encoded), 256)

        def loop(network: Any = model.network_, loader: Any = loader) -> torch.Tensor:
            return torch.cat([network(batch).argmax(1) for (batch,) in loader])

        _beside(
            f"{len(many):,} rows: {name}", _least(partial(model.predict, many), 3), _least(loop, 3)
        )


def reading(protocol: Protocol) -> None:
    """CIFAR-10's training folders to one array, as `train` reads them; and a CSV file."""
    root = folder("cifar10") / "train"

    def encoded(path: Path) -> None:
        X = read_data(path, Options()).X
        learn_encoder([X], EncoderConfig())[0].encode(X)

    def plain() -> None:
        np.stack([np.asarray(Image.open(path).convert("RGB")) for path in sorted(root.glob("*/*"))])

    _header("From files to encoded rows", "Pillow; pandas, to cells only")
    _beside("50,000 images", _least(partial(encoded, root), 2), _least(plain, 2))
    path = folder("tables") / "housing.csv"
    _beside("housing.csv", _least(partial(encoded, path), 3), _least(partial(pd.read_csv, path)))


def small_fit(protocol: Protocol) -> None:
    """A default fit on up to 300 rows, warm."""
    _header("A default fit", "scikit-learn's MLP")
    for load in (load_wine, load_breast_cancer, load_digits):
        X, y = (part[:300] for part in load(return_X_y=True))
        models = lw.Classifier(verbose=False), make_pipeline(StandardScaler(), MLPClassifier())
        _beside(
            f"{load.__name__[5:]}, {len(y)} rows",
            *(_least(partial(m.fit, X, y), 3) for m in models),
        )


def everything(protocol: Protocol) -> None:
    """Each estimator for one epoch, and each command, on a small and a large input."""
    data = mnist()
    images, words = (
        data.X / np.float32(255),
        (folder("text") / "corpus.txt").read_text().splitlines(),
    )
    flat, batch = images.reshape(len(images), -1), {"batch_size": 128}
    cases = [
        (lw.Classifier("mlp", epochs=1), flat, MLPClassifier((512, 512), max_iter=1, **batch)),
        (
            lw.Regressor("mlp", epochs=1),
            flat,
            MLPRegressor(hidden_layer_sizes=(512, 512), max_iter=1, **batch),
        ),
        (lw.RBM(256, epochs=1), flat, BernoulliRBM(256, n_iter=1, **batch)),
        (
            lw.SparseCoding(64, alpha=1, epochs=1),
            flat,
            MiniBatchDictionaryLearning(64, max_iter=1, transform_algorithm="lasso_lars"),
        ),
        (lw.Autoencoder(256, epochs=1), flat, None),
        (lw.DBN(epochs=1, wake_sleep_epochs=1), images, None),
        (lw.Stack(), images, None),
        (lw.ConvRBM(epochs=1), images, None),
        (lw.ConvAutoencoder(epochs=1), images, None),
        (lw.LSTM(epochs=1), images, None),
        (lw.Word2Vec(epochs=1), words, None),
        (
            lw.Seq2Seq(n_components=32, epochs=1, beam=1),
            [" ".join(w.split()[:4]) for w in words[:8000]],
            None,
        ),
    ]
    header(
        "500 rows; 8,000", "`fit`", "Peer's", "`predict` or `transform`", "Peer's", "Save and load"
    )
    with tempfile.TemporaryDirectory() as name:
        for model, X, peer in cases:
            columns = [
                _times(
                    model.set_params(verbose=False),
                    peer,
                    X[:n],
                    X[:n] if isinstance(model, lw.Seq2Seq) else data.y[:n],
                    name,
                )
                for n in (500, 8000)
            ]
            row(
                f"`{type(model).__name__}`",
                *("; ".join(f"{t:.2g}" for t in pair if t) for pair in zip(*columns, strict=True)),
            )
        header("Seconds for the command", "344 penguins", "20,640 houses")
        tables = {"penguins": "species", "housing": "median_house_value"}
        for command in "train predict evaluate embed suggest cluster inspect export".split():  # noqa: SIM905
            times = (_command(command, Path(name), *table) for table in tables.items())
            row(f"`{command}`", *(f"{time:.1f}" for time in times))


def _command(command: str, scratch: Path, table: str, target: str) -> float:
    model, data = scratch / table, scratch / f"{table}.csv"
    if command == "train":  # A tenth of the labels are blank, or there would be none to suggest.
        rows = pd.read_csv(folder("tables") / data.name)
        rows.assign(**{target: rows[target].where(rows.index % 10 > 0)}).to_csv(data, index=False)
    given = {"train": [data, "--target", target, "--out", model], "export": [model]}
    return _process("-m", "layerwise", command, *given.get(command, [model, data]), tries=1)


def _times(model: Any, peer: Any, X: Any, y: Any, scratch: str) -> list[float]:
    def use(fitted: Any) -> float:
        return timed(partial(getattr(fitted, "predict", None) or fitted.transform, X))[1]

    def keep() -> None:
        model.save(f"{scratch}/m")
        lw.load(f"{scratch}/m")

    fits = [timed(partial(one.fit, X, y))[1] if one is not None else 0 for one in (model, peer)]
    return [*fits, use(model), use(peer) if peer is not None else 0, timed(keep)[1]]


def refit(protocol: Protocol) -> None:
    """A fit under `warm_start` on 20,000 rows, with 200 other labels than the last one had."""
    letter, digits = table("letter"), mnist()
    cases = {
        "letter": (pd.concat([letter.X, letter.X_test]), np.append(letter.y, letter.y_test), None),
        "adult": (table("adult").X[:20_000], table("adult").y[:20_000], None),
        "MNIST, `time_limit=1`": (digits.X[:20_000], digits.y[:20_000], 1.0),
    }
    header("20,000 rows, 200 labels", "First fit", "Refit", "Accuracy after it", "Learners fitted")
    for name, (X, y, limit) in cases.items():
        model, times = lw.Classifier(warm_start=True, random_state=0, verbose=False), []
        for seed in (9, *protocol.seeds):
            labels = np.where(np.random.default_rng(seed).permutation(len(y)) < 200, y, None)
            times.append(timed(partial(model.fit, X, labels))[1])
            model.set_params(time_limit=limit)
        fitted = f"{(model.members_.status == 'fitted').sum()} of {len(model.members_)}"
        row(name, seconds(times[0]), seconds(times[1:]), f"{model.score(X, y):.1%}", fitted)


_TIMED_TRAIN = """
import atexit, sys, time
import layerwise.report.charts
from layerwise.__main__ import run
from layerwise.cli.train import prepare

train = sys.modules["layerwise.cli.train"]

def timed(request):
    job, start = prepare(request), time.perf_counter()
    atexit.register(lambda: print(time.perf_counter() - start))
    return job

train.prepare = timed
run()
"""


def time_limit(protocol: Protocol) -> None:
    """The whole of `train --time-limit`, with its report, from when the file has been read."""
    random, digits = np.random.default_rng(0), mnist()
    X = random.normal(size=(100_000, 20)).astype(np.float32)
    classes = (X[:20_000] @ random.normal(size=(20, 100))).argmax(1)
    series = random.normal(size=(3000, 500, 1)).cumsum(1)
    cases = {
        "100,000 rows": (X, X[:, 0] * X[:, 1] > 0, []),
        "The same, `--layers mlp`": (X, X[:, 0] * X[:, 1] > 0, ["--layers", "mlp"]),
        "100 classes": (X[:20_000], classes, []),
        "100 classes, `--layers mlp`": (X[:20_000], classes, ["--layers", "mlp"]),
        "MNIST": (digits.X, digits.y, []),
        "MNIST, 100 labels": (digits.X, np.where(np.arange(60_000) < 100, digits.y, np.nan), []),
        "3,000 series": (series, series[:, -1, 0] > 0, []),
    }
    header("`train --time-limit 5`", "Time")
    with tempfile.TemporaryDirectory() as name:
        for title, (rows, y, options) in cases.items():
            np.savez(f"{name}/d.npz", X=rows, y=y)
            words = [sys.executable, "-c", _TIMED_TRAIN, "train", "d.npz", "--no-cache", *options]
            done = subprocess.run(
                [*words, "--time-limit", "5"], cwd=name, capture_output=True, check=True
            )
            row(title, seconds(float(done.stdout.split()[-1])))
