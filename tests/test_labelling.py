import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score

import layerwise as lw
from layerwise.features.graph import Graph


def test_suggestions_from_no_labels_cover_every_group_once():
    X, y = make_blobs([300, 200, 100, 30, 30, 30], 8, random_state=0)
    chosen = lw.Stack(epochs=1, random_state=0).fit(X).suggest(X, 6)
    assert y[chosen][:3].tolist() == [0, 1, 2]
    assert sorted(y[chosen]) == list(range(6))


def test_a_classifier_asks_about_its_boundary_and_never_about_a_labelled_row():
    X = np.random.default_rng(0).normal(size=(1000, 2))
    y = np.where(np.arange(1000) < 100, X[:, 0] > 0, None)
    model = lw.Classifier(spread=False, random_state=0).fit(X, y)
    assert np.median(np.abs(X[model.suggest(X, 20), 0])) < 0.25
    assert sorted(model.suggest(X[90:110], 50)) == list(range(10, 20))
    with pytest.raises(lw.InputError, match="has a label already"):
        model.suggest(X[:100])


def test_the_slowest_modes_are_the_laplacians():
    graph = Graph.of(torch.tensor(make_moons(300, noise=0.15, random_state=0)[0]).float())
    exact = torch.linalg.eigvalsh(torch.eye(300) - graph._multiply(torch.eye(300)))
    torch.testing.assert_close(graph.slowest_modes(6)[0], exact[:6], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("data", "count"),
    [
        (make_moons(600, noise=0.05, random_state=0), 2),
        (make_blobs(600, 6, centers=5, random_state=0), None),
    ],
)
def test_clusters_are_the_true_groups(data, count):
    X, y = data
    assert (
        adjusted_rand_score(y, lw.Stack(epochs=1, random_state=0).fit(X).cluster(X, count)) > 0.98
    )


def test_flipped_labels_are_the_most_suspect(digits):
    X, y = digits[0][:500].reshape(500, -1), digits[1][:500].copy()
    y[::25] = (y[::25] + 3) % 10
    found = lw.Classifier("mlp", epochs=10, random_state=0).fit(X, y).suspects(X, y, 20)
    right = found[found.row % 25 == 0]
    assert len(right) >= 17
    assert (right.likelier == digits[1][right.row]).mean() > 0.8


def test_images_from_no_labels_to_a_model(cli, digits):
    Path("images").mkdir()
    for number, (image, digit) in enumerate(zip(digits[0][:300], digits[1], strict=False)):
        Image.fromarray((image * 15).astype(np.uint8)).save(f"images/{digit}-{number}.png")
    cli("train", "images", "--seed", 0)
    groups = pd.read_csv(io.StringIO(cli("cluster", "model.safetensors", "images", "-k", 10)[1]))
    assert adjusted_rand_score(groups.path.str[7], groups.cluster) > 0.6
    assert len(list(Path().glob("clusters-*.png"))) == 10

    own = min(Path("images").iterdir())
    assert (
        "take the place"
        in cli("suggest", "model.safetensors", "images", "--out", own.with_suffix(".csv"))[0]
    )
    cli("suggest", "model.safetensors", "images", "-n", 24, "--out", "todo.csv")
    with Image.open("todo.png") as sheet:
        assert sheet.size == (8 * 114 - 2, 3 * 130 - 2)
    assert "still blank" in cli("train", "images", "--labels", "todo.csv")[0]
    todo = pd.read_csv("todo.csv")
    assert list(todo) == ["path", "number", "label"]
    todo.assign(label=todo.path.str[7])[::-1].to_csv(
        "todo.csv", sep=";", index=False, encoding="utf-16"
    )
    assert (
        "may hold your labels"
        in cli("suggest", "model.safetensors", "images", "--out", "todo.csv")[0]
    )
    assert (
        "24 labelled"
        in cli("train", Path("images").resolve(), "--labels", "todo.csv", "--time-limit", 1)[2]
    )
    more = pd.read_csv(io.StringIO(cli("suggest", "model.safetensors", "images", "-n", 300)[1]))
    assert set(more.path) == set(groups.path) - set(todo.path)


@pytest.mark.filterwarnings("ignore:todo.csv has labels that the data lacks")
def test_a_tables_labels_go_back_to_their_rows(cli, customers):
    customers.loc[::2, "plan"] = "=1+1"
    customers.assign(churn=customers.churn[:30]).to_csv("t.csv", index=False)
    cli("train", "t.csv", "--target", "churn", "--seed", 0)
    cli("suggest", "model.safetensors", "t.csv", "-n", 20, "--out", "todo.csv")
    todo = pd.read_csv("todo.csv")  # As a spreadsheet does, this drops the IDs' zeros.
    assert todo.row.min() > 30
    assert "'=1+1" in set(todo.plan)
    todo.assign(churn="'=maybe").to_csv("todo.csv", index=False)
    notes = cli("train", "t.csv", "--target", "churn", "--labels", "todo.csv", "--seed", 0)[2]
    assert "50 labelled" in notes
    assert ": =maybe (20)" in notes
    model = lw.load("model.safetensors")
    assert not set(model.suggest(customers, 160)) & set(todo.row - 1)

    pd.read_csv("t.csv", dtype=str)[::-1].to_csv("t.csv", index=False)
    assert (
        "no longer match" in cli("train", "t.csv", "--target", "churn", "--labels", "todo.csv")[0]
    )


def test_pairs_from_classes_that_it_never_saw(tmp_path):
    def people(count, seed):
        """Six columns say who it is, under ten louder ones that do not."""
        random, y = np.random.default_rng(seed), np.arange(4 * count) // 4
        own = random.normal(size=(count, 6))[y] + 0.15 * random.normal(size=(len(y), 6))
        return np.hstack([own, random.normal(size=(len(y), 10))]), y

    classifier = lw.Classifier("linear", margin=0.25, random_state=0)
    lw.Verifier(classifier).fit(*people(150, 0)).save(tmp_path / "m")
    model, X = lw.load(tmp_path / "m"), people(200, 1)[0]
    accuracy = (model.predict(X[::4], X[1::4]).mean() + 1 - model.predict(X[:-4], X[4:]).mean()) / 2
    assert accuracy > 0.92
    assert model.estimate_.low < accuracy < model.estimate_.high + 0.02
    with pytest.raises(lw.InputError, match="need two rows"):
        lw.Verifier().fit(X[:10], range(10))
