import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import layerwise as lw
from layerwise import records, storage
from layerwise.training import journal
from layerwise.training.journal import Interrupted, Journal


def interrupted_every(steps, model, *data):
    """Fits the model, stopping it again and again, and resuming from what a file would hold."""
    state, stops = None, 0
    while True:
        left, current = steps, Journal(lambda _: None, state)

        def between_steps(give, current=current):
            nonlocal left
            current.is_stopping = (left := left - 1) == 0
            Journal.between_steps(current, give)

        current.between_steps = between_steps
        try:
            with current.offered():
                model.fit(*data)
            return stops
        except Interrupted:
            arrays, stops = {}, stops + 1
            state = {"entries": current.entries, "unfinished": current.unfinished}
            state = records.unpack(records.pack(state, arrays), arrays)


CASES = {
    "table": (lw.Classifier(), "more", 40),
    "spreading": (lw.Classifier(epochs=6), "few", 7),
    "margin": (lw.Classifier("mlp", margin=0.2, epochs=4), "flat", 13),
    "stack": (lw.Stack([lw.RBM(8), lw.Autoencoder(6)], epochs=3, unroll_epochs=3), "flat", 5),
    "sparse": (lw.Stack([lw.SparseCoding(8, batch_size=50)], epochs=3), "flat", 5),
    "convolutions": (lw.Stack([lw.ConvRBM(4, 3), lw.ConvAutoencoder(4)], epochs=2), "images", 3),
    "belief": (lw.DBN([100, 100], epochs=5, wake_sleep_epochs=4), "images", 7),
    "text": (lw.Classifier("lstm", epochs=3), "text", 8),
    "sequence": (lw.Seq2Seq(n_components=8, epochs=2), "pairs", 5),
}


@pytest.mark.filterwarnings("ignore::layerwise.LayerwiseWarning")
@pytest.mark.parametrize(("model", "form", "steps"), CASES.values(), ids=CASES)
def test_a_fit_that_is_stopped_in_any_stage_ends_as_an_unbroken_one(model, form, steps, digits):
    X, y = digits[0][:200] / 16, digits[1][:200]
    texts = [" ".join(map(str, (8 * image[3]).astype(int))) for image in X]
    data = {
        "flat": (X.reshape(200, -1), y),
        "more": (digits[0][:400].reshape(400, -1), digits[1][:400]),
        "few": (X, np.where(np.arange(200) < 60, y, None)),
        "images": (X, y),
        "text": (texts, y),
        "pairs": (texts, texts),
    }[form]
    model.set_params(random_state=0).fit(*data)
    weights, history = model.network_.state_dict(), model.history_.drop(columns="seconds")
    assert interrupted_every(steps, model, *data) > 1
    torch.testing.assert_close(model.network_.state_dict(), weights, rtol=0, atol=0)
    assert model.history_.drop(columns="seconds").equals(history)


def test_a_resumed_fit_has_only_the_time_that_was_left(digits):
    model = lw.Classifier("cnn", time_limit=1.0, augment=["shift"])
    assert interrupted_every(25, model, *digits) > 1
    assert 0.7 < model.history_.seconds.max() < 1.5


WORDS = ["train", "d.npz", "--layers", "dense:8", "--epochs", "60", "--seed", "0", "--no-report"]
SLOWED = Path(__file__).with_name("slowed.py")


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_real_signal_then_resume(cli, digits, name):
    X, y, number = digits[0][:100].reshape(100, -1), digits[1][:100], getattr(signal, name)
    np.savez("d.npz", X=X, y=y)
    cli(*WORDS)
    before, checkpoint = (
        Path("model.safetensors").read_bytes(),
        Path("model.safetensors.checkpoint"),
    )
    expected = lw.load("model.safetensors").predict_proba(X)
    with subprocess.Popen(
        [sys.executable, SLOWED, *WORDS], stderr=subprocess.PIPE, text=True
    ) as child:
        while not checkpoint.exists() and child.poll() is None:
            time.sleep(0.02)
        child.send_signal(number)
        said = child.communicate()[1]
    if name != "SIGKILL":
        assert child.returncode == 128 + number
        assert said.endswith(f"{checkpoint}: give the same command with --resume to go on.\n")
    assert Path("model.safetensors").read_bytes() == before

    assert "a change in --epochs" in cli(*WORDS, "--epochs", 61, "--resume")[0]
    np.savez("d.npz", X=X[::-1], y=y)
    assert "a change in the data" in cli(*WORDS, "--resume")[0]
    np.savez("d.npz", X=X, y=y)
    assert "Resuming from" in cli(*WORDS, "--resume")[2]
    np.testing.assert_array_equal(lw.load("model.safetensors").predict_proba(X), expected)
    assert sorted(path.name for path in Path().iterdir()) == ["d.npz", "model.safetensors"]


def test_a_signal_after_saving_says_that_the_model_is_whole(cli, customers, monkeypatch):
    customers.to_csv("t.csv", index=False)
    monkeypatch.setattr(
        "layerwise.cli.train.compare", lambda *_: signal.raise_signal(signal.SIGINT)
    )
    status, _, said = cli("train", "t.csv", "--target", "churn", "--epochs", 1)
    assert (status, said.splitlines()[-1]) == (
        130,
        "Stopped. The model is complete, and saved as model.safetensors.",
    )
    assert len(lw.load("model.safetensors").predict(customers)) == len(customers)


def test_a_checkpoint_is_set_aside_and_not_lost(cli, customers):
    customers.to_csv("t.csv", index=False)
    storage.write("model.safetensors.checkpoint", "hours of work", {})
    assert "no sound checkpoint" in cli("train", "t.csv", "--epochs", 1, "--resume")[0]
    cli("train", "t.csv", "--epochs", 1)
    assert storage.read("model.safetensors.old-checkpoint")[0] == "hours of work"


def test_a_full_disk_damages_no_output(cli, customers, monkeypatch):
    customers.to_csv("t.csv", index=False)
    commands = [
        ("train", "t.csv", "--target", "churn"),
        ("predict", "model.safetensors", "t.csv", "--out", "p.csv"),
    ]
    for command in commands:
        cli(*command)
    before = {path: path.read_bytes() for path in Path().iterdir()}

    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    monkeypatch.setattr(journal, "_LEAST_SECONDS", 0)
    assert all("No space left" in cli(*command)[0] for command in commands)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
