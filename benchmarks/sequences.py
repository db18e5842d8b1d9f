"""Series beside MiniRocket, recurrent layers, and volumes."""

from functools import partial

import numpy as np
import torch
from torch import nn

import layerwise as lw
from benchmarks.data import Dataset, arrays
from benchmarks.images import fit_and_score, report
from benchmarks.report import Protocol, header, percent, row, seconds, timed


def _minirocket(data: Dataset, seed: int) -> tuple[float, float]:
    """It needs one length, so the padding is zeros."""
    from aeon.classification.convolution_based import MiniRocketClassifier

    steps = max(data.X.shape[1], data.X_test.shape[1])
    X, X_test = (
        np.pad(np.nan_to_num(part), ((0, 0), (0, steps - part.shape[1]), (0, 0))).swapaxes(1, 2)
        for part in (data.X, data.X_test)
    )
    peer = MiniRocketClassifier(n_jobs=torch.get_num_threads(), random_state=seed)
    peer.fit(X, data.y)  # Compiles it.
    time = timed(partial(peer.fit, X, data.y))[1]
    return peer.score(X_test, data.y_test), time


def series(protocol: Protocol) -> None:
    """Four sets of the UCR and UEA archives, beside MiniRocket."""
    header("Series", "layerwise", "Time", "MiniRocket", "Time")
    results, seed = [], protocol.seeds[0]
    for name in ("GunPoint", "BasicMotions", "JapaneseVowels", "ACSF1", "Mean"):
        if name != "Mean":
            data = protocol.split(arrays("series", name))
            results.append((*fit_and_score(data, None, seed), *_minirocket(data, seed)))
        ours, our_time, theirs, their_time = np.mean(results, 0) if name == "Mean" else results[-1]
        row(name, percent(ours, 1), seconds(our_time), percent(theirs, 1), seconds(their_time))


def sums(count: int, steps: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Sequences of numbers beside marks, of which there is one in each half."""
    random = np.random.default_rng(seed)
    X = np.stack([random.random((count, steps)), np.zeros((count, steps))], axis=2)
    for start in (0, steps // 2):
        X[np.arange(count), start + random.integers(steps // 2, size=count), 1] = 1
    return X, X.prod(2).sum(1)


def adding(protocol: Protocol) -> None:
    """The sum of the two marked numbers among 200."""
    X, y = sums(11_000, 200, protocol.seeds[0])
    header("Adding problem, length 200", "Squared error", "Time")
    row("The mean", f"{y[10_000:].var():.3f}", "")
    for name in ("lstm", "gru", "rnn"):
        model = lw.Regressor(name, random_state=protocol.seeds[0], verbose=False)
        time = timed(partial(model.fit, X[:10_000], y[:10_000]))[1]
        error = np.mean((model.predict(X[10_000:]) - y[10_000:]) ** 2)
        row(f"`{name}`", f"{error:.2g}", seconds(time))


def lstm_epoch(protocol: Protocol) -> None:
    """An epoch of an LSTM on 4,096 sequences of mixed lengths, beside a plain PyTorch loop."""
    random = np.random.default_rng(protocol.seeds[0])
    y = random.integers(10, size=4096)
    header("LSTM(128), 32 channels, batch 64", "Plain PyTorch", "layerwise", "Speed-up")
    for name, lengths in {
        "10 to 200 steps, evenly": random.integers(10, 201, len(y)),
        "Log-normal around 60 steps": random.lognormal(np.log(60), 0.6, len(y)).astype(int) + 1,
    }.items():
        X = [random.normal(size=(n, 32)).astype(np.float32) for n in lengths]
        plain = min(timed(partial(_plain_epoch, X, y))[1] for _ in range(3))
        model = lw.Classifier([lw.LSTM(128)], epochs=4, batch_size=64, augment=False, verbose=False)
        history = model.fit(X, y).history_.query("stage == 'fine-tune'")
        # Some rows are held out, so the time is scaled up to all of them.
        ours = history.seconds.diff().min() * len(y) / (len(y) - model.estimate_.n_labels)
        row(name, seconds(plain), seconds(ours), f"{plain / ours:.1f}x")


def _plain_epoch(X: list[np.ndarray], y: np.ndarray) -> None:
    def collate(pairs: list) -> tuple[torch.Tensor, ...]:
        rows, labels = zip(*pairs, strict=True)
        padded = nn.utils.rnn.pad_sequence(list(map(torch.from_numpy, rows)))
        return padded, torch.tensor(list(map(len, rows))), torch.tensor(labels)

    lstm, output = nn.LSTM(32, 128), nn.Linear(128, 10)
    optimizer = torch.optim.AdamW([*lstm.parameters(), *output.parameters()])
    rows = list(zip(X, y, strict=True))
    for padded, lengths, labels in torch.utils.data.DataLoader(rows, 64, True, collate_fn=collate):
        optimizer.zero_grad()
        last = lstm(padded)[0][lengths - 1, torch.arange(len(labels))]
        nn.functional.cross_entropy(output(last), labels).backward()
        optimizer.step()


def volumes(protocol: Protocol) -> None:
    """ModelNet10 in five minutes."""
    data = protocol.split(arrays("volumes", "modelnet10"))
    header("ModelNet10", "Accuracy", "Time")
    report(
        "layerwise, `time_limit=300`",
        [fit_and_score(data, None, protocol.seeds[0], time_limit=300)],
    )
