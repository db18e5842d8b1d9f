"""Large inputs, with peak memory beside time; and runs that are killed."""

import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
from PIL import Image
from scipy import sparse
from sklearn.datasets import load_sample_images

import layerwise as lw
from benchmarks.data import mnist, table
from benchmarks.report import Protocol, header, row, seconds
from layerwise import storage
from layerwise.cli import main


def _measured(name: str, work: Callable[[], Any]) -> None:
    """In a process of its own. Anonymous memory leaves out mapped files, which can be dropped."""
    context = multiprocessing.get_context("spawn")
    answers = context.SimpleQueue()
    (child := context.Process(target=_answer, args=(work, answers))).start()
    process, resident, anonymous = psutil.Process(child.pid), 0, 0
    while child.is_alive() and answers.empty():
        used = process.memory_info()
        resident, anonymous = max(resident, used.rss), max(anonymous, used.rss - used.shared)
        time.sleep(0.01)
    child.join()
    result, took = ("failed", np.nan) if child.exitcode else answers.get()
    row(name, result, seconds(took), f"{resident / 1e9:.2f} GB", f"{anonymous / 1e9:.2f} GB")


def _answer(work: Callable[[], Any], answers: Any) -> None:
    start = time.perf_counter()
    answers.put((work(), time.perf_counter() - start))


def _header(title: str) -> None:
    header(title, "Result", "Time", "Peak memory", "Of it, anonymous")


def _images(copies: int) -> str:
    data = mnist()
    X = np.empty((copies, *data.X.shape), np.uint8)
    for n in range(copies):  # Each copy is shifted in its own way.
        X[n] = np.roll(data.X, ((n + 1) % 3 - 1, (n // 3 + 1) % 4 - 1), (1, 2))
    y = np.append(data.blanked(data.draw(100, 0)), [None] * (copies - 1) * len(data.y))
    model = lw.Classifier(random_state=0, verbose=False).fit(X.reshape(-1, 28, 28), y)
    return f"{model.score(data.X_test, data.y_test):.1%}; data {X.nbytes / 1e9:.2f} GB"


def _table(count: int) -> str:
    data, random = table("adult"), np.random.default_rng(0)
    rows = random.integers(len(data.y), size=count)
    X = data.X.iloc[rows].assign(fnlwgt=random.lognormal(12, 0.5, count))
    model = lw.Classifier(metric="accuracy", random_state=0, verbose=False).fit(X, data.y[rows])
    size = X.memory_usage(deep=True).sum()
    return f"{model.score(data.X_test, data.y_test):.1%}; data {size / 1e9:.2f} GB"


def rows(protocol: Protocol) -> None:
    """Ten times the rows: shifted copies of MNIST with 100 labels, and adult resampled."""
    _header("Rows")
    for copies in (1, 10):
        _measured(f"{60_000 * copies:,} images", partial(_images, copies))
    for count in (100_000, 1_000_000):
        _measured(f"A table of {count:,}", partial(_table, count))


def _command(*words: object) -> str:
    sys.argv = ["layerwise", *map(str, words)]
    with tempfile.TemporaryFile("w") as sys.stdout:
        sys.stderr = sys.stdout
        try:
            main()
        except SystemExit as stop:
            return stop.code or "done"
        finally:
            sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    return "done"


def photos(protocol: Protocol) -> None:
    """`train` on 2,000 JPEG files of 12 megapixels: links to 20 crops of two photos."""
    with tempfile.TemporaryDirectory() as name:
        for label, photo in enumerate(load_sample_images().images):
            (folder := Path(name) / "photos" / str(label)).mkdir(parents=True)
            for n in range(1000):
                if n < 10:
                    Image.fromarray(photo[10 * n :, 20 * n :]).resize((4000, 3000)).save(
                        folder / f"{n}.jpg", quality=92
                    )
                else:
                    (folder / f"{n}.jpg").hardlink_to(folder / f"{n % 10}.jpg")
        _header("Photos")
        _measured(
            "2,000 of 12 megapixels",
            partial(_command, "train", f"{name}/photos", "--out", f"{name}/m"),
        )


def _mapped(path: Path) -> str:
    X = np.load(path, "r")
    y = X[:, 0] > X[:, 1]
    model = lw.Classifier(random_state=0, verbose=False).fit(
        X, np.where(np.arange(len(X)) < 20_000, y, None)
    )
    model.save(path.with_name("m"))
    return f"{np.mean(model.predict(X) == y):.1%}"


def memory_map(protocol: Protocol) -> None:
    """A table of 4 GB in a .npy file."""
    with tempfile.TemporaryDirectory() as name:
        X = np.lib.format.open_memmap(
            path := Path(name) / "X.npy", "w+", np.float32, (4_000_000, 250)
        )
        for part in np.split(X, 200):
            np.random.default_rng().standard_normal(dtype=np.float32, out=part)
        del X, part
        _header("4,000,000 x 250, mapped")
        _measured("`fit` with 20,000 labels, then `predict`", partial(_mapped, path))
        _measured(
            "`layerwise predict`",
            partial(_command, "predict", f"{name}/m", path, "--out", f"{name}/p.csv"),
        )


def _wide(case: str) -> str:
    random = np.random.default_rng(0)
    if case == "values":
        X = pd.DataFrame(
            {
                "code": random.integers(800_000, size=800_000).astype(str),
                "x": random.random(800_000),
            }
        )
        X, y = X.assign(code="c" + X.code), X.x > 0.5
    elif case == "classes":
        y = np.arange(50_000) % 5000
        X = random.normal(size=(5000, 32))[y] + 0.5 * random.normal(size=(len(y), 32))
    else:
        X = sparse.random_array((50_000, 20_000), density=0.002, format="csr", rng=random)
        y = X @ random.normal(size=20_000) > 0
    model = lw.Classifier(random_state=0, verbose=False).fit(X, y)
    model.predict(X)
    return f"estimate {model.estimate_.score:.1%}"


def wide(protocol: Protocol) -> None:
    """`fit` and `predict` with many values, many classes and many columns."""
    _header("Wide")
    _measured("800,000 rows, a column of 500,000 values", partial(_wide, "values"))
    _measured("50,000 rows in 5,000 classes", partial(_wide, "classes"))
    _measured("50,000 rows of 20,000 sparse columns", partial(_wide, "columns"))


def _saving_often(words: list[str]) -> None:
    """So that many kills land while a file is being written."""
    from layerwise.training import journal

    journal._LEAST_SECONDS, journal._MOST_SHARE = 0.05, 0.3
    sys.exit(_command(*words) != "done")


def kills(protocol: Protocol) -> None:
    """`train`, killed at 50 random moments and resumed each time."""
    context, random = multiprocessing.get_context("forkserver"), np.random.default_rng(0)
    context.set_forkserver_preload(["benchmarks.scale", "layerwise.cli.train"])
    data = mnist()
    with tempfile.TemporaryDirectory() as name:
        np.savez(f"{name}/d.npz", X=data.X[:600], y=data.y[:600])
        out = Path(name) / "m.safetensors"
        words = [
            "train",
            f"{name}/d.npz",
            "--out",
            out,
            "--layers",
            "rbm:32,dense:32",
            "--epochs",
            20,
            "--seed",
            0,
            "--no-report",
        ]

        def run(*more: str, kill_after: float | None = None) -> int | None:
            (child := context.Process(target=_saving_often, args=([*words, *more],))).start()
            child.join(kill_after)
            child.kill()
            child.join()
            return child.exitcode

        run()
        start, weights = time.perf_counter(), lw.load(out).network_.state_dict()
        run()
        length, damaged, resumed, same = time.perf_counter() - start, 0, 0, 0
        for _ in range(50):
            run(kill_after=random.uniform(0, length))
            for path in Path(name).glob("m.safetensors*"):
                try:
                    storage.read(path)
                except lw.ModelFileError:
                    damaged += 1
            resumed += run("--resume") == 0
            again = lw.load(out).network_.state_dict()
            same += all(again[key].equal(value) for key, value in weights.items())
    header("50 kills", "Damaged files", "Resumes that completed", "With the unbroken run's weights")
    row(f"A run of {length:.1f} s", damaged, resumed, same)
