import itertools

import numpy as np
import pytest
import torch

import layerwise as lw
from layerwise.boltzmann.convolutional import Blocks, ConvContrastive
from layerwise.data.source import Batch
from layerwise.data.spec import Spec

SPACES = [(7,), (5, 4), (3, 4, 5)]


def random_machine(spec, gaussian=False, **settings):
    torch.manual_seed(0)
    machine = lw.ConvRBM(**settings).build(spec)[0]
    machine.start_from(torch.rand(9, *spec.shape), gaussian, None)
    for parameter in machine.parameters():
        parameter.data.normal_(0, 0.6)
    return machine.requires_grad_(False)


def block_sums(maps):
    for axis in range(2, maps.ndim):
        maps = torch.stack([part.sum(axis) for part in maps.split(2, axis)], axis)
    return maps


@pytest.mark.parametrize("space", SPACES)
def test_blocks_go_apart_and_together(space):
    blocks, maps = Blocks(space, 2), torch.rand(2, 3, *space)
    assert torch.equal(blocks.join(blocks.split(maps)), maps)
    torch.testing.assert_close(
        blocks.split(maps).exp().sum(0).movedim(-1, 1), block_sums(maps.exp())
    )


@pytest.mark.parametrize("space", SPACES)
def test_at_most_one_detector_of_a_block_is_on_with_the_right_odds(space):
    machine = random_machine(Spec.of(2, *space), n_components=2, kernel_size=3)
    row = torch.rand(1, 2, *space)
    odds = machine.convolution(row).exp()
    totals = 1 + block_sums(odds)
    torch.testing.assert_close(machine(row), 1 - 1 / totals)

    means = machine.detector_means(machine.detector_input(row.expand(20_000, -1, *space)))
    drawn = machine.blocks.join(machine.sample_detectors(means))
    assert set(block_sums(drawn).unique().tolist()) == {0, 1}
    for axis, side in enumerate(space, 2):
        totals = totals.repeat_interleave(2, axis).narrow(axis, 0, side)
    torch.testing.assert_close(drawn.mean(0), (odds / totals)[0], atol=0.015, rtol=0)


@pytest.mark.parametrize("gaussian", [False, True])
def test_free_energy_sums_the_written_energy_over_the_allowed_detectors(gaussian):
    machine = random_machine(Spec.of(1, 5), gaussian, n_components=2, kernel_size=3)
    v = torch.rand(1, 1, 5)
    h = torch.tensor(list(itertools.product([0.0, 1], repeat=10))).view(-1, 2, 5)
    h = h[block_sums(h).amax((1, 2)) <= 1]
    a = machine.visible_bias
    below = (v - a).square() / (2 * machine.log_variance.exp()) if gaussian else -a * v
    energies = below.sum() - (h * machine.convolution(v)).sum((1, 2))
    torch.testing.assert_close(machine.free_energy(v)[0], -(-energies).logsumexp(0))


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("shape", [(1, 6), (1, 2, 3), (1, 2, 1, 3)])
def test_the_sampler_reaches_the_models_distribution(shape, stride):
    machine = random_machine(Spec.of(*shape), n_components=2, kernel_size=3, stride=stride)
    states = torch.tensor(list(itertools.product([0.0, 1], repeat=6)))
    expected = (-machine.free_energy(states.view(-1, *shape))).softmax(0)
    drawn = machine.gibbs(torch.zeros(20_000, *shape), 15).flatten(1) @ 2.0 ** torch.arange(
        5, -1, -1
    )
    seen = torch.bincount(drawn.long(), minlength=64) / len(drawn)
    torch.testing.assert_close(seen, expected, atol=0.012, rtol=0)


def test_a_long_chain_gives_the_gradient_of_the_exact_likelihood_for_gaussian_units():
    machine = random_machine(Spec.of(1, 2), True, n_components=2, kernel_size=3)
    machine.requires_grad_(True)
    grid = torch.cartesian_prod(*[torch.linspace(-9, 9, 200)] * 2)[:, None]
    data = torch.tensor([[[0.2, 0.9]], [[0.5, 0.1]]])
    loss = machine.free_energy(machine.units(data)).mean() + (-machine.free_energy(grid)).logsumexp(
        0
    )
    expected = torch.autograd.grad(loss / 2, list(machine.parameters()))
    ConvContrastive(machine, 20, None)(Batch(data.repeat(20_000, 1, 1)), None).backward()
    found = [parameter.grad for parameter in machine.parameters()]
    torch.testing.assert_close(found, list(expected), atol=0.02, rtol=0)


def test_units_follow_the_data_and_activity_follows_its_target(digits):
    ink, photo = digits[0] / 16, np.random.default_rng(0).uniform(0.3, 0.7, (50, 8, 8))
    model = lw.ConvRBM(12, 3, sparsity=0.05, epochs=4, random_state=0).fit(ink)
    assert not model.network_[0].gaussian
    assert lw.ConvRBM(4, 3, epochs=1).fit(photo).network_[0].gaussian
    assert model.components_.shape == (12, 1, 3, 3)
    assert model.transform(ink).mean() / 4 == pytest.approx(0.05, abs=0.025)
    scrambled = np.random.default_rng(0).permutation(ink.reshape(-1, 64), axis=1)
    assert np.mean(model.free_energy(ink) < model.free_energy(scrambled.reshape(-1, 8, 8))) > 0.95
    assert np.mean((model.inverse_transform(model.transform(ink)) - ink) ** 2) < 0.7 * ink.var()
    with pytest.raises(lw.InputError, match=r"all in \[0, 1\]"):
        lw.ConvRBM(visible="binary").fit(ink * 600 - 5)


@pytest.mark.parametrize("preset", ["dbn", "conv-dbn"])
def test_the_presets_pre_train_then_classify_and_regress(digits, preset, tmp_path):
    X, y = digits[0][:700], digits[1][:700]
    stack = lw.Stack(preset, epochs=10, random_state=0).fit(X)
    settings = {"epochs": 20, "augment": False, "random_state": 0}
    model = lw.Classifier([stack, lw.Dense(64)], **settings).fit(X, y)
    assert model.score(digits[0][700:], digits[1][700:]) > 0.92
    model.save(tmp_path / "m")
    np.testing.assert_array_equal(lw.load(tmp_path / "m").predict_proba(X), model.predict_proba(X))
    ink = digits[0][:, :4].sum((1, 2))
    model = lw.Regressor([stack, lw.Dense(64)], **settings).fit(X, ink[:700])
    assert model.score(digits[0][700:], ink[700:]) > 0.8
