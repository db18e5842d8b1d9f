"""The time of one training step, beside a plain eager PyTorch loop on the same network."""

from unittest import mock

import numpy as np
import torch
from torch import nn

import layerwise as lw
from benchmarks.data import mnist
from benchmarks.report import Protocol, header, row, timed
from layerwise import hardware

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
