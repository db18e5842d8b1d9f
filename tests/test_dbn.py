import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import layerwise as lw
from layerwise.boltzmann.belief import WakeSleep
from layerwise.boltzmann.contrastive import Chains, Contrastive
from layerwise.data.source import Batch


def bits(count):
    return torch.tensor(list(itertools.product([0.0, 1], repeat=count)))


@pytest.fixture(scope="module")
def coins():
    """Three coins, each copied twice with noise; the label is the first."""
    random = np.random.default_rng(0)
    causes = random.integers(2, size=(1500, 3))
    X = (causes.repeat(2, axis=1) ^ (random.random((1500, 6)) < 0.03)) * 1.0
    return X, np.array(["tails", "heads"])[causes[:, 0]]


@pytest.fixture(scope="module")
def small(coins):
    layers = [lw.RBM(n, learning_rate=0.1) for n in (5, 4, 6)]
    return lw.DBN(layers, epochs=50, wake_sleep_epochs=15, random_state=0).fit(*coins)


@torch.no_grad()
def enumerate_joint(model):
    """`log p(v, h1, h2, label)` and `log q(h1, h2 | v)`, from the weights alone."""
    first, second, top = model.network_
    v, h1, h2, h3, y = bits(6), bits(5), bits(4), bits(6), torch.eye(2)

    def log_bernoulli(outcomes, given, weight, bias):
        p = (given @ weight + bias).sigmoid()
        return outcomes @ p.log().T + (1 - outcomes) @ (1 - p).log().T

    below = torch.cat([h2.repeat_interleave(2, 0), y.repeat(16, 1)], dim=1)
    W, a, b = top.machine.weight, top.machine.visible_bias, top.machine.hidden_bias
    prior = (below @ W.T @ h3.T + (below @ a)[:, None] + h3 @ b).logsumexp(1).log_softmax(0)
    log_p = (
        log_bernoulli(v, h1, first.down, first.down_bias)[:, :, None, None]
        + log_bernoulli(h1, h2, second.down, second.down_bias)[:, :, None]
        + prior.view(16, 2)
    )
    log_q = (
        log_bernoulli(h1, v, first.up.T, first.up_bias).T[:, :, None]
        + log_bernoulli(h2, h1, second.up.T, second.up_bias).T
    )
    return log_p, log_q


def test_the_bound_is_the_enumerated_one_and_lies_below_the_likelihood(small):
    log_p, log_q = enumerate_joint(small)
    exact = log_p.flatten(1).logsumexp(1)
    bound = (log_q.exp() * (log_p.logsumexp(3) - log_q)).sum((1, 2))
    scores = small.score_samples(bits(6), draws=1500)
    np.testing.assert_allclose(scores, bound, atol=0.25)
    assert (bound < exact).all()
    assert (exact.exp().numpy() @ scores) < exact.exp() @ exact


@pytest.mark.parametrize("label", [None, "heads"])
def test_samples_follow_the_models_distribution(small, label):
    log_p = enumerate_joint(small)[0].logsumexp((1, 2))
    expected = (log_p.logsumexp(1) if label is None else log_p[:, 0]).softmax(0)
    drawn = small.sample(20_000, label=label, steps=150) @ 2 ** np.arange(5, -1, -1)
    seen = np.bincount(drawn.astype(int), minlength=64) / len(drawn)
    np.testing.assert_allclose(seen, expected, atol=0.015)


def test_prediction_is_by_the_tops_free_energy(small, coins):
    X, y = coins
    codes = torch.tensor(small.transform(X, layer=1))
    machine = small.network_[-1].machine
    energies = [
        machine.free_energy(torch.cat([codes, e.expand(len(X), 2)], 1)) for e in torch.eye(2)
    ]
    expected = (-torch.stack(energies, 1)).softmax(1).detach()
    np.testing.assert_allclose(small.predict_proba(X), expected, atol=1e-4)
    assert small.score(X, y) == np.mean(small.predict(X) == y) > 0.93


def test_waking_changes_the_downward_weights_and_sleeping_the_upward(small):
    *lower, top = small.network_
    top_rule = Contrastive(top.machine, Chains(torch.zeros(2, 6)))
    rule = WakeSleep(lower, top, top_rule, torch.zeros(1))

    def changed_by(cost):
        names, weights = zip(*small.network_.named_parameters(), strict=True)
        gradients = torch.autograd.grad(cost, weights, allow_unused=True)
        return {name for name, g in zip(names, gradients, strict=True) if g is not None}

    assert changed_by(rule.wake(Batch(bits(6)))[0]) == {
        f"{i}.{name}" for i in (0, 1) for name in ("down", "down_bias")
    }
    assert changed_by(rule.sleep(bits(4))) == {
        f"{i}.{name}" for i in (0, 1) for name in ("up", "up_bias")
    }


def test_wake_sleep_unties_the_weights_and_raises_the_bound(digits):
    X = digits[0].reshape(-1, 64) > 7
    stacked, tuned = (
        lw.DBN([24, 16, 12], epochs=30, wake_sleep_epochs=n, random_state=0).fit(X[:1500])
        for n in (0, 50)
    )
    assert torch.equal(stacked.network_[0].up, stacked.network_[0].down)
    assert "wake-sleep" not in set(stacked.history_.stage)
    assert not torch.equal(tuned.network_[0].up, tuned.network_[0].down)
    assert tuned.score(X[1500:]) > stacked.score(X[1500:]) + 0.25
    assert np.mean((tuned.inverse_transform(tuned.transform(X)) > 0.5) == X) > 0.85


def test_a_single_layer_has_the_exact_likelihood_in_the_datas_units():
    X = np.random.default_rng(0).normal(600, 20, (400, 1))
    model, grid = lw.DBN([4], epochs=20).fit(X, X[:, 0] > 600), np.linspace(300, 900, 3001)
    assert np.trapezoid(np.exp(model.score_samples(grid[:, None])), grid) == pytest.approx(1, 1e-3)


def test_a_few_labels_among_many_rows_are_learned(digits):
    X, y = digits
    few = np.where(np.arange(len(y)) < 200, y, None)
    model = lw.DBN([100, 200], epochs=60, wake_sleep_epochs=5, random_state=0).fit(X / 16, few)
    assert model.score(X[200:] / 16, y[200:]) > 0.8


def test_what_cannot_be_done_is_named(small, coins):
    with pytest.raises(lw.InputError, match="no class 'edge'; there are 'heads', 'tails'"):
        small.sample(label="edge")
    with pytest.raises(lw.InputError, match="RBMs with binary hidden units"):
        lw.DBN([lw.RBM(4), lw.Dense(4)]).fit(coins[0])
    unlabelled = lw.DBN([4, 4], epochs=1, wake_sleep_epochs=1).fit(coins[0])
    assert not hasattr(unlabelled, "predict")
    with pytest.raises(lw.InputError, match="without labels"):
        unlabelled.sample(label="heads")


def test_a_saved_net_scores_and_draws_the_same(small, coins, tmp_path):
    small.save(tmp_path / "m")
    first, second = lw.load(tmp_path / "m"), lw.load(tmp_path / "m")
    np.testing.assert_array_equal(first.score_samples(coins[0]), small.score_samples(coins[0]))
    np.testing.assert_array_equal(first.sample(20, steps=5), second.sample(20, steps=5))


def test_a_table_is_drawn_in_its_own_columns(cli, customers):
    customers.loc[::7, "spend"] = np.nan
    customers.to_csv("in.csv", index=False)
    assert cli("train", "in.csv", "--target", "churn", "--task", "generate", "--seed", 0)[0] == 0
    assert cli("sample", "model.safetensors", "-n", 400, "--out", "new.csv", "--seed", 0)[0] == 0
    new = pd.read_csv("new.csv")
    assert list(new) == list(customers)[1:]
    assert new.visits.dtype == int
    assert new.visits.between(0, 8).all()
    assert (new.spend == new.spend.round(2)).all()
    assert new.joined.str.fullmatch(r"202\d-\d\d-\d\d").all()
    assert set(new.plan) == set(customers.plan)
    assert new.spend[new.churn == "no"].mean() > new.spend[new.churn == "yes"].mean() + 200
    assert cli("predict", "model.safetensors", "in.csv")[1].startswith("customer_id,prediction")
    assert "must end in .csv" in cli("sample", "model.safetensors", "--out", "new.png")[0]


def test_images_are_drawn_as_a_grid_with_a_column_a_class(cli):
    X = np.zeros((200, 8, 8), np.uint8)
    X[::2] = 255
    np.savez("in.npz", X=X, y=np.arange(200) % 2)
    assert (
        cli("train", "in.npz", "--task", "generate", "--layers", "rbm:8,rbm:8", "--seed", 0)[0] == 0
    )
    assert cli("sample", "model.safetensors", "-n", 4, "--steps", 50, "--seed", 0)[0] == 0
    left, right = np.hsplit(np.asarray(Image.open("samples.png")), 2)
    assert left.mean() > 200 > 55 > right.mean()
