"""The benchmark sets, from the folder that LAYERWISE_DATA names, and the few-label protocol."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from layerwise.readers.arrays import read_idx


@dataclass(frozen=True)
class Dataset:
    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray
    regression: bool = False
    balanced: bool = True

    def for_tuning(self) -> "Dataset":
        """A fifth of the training rows stands in for the test set, which tuning must not see."""
        held = np.random.default_rng(99).permutation(len(self.y)) < min(len(self.y) // 5, 10_000)
        return replace(
            self, X=self.X[~held], y=self.y[~held], X_test=self.X[held], y_test=self.y[held]
        )

    def draw(self, count: int, seed: int) -> np.ndarray:
        """The rows that keep their label: as many from each class, unless the set is unbalanced."""
        random = np.random.default_rng(seed)
        if self.regression or not self.balanced:
            return random.choice(len(self.y), count, replace=False)
        classes = np.unique(self.y)
        picks = [
            random.choice(np.flatnonzero(self.y == c), count // len(classes), replace=False)
            for c in classes
        ]
        return np.concatenate(picks)

    def blanked(self, rows: np.ndarray) -> np.ndarray:
        labels = np.full(len(self.y), None, dtype=object)
        labels[rows] = self.y[rows]
        return labels


def rows_of(X: Any, rows: np.ndarray) -> Any:
    return X.iloc[rows] if isinstance(X, pd.DataFrame) else X[rows]


def folder(name: str) -> Path:
    if "LAYERWISE_DATA" not in os.environ:
        raise SystemExit("Set LAYERWISE_DATA to the folder of data sets: see docs/benchmarks.md.")
    return Path(os.environ["LAYERWISE_DATA"]) / name


def mnist() -> Dataset:
    names = (
        f"{part}-{kind}-ubyte.gz"
        for part in ("train", "t10k")
        for kind in ("images-idx3", "labels-idx1")
    )
    return Dataset(*(read_idx(folder("mnist") / name) for name in names))


def spoken_digits() -> tuple[Dataset, np.ndarray, np.ndarray]:
    """With the speakers of the training clips, and of the test clips."""
    paths = np.array(sorted(map(str, folder("fsdd").rglob("*.wav"))))
    digit, speaker, take = np.array([Path(path).stem.split("_") for path in paths]).T
    test = take.astype(int) < 5
    return (
        Dataset(paths[~test], digit[~test], paths[test], digit[test]),
        speaker[~test],
        speaker[test],
    )


def arrays(kind: str, name: str) -> Dataset:
    parts = (np.load(folder(kind) / f"{name}-{part}.npz") for part in ("train", "test"))
    return Dataset(*(part[key] for part in parts for key in "Xy"))


def cifar10() -> Dataset:
    arrays = []
    for part in ("train", "test"):
        paths = sorted((folder("cifar10") / part).glob("*/*.jpg"))
        arrays.append(np.stack([np.asarray(Image.open(path).convert("RGB")) for path in paths]))
        arrays.append(np.array([path.parent.name for path in paths]))
    return Dataset(*arrays)


_TARGETS = {
    "letter": "letter",
    "housing": "median_house_value",
    "bank": "y",
    "titanic": "Survived",
    "penguins": "species",
}
TABLES = ("adult", *_TARGETS)
_ADULT_COLUMNS = (
    "age workclass fnlwgt education education_num marital_status occupation relationship race sex "
    "capital_gain capital_loss hours_per_week native_country income"
)


def table(name: str) -> Dataset:
    if name == "adult":
        train, test = (
            pd.read_csv(
                folder("tables") / f"adult.{part}",
                names=_ADULT_COLUMNS.split(),
                skipinitialspace=True,
                na_values="?",
                comment="|",
            )
            for part in ("data", "test")
        )
        labels = [part.pop("income").str.rstrip(".").to_numpy(object) for part in (train, test)]
        return Dataset(train, labels[0], test, labels[1], balanced=False)
    frame = pd.read_csv(folder("tables") / f"{name}.csv", sep=";" if name == "bank" else ",")
    y = frame.pop(_TARGETS[name]).to_numpy()
    test = np.arange(len(y)) >= 16_000 if name == "letter" else np.arange(len(y)) % 5 == 0
    return Dataset(
        frame[~test], y[~test], frame[test], y[test], name == "housing", name == "letter"
    )
