import json
import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import soundfile

import layerwise as lw
from layerwise.export import graph
from layerwise.stacking.presets import PRESETS

pytestmark = pytest.mark.filterwarnings("ignore::layerwise.LayerwiseWarning")
ROWS = 37


def sample(kind, folder, stretch=1.0):
    """Rows as a user gives them, and a function from a model's metadata to the graph's inputs."""
    random = np.random.default_rng(round(10 * stretch))
    lengths = (stretch * random.integers(20, 40, ROWS)).astype(int)

    def padded(rows, fill):
        longest = max(map(len, rows))
        return np.stack(
            [
                np.concatenate([r, np.full((longest - len(r), *r.shape[1:]), fill, r.dtype)])
                for r in rows
            ]
        )

    if kind == "table":
        X = pd.DataFrame(
            {"a": 1e6 + random.standard_cauchy(ROWS), "b": random.choice(["x", "y", None], ROWS)}
        )
        X.loc[::9, "a"] = np.nan
        codes = X.b.map({"x": 0, "y": 1}).fillna(-1).to_numpy(np.int64)[:, None]
        return X, lambda _: {"numbers": X[["a"]].to_numpy(), "categories": codes}
    if kind in ("image", "volume"):
        X = random.integers(
            256, size=(ROWS, 28, 28) if kind == "image" else (ROWS, 9, 9, 9), dtype=np.uint8
        )
        return X, lambda _: {f"{kind}s": X[:, None].astype(np.float32)}
    if kind == "series":
        X = [random.normal(5, 3, (n, 2)) for n in lengths]
        return X, lambda _: {"series": padded(X, np.nan)}
    if kind == "text":
        X = [" ".join(f"w{i}" for i in random.integers(30 * stretch, size=n)) for n in lengths]

        def words(about):
            numbers = {word: i for i, word in enumerate(about["words"]["vocabulary"], 1)}
            return {
                "words": padded([np.array([numbers.get(w, 0) for w in t.split()]) for t in X], -1)
            }

        return X, words
    clips = [random.normal(0, 0.1, 83 * n).astype(np.float32) for n in lengths]
    X = [str(folder / f"{stretch}-{i}.wav") for i in range(ROWS)]
    for path, clip in zip(X, clips, strict=True):
        soundfile.write(path, clip, 8000, "FLOAT")
    return X, lambda _: {"samples": padded(clips, np.nan)}


def exported(model, path, inputs, rows=slice(None)):
    session = onnxruntime.InferenceSession(path)
    about = json.loads(session.get_modelmeta().custom_metadata_map["layerwise"])
    return about, session.run(
        None, {name: part[rows] for name, part in inputs(about["inputs"]).items()}
    )


@pytest.mark.parametrize(
    ("preset", "kind"), [(name, kind) for name, preset in PRESETS.items() for kind in preset.kinds]
)
def test_every_preset_gives_its_own_answers(preset, kind, tmp_path):
    model = lw.Classifier(preset, kind=kind, time_limit=0.05, random_state=0)
    model.fit(sample(kind, tmp_path)[0], np.array(list("abc"))[np.arange(ROWS) % 3])
    model.export(tmp_path / "m.onnx")
    X, inputs = sample(kind, tmp_path, 1.5)
    about, (probabilities, _, _) = exported(model, tmp_path / "m.onnx", inputs)
    assert about["classes"] == ["a", "b", "c"]
    np.testing.assert_allclose(probabilities, model.predict_proba(X), atol=1e-4)
    alone = exported(model, tmp_path / "m.onnx", inputs, slice(1))[1][0]
    np.testing.assert_allclose(alone, probabilities[:1], atol=1e-4)


@pytest.mark.parametrize("kind", ["table", "series"])
@pytest.mark.parametrize("estimator", [lw.Classifier, lw.Regressor])
def test_every_member_of_an_ensemble_exports(kind, estimator, tmp_path, monkeypatch):
    monkeypatch.setattr("layerwise.auto.blend._LEAST_WEIGHT", 0)
    monkeypatch.setattr("layerwise.auto.blend._CONVINCING", np.inf)
    y = np.where(np.arange(ROWS) < 18, np.arange(ROWS) % 3, None)
    model = estimator(kind=kind, random_state=0).fit(sample(kind, tmp_path)[0], y)
    assert (model.members_.weight > 0).sum() >= 4
    model.export(tmp_path / "m.onnx")
    X, inputs = sample(kind, tmp_path, 1.5)
    expected = getattr(model, "predict_proba", model.predict)(X)
    np.testing.assert_allclose(
        exported(model, tmp_path / "m.onnx", inputs)[1][0], expected, atol=1e-4
    )
    operations = {node.operation for node in lw.flow_graph(model).nodes}
    assert {"trees", "kernel" if kind == "table" else "random convolutions"} <= operations


def test_a_regressor_of_text_and_columns_from_the_command_line(cli, tmp_path):
    (table, columns), (texts, words) = sample("table", tmp_path), sample("text", tmp_path)
    table.assign(note=texts, price=np.arange(ROWS) * 1e3 + 0.5).to_csv("t.csv", index=False)
    cli("train", "t.csv", "--target", "price", "--type", "note=text", "--epochs", 2)
    assert not cli("export", "model.safetensors", "--out", "m.onnx")[0]
    model = lw.load("model.safetensors")
    answers = exported(model, "m.onnx", lambda about: columns(about) | words(about))[1][0]
    np.testing.assert_allclose(answers, model.predict(table.assign(note=texts)), atol=1)


def test_a_rare_class_is_chosen_as_predict_chooses_it(tmp_path):
    X, inputs = sample("table", tmp_path)
    model = lw.Classifier("linear", epochs=5, random_state=0).fit(X, np.arange(ROWS) % 6 == 0)
    model.export(tmp_path / "m.onnx")
    probabilities, chosen, _ = exported(model, tmp_path / "m.onnx", inputs)[1]
    assert (chosen != probabilities.argmax(1)).any()
    np.testing.assert_array_equal(model.classes_[chosen], model.predict(X))


def test_a_frozen_length_is_caught_before_anything_is_written(tmp_path, monkeypatch):
    model = lw.Classifier("gru", epochs=1).fit(sample("series", tmp_path)[0], np.arange(ROWS) % 2)
    monkeypatch.setattr(
        graph._Whole, "forward", lambda self, x: (x[:, int(x.shape[1]) // 2].nan_to_num(),) * 3
    )
    with pytest.raises(lw.ExportError):
        model.export(tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(lw.InputError, match=r"pip install 'layerwise\[onnx\]'"):
        model.export(tmp_path / "m.onnx")


def test_pooled_steps_at_every_length(tmp_path):
    X, inputs = sample("series", tmp_path)
    model = lw.Classifier("conv:4,pool:3", epochs=5).fit(X, np.arange(ROWS) % 2)
    model.export(tmp_path / "m.onnx")
    np.testing.assert_allclose(
        exported(model, tmp_path / "m.onnx", inputs)[1][0], model.predict_proba(X), atol=1e-5
    )
