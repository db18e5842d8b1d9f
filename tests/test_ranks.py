"""Real processes, on the loopback interface."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import layerwise as lw

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")

MODELS = """
import warnings
import numpy as np, layerwise as lw
from sklearn.datasets import load_digits
from layerwise.training import inference, neighbours

X, y = (part[:301] for part in load_digits(return_X_y=True))
images, texts = X.reshape(-1, 8, 8) / 16, [" ".join(map(str, row[:9])) for row in X.astype(int)]
plain = {"epochs": 4, "batch_size": 45, "optimizer": "sgd", "random_state": 0}
same = lw.Classifier([lw.Dense(16, "tanh")], **plain), X, y
others = {
    "few": (lw.Classifier(time_limit=1.5), images, np.where(np.arange(301) < 60, y, None)),
    "table": (lw.Regressor(time_limit=0.3), X, y),
    "ensemble": (lw.Classifier(), X, np.where(np.arange(301) < 60, y, None)),
    "series": (lw.Classifier(kind="series"), images, np.where(np.arange(301) < 60, y, None)),
    "belief": (lw.DBN([16, 16], epochs=3, wake_sleep_epochs=2), images, y),
    "sparse": (lw.Stack([lw.SparseCoding(8), lw.Autoencoder(4)], epochs=2), X, None),
    "text": (lw.Classifier("lstm", epochs=1), texts, y),
}
"""
FITS = """
import os, torch
from layerwise.training import optimizer, ranks
inference._CHUNK_VALUES, neighbours._BLOCK_VALUES = 2**10, 2**12
rank, step, sums, shared = os.environ["RANK"], optimizer.Optimizer.step, [], []

def watched(self, rate):
    sums.extend(float(w.detach().double().sum()) for _, group in self.groups for w in group.weights)
    step(self, rate)

optimizer.Optimizer.step, each = watched, ranks.Ranks.each
ranks.Ranks.each = lambda self, value: shared.append(isinstance(value, list)) or each(self, value)
for name, (model, rows, labels) in {"same": same, **others}.items():
    model.fit(rows, labels).save(f"{name}-{rank}")
np.save(f"sums-{rank}", sums)
assert any(shared)
try:
    lw.Classifier().fit(X[int(rank) :: 2], y[int(rank) :: 2])
except lw.InputError as error:
    print(error)
"""
QUIET = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
WORDS = ["train", "d.npz", "--layers", "dense:8", "--epochs", "40", "--seed", "0"]


def start(*words):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        variables = (
            os.environ | QUIET | {"WORLD_SIZE": "2", "MASTER_PORT": str(probe.getsockname()[1])}
        )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return [
        subprocess.Popen([sys.executable, *words], env=variables | {"RANK": rank}, **pipes)
        for rank in "01"
    ]


def test_two_ranks_match_one_and_their_weights_stay_equal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for child in start("-c", MODELS + FITS):
        assert "The ranks differ in their rows" in child.communicate(timeout=120)[0]
    exec(MODELS, names := {})
    np.testing.assert_array_equal(np.load("sums-0.npy"), np.load("sums-1.npy"))
    for name in names["others"]:
        torch.testing.assert_close(
            *(lw.load(f"{name}-{r}").network_.state_dict() for r in "01"), rtol=0, atol=0
        )
    model, X, y = names["same"]
    torch.testing.assert_close(
        lw.load("same-1").network_.state_dict(),
        model.fit(X, y).network_.state_dict(),
        rtol=0,
        atol=1e-4,
    )
    assert lw.load("few-0").score(names["images"][60:], y[60:]) > 0.8


def test_when_a_rank_dies_the_other_stops_and_torchrun_resumes(tmp_path, monkeypatch, digits):
    monkeypatch.chdir(tmp_path)
    np.savez("d.npz", X=digits[0][:100].reshape(100, -1), y=digits[1][:100])
    slowed = Path(__file__).with_name("slowed.py")
    first, second = start(slowed, *WORDS)
    while not Path("model.safetensors.checkpoint").exists() and first.poll() is None:
        time.sleep(0.02)
    second.send_signal(signal.SIGKILL)
    assert second.communicate()[0] == ""
    assert "Another rank has stopped" in (said := first.communicate(timeout=20)[0])
    assert said.endswith("--resume to go on.\n")

    launch = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    command = [sys.executable, *launch, "-m", "layerwise", *WORDS, "--resume", "--no-report"]
    done = subprocess.run(
        command, env=os.environ | QUIET, capture_output=True, text=True, check=True
    )
    assert done.stderr.count("Resuming from") == done.stdout.count("Expected on new data") == 1
    assert len(lw.load("model.safetensors").history_) == 40
