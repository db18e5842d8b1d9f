"""Sparse coding of photo patches, beside SPAMS and scikit-learn."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.datasets import load_sample_images
from sklearn.decomposition import sparse_encode
from sklearn.feature_extraction.image import extract_patches_2d

import layerwise as lw
from benchmarks.report import Protocol, header, row, seconds, timed

_ATOMS, _ALPHA = 256, 0.1


def _patches(protocol: Protocol) -> tuple[np.ndarray, np.ndarray]:
    """25,000 to learn from and 5,000 to encode: grey, less their mean, over their norm plus 1."""
    seed = protocol.seeds[0]
    photos = (photo.mean(2) / 255 for photo in load_sample_images().images)
    parts = [extract_patches_2d(p, (12, 12), max_patches=15_000, random_state=seed) for p in photos]
    X = np.random.default_rng(seed).permutation(np.concatenate(parts).reshape(-1, 144))
    X -= X.mean(1, keepdims=True)
    X = (X / (np.linalg.norm(X, axis=1, keepdims=True) + 1)).astype(np.float32)
    return X[:25_000], X[25_000:]


def _objective(X: np.ndarray, atoms: np.ndarray, codes: np.ndarray, alpha: float) -> float:
    codes = codes.astype(float)
    return float(np.mean(((X - codes @ atoms) ** 2).sum(1) / 2 + alpha * np.abs(codes).sum(1)))


def _spams_codes(X: np.ndarray, atoms: np.ndarray, alpha: float) -> Any:
    import spams

    threads = torch.get_num_threads()
    return spams.lasso(X.T, D=np.asfortranarray(atoms.T), lambda1=alpha, numThreads=threads)


def _spams_atoms(X: np.ndarray) -> np.ndarray:
    import spams

    settings = {"K": _ATOMS, "lambda1": _ALPHA, "iter": 100, "batchsize": 256, "verbose": False}
    return spams.trainDL(X.T, numThreads=torch.get_num_threads(), **settings).T


def _fastest(work: Callable[[], Any], repeats: int = 7) -> tuple[Any, float]:
    return min((timed(work) for _ in range(repeats)), key=lambda result: result[1])


def encoding(protocol: Protocol) -> None:
    """5,000 patches on the 256 atoms that SPAMS learned, at three penalties."""
    X, X_test = _patches(protocol)
    atoms = _spams_atoms(X)
    header("`alpha`", "Atoms a code", "layerwise", "SPAMS", "Speed-up", "Objective over SPAMS's")
    for alpha in (0.3, _ALPHA, 0.01):
        model = lw.SparseCoding(_ATOMS, alpha=alpha, epochs=1, verbose=False).fit(X[:256])
        model.components_[:] = atoms
        ours, our_time = _fastest(partial(model.transform, X_test))
        theirs, their_time = _fastest(partial(_spams_codes, X_test, atoms, alpha))
        objectives = [_objective(X_test, atoms, z, alpha) for z in (ours, theirs.toarray().T)]
        times = seconds(our_time), seconds(their_time), f"{their_time / our_time:.1f}x"
        row(alpha, f"{(ours != 0).sum(1).mean():.1f}", *times, f"{np.divide(*objectives):.6f}")
    time = timed(partial(sparse_encode, X_test, atoms, alpha=_ALPHA))[1]
    print(f"\nscikit-learn's `sparse_encode` takes {seconds(time)} at `alpha={_ALPHA}`.")


def learning(protocol: Protocol) -> None:
    """Time to the held-out objective that SPAMS reaches in 100 batches of 256."""
    X, X_test = _patches(protocol)

    def held_out(atoms: np.ndarray) -> float:
        return _objective(X_test, atoms, _spams_codes(X_test, atoms, _ALPHA).toarray().T, _ALPHA)

    header("256 atoms from 25,000 patches", "Held-out objective", "Time")
    atoms, time = _fastest(partial(_spams_atoms, X), 3)
    row("SPAMS, 100 batches", f"{(goal := held_out(atoms)):.5f}", seconds(time))
    model = lw.SparseCoding(_ATOMS, alpha=_ALPHA, epochs=1, random_state=0, verbose=False)
    for count, epochs in ((16_384, 1), (20_480, 1), (24_576, 1), (16_384, 2), (24_576, 2)):
        time = _fastest(partial(model.set_params(epochs=epochs).fit, X[:count]), 3)[1]
        name, reached = f"layerwise, {epochs} x {count:,} patches", held_out(model.components_)
        row(name, f"{reached:.5f}", seconds(time))
        if reached <= goal:
            break
