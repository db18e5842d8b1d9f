import io

import numpy as np
import pandas as pd
import pytest
import torch

import layerwise as lw
from layerwise.data.ragged import RaggedSource, stretched
from layerwise.encoders.base import EncoderConfig
from layerwise.encoders.kinds import guess_kind, learn_encoder, plain
from layerwise.readers.recordings import read_recording

QUICK = {
    "layers": [lw.Conv(8, 5), lw.Pool(None)],
    "epochs": 15,
    "learning_rate": 0.05,
    "random_state": 0,
}


def hums(count, steps, fault, seed=0):
    """Every other one has the fault."""
    random, time = np.random.default_rng(seed), np.arange(steps)
    X = np.sin(0.2 * time + random.uniform(0, 7, (count, 1))) + random.normal(
        0, 0.1, (count, steps)
    )
    if fault == "amplitude":
        X[1::2] *= 1.3
    else:
        X[1::2] += 0.1 * (-1) ** time
    return X[..., None], np.arange(count) % 2


def encoded(data, **config):
    encoder = learn_encoder([data], EncoderConfig("series", lengths="any", **config))[0]
    source = encoder.encode(plain(data, "series"))
    return source.take(torch.arange(len(source))).values


@pytest.mark.parametrize("fault", ["amplitude", "high frequency"])
def test_a_fault_survives_preprocessing(fault):
    model = lw.Classifier(time_limit=2, random_state=0).fit(*hums(40, 80, fault))
    assert model.score(*hums(100, 80, fault, seed=1)) > 0.95


@pytest.mark.parametrize(
    ("data", "kinds"),
    [
        (np.zeros((5, 100, 3)), ("series", "image")),
        (np.zeros((5, 100, 1), np.uint8), ("series", "image")),
        (np.zeros((5, 28, 28)), ("image", "series")),
        (np.zeros((5, 62, 47), np.uint8), ("image", "series")),
        (
            np.pad(np.zeros((5, 20, 12)), ((0, 0), (0, 2), (0, 0)), constant_values=np.nan),
            ("series", "image"),
        ),
        ([np.zeros(4), np.zeros(9)], ("series", None)),
        (np.zeros((5, 32, 32, 3)), ("image", None)),
        (np.zeros((5, 12, 12, 12)), ("volume", "image")),
        (np.zeros((5, 6, 20, 20, 3)), ("volume", None)),
    ],
)
def test_the_kind_is_guessed_from_the_shape(data, kinds):
    assert guess_kind(plain(data)) == kinds


def test_the_guess_is_printed_and_can_be_overridden():
    X, y = hums(20, 40, "amplitude")
    assert "read as series data; the kind 'image'" in lw.Classifier(**QUICK).fit(X, y).notes_[0]
    assert lw.Classifier(kind="image", **QUICK).fit(X, y).encoder_.kind == "image"


def test_every_form_of_the_same_series_is_encoded_alike(tmp_path):
    random = np.random.default_rng(0)
    rows = [random.normal(size=(n, 2)).round(3) for n in (9, 12, 16)]
    rows[1][4] = np.nan
    padded = np.stack([np.pad(r, ((0, 20 - len(r)), (0, 0)), constant_values=np.nan) for r in rows])
    frames = [pd.DataFrame(r, columns=["x", "T"]) for r in rows]
    frames[0].to_csv(tmp_path / "a.csv")
    gap = frames[1][["T", "x"]].assign(time=pd.date_range("2024-01-01", periods=12, freq="s"))
    gap.dropna()[::-1].to_csv(tmp_path / "b.csv", index=False, sep=";", decimal=",")
    frames[2].to_csv(tmp_path / "c.csv", index=False, header=False, encoding="utf-16")
    expected = encoded(rows)
    torch.testing.assert_close(expected[1, :, 4], expected[1, :, [3, 5]].mean(1))
    for form in (padded, frames, sorted(tmp_path.iterdir())):
        torch.testing.assert_close(encoded(form), expected, equal_nan=True)


@pytest.mark.parametrize(
    ("top", "line", "end"),
    [
        ("epoch,x,T\n", "{unix},{x},20", ""),
        ("id,Zeit,T,x\n", "{i},{unix},20,{x}", ""),
        ("time,x,T\ns,g,C\n", "{i},{x},20", "13,0"),
        ("device,pump,\nrate,100,\nat,x,T\n", "12:00:{i:02},{x},20", ""),
        ("", "{unix},{x},20", ""),
        (",0,1\n", "{i},{x},20", ""),
    ],
)
def test_logs_as_loggers_write_them_give_their_channels_and_gaps(tmp_path, top, line, end):
    x = np.random.default_rng(0).normal(size=13).round(2)
    lines = [line.format(i=i, unix=1.7e9 + i, x=x[i]) for i in range(13) if i != 5]
    (tmp_path / "a.csv").write_text(top + "\n".join([*lines, end]))
    x[5] = np.nan
    expected = np.column_stack([x, np.where(np.isnan(x), x, 20)])
    recording = read_recording(tmp_path / "a.csv")
    assert len(recording.select(()).T) == 2
    np.testing.assert_array_equal(recording.select(["x", "T"]), expected)


def test_no_one_recording_decides_the_channels():
    frames = [
        pd.DataFrame(row, columns=["a", "b"]) for row in np.random.default_rng(0).random((3, 20, 2))
    ]
    frames[0]["a"] = np.arange(20.0)
    assert encoded(frames).shape[1] == 2
    with pytest.raises(lw.InputError, match="Recording 0 lacks the channel 'b'"):
        encoded([frames[1][["a"]], *frames])


def test_stretching_averages_equal_parts_of_each_rows_own_length():
    values = torch.tensor([[[1.0, 3, 5, 7, 9, 11]], [[2, 4, 9, np.nan, np.nan, np.nan]]])
    torch.testing.assert_close(stretched(values, 2), torch.tensor([[[3, 9]], [[8 / 3, 22 / 3]]]))


def test_windows_cover_every_step_and_stay_in_their_recording():
    rows = [np.arange(n, dtype=np.float32)[:, None] + 100 * n for n in (10, 3, 8)]
    source = RaggedSource.of(rows, window=4)
    assert source.recordings.tolist() == [0, 0, 0, 1, 2, 2]
    assert source.offsets().tolist() == [0, 3, 6, 0, 0, 4]
    values = source.take(torch.arange(6)).values
    assert set(values[~values.isnan()].tolist()) == set(np.concatenate(rows).ravel())


def test_long_recordings_are_cut_and_answered_whole_or_by_window():
    X, y = hums(12, 4200, "amplitude")
    model = lw.Classifier(**QUICK | {"augment": False})
    split = model._fit(list(X), y).ensemble.task.split
    assert "windows of 1,024 steps" in "".join(model.notes_)
    assert (np.ptp(split.fold.reshape(12, 5), axis=1) == 0).all()
    assert model.estimate_.n_labels == split.scored.sum() / 5
    assert model.score(X, y) == 1
    by_window = model.predict_proba(X[:2], per_window=True)
    assert model.windows(X[:2]).iloc[[0, -1]].to_numpy().tolist() == [[0, 0, 1024], [1, 3176, 4200]]
    odds = np.log(by_window[:, 1] / by_window[:, 0]).reshape(2, 5).mean(1)
    np.testing.assert_allclose(model.predict_proba(X[:2])[:, 1], 1 / (1 + np.exp(-odds)), atol=1e-5)


def test_layers_of_one_length_stretch_uneven_series_and_refuse_a_new_length():
    X, y = hums(30, 40, "amplitude")
    uneven = [row[: 30 + i % 9] for i, row in enumerate(X)]
    assert len(lw.Classifier("mlp", epochs=1, augment=False).fit(uneven, y).predict(X)) == 30
    with pytest.raises(lw.InputError, match="as many steps"):
        lw.Classifier("mlp", epochs=1, augment=False).fit(X, y).predict(uneven)
    with pytest.raises(lw.InputError, match=r"put Pool\(None\) before it"):
        lw.Classifier([lw.Conv(), lw.RBM()]).fit(uneven, y)


def test_bad_series_are_named():
    X, y = hums(10, 40, "amplitude")
    model = lw.Classifier(**QUICK | {"epochs": 1}).fit(X, y)
    with pytest.raises(lw.InputError, match="Recording 0 has 2 channels, but the others have 1"):
        model.predict(X.repeat(2, axis=2))
    with pytest.raises(lw.InputError, match="put it in a list"):
        model.predict(X[0])
    with pytest.raises(lw.InputError, match="subject does not look like one"):
        encoded(pd.DataFrame(X[..., 0]).add_prefix("t").assign(subject=y + 100))
    X[3] = np.nan
    with pytest.raises(lw.InputError, match="Recording 3 has no values"):
        model.predict(X)


def test_a_wide_table_from_the_command_line(cli):
    X = hums(60, 30, "amplitude")[0]
    frame = (
        pd.DataFrame(X[..., 0])
        .add_prefix("t")
        .assign(unit=[f"u{i}" for i in range(60)], load=X.std((1, 2)))
    )
    frame.to_csv("in.csv", index=False)
    frame.iloc[:, ::-1].to_csv("other.csv", index=False)
    words = [
        "--kind",
        "series",
        "--target",
        "load",
        "--layers",
        "cnn",
        "--epochs",
        25,
        "--seed",
        0,
    ]
    assert cli("train", "in.csv", *words)[0] == 0
    found = pd.read_csv(io.StringIO(cli("predict", "model.safetensors", "other.csv")[1]))
    assert found.unit.tolist() == frame.unit.tolist()
    assert np.corrcoef(found.prediction, frame.load)[0, 1] > 0.9


@pytest.mark.filterwarnings("always::layerwise.LayerwiseWarning")
def test_class_folders_of_recordings_from_the_command_line(cli, tmp_path):
    X, y = hums(16, 90, "amplitude")
    for i, (row, name) in enumerate(zip(X, np.array(["fine", "worn"])[y], strict=True)):
        (tmp_path / "data" / name).mkdir(parents=True, exist_ok=True)
        pd.DataFrame({"shake": row[:, 0]}).to_csv(f"data/{name}/pump{i // 4}_{i}.csv")
    (tmp_path / "data/worn/pump0_bad.csv").write_text("shake\n1\n2\n3\ninf\n")
    words = ["--window", 45, "--group", r"(pump\d)_", "--time-limit", 2]
    code, _, notices = cli("train", "data", *words)
    assert code == 0
    assert "4 groups" in notices
    assert "pump0_bad.csv holds infinity" in notices
    found = pd.read_csv(io.StringIO(cli("predict", "model.safetensors", "data", "--per-window")[1]))
    assert list(found) == ["path", "start", "end", "prediction", "confidence"]
    assert len(found) == 33
    assert (found.prediction == found.path.str.split("/").str[1]).sum() >= 30
    assert ",worn," in cli("predict", "model.safetensors", "data/worn/pump0_1.csv")[1]


def volumes(count, seed=0):
    """A bar along one of three axes."""
    random, X = np.random.default_rng(seed), np.zeros((count, 8, 8, 8), np.uint8)
    for i, (a, b) in enumerate(random.integers(1, 7, (count, 2))):
        np.moveaxis(X[i], i % 3, 0)[:, a, b] = 1
    return X, np.arange(count) % 3


def test_volumes_and_video_are_classified_and_saved(tmp_path):
    (X, y), (new, truth) = volumes(60), volumes(60, 1)
    model = lw.Classifier(time_limit=2, random_state=0).fit(X, y)
    assert "transpose" not in model.members_.augmentations.iloc[-1]
    model.save(tmp_path / "m")
    assert lw.load(tmp_path / "m").score(new, truth) > 0.95
    video = lw.Classifier(**QUICK, augment=["shift", "erase"]).fit(
        np.stack([255 * X] * 3, axis=-1), y
    )
    assert video.encoder_.spec.shape == (3, 8, 8, 8)
    frames_first = learn_encoder([np.zeros((2, 8, 3, 128, 128), np.uint8)], EncoderConfig())[0]
    assert frames_first.spec.shape == (3, 8, 64, 64)


@pytest.mark.parametrize("layer", [lw.ConvRBM, lw.ConvAutoencoder])
def test_convolutions_learn_alone_in_one_and_three_dimensions(layer):
    for X in (hums(60, 30, "amplitude")[0], volumes(60)[0]):
        model = layer(
            12, 3, sparsity=0.05 if layer is lw.ConvRBM else None, pool=1, epochs=80, random_state=0
        ).fit(X)
        assert np.mean((model.inverse_transform(model.transform(X)) - X) ** 2) < 0.6 * X.var()


@pytest.mark.parametrize("complaint", ["ERR,ERR", "ERR,FAIL"])
def test_an_early_line_of_complaints_is_a_gap_and_no_header(tmp_path, complaint):
    lines = [f"2024-01-01T00:00:{n:02},{n * n % 7},{n * n % 11}" for n in range(50)]
    lines[10] = f"2024-01-01T00:00:10,{complaint}"
    (path := tmp_path / "r.csv").write_text("\n".join(["time,x,y", *lines]))
    with pytest.warns(lw.LayerwiseWarning, match="read as a gap"):
        recording = read_recording(path)
    assert recording.channels == ["x", "y"]
    np.testing.assert_array_equal(np.isnan(recording.values).any(1), np.arange(50) == 10)
