import os
import pickle
import stat
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import make_blobs
from test_series import hums
from test_text import reviews

import layerwise as lw
from layerwise.estimators import preparing
from layerwise.features import dataset
from layerwise.features.cache import DiskCache
from layerwise.training import budget
from layerwise.training.run import Run

pytestmark = pytest.mark.filterwarnings("ignore:Labelled and unlabelled rows are easy")


@pytest.fixture
def work(monkeypatch):
    """The names of the costly steps that were taken since it was last cleared."""
    steps = []
    monkeypatch.setattr(budget, "DEFAULT_WORK", 1e9)
    for module, name in ((preparing, "read"), (dataset, "pretrain"), (dataset, "nearest")):
        step = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda *a, n=name, f=step, **k: steps.append(n) or f(*a, **k)
        )
    return steps


def data(kind, digits):
    X, y = {
        "table": make_blobs(900, 4, centers=3, cluster_std=3, random_state=0),
        "series": hums(120, 24, "amplitude"),
        "image": (digits[0][:150], digits[1][:150] % 3),
        "text": reviews(150),
    }[kind]
    first = np.where(np.arange(len(y)) < 30, y, None)
    second = np.where(np.arange(len(y)) < len(y) // 3 + 5, y.astype(str), None)
    second[:6] = "new"
    return X, first, second


@pytest.mark.parametrize("kind", ["table", "series", "image", "text"])
def test_a_refit_reuses_every_view_and_gives_a_fresh_fits_answers(kind, digits, work, monkeypatch):
    X, first, second = data(kind, digits)
    fresh = lw.Classifier(random_state=0).fit(X, second)
    model = lw.Classifier(warm_start=True, random_state=0).fit(X, first)
    model.fit(X, second[::-1])  # More labels can call for a view that few did not.
    work.clear()

    # Another thread would see the global generator's state at any moment, not only at the end.
    state, states, now = torch.get_rng_state(), [], Run.now
    monkeypatch.setattr(Run, "now", lambda run: states.append(torch.get_rng_state()) or now(run))
    model.fit(X, second)
    assert not work
    assert states
    assert all(torch.equal(state, seen) for seen in states)
    assert "new" in model.classes_
    np.testing.assert_allclose(model.predict_proba(X), fresh.predict_proba(X), atol=0.02)


def test_other_rows_or_settings_are_read_afresh_and_no_row_is_pickled(work, digits, tmp_path):
    X, y, _ = data("table", digits)
    model = lw.Classifier(warm_start=True, random_state=0).fit(X, y)
    X[0, 0] += 1
    model.fit(X, y).set_params(types={0: "drop"}).fit(X, y).fit(X, y)
    assert work.count("read") == 3
    assert not hasattr(pickle.loads(pickle.dumps(model)), "_warm")
    model.save(tmp_path / "m")
    assert len(lw.load(tmp_path / "m").fit(X, y).predict(X)) == len(X)


def test_a_file_that_changed_under_its_name_is_read_again(work, digits, tmp_path):
    paths = [tmp_path / f"{number}.png" for number in range(20)]
    for path, image in zip(paths, digits[0], strict=False):
        Image.fromarray(image.astype(np.uint8)).save(path)
    model, y = lw.Classifier("linear", epochs=1, augment=False, warm_start=True), np.arange(20) % 2
    model.fit(paths, y).fit(paths, 1 - y)
    assert work.count("read") == 1
    Image.new("L", (8, 8)).save(paths[7])
    model.fit(paths, y)
    assert work.count("read") == 2


def test_the_command_line_keeps_views_for_the_same_rows(cli, digits, work, cache_folder):
    X, y = digits[0][:150], digits[1][:150] % 3

    def train(*words, X=X, labels=40):
        np.savez("d.npz", X=X, y=np.where(np.arange(150) < labels, y, np.nan))
        work.clear()
        assert not cli("train", "d.npz", "--seed", 0, *words)[0]
        return lw.load("model.safetensors").predict_proba(
            X
        ), "pretrain" in work or "nearest" in work

    expected, _ = train("--no-cache")
    assert not cache_folder.exists()
    assert train(labels=30)[1]
    answers, has_worked = train()
    assert not has_worked
    np.testing.assert_array_equal(answers, expected)
    assert train(X=X[::-1])[1]

    for path in cache_folder.iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    np.testing.assert_array_equal(train()[0], expected)
    assert sys.platform == "win32" or stat.S_IMODE(cache_folder.stat().st_mode) == 0o700
    (cache_folder / "mine.txt").touch()
    assert str(cache_folder) in cli("cache")[1]
    cli("cache", "--clear")
    assert [path.name for path in cache_folder.iterdir()] == ["mine.txt"]


def test_the_cache_drops_what_was_used_longest_ago(tmp_path):
    cache = DiskCache(tmp_path / "views", most_bytes=45_000)
    for number in range(4):
        cache.put(str(number), torch.full((2500,), float(number)))
        os.utime(cache._path(str(number)), (number, number))
    assert cache.get("0")[0] == 0
    (killed := cache.folder / ".a.view.1234.partial").touch()
    os.utime(killed, (0, 0))
    cache.put("4", torch.zeros(2500))
    assert [cache.get(str(n)) is not None for n in range(5)] == [True, False, True, True, True]
    assert not killed.exists()


def test_a_cache_that_cannot_be_written_costs_nothing(cli, customers, monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("LAYERWISE_CACHE", "file")
    customers.to_csv("t.csv", index=False)
    assert not cli("train", "t.csv", "--target", "churn")[0]


def test_runs_with_no_seed_never_mix_their_entries(cli, digits, cache_folder):
    y = np.where(np.arange(300) < 60, digits[1][:300] % 2, np.nan)
    np.savez("d.npz", X=digits[0][:300].reshape(300, 64, 1), y=y)
    for _ in range(2):
        cli("train", "d.npz")
        assert lw.load("model.safetensors").members_.score.min() > 0.65
        for path in cache_folder.iterdir():
            if b'.kernels"' in path.read_bytes()[:4000].replace(b"\\", b""):
                path.unlink()
                break
        else:
            pytest.fail("The convolutions were not cached.")
