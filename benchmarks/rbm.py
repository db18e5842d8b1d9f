"""The RBM on MNIST beside scikit-learn's, and filling blanks in tables."""

import numpy as np
import pandas as pd
import torch
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.neural_network import BernoulliRBM

import layerwise as lw
from benchmarks.data import mnist, table
from benchmarks.report import Protocol, header, row, seconds, timed

_HIDDEN, _BATCH = 500, 128


def _sampled_pixels(protocol: Protocol) -> tuple[np.ndarray, np.ndarray]:
    """Shuffled, in a multiple of the batch size, as scikit-learn's RBM needs."""
    data, random = protocol.split(mnist()), np.random.default_rng(protocol.seeds[0])
    X, X_test = (
        (random.random(part.shape) * 255 < part).reshape(-1, 784).astype(np.float32)
        for part in (data.X, data.X_test)
    )
    return random.permutation(X)[: len(X) // _BATCH * _BATCH], X_test


def _as_ours(peer: BernoulliRBM, X: np.ndarray) -> lw.RBM:
    """The peer's weights in our machine, so that one estimator scores both."""
    model = lw.RBM(_HIDDEN, epochs=1, random_state=0, verbose=False).fit(X[:10_000])
    machine = model.network_[0]
    machine.weight.data = torch.tensor(peer.components_)
    machine.visible_bias.data = torch.tensor(peer.intercept_visible_)
    machine.hidden_bias.data = torch.tensor(peer.intercept_hidden_)
    return model


def likelihood(protocol: Protocol) -> None:
    """784x500 on sampled pixels: time and test log-likelihood, beside scikit-learn."""
    X, X_test = _sampled_pixels(protocol)
    header("784x500, batch 128", "Test log-likelihood", "Time", "An epoch")
    for rate in (0.01, 0.1):
        peer = BernoulliRBM(
            _HIDDEN, learning_rate=rate, batch_size=_BATCH, n_iter=10, random_state=0
        )
        time = timed(lambda peer=peer: peer.fit(X))[1]
        score = _as_ours(peer, X).score_samples(X_test).mean()
        row(
            f"scikit-learn, 10 epochs at rate {rate}",
            f"{score:.1f}",
            seconds(time),
            seconds(time / 10),
        )
    for epochs in (1, None):
        model, time = timed(
            lambda epochs=epochs: lw.RBM(_HIDDEN, epochs=epochs, random_state=0, verbose=False).fit(
                X
            )
        )
        name = (
            "layerwise, 1 epoch"
            if epochs
            else f"layerwise, defaults ({len(model.history_)} epochs)"
        )
        row(
            name,
            f"{model.score_samples(X_test).mean():.1f}",
            seconds(time),
            seconds(time / len(model.history_)),
        )


def impute(protocol: Protocol) -> None:
    """A fifth of the cells blanked: numbers beside IterativeImputer, categories beside the mode."""
    header(
        "Table", "RMSE in standard deviations", "`IterativeImputer`", "Categories right", "The mode"
    )
    for name in ("penguins", "housing", "adult"):
        truth = protocol.split(table(name)).X.reset_index(drop=True)
        blanked = truth.mask(np.random.default_rng(protocol.seeds[0]).random(truth.shape) < 0.2)
        scored = blanked.isna() & truth.notna()
        numbers = truth.select_dtypes("number").columns
        categories = truth.columns.difference(numbers)
        ours = lw.RBM(random_state=0, verbose=False).fit(blanked).impute(blanked)
        one_hot = pd.get_dummies(blanked, dtype=float)
        peer = (
            IterativeImputer(random_state=0, skip_complete=True)
            .set_output(transform="pandas")
            .fit_transform(one_hot)
        )
        errors = [
            (((f[numbers] - truth[numbers]) / truth[numbers].std())[scored[numbers]] ** 2)
            .mean()
            .mean()
            ** 0.5
            for f in (ours, peer)
        ]
        right = [
            (f[categories] == truth[categories]).to_numpy()[scored[categories].to_numpy()].mean()
            for f in (ours, blanked.fillna(blanked.mode().iloc[0]))
        ]
        row(name, *(f"{error:.3f}" for error in errors), *(f"{share:.1%}" for share in right))
