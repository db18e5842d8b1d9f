import io

import numpy as np
import pandas as pd
import pytest
import soundfile
from scipy import signal

import layerwise as lw
from layerwise.readers import sound

NAMES = ["rise", "fall"]


def chirp(kind, rate, seed):
    random = np.random.default_rng(seed)
    seconds, pitches = random.uniform(0.2, 0.35), np.array([400, 1600]) * random.uniform(0.8, 1.2)
    time = np.arange(round(seconds * rate)) / rate
    start, end = pitches[:: 1 - 2 * kind]
    return (
        random.uniform(0.05, 0.5) * np.hanning(len(time)) * signal.chirp(time, start, seconds, end)
    )


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    root = tmp_path_factory.mktemp("clips")
    paths = [root / NAMES[i % 2] / f"{i}.wav" for i in range(60)]
    for i, path in enumerate(paths):
        path.parent.mkdir(exist_ok=True)
        soundfile.write(path, chirp(i % 2, 16_000, i), 16_000)
    return paths, np.resize(NAMES, 60)


@pytest.fixture(scope="module")
def model(clips):
    paths, y = clips
    return lw.Classifier(time_limit=3, random_state=0).fit(
        paths, np.where(np.arange(60) < 16, y, None)
    )


@pytest.mark.parametrize("rate", [8000, 16_000])
def test_the_spectrogram_is_scipys_under_triangles_in_mels(rate):
    samples = np.random.default_rng(0).normal(size=rate // 2)
    samples -= samples.mean()
    size, points = rate // 40, 512 * rate // 8000
    transform = signal.ShortTimeFFT.from_window(
        "hann", rate, size, size - rate // 100, mfft=points, scale_to="magnitude"
    )
    mels = 2595 * np.log10(1 + transform.f / 700)
    corners = np.linspace(0, 2595 * np.log10(1 + 0.45 * rate / 700), 42)
    bank = np.array([np.interp(mels, corners[i : i + 3], [0, 1, 0]) for i in range(40)])
    expected = bank @ transform.spectrogram(samples, p0=0, p1=51)
    np.testing.assert_allclose(sound.mel_power(samples, rate), expected.T, rtol=1e-4)


def test_unlabelled_clips_are_learned_from(model, clips):
    assert "self-train" in set(model.history_.stage)
    assert model.score(*clips) > 0.95
    assert "hold-out of 4" in model.estimate_.method


def test_with_too_few_labels_to_spare_the_estimate_is_a_floor(clips):
    few = np.where(np.arange(60) < 10, clips[1], None)
    model = lw.Classifier(augment=["hiss"], time_limit=1, random_state=0).fit(clips[0], few)
    assert model.estimate_.is_floor
    assert model.estimate_.high == 1


@pytest.mark.parametrize("kind", [0, 1])
def test_a_clip_gets_one_answer_however_it_was_saved(model, kind, tmp_path):
    forms = [(8000, 1, "wav"), (16_000, 1, "WAV"), (44_100, 2, "wav"), (44_100, 2, "flac")]
    forms += [(48_000, 1, "ogg"), (44_100, 2, "mp3")]
    paths = [tmp_path / f"{i}.{form[2]}" for i, form in enumerate(forms)]
    for path, (rate, channels, _) in zip(paths, forms, strict=True):
        soundfile.write(path, np.stack([chirp(kind, rate, 99)] * channels, axis=1), rate)
    assert set(model.predict(paths)) == {NAMES[kind]}
    assert np.ptp(model.predict_proba(paths[:4])[:, 0]) < 0.02
    np.testing.assert_allclose(
        model.predict_proba(paths[:1]), model.predict_proba(paths)[:1], atol=1e-5
    )


def test_silent_and_tiny_clips_get_an_answer_and_empty_ones_an_error(model, tmp_path):
    for name, samples in {"silent": np.zeros(900), "tiny": [0.3], "empty": []}.items():
        soundfile.write(tmp_path / f"{name}.wav", samples, 44_100)
    (tmp_path / "junk.wav").write_bytes(b"not sound")
    assert np.isfinite(model.predict_proba([tmp_path / "silent.wav", tmp_path / "tiny.wav"])).all()
    with pytest.raises(lw.InputError, match=r"empty\.wav holds no samples"):
        model.predict([tmp_path / "empty.wav"])
    with pytest.raises(lw.InputError, match=r"junk\.wav cannot be read as sound"):
        model.predict([tmp_path / "junk.wav"])
    with pytest.raises(lw.InputError, match="list of paths"):
        model.predict(np.zeros((2, 800)))


def test_loudness_alone_can_be_the_class(tmp_path):
    paths = [tmp_path / f"{i}.wav" for i in range(60)]
    for i, path in enumerate(paths):
        soundfile.write(path, np.random.default_rng(i).normal(0, 0.05 * (1 + i % 2), 1600), 8000)
    model = lw.Classifier(time_limit=2, random_state=0).fit(paths[:30], np.arange(30) % 2)
    assert model.score(paths[30:], np.arange(30) % 2) > 0.95


def test_the_dbn_preset_is_gaussian_machines_over_frames(clips, tmp_path):
    stack = lw.Stack("dbn", epochs=4, random_state=0).fit(clips[0])
    settings = {"epochs": 30, "learning_rate": 0.02, "augment": False, "random_state": 0}
    model = lw.Classifier(stack, **settings).fit(*clips)
    assert model.network_[0].module.inner.has_real
    assert stack.history_.layer.iloc[0] == "1 RBM(512) on 11 frames"
    model.save(tmp_path / "m")
    assert lw.load(tmp_path / "m").score(*clips) > 0.9


@pytest.mark.parametrize("option", ["--group", "--id"])
def test_a_table_of_clips_and_a_folder_from_the_command_line(cli, clips, option):
    paths, y = clips
    pd.DataFrame({"file": paths, "word": y, "who": np.arange(60) // 10}).to_csv(
        "in.csv", index=False
    )
    words = [
        "--target",
        "word",
        option,
        "who",
        "--layers",
        "gru:16",
        "--epochs",
        10,
        "--seed",
        0,
    ]
    code, verdict, notices = cli("train", "in.csv", *words)
    assert code == 0
    assert "6 groups" in notices
    assert "RBF SVM" in verdict
    found = pd.read_csv(io.StringIO(cli("predict", "model.safetensors", paths[0].parents[1])[1]))
    assert (found.prediction == found.path.str.split("/").str[-2]).mean() > 0.9
    assert cli("train", paths[0].parent, "--out", "features.safetensors")[0] == 0
    assert cli("embed", "features.safetensors", paths[0])[1].startswith("path,feature_0")
