from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.datasets import make_classification
from torch.nn import functional

import layerwise as lw
from layerwise.estimators import comparing
from layerwise.layers.autoencoder import Autoencoder


@pytest.mark.parametrize(
    ("layers", "depth"),
    [
        ("linear", 1),
        ("mlp", 3),
        ("lenet5", 7),
        ([lw.ConvRBM(2, 3, epochs=1)], 2),
        ("conv:4,pool:2,dense:8", 3),
        ([lw.RBM(8, epochs=1), lw.Autoencoder(8, epochs=1)], 3),
        ([lw.GRU(4, bidirectional=True), lw.LSTM(4)], 3),
    ],
    ids=str,
)
def test_depth_and_parameters(digits, layers, depth):
    model = lw.Classifier(layers, epochs=1, augment=False).fit(digits[0][:60], digits[1][:60])
    graph = lw.flow_graph(model)
    assert graph.depth == depth
    assert graph.nodes[-1].shape == (10,)
    if isinstance(layers, str):
        assert graph.parameters == sum(weight.numel() for weight in model.network_.parameters())


def test_values_and_gradients_are_those_of_autograd(digits):
    X, y = digits[0][:60].reshape(60, -1), digits[1][:60]
    model = lw.Classifier([lw.Dense(8, "tanh")], epochs=3).fit(X, y)
    source, rows = model._encode(X)
    hidden = model.network_[0](source.take(rows).values)
    loss = functional.cross_entropy(model.network_[1](hidden), torch.tensor(y), reduction="sum")
    node = lw.flow_graph(model, X, y).to_frame().set_index("operation").loc["tanh"]
    assert node.value == pytest.approx(hidden.square().mean().sqrt().item(), rel=1e-4)
    assert node.gradient == pytest.approx(
        torch.autograd.grad(loss, hidden)[0].norm().item() / 60**0.5, rel=1e-4
    )
    assert all(weight.grad is None for weight in model.network_.parameters())


def test_dead_units_and_vanishing_gradients_are_flagged(cli, digits):
    X, y = digits[0][:60].reshape(60, -1), digits[1][:60]
    model = lw.Classifier(
        [*[lw.Dense(16, "sigmoid")] * 6, lw.Dense(16)], epochs=1, random_state=0
    ).fit(X, y)
    model.network_[6][1].bias.data = torch.tensor([-99.0, 99.0] * 8)
    model.save("m.safetensors")
    np.savez("d.npz", X=X, y=y)
    lines = cli("inspect", "m.safetensors", "d.npz")[1].splitlines()
    assert next(line for line in lines if " dense " in line).endswith("vanishing gradient")
    assert next(line for line in lines if " relu " in line).endswith("50% of the units are dead")
    assert "gradient" not in cli("inspect", "m.safetensors")[1]


def test_compare_learns_the_layers_once_and_never_on_a_test_row(monkeypatch, tmp_path):
    X, y = make_classification(300, 6, n_informative=4, random_state=0)
    seen, learn = [], Autoencoder.learn
    monkeypatch.setattr(
        Autoencoder, "learn", lambda *given: seen.append(len(given[2])) or learn(*given)
    )
    layers = [lw.Autoencoder(16, epochs=5)]
    table = lw.compare(
        X, y, layers=layers, labels=[20, 200], repeats=2, random_state=0, plot=tmp_path / "c.png"
    )
    assert seen == [210]
    assert (tmp_path / "c.png").stat().st_size > 5000
    depths = table.groupby("model").depth.first()
    assert depths[
        ["logistic regression", "RBF SVM", comparing.SCRATCH, comparing.PRETRAINED]
    ].tolist() == [1, 2, 2, 2]
    scores = table.pivot(index="model", columns="labels", values="score").drop("majority class")
    assert scores[200].min() > 0.75
    assert scores[200].mean() > scores[20].mean() + 0.05
    assert table.spread.notna().all()


def test_pre_training_keeps_a_deep_sigmoid_network_trainable(digits):
    table = lw.compare(
        digits[0][:700] / 16, digits[1][:700], depths=[1, 6], repeats=1, epochs=30, random_state=0
    )
    rows = table.set_index(["model", "layers"])
    assert rows.gradient[comparing.SCRATCH, 6] < rows.gradient[comparing.SCRATCH, 1] / 1000
    assert rows.score[comparing.SCRATCH, 6] < 0.3 < 0.6 < rows.score[comparing.PRETRAINED, 6]


def test_compare_on_the_command_line(cli, customers):
    customers.to_csv("t.csv", index=False)
    options = ("compare", "t.csv", "--target", "spend", "--repeats", 1)
    assert "deep, pre-trained" in cli(*options, "--counts", "40", "--out", "c.csv")[1]
    assert set(pd.read_csv("c.csv").metric) == {"r2"}
    assert "labels must be from 4 to 112" in cli(*options, "--counts", "500")[0]
    assert not cli(*options, "--depths", 2, "--out", "d.csv")[0]
    assert pd.read_csv("d.csv").gradient.gt(0).all()


def test_compare_never_draws_over_one_of_its_images(cli, digits):
    for number, (image, label) in enumerate(zip(*(part[:40] for part in digits), strict=True)):
        (folder := Path("d") / str(label % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.reshape(8, 8).astype(np.uint8)).save(folder / f"{number}.png")
    assert "is an input" in cli("compare", "d", "--plot", folder / "39.png")[0]
