import gzip
import io
import struct
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import tifffile
from PIL import Image

import layerwise as lw
from layerwise import limits
from layerwise.data import spool
from layerwise.readers import opening, sound


@pytest.mark.parametrize(
    ("shape", "dtype", "kind"),
    [
        ((6,), "f8", "table"),
        ((8, 8), "u1", "image"),
        ((8, 8, 3), "f4", "image"),
        ((20, 2), "f4", "series"),
        ((5, 5, 5), "u1", "volume"),
    ],
)
def test_streamed_rows_give_the_model_that_held_ones_do(shape, dtype, kind, tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    np.save(tmp_path / "X.npy", (255 * random.random((120, *shape))).astype(dtype))
    X, y = np.load(tmp_path / "X.npy", "r"), random.integers(2, size=120)
    model = lw.Classifier("mlp", kind=kind, epochs=2, augment=False, random_state=0)
    held = model.fit(X, y).predict_proba(X)
    monkeypatch.setattr(spool, "MOST_HELD_BYTES", 100)
    np.testing.assert_array_equal(model.fit(X, y).predict_proba(X), held)


def test_an_ensemble_streams_its_rows_too(tmp_path, monkeypatch):
    np.save(tmp_path / "X.npy", np.random.default_rng(0).normal(size=(400, 5)))
    X = np.load(tmp_path / "X.npy", "r")
    model, y = lw.Classifier(random_state=0), np.where(np.arange(400) < 80, X[:, 0] > 0, None)
    held = model.fit(X, y).predict_proba(X)
    monkeypatch.setattr(spool, "MOST_HELD_BYTES", 100)
    monkeypatch.setattr("layerwise.features.dataset._HELD_VALUES", 100)
    np.testing.assert_allclose(model.fit(X, y).predict_proba(X), held, atol=1e-4)


@pytest.mark.filterwarnings("ignore::layerwise.LayerwiseWarning")
def test_a_memory_map_is_never_copied_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "MOST_HELD_BYTES", 2**20)
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.uint8, (40_000, 32, 32))
    X[:] = (
        np.random.default_rng(0).integers(256, size=(32, 32)) + np.arange(40_000)[:, None, None] % 2
    )
    tracemalloc.start()
    model = lw.Classifier("linear", epochs=1, augment=False, spread=False)
    assert len(
        model.fit(X, np.where(np.arange(40_000) < 99, np.arange(40_000) % 2, None)).predict(X)
    ) == len(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 3


@pytest.mark.filterwarnings("ignore::layerwise.LayerwiseWarning")
def test_a_folder_streams_with_a_row_for_each_unreadable_file(cli, digits, monkeypatch):
    for number, (image, digit) in enumerate(zip(digits[0][:60], digits[1] % 2, strict=False)):
        Path(f"images/{digit}").mkdir(parents=True, exist_ok=True)
        Image.fromarray((image * 15).astype(np.uint8)).save(f"images/{digit}/{number:02}.png")
    cli("train", "images", "--epochs", 1)
    paths = sorted(Path("images").glob("*/*"))
    for path in paths[:17] + paths[32:48]:
        path.write_bytes(b"")
    monkeypatch.setattr(opening, "_FILES_AT_ONCE", 16)
    found = pd.read_csv(io.StringIO(cli("predict", "model.safetensors", "images")[1]))
    assert found.path.tolist() == list(map(str, paths))
    assert found.prediction.notna().tolist() == [path.stat().st_size > 0 for path in paths]
    cli("embed", "model.safetensors", "images", "--out", "f.npy")
    np.testing.assert_array_equal(np.isnan(np.load("f.npy")[:, 0]), found.prediction.isna())
    assert "is an input" in cli("predict", "model.safetensors", "images", "--out", paths[-1])[0]


def test_what_would_unpack_beyond_the_memory_is_refused_first(cli, monkeypatch):
    monkeypatch.setattr(limits, "free_memory", lambda: 10**7)
    Path("a.idx3.gz").write_bytes(
        gzip.compress(bytes([0, 0, 8, 3]) + struct.pack(">3I", *[10**4] * 3))
    )
    for name, member in {"a.npz": "X.npy", "a.xlsx": "xl/sharedStrings.xml"}.items():
        with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
            file.writestr(member, bytes(2**26 + 1))
    Path("images").mkdir()
    tifffile.imwrite("images/a.tif", shape=(3, 4000, 4000), dtype="u2", photometric="minisblack")
    for name in ("a.idx3.gz", "a.npz", "a.xlsx", "images"):
        assert "GB of memory" in cli("train", name)[0]


def test_each_limit_is_named(tmp_path, monkeypatch):
    X = np.random.default_rng(0).random((20, 3))
    with pytest.raises(lw.InputError, match="GB of memory that is free"):
        lw.Classifier([lw.Dense(10**6), lw.Dense(10**6)]).fit(X, np.arange(20) % 2)
    with pytest.raises(
        lw.InputError, match="number of columns is 200,001, and the limit is 200,000"
    ):
        lw.Stack().fit(np.zeros((2, 200_001)))
    with pytest.raises(lw.InputError, match="number of classes is 50,001"):
        lw.Classifier().fit(np.arange(50_001)[:, None], np.arange(50_001))
    with pytest.raises(lw.InputError, match="size of a row"):
        lw.Stack(size=10**5).fit(np.zeros((4, 9, 9), np.uint8))
    soundfile.write(tmp_path / "a.wav", np.zeros(7 * 3600), 1)
    with pytest.raises(lw.InputError, match=r"lasts 7\.0 hours"):
        sound.read_sound(tmp_path / "a.wav")
