import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import integrate, sparse

import layerwise as lw
from layerwise.boltzmann import likelihood
from layerwise.boltzmann.contrastive import Chains, Contrastive
from layerwise.boltzmann.hidden import HIDDEN_UNITS
from layerwise.boltzmann.machine import Machine
from layerwise.data.source import Batch
from layerwise.data.spec import Block, Spec

BINARY = Spec.of(4, unit="binary")
MIXED = Spec((5,), (Block("real", 1), Block("binary", 1), Block("categorical", 3)))
GRID = torch.linspace(-12, 12, 481)
CASES = [(BINARY, "binary"), (BINARY, "relu"), (MIXED, "binary"), (MIXED, "relu")]


def random_machine(spec, hidden):
    torch.manual_seed(0)
    machine = Machine(spec, 3, HIDDEN_UNITS[hidden]).eval()
    for parameter in machine.parameters():
        parameter.data.normal_(0, 0.3 if hidden == "relu" else 0.8)
    return machine


def all_states(spec):
    """Every visible state, with the Gaussian unit on a fine grid; and the volume of each."""
    if spec is BINARY:
        return torch.tensor(list(itertools.product([0.0, 1], repeat=4))), 1.0
    return torch.tensor([[x, b, *c] for x in GRID for b in (0, 1) for c in torch.eye(3)]), 0.05


def true_log_partition(machine, spec):
    states, volume = all_states(spec)
    return (-machine.free_energy(states)).logsumexp(0) + np.log(volume)


def probabilities(machine, spec):
    return (-machine.free_energy(all_states(spec)[0])).softmax(0).detach()


def test_free_energy_sums_the_written_energy_over_hidden_states():
    machine, v = random_machine(MIXED, "binary"), torch.tensor([0.7, 1, 0, 1, 0])
    W, a, b, variance = (
        machine.weight,
        machine.visible_bias,
        machine.hidden_bias,
        machine.log_variance[0].exp(),
    )
    u = torch.cat([v[:1] / variance, v[1:]])
    energies = [
        (v[0] - a[0]) ** 2 / (2 * variance) - a[1:] @ v[1:] - b @ h - h @ W @ u
        for h in torch.tensor(list(itertools.product([0.0, 1], repeat=3)))
    ]
    torch.testing.assert_close(
        machine.free_energy(v[None])[0], -(-torch.stack(energies)).logsumexp(0)
    )


@pytest.mark.parametrize("x", [-6.0, -0.5, 2.0, 20.0])
def test_rectified_units_match_their_integrals(x):
    unit, inputs = HIDDEN_UNITS["relu"], torch.full((40_000,), x)
    mass, first = (
        integrate.quad(lambda h, n=n: h**n * np.exp(x * h - h * h / 2), 0, 40)[0] for n in (0, 1)
    )
    torch.manual_seed(0)
    assert unit.log_partition(inputs)[0].item() == pytest.approx(np.log(mass), abs=1e-3)
    assert unit.mean(inputs)[0].item() == pytest.approx(first / mass, rel=1e-3)
    assert unit.sample(inputs).mean().item() == pytest.approx(first / mass, rel=0.02)


@pytest.mark.parametrize(("spec", "hidden"), CASES)
def test_the_partition_function_by_each_method(spec, hidden):
    machine = random_machine(spec, hidden)
    truth = true_log_partition(machine, spec).item()
    if (exact := likelihood.enumerated(machine)) is not None:
        assert exact == pytest.approx((truth, 0), abs=1e-4)
    value, error = likelihood.annealed(machine, 400, 100)
    states = machine.cooled(machine.noise(400), 100).detach()
    assert abs(value - truth) < 4 * error < 0.1
    assert likelihood.reverse_annealed(machine, states, 100).mean().item() == pytest.approx(
        truth, abs=0.06
    )


@pytest.mark.parametrize(("spec", "hidden"), CASES)
def test_the_mean_field_bound_is_a_little_below_the_partition_function(spec, hidden):
    machine = random_machine(spec, hidden)
    assert 0 < true_log_partition(machine, spec) - likelihood.least_log_partition(machine) < 0.7


def test_a_far_mode_that_annealing_misses_still_counts():
    X = np.random.default_rng(0).random((200, 60)) < 0.02
    model = lw.RBM(30, epochs=1, random_state=0).fit(X)
    machine = model.network_[0]
    machine.weight.data[0], machine.hidden_bias.data[0] = 20, -700
    all_on = np.ones((1, 60), bool)
    with pytest.warns(lw.LayerwiseWarning, match="missed a mode"):
        value, error = model.log_partition(steps=100)
    assert value == pytest.approx(-model.free_energy(all_on)[0], abs=1)
    assert error == np.inf
    assert model.score_samples(X[:5], reverse=True, steps=100).max() < -200


def test_units_that_are_never_on_do_not_grow_weights(digits):
    X = np.pad(digits[0].reshape(-1, 8, 8) > 8, ((0, 0), (4, 4), (4, 4))).reshape(-1, 256)
    weights = lw.RBM(32, epochs=60, random_state=0).fit(X).components_
    assert abs(weights[:, ~X.any(0)]).max() < 0.15


@pytest.mark.parametrize(("spec", "hidden"), CASES)
def test_the_gradient_by_hand_is_that_of_the_exact_likelihood(spec, hidden):
    machine, (states, _) = random_machine(spec, hidden), all_states(spec)
    data = states[len(states) // 2 :][[0, 3, 4]]
    loss = machine.free_energy(data).mean() + true_log_partition(machine, spec)
    parameters = [
        p for name, p in machine.named_parameters() if machine.has_real or name != "log_variance"
    ]
    expected = torch.autograd.grad(loss, parameters)
    rule = Contrastive(machine, Chains(data))
    with torch.no_grad():
        both = torch.cat([data, states])
        rule.set_gradients(
            both,
            machine(both),
            torch.cat([torch.full((3,), 1 / 3), -probabilities(machine, spec)]),
            3,
        )
    torch.testing.assert_close([p.grad for p in parameters], list(expected), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("spec", "hidden"), CASES)
def test_the_sampler_reaches_the_models_distribution(spec, hidden):
    machine, (states, _) = random_machine(spec, hidden), all_states(spec)
    with torch.no_grad():
        drawn = machine.gibbs(states[len(states) // 2].repeat(40_000, 1), 20)
    expected = states.T @ (probabilities(machine, spec)[:, None] * states)
    torch.testing.assert_close(drawn.T @ drawn / len(drawn), expected, atol=0.015, rtol=0.03)


def test_plain_cd1_is_the_textbook_rule():
    machine, v0 = random_machine(BINARY, "binary"), all_states(BINARY)[0][5:11]
    rule = Contrastive(machine, Chains(v0))
    torch.manual_seed(1)
    rule(Batch(v0), None)
    torch.manual_seed(1)
    with torch.no_grad():
        v1 = machine.gibbs(v0)
        h0, h1 = ((v @ machine.weight.T + machine.hidden_bias).sigmoid() for v in (v0, v1))
    torch.testing.assert_close(-machine.weight.grad, (h0.T @ v0 - h1.T @ v1) / 6)
    torch.testing.assert_close(-machine.visible_bias.grad, (v0 - v1).mean(0))
    torch.testing.assert_close(-machine.hidden_bias.grad, (h0 - h1).mean(0))


def test_a_centred_step_changes_nothing_at_the_centre():
    machine, data = random_machine(BINARY, "binary"), all_states(BINARY)[0][3:9]
    rule = Contrastive(machine, Chains(data, method="pcd", centered=True))

    def at_centre():
        return machine.hidden_input(rule.visible_centre[None]), machine.visible_input(
            rule.hidden_centre[None]
        )

    rule(Batch(data), None)
    before = at_centre()
    machine.weight.data += torch.randn(3, 4)
    rule.after_step(1.0)
    torch.testing.assert_close(at_centre(), before)


@pytest.fixture(scope="module")
def bars():
    """Three coins, each copied four times with noise. Independent bits would score -8.3."""
    random = np.random.default_rng(0)
    return (
        random.integers(2, size=(2000, 3)).repeat(4, axis=1) ^ (random.random((2000, 12)) < 0.03)
    ) * 1.0


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"method": "cd", "k": 5},
        {"method": "cd", "centered": False, "optimizer": "sgd", "learning_rate": 1.0},
        {"hidden": "relu"},
    ],
)
def test_learning_approaches_the_datas_entropy(bars, settings):
    model = lw.RBM(10, epochs=100, random_state=0, **settings).fit(bars)
    assert -4.3 < model.score_samples(bars).mean() < -3.6
    states = np.array(list(itertools.product([0, 1], repeat=12)))
    assert np.exp(model.score_samples(states)).sum() == pytest.approx(1)


def test_sampling_and_the_attributes_agree_with_the_energy(bars):
    model = lw.RBM(10, epochs=100, random_state=0).fit(sparse.csr_array(bars))
    inputs = bars @ model.components_.T + model.intercept_hidden_
    np.testing.assert_allclose(model.transform(bars), 1 / (1 + np.exp(-inputs)), atol=1e-5)
    np.testing.assert_allclose(
        model.free_energy(bars),
        -bars @ model.intercept_visible_ - np.logaddexp(0, inputs).sum(1),
        atol=1e-4,
    )
    assert (model.sample(300, steps=100).reshape(-1, 4).std(1) == 0).mean() > 0.8
    assert (model.gibbs(bars) != model.gibbs(bars)).any()
    assert model.score_samples(bars[:200], reverse=True, steps=300).mean() == pytest.approx(
        model.score_samples(bars[:200]).mean(), abs=0.3
    )


def test_the_likelihood_is_a_density_in_the_datas_own_units():
    X = np.random.default_rng(0).normal(600, 20, (500, 1))
    model, grid = lw.RBM(4, epochs=50, random_state=0).fit(X), np.linspace(300, 900, 6001)
    assert np.trapezoid(np.exp(model.score_samples(grid[:, None])), grid) == pytest.approx(
        1, abs=1e-3
    )


def test_units_are_chosen_by_column_and_binary_ones_refuse_numbers():
    frame = pd.DataFrame({"on": [0, 1] * 20, "weight": [0.5, 20, 600, 7] * 10})
    assert np.isnan(lw.RBM(4, epochs=1).fit(frame).variance_).tolist() == [True, False]
    with pytest.raises(lw.InputError, match="column weight"):
        lw.RBM(visible="binary").fit(frame)


def test_blanks_are_learned_around_and_filled_from_their_row():
    random = np.random.default_rng(0)
    kind = random.integers(3, size=900)
    truth = pd.DataFrame({
        "kind": np.array(["a", "b", "c"])[kind],
        "size": 1000 * kind + random.normal(0, 100, 900),
        "mass": -kind + random.normal(0, 0.1, 900),
    })  # fmt: skip
    blank = np.eye(5, 3, dtype=bool)[random.integers(5, size=900)]
    filled = lw.RBM(16, random_state=0).fit(truth.mask(blank)).impute(truth.mask(blank))
    pd.testing.assert_frame_equal(filled.mask(blank), truth.mask(blank))
    assert (filled.kind == truth.kind)[blank[:, 0]].mean() > 0.95
    assert (filled["size"] - truth["size"])[blank[:, 1]].std() < 250


def test_a_sparsity_target_is_approached(digits):
    X = digits[0].reshape(-1, 64) / 16
    activity = [
        lw.RBM(32, sparsity=s, epochs=40, random_state=0).fit_transform(X).mean()
        for s in (None, 0.05)
    ]
    assert activity[1] < 0.12 < activity[0]


@pytest.mark.parametrize("scale", [1, 600])
@pytest.mark.parametrize("layer", [lw.RBM, lw.Autoencoder])
def test_partial_fit_learns_from_chunks_of_any_size(bars, layer, scale):
    X = scale * bars + (scale > 1) * np.random.default_rng(0).normal(0, 30, bars.shape)
    model = layer(16, batch_size=16, random_state=0)
    for chunk in [*X[:3, None], *[np.tile(X, (3, 1))] * 4, X[:1]]:
        assert model.partial_fit(chunk) is model
    assert np.mean((model.inverse_transform(model.transform(X)) - X) ** 2) < 0.2 * X.var()


@pytest.mark.parametrize("hidden", ["binary", "relu"])
def test_pretrained_machines_fine_tune_on_a_wide_table(hidden):
    random = np.random.default_rng(0)
    causes = random.normal(size=(400, 3))
    X = (causes @ random.normal(size=(3, 180)) + random.normal(size=(400, 180))) * np.logspace(
        -2, 3, 180
    )
    model = lw.Classifier([lw.RBM(64, hidden=hidden), lw.RBM(32)], random_state=0).fit(
        X, causes[:, 0] > 0
    )
    assert model.estimate_.score > 0.85


def test_measurements_scaled_into_the_unit_range_are_not_taken_for_coins():
    size = np.random.default_rng(0).uniform(size=(400, 1))
    X = np.hstack([size, 1 - size, size]) * 0.5 + 0.25
    assert not np.isnan(lw.RBM(4, epochs=1).fit(X).variance_).any()
    assert np.isnan(lw.RBM(4, visible="binary", epochs=1).fit(X).variance_).all()


def test_a_blank_is_filled_alike_alone_and_among_others_and_the_result_has_a_likelihood(customers):
    table = customers.assign(
        visits=customers.visits.astype("Int64"), shop=np.arange(160) ** 2 // 600
    )
    table = table.assign(shop="s" + table.shop.astype(str))
    table.loc[::3, ["spend", "visits", "plan"]] = None
    model = lw.RBM(8, epochs=20, random_state=0).fit(table)
    filled = model.impute(table)
    pd.testing.assert_frame_equal(model.impute(table[9:10]), filled[9:10], rtol=1e-4)
    assert filled.visits.dtype == "Int64"
    assert np.isfinite(model.score_samples(filled)).all()
    with pytest.raises(lw.InputError, match="Column spend, visits, plan has blanks"):
        model.score_samples(table)


def test_a_stream_can_be_pickled_and_warns_of_a_late_category():
    chunk = pd.DataFrame({"kind": ["a", "b"] * 100, "size": np.arange(200) % 7})
    model = pickle.loads(pickle.dumps(lw.RBM(4).partial_fit(chunk)))
    with pytest.warns(lw.LayerwiseWarning, match="Column kind has values that the first rows"):
        model.partial_fit(chunk.assign(kind="c"))


def test_binary_units_refuse_to_score_unscaled_rows(bars):
    with pytest.raises(lw.InputError, match=r"values outside \[0, 1\]"):
        lw.RBM(4, epochs=1).fit(bars).score_samples(bars * 255)
