"""The time of one training step, beside a plain eager PyTorch loop on the same network."""

import os
import subprocess
import sys
from functools import partial
from unittest import mock

import numpy as np
import torch
from torch import nn

import layerwise as lw
from benchmarks.data import mnist
from benchmarks.report import Protocol, header, row, seconds, timed
from layerwise import hardware
from layerwise.ops.products import product

_BATCH, _ROWS = 128, 12_800


def _mlp() -> tuple[list, nn.Module]:
    plain = [
        nn.Flatten(),
        nn.Linear(784, 512),
        nn.ReLU(),
        nn.Dropout(0.1),
        nn.Linear(512, 512),
        nn.ReLU(),
        nn.Dropout(0.1),
    ]
    return [lw.Dense(512, dropout=0.1), lw.Dense(512, dropout=0.1)], nn.Sequential(
        *plain, nn.Linear(512, 10)
    )


def _cnn() -> tuple[list, nn.Module]:
    plain = [
        part
        for inputs, maps in ((1, 32), (32, 64))
        for part in (
            nn.Conv2d(inputs, maps, 3, padding=1, bias=False),
            nn.BatchNorm2d(maps),
            nn.ReLU(),
            nn.MaxPool2d(2),
        )
    ]
    return [lw.Conv(32), lw.Pool(), lw.Conv(64), lw.Pool()], nn.Sequential(
        *plain, nn.Flatten(), nn.Linear(64 * 7 * 7, 10)
    )


def _plain_step(network: nn.Module, X: np.ndarray, y: np.ndarray) -> float:
    """Data already in tensors and sliced by hand, which is quicker than a DataLoader."""
    images, labels = torch.tensor(X[:, None]) / 255, torch.tensor(y).long()
    optimizer = torch.optim.AdamW(network.parameters())

    def epoch() -> None:
        for rows in torch.randperm(len(labels)).split(_BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(images[rows]), labels[rows]).backward()
            optimizer.step()

    return float(np.median([timed(epoch)[1] for _ in range(4)][1:])) / (len(labels) / _BATCH)


def _our_step(layers: list, X: np.ndarray, y: np.ndarray) -> float:
    model = lw.Classifier(layers, epochs=5, batch_size=_BATCH, augment=False, verbose=False).fit(
        X, y
    )
    epoch = model.history_.query("stage == 'fine-tune'").seconds.diff().median()
    return epoch / np.ceil((len(y) - model.estimate_.n_labels) / _BATCH)


def step(protocol: Protocol) -> None:
    """An MLP and a CNN on MNIST at batch 128, with bfloat16 as the processor allows and without."""
    data = mnist()
    X, y = data.X[:_ROWS], data.y[:_ROWS]
    native = (
        "bfloat16" if hardware.has_bfloat16(torch.device("cpu")) else "float32 (no native bfloat16)"
    )
    header("Network", "Plain PyTorch", f"layerwise, {native}", "layerwise, bfloat16 off")
    for name, make in (("MLP 784-512-512-10", _mlp), ("CNN of 32 and 64 maps", _cnn)):
        layers, network = make()
        ours = _our_step(layers, X, y)
        with mock.patch.object(hardware, "has_bfloat16", return_value=False):
            in_float32 = _our_step(layers, X, y)
        plain = _plain_step(network, X, y)
        row(
            name,
            f"{plain * 1e3:.2f} ms",
            *(f"{time * 1e3:.2f} ms ({plain / time:.1f}x)" for time in (ours, in_float32)),
        )


def dense(protocol: Protocol) -> None:
    """Three dense layers of 1,024 at batch 256, beside their matrix products alone."""
    random = np.random.default_rng(0)
    X, y = random.normal(size=(12_800, 1024)).astype(np.float32), random.integers(10, size=12_800)
    work = (3 * 3 - 1) * 256 * 1024**2  # The first layer sends no gradient back.
    header("Width 1,024, batch 256", "Products alone", "Training", "Share")
    native = {"bfloat16": torch.bfloat16} if hardware.has_bfloat16(torch.device("cpu")) else {}
    for name, dtype in (native | {"bfloat16 off": torch.float32}).items():
        rows, weight = torch.randn(256, 1024, dtype=dtype), torch.randn(1024, 1024, dtype=dtype)
        forms = (partial(torch.mm, rows, weight), partial(product, rows, weight))
        ceiling = rows.numel() * 1024 / min(timed(form)[1] for form in forms for _ in range(50))
        model = lw.Classifier([lw.Dense(1024)] * 3, epochs=5, batch_size=256, verbose=False)
        with mock.patch.object(hardware, "has_bfloat16", return_value=dtype == torch.bfloat16):
            history = model.fit(X, y).history_.query("stage == 'fine-tune'")
        ours = (
            work * np.ceil((len(y) - model.estimate_.n_labels) / 256) / history.seconds.diff().min()
        )
        row(
            name,
            *(f"{2e-9 * speed:.0f} GFLOP/s" for speed in (ceiling, ours)),
            f"{ours / ceiling:.0%}",
        )


_RANK = """
import os, layerwise as lw
from benchmarks.data import mnist
data, layers = mnist(), [lw.Conv(32), lw.Pool(), lw.Conv(64), lw.Pool()]
model = lw.Classifier(layers, epochs=4, batch_size=128, augment=False)
model.fit(data.X[:8000], data.y[:8000])
if os.environ["RANK"] == "0":
    print(model.history_.query("stage == 'fine-tune'").seconds.diff().min())
"""


def ranks(protocol: Protocol) -> None:
    """An epoch of the CNN on one rank and on two, with a thread each and the same global batch."""
    times = []
    for count in (1, 2):
        launch = [
            "-m",
            "torch.distributed.run",
            "--standalone",
            "--local-addr=127.0.0.1",
            f"--nproc-per-node={count}",
            "--no-python",
        ]
        command, variables = (
            [sys.executable, *launch, sys.executable, "-c", _RANK],
            os.environ | {"OMP_NUM_THREADS": "1"},
        )
        times.append(
            float(subprocess.check_output(command, env=variables, stderr=subprocess.DEVNULL))
        )
    header("An epoch of 7,200 images", "One rank", "Two ranks", "Speed-up")
    row("CNN of 32 and 64 maps", *map(seconds, times), f"{times[0] / times[1]:.2f}x")
