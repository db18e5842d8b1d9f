import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

from layerwise.cli import main


@pytest.fixture(autouse=True)
def cache_folder(monkeypatch, tmp_path_factory):
    """No test reads or fills the user's own cache."""
    monkeypatch.setenv("LAYERWISE_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
    return folder / "views"


@pytest.fixture(scope="session")
def digits():
    """Shuffled 8x8 images and their labels."""
    data = load_digits()
    order = np.random.default_rng(0).permutation(len(data.target))
    return data.images[order], data.target[order]


@pytest.fixture
def customers():
    """A table with every type of column, and a class that `spend` and `plan` decide."""
    random = np.random.default_rng(0)
    count = 160
    frame = pd.DataFrame(
        {
            "customer_id": [f"{n:05d}" for n in random.permutation(count)],
            "spend": random.normal(2000, 600, count).round(2),
            "visits": random.integers(0, 9, count),
            "plan": random.choice(["basic", "plus", "café"], count),
            "joined": (
                pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 900, count), "D")
            ).strftime("%Y-%m-%d"),
        }
    )
    frame["churn"] = np.where(frame.spend + 700 * (frame.plan == "plus") > 2200, "no", "yes")
    return frame


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command in a scratch folder; gives its exit status or message, output and notices."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        if words[0] == "train" and "--report" not in words:  # It takes longer than a tiny fit.
            words = (*words, "--no-report")
        monkeypatch.setattr(sys, "argv", ["layerwise", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run
