import errno
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from sklearn.base import clone

import layerwise as lw
from layerwise import storage

MODELS = [
    lw.Classifier(epochs=2),
    lw.Classifier(
        [lw.Autoencoder(8, epochs=1), lw.Dense(4, batch_norm=True)], epochs=2, class_weight={1: 2.0}
    ),
    lw.Regressor(epochs=2, random_state=np.random.RandomState(0)),
    lw.Stack(epochs=1),
    lw.Autoencoder(4, epochs=1),
    lw.Competitive(4, 3),
    lw.RBM(4, epochs=1),
]


@pytest.fixture
def saved(customers, tmp_path):
    y = customers.pop("churn")
    model = lw.Classifier(epochs=3, random_state=0).fit(customers, y)
    model.save(tmp_path / "m.safetensors")
    return model, tmp_path / "m.safetensors"


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("kind", ["table", "image"])
def test_a_model_opens_whole(model, kind, customers, digits, tmp_path):
    X = (
        pd.concat([customers] * 3).assign(spend=np.linspace(0, 1, 480))
        if kind == "table"
        else digits[0][:480]
    )
    model = clone(model).set_params(random_state=model.random_state or 0)
    model.fit(X, digits[1][:480]).save(tmp_path / "m.safetensors")
    opened = lw.load(tmp_path / "m.safetensors")
    assert type(opened) is type(model)
    assert set(vars(opened)) == set(vars(model))
    np.testing.assert_array_equal(opened.transform(X), model.transform(X))
    pd.testing.assert_frame_equal(opened.history_, model.history_)
    if isinstance(model, lw.Classifier | lw.Regressor):
        np.testing.assert_array_equal(opened.predict(X), model.predict(X), strict=True)
        assert opened.estimate_ == model.estimate_


def test_a_new_process_predicts_the_same_and_repeats_the_fit(digits, tmp_path):
    X, y = digits[0][:400], digits[1][:60]
    model = lw.Classifier(epochs=3, random_state=5).fit(X[:60], y, X[60:])
    model.save(tmp_path / "m.safetensors")
    np.savez(tmp_path / "d.npz", X=X, y=y, expected=model.predict_proba(X))
    script = (
        "import numpy as np, layerwise as lw; X, y, expected = np.load('d.npz').values();"
        "assert (lw.load('m.safetensors').predict_proba(X) == expected).all();"
        "again = lw.Classifier(epochs=3, random_state=5).fit(X[:60], y, X[60:]);"
        "assert (again.predict_proba(X) == expected).all()"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=False).returncode == 0


def test_the_model_keeps_no_training_rows(digits, tmp_path):
    sizes = []
    for count in (200, 1600):
        lw.Classifier(epochs=1, augment=False).fit(digits[0][:count], digits[1][:count]).save(
            tmp_path / "m"
        )
        sizes.append((tmp_path / "m").stat().st_size)
    assert abs(sizes[1] - sizes[0] - 4 * 1400) < 1000  # A checksum of each.


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        (lambda data: data.replace(b"basic", b"basis"), "checksum"),
        (lambda data: data[: len(data) // 2], "damaged"),
        (lambda data: b"", "not a layerwise model"),
        (lambda data: safetensors.numpy.save({"w": np.ones(2)}), "not a layerwise model"),
        (
            lambda data: data.replace(b'"layerwise_format":"2"', b'"layerwise_format":"9"'),
            "upgrade layerwise",
        ),
    ],
)
def test_a_damaged_foreign_or_newer_file_is_refused(saved, damage, message):
    _, path = saved
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(lw.ModelFileError, match=message):
        lw.load(path)


def test_a_file_can_name_only_our_classes(tmp_path):
    storage.write(tmp_path / "m", [{"class": "Popen", "fields": {}}, {}], {})
    with pytest.raises(lw.ModelFileError, match="Popen"):
        lw.load(tmp_path / "m")


def test_arrays_in_any_order_are_stored_faithfully(tmp_path):
    array = np.arange(6.0).reshape(2, 3).T
    storage.write(tmp_path / "m", None, {"a": array})
    np.testing.assert_array_equal(storage.read(tmp_path / "m")[1]["a"], array)


def test_a_full_disk_leaves_the_old_file_whole(saved, monkeypatch):
    model, path = saved
    before = path.read_bytes()

    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=r"No space.*m\.safetensors"):
        model.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_network_that_votes_with_fixed_features_opens_whole(digits, tmp_path):
    X, y = digits
    model = lw.Classifier(random_state=0).fit(X[:40], y[:40])
    model.save(tmp_path / "m")
    assert (model.members_.weight > 0).sum() > 1
    np.testing.assert_array_equal(lw.load(tmp_path / "m").predict_proba(X), model.predict_proba(X))
