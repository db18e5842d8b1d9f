import copy

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.linalg import subspace_angles
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score

import layerwise as lw
from layerwise.data.source import Batch
from layerwise.data.spec import Block, Spec
from layerwise.layers.denoising import Corruption
from layerwise.ops.visible import Visible

MIXED = Spec((5,), (Block("real", 1, "x"), Block("binary", 1), Block("categorical", 3, "c")))


def squared_error(model, X):
    return np.mean((model.inverse_transform(model.transform(X)) - X) ** 2)


@pytest.mark.parametrize("tied", [False, True])
def test_a_linear_autoencoder_finds_the_principal_subspace(tied):
    random = np.random.default_rng(0)
    X = random.normal(size=(600, 2)) @ random.normal(size=(2, 8)) + random.normal(0, 0.4, (600, 8))
    X = (X - X.mean(0)) / X.std(0)
    model = lw.Autoencoder(2, noise=0, activation="linear", tied=tied, random_state=0).fit(X)
    spanned = model.inverse_transform(np.eye(2)) - model.inverse_transform(np.zeros((1, 2)))
    assert subspace_angles(spanned.T, PCA(2).fit(X).components_.T).max() < 0.03
    assert sum(weight.ndim == 2 for weight in model.network_.parameters()) == 2 - tied


def test_three_units_rebuild_five_columns_of_rank_three():
    random = np.random.default_rng(0)
    X = random.normal(size=(500, 3)) @ random.normal(size=(3, 5)) * 100
    model = lw.Autoencoder(3, noise=0, activation="linear", random_state=0).fit(X)
    assert squared_error(model, X) < 1e-3 * X.var()


def test_the_error_fits_each_columns_type_and_skips_blanks():
    values, means = torch.tensor([[1.0, 0.25, 0, 1, 0]]), torch.tensor([[3.0, 0.5, 0.2, 0.5, 0.3]])
    parts = [2.0, 0.25 * np.log(0.5) + 0.75 * np.log(1.5), -np.log(0.5)]
    assert Visible(MIXED).error(means, Batch(values)).item() == pytest.approx(sum(parts))
    blanks = torch.tensor([[True, False, False, False, False]])
    assert Visible(MIXED).error(means, Batch(values, blanks)).item() == pytest.approx(
        sum(parts[1:])
    )


def test_each_corruption_changes_its_share():
    torch.manual_seed(0)
    rows = torch.cat(
        [torch.randn(4000, 1), torch.ones(4000, 1), torch.eye(3).repeat(1334, 1)[:4000]], 1
    )
    swapped = Corruption("auto", 0.3, MIXED)(rows)
    assert (swapped[:, 0] != rows[:, 0]).float().mean() == pytest.approx(0.3, abs=0.03)
    assert torch.isin(swapped[:, 0], rows[:, 0]).all()
    assert (swapped[:, 2:].sum(1) == 1).all()
    masked = Corruption("mask", 0.3, MIXED)(rows)
    assert (masked[:, 1] == 0).float().mean() == pytest.approx(0.3, abs=0.03)
    assert (Corruption("gaussian", 1.5, MIXED)(rows) - rows).std() == pytest.approx(1.5, abs=0.05)


def test_codes_can_be_made_sparse_in_two_ways(digits):
    X = digits[0] / 16
    top = lw.Autoencoder(40, top_k=5, epochs=15, random_state=0).fit(X)
    assert (top.transform(X) != 0).sum(1).max() == 5
    assert squared_error(top, X) < 0.25 * X.var()
    quiet = lw.Autoencoder(40, sparsity=0.05, activation="sigmoid", epochs=30, random_state=0)
    assert quiet.fit_transform(X).mean() == pytest.approx(0.05, abs=0.025)


def test_the_error_in_the_history_is_the_one_measured_afterwards(customers):
    customers.loc[::5, "spend"] = np.nan
    for model in (lw.Autoencoder(3, random_state=0), lw.Stack([lw.RBM(8)], epochs=5, unroll=True)):
        last = model.fit(customers[:128]).history_.loss.iloc[-1]
        assert last == pytest.approx(-model.score_samples(customers[:128]).mean(), rel=0.02)


def test_a_row_that_breaks_the_pattern_scores_low():
    random = np.random.default_rng(0)
    size = random.normal(size=800)
    frame = pd.DataFrame({"a": size, "b": 50 * size + random.normal(0, 5, 800)})
    frame["kind"] = np.where(size > 0, "large", "small")
    odd = frame[:100].assign(b=-frame.b[:100])
    scores = lw.Autoencoder(random_state=0).fit(frame).score_samples(pd.concat([frame, odd]))
    assert roc_auc_score(np.arange(900) < 800, scores) > 0.9


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("space", [(13,), (7, 6), (5, 4, 6)])
def test_a_convolutional_decoder_paints_where_its_encoder_looked(space, stride):
    torch.manual_seed(0)
    codec, output = lw.ConvAutoencoder(8, stride=stride).build(Spec.of(2, *space))
    values, codes = torch.randn(1, 2, *space, requires_grad=True), torch.zeros(1, *output.shape)
    place = (0, slice(None), *[1 if side > 1 else 0 for side in output.space])
    codes[place] = 1
    painted = codec.outputs(codes).abs().sum((0, 1)) > 0
    codec.eval()(values)[place].sum().backward()
    looked = values.grad.abs().sum((0, 1)) > 0
    assert looked.any()
    assert not (looked & ~painted).any()
    assert not painted.all() or space == (5, 4, 6) or stride == 2


@pytest.fixture(scope="module")
def stack(digits):
    layers = [lw.ConvAutoencoder(8), lw.RBM(40), lw.SparseCoding(30), lw.Autoencoder(12)]
    return lw.Stack(layers, epochs=3, random_state=0).fit(digits[0])


def test_unrolling_a_mixed_stack_rebuilds_better(stack, digits, tmp_path):
    X = digits[0]
    deep = lw.Stack(stack, unroll_epochs=15, random_state=0).fit(X[:1500])
    assert set(deep.history_.stage) == {"tune unrolled"}
    assert squared_error(deep, X[1500:]) < 0.7 * squared_error(stack, X[1500:])
    deep.save(tmp_path / "m")
    np.testing.assert_array_equal(lw.load(tmp_path / "m").score_samples(X), deep.score_samples(X))


def test_a_rows_code_does_not_depend_on_its_batch(stack, digits):
    for layer in range(4):
        among = stack.transform(digits[0], layer)[5:6]
        np.testing.assert_allclose(stack.transform(digits[0][5:6], layer), among, atol=1e-5)


def test_a_stack_that_cannot_be_unrolled_is_refused_before_it_trains(digits):
    with pytest.raises(lw.InputError, match=r"Competitive\(64\) cannot turn its features back"):
        lw.Stack([lw.Competitive()], unroll=True).fit(digits[0])


@pytest.mark.parametrize("wrap", [lambda s: s, lambda s: [s, lw.Dense(32)], FrozenEstimator])
def test_a_fitted_stack_is_copied_and_not_trained_again(stack, digits, wrap, tmp_path):
    X, y = digits[0][:300], digits[1][:300]
    before = copy.deepcopy(stack.network_.state_dict())
    settings = {"epochs": 1, "augment": False, "random_state": 0}
    model = clone(lw.Classifier(wrap(stack), learning_rate=1e-9, **settings)).fit(X, y)
    assert "pre-train" not in set(model.history_.stage)
    torch.testing.assert_close(model.network_[1].weight, stack.network_[1].weight)
    assert len(cross_val_score(lw.Classifier(wrap(stack), **settings), X, y, cv=2)) == 2
    torch.testing.assert_close(stack.network_.state_dict(), before, atol=0, rtol=0)
    model.save(tmp_path / "m")
    np.testing.assert_array_equal(lw.load(tmp_path / "m").predict_proba(X), model.predict_proba(X))


def test_only_the_first_layer_may_be_fitted(stack, digits):
    with pytest.raises(lw.InputError, match="Only the first"):
        lw.Classifier([lw.Dense(), stack]).fit(*digits)


def test_pre_train_once_and_fine_tune_from_the_file(cli, customers):
    customers.drop(columns="churn").to_csv("all.csv", index=False)
    customers.to_csv("labelled.csv", index=False)
    words = ["--layers", "autoencoder", "--unroll", "--epochs", 20, "--out", "base.safetensors"]
    assert cli("train", "all.csv", *words)[0] == 0
    assert cli("embed", "base.safetensors", "labelled.csv", "--error", "--out", "e.csv")[0] == 0
    errors = lw.load("base.safetensors").reconstruction_error(customers)
    np.testing.assert_allclose(pd.read_csv("e.csv").reconstruction_error, errors, rtol=1e-4)
    words = ["train", "labelled.csv", "--target", "churn", "--layers", "base.safetensors,dense:16"]
    assert cli(*words, "--seed", 0)[0] == 0
    model = lw.load("model.safetensors")
    assert "pre-train" not in set(model.history_.stage)
    assert model.score(customers, customers.churn) > 0.85
    assert "is an input" in cli(*words, "--out", "base.safetensors")[0]
    assert "rebuilds its input" in cli("embed", "model.safetensors", "all.csv", "--error")[0]


@pytest.mark.parametrize("preset", ["autoencoder", "conv-autoencoder", "sparse-coding"])
def test_the_presets_pre_train_then_classify(digits, preset):
    X, y = digits
    model = lw.Classifier(preset, epochs=8, augment=False, random_state=0).fit(X[:400], y[:400])
    assert model.history_.stage.iloc[0] == "pre-train"
    assert model.score(X[400:], y[400:]) > 0.88


def test_what_training_never_showed_is_odd(customers):
    table = customers[["spend", "plan"]].assign(fee=5.0)
    model = lw.Autoencoder(8, epochs=20, random_state=0).fit(table)
    odd = pd.DataFrame(
        {"spend": [2000, 2000, None], "plan": ["new", "plus", None], "fee": [5, 9, None]}
    )
    scores = model.score_samples(odd)
    assert scores[:2].max() < model.score_samples(table).min()
    assert np.isnan(scores[2])


def test_a_fitted_bottom_keeps_its_way_down_and_its_columns(customers):
    deep = lw.Stack([lw.Autoencoder(3)], epochs=2, unroll_epochs=20).fit(customers)
    again = lw.Stack(deep).fit(customers)
    np.testing.assert_array_equal(again.score_samples(customers), deep.score_samples(customers))
    with pytest.raises(lw.InputError, match="reads 'plan' as category"):
        lw.Stack(deep, types={"plan": "drop"}).fit(customers)


def test_a_layer_on_its_own_warns_of_collapse(digits):
    with pytest.warns(lw.LayerwiseWarning, match="collapsed"):
        lw.SparseCoding(4, alpha=1e6, epochs=1).fit(digits[0].reshape(-1, 64))
