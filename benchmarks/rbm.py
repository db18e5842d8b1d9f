"""The RBM on MNIST, beside scikit-learn, learnergy and rbms."""

import logging
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch
from sklearn.neural_network import BernoulliRBM

import layerwise as lw
from benchmarks.data import mnist
from benchmarks.report import Protocol, header, row, seconds, timed
from layerwise import hardware

_HIDDEN, _BATCH = 500, 128

Weights = tuple[Any, Any, Any]


def _sampled_pixels(protocol: Protocol) -> tuple[np.ndarray, np.ndarray]:
    """Shuffled, in a multiple of the batch size, as scikit-learn's RBM needs."""
    data, random = protocol.split(mnist()), np.random.default_rng(protocol.seeds[0])
    X, X_test = (
        (random.random(part.shape) * 255 < part).reshape(-1, 784).astype(np.float32)
        for part in (data.X, data.X_test)
    )
    return random.permutation(X)[: len(X) // _BATCH * _BATCH], X_test


def _score(weights: Weights, X: np.ndarray, X_test: np.ndarray) -> str:
    """A peer's weights in our machine, so that one estimator scores all."""
    model = _ours(X[:10_000], epochs=1)
    machine = model.network_[0]
    for name, values in zip(("weight", "visible_bias", "hidden_bias"), weights, strict=True):
        getattr(machine, name).data = torch.as_tensor(values).detach().contiguous()
    return f"{model.score_samples(X_test).mean():.1f}"


def _ours(X: np.ndarray, **settings: Any) -> lw.RBM:
    return lw.RBM(_HIDDEN, random_state=0, verbose=False, **settings).fit(X)


def _scikit_learn(X: np.ndarray, epochs: int, rate: float = 0.01) -> Weights:
    peer = BernoulliRBM(
        _HIDDEN, learning_rate=rate, batch_size=_BATCH, n_iter=epochs, random_state=0
    )
    return peer.fit(X).components_, peer.intercept_visible_, peer.intercept_hidden_


def _learnergy(X: np.ndarray, epochs: int) -> None:
    """It has CD alone, which is as much work as PCD."""
    from learnergy.models.bernoulli import RBM

    rows = torch.utils.data.TensorDataset(torch.from_numpy(X), torch.zeros(len(X)))
    logging.disable(logging.INFO)
    RBM(X.shape[1], _HIDDEN).fit(rows, _BATCH, epochs)


def _rbms(X: np.ndarray, epochs: int) -> None:
    """Its own update, without the shuffle at every step and the files that its trainer adds."""
    from rbms.bernoulli_bernoulli.classes import BBRBM
    from rbms.training.pcd import fit_batch_pcd

    data, weights = torch.from_numpy(X), torch.ones(_BATCH)
    peer = BBRBM.init_parameters(_HIDDEN, SimpleNamespace(data=data), data.device, data.dtype)
    for parameter in peer.parameters():
        parameter.grad = torch.zeros_like(parameter)
    optimizer = torch.optim.SGD(peer.parameters(), 0.01, maximize=True)
    chains = peer.init_chains(_BATCH)
    with torch.no_grad():
        for batch in data.split(_BATCH) * epochs:
            optimizer.zero_grad(set_to_none=False)
            chains = fit_batch_pcd((batch, weights), chains, peer, gibbs_steps=1, beta=1.0)[0]
            optimizer.step()


def epoch(protocol: Protocol) -> None:
    """An epoch of a 784x500 RBM, beside scikit-learn, learnergy and rbms."""
    X = _sampled_pixels(protocol)[0]

    def without_bfloat16(X: np.ndarray, epochs: int) -> None:
        with mock.patch.object(hardware, "has_bfloat16", return_value=False):
            _ours(X, epochs=epochs)

    fits: dict[str, Callable[[np.ndarray, int], Any]] = {
        "layerwise": lambda X, epochs: _ours(X, epochs=epochs),
        "layerwise, bfloat16 off": without_bfloat16,
        "scikit-learn": _scikit_learn,
        "learnergy": _learnergy,
        "rbms": _rbms,
    }
    rounds = [[timed(partial(fit, X, 3))[1] / 3 for fit in fits.values()] for _ in range(3)]
    times = np.min(rounds, axis=0)
    header("784x500, batch 128", "An epoch", "Speed over the fastest peer")
    for name, time in zip(fits, times, strict=True):
        row(name, seconds(time), f"{times[2:].min() / time:.1f}x")


def likelihood(protocol: Protocol) -> None:
    """784x500 on sampled pixels: time and test log-likelihood, beside scikit-learn."""
    X, X_test = _sampled_pixels(protocol)
    header("784x500", "Test log-likelihood", "Time")
    for rate in (0.01, 0.03, 0.1):
        weights, time = timed(partial(_scikit_learn, X, 10, rate))
        row(f"scikit-learn, 10 epochs at rate {rate}", _score(weights, X, X_test), seconds(time))
    for name, (rows, epochs) in {
        "1 epoch of half the rows": (len(X) // 2, 1),
        "1 epoch": (len(X), 1),
        "defaults": (len(X), None),
    }.items():
        model, time = timed(partial(_ours, X[:rows], epochs=epochs))
        row(f"layerwise, {name}", f"{model.score_samples(X_test).mean():.1f}", seconds(time))


def long_run(protocol: Protocol) -> None:
    """784x500 trained at length, with the likelihood by annealing in both directions."""
    X, X_test = _sampled_pixels(protocol)
    settings = {"k": 2, "batch_size": 256, "learning_rate": 0.005, "weight_decay": 0.015}
    model, time = timed(partial(_ours, X, epochs=250, **settings))
    partition, energies = model.log_partition(steps=14_500), model.free_energy(X_test)
    # A reverse chain a row is costly, so a hundred rows give the gap, and all give the energy.
    reverse = model.score_samples(X_test[:100], reverse=True, steps=14_500) + energies[:100]
    header("784x500", "Test log-likelihood", "By reverse annealing", "Time")
    row(
        "layerwise, 250 epochs",
        f"{-energies.mean() - partition.value:.2f} ± {partition.error:.2f}",
        f"{reverse.mean() - energies.mean():.2f} ± {reverse.std() / 10:.2f}",
        seconds(time),
    )
