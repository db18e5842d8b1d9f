"""Filling blanks in tables with an RBM."""

import numpy as np
import pandas as pd
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

import layerwise as lw
from benchmarks.data import table
from benchmarks.report import Protocol, header, row


def impute(protocol: Protocol) -> None:
    """A fifth of the cells blanked: numbers beside IterativeImputer, categories beside the mode."""
    header("Table", "Numbers' error", "`IterativeImputer`", "Categories right", "The mode")
    for name in ("penguins", "housing", "adult"):
        truth = protocol.split(table(name)).X.reset_index(drop=True)
        errors, right = np.split(np.mean([_scores(truth, seed) for seed in protocol.seeds], 0), 2)
        row(name, *(f"{error:.3f}" for error in errors), *(f"{share:.1%}" for share in right))


def _scores(truth: pd.DataFrame, seed: int) -> list[float]:
    blanked = truth.mask(np.random.default_rng(seed).random(truth.shape) < 0.2)
    scored = blanked.isna() & truth.notna()
    numbers = truth.select_dtypes("number").columns
    categories = truth.columns.difference(numbers)

    def error(filled: pd.DataFrame) -> float:
        misses = (filled[numbers] - truth[numbers]) / truth[numbers].std()
        return (misses[scored[numbers]] ** 2).mean().mean() ** 0.5

    def right(filled: pd.DataFrame) -> float:
        hits = filled[categories] == truth[categories]
        return hits.to_numpy()[scored[categories].to_numpy()].mean()

    ours = lw.RBM(random_state=seed, verbose=False).fit(blanked).impute(blanked)
    peer = IterativeImputer(random_state=seed, skip_complete=True).set_output(transform="pandas")
    peers = peer.fit_transform(pd.get_dummies(blanked, dtype=float))
    return [error(ours), error(peers), right(ours), right(blanked.fillna(blanked.mode().iloc[0]))]
