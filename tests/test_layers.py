import numpy as np
import pytest
import torch
from scipy.signal import correlate

import layerwise as lw
from layerwise.data.source import Batch
from layerwise.data.spec import Block, Spec
from layerwise.layers.base import build
from layerwise.layers.bins import Bins
from layerwise.layers.denoising import Corruption, Denoising
from layerwise.layers.lenet import CONNECTIONS, PartialConv, Subsampling
from layerwise.layers.mlp_ensemble import MLPEnsemble
from layerwise.ops.visible import Visible
from layerwise.stacking import presets

MIXED = Spec((6,), (Block("real", 2), Block("binary", 1), Block("categorical", 3)))


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def plain_conv(**settings):
    return lw.Conv(1, 3, padding="valid", activation="linear", batch_norm=False, **settings)


def test_convolution_of_the_worked_example():
    image = [[3, 5, 2, 6, 8], [2, 4, 5, 9, 6], [5, 7, 8, 4, 1], [3, 6, 2, 7, 3], [3, 7, 5, 6, 8]]
    module, output = plain_conv().build(Spec.of(1, 5, 5))
    module[0].weight.data[0, 0] = torch.tensor([[-3.0, 2, 1], [2, -5, 3], [4, 5, -2]])
    module[0].bias.data.zero_()
    assert output.shape == (1, 3, 3)
    assert module(torch.tensor([[image]], dtype=torch.float32))[0, 0, 0, 1] == 65


@pytest.mark.parametrize("space", [(9,), (6, 7), (4, 5, 6)])
def test_convolution_matches_scipy(space):
    module, output = plain_conv().build(Spec.of(2, *space))
    values = torch.randn(1, 2, *space)
    expected = correlate(values[0], module[0].weight[0].detach(), "valid") + module[0].bias.item()
    assert output.shape == expected.shape
    np.testing.assert_allclose(module(values)[0].detach(), expected, atol=1e-5)


@pytest.mark.parametrize("space", [(5,), (4, 5), (3, 4, 5)])
@pytest.mark.parametrize(("mode", "reduce"), [("max", np.max), ("average", np.mean)])
def test_pooling_reduces_every_block_including_those_at_the_edge(space, mode, reduce):
    module, output = lw.Pool(2, mode).build(Spec.of(1, *space))
    values = torch.randn(1, 1, *space)
    pooled = module(values)[0]
    assert pooled.shape == output.shape
    for index in np.ndindex(output.space):
        block = values[0, 0].numpy()[tuple(slice(2 * i, 2 * i + 2) for i in index)]
        assert pooled[0][index] == pytest.approx(reduce(block), abs=1e-6)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        *((lw.Dense(3, name), (4,)) for name in ("relu", "sigmoid", "tanh", "scaled_tanh")),
        (lw.Dense(3, batch_norm=True), (2, 3)),
        *((lw.Conv(2, stride=2), (2, *space)) for space in ((5,), (4, 4), (3, 3, 3))),
        (lw.Competitive(2, 3), (1, 4, 4)),
        (Subsampling(), (2, 4, 4)),
        (PartialConv(), (6, 5, 5)),
        (MLPEnsemble(3, 2, 2, 0.0), (4,)),
    ],
    ids=repr,
)
def test_gradients_match_finite_differences(layer, shape):
    module, output = layer.build(Spec.of(*shape))
    module, values = (
        module.double(),
        torch.randn(3, *shape, dtype=torch.float64, requires_grad=True),
    )
    names, weights = zip(*module.named_parameters(), strict=True)

    def function(values, *weights):
        return torch.func.functional_call(module, dict(zip(names, weights, strict=True)), values)

    assert module(values).shape[1:] == output.shape
    assert torch.autograd.gradcheck(function, (values, *weights), fast_mode=True)


def test_lenet5_has_the_papers_parameters_and_connections():
    spec = Spec.of(1, 28, 28)
    modules, _ = build(presets.lenet5(presets.Size(spec)), spec)
    counts = [sum(p.numel() for p in module.parameters()) for module in modules]
    assert counts == [156, 12, 1516, 32, 48_120, 10_164]
    assert sum(counts) == 60_000
    maps = torch.randn(1, 6, 5, 5)
    reach = torch.autograd.functional.jacobian(modules[2], maps).abs().view(16, 6, -1).sum(2)
    assert [set(row.nonzero()[:, 0].tolist()) for row in reach] == list(map(set, CONNECTIONS))
    assert len(set(map(frozenset, CONNECTIONS))) == 16


def test_a_convolution_on_a_table_names_the_cause():
    with pytest.raises(lw.InputError, match=r"Conv\(8\) needs input with a layout in space"):
        lw.Conv(8).build(Spec.of(10))
    with pytest.raises(lw.InputError, match="only 2x2"):
        plain_conv().build(Spec.of(1, 2, 2))


def test_competitive_cells_each_take_one_planted_cluster():
    random = np.random.default_rng(0)
    cluster = random.integers(4, size=800)
    X = (
        4 * np.eye(4, 12)[cluster]
        + random.normal(0, 0.05, (800, 1))
        + random.normal(0, 0.01, (800, 12))
    )
    winner = lw.Competitive(16, random_state=0).fit(X).transform(X).argmax(1)
    purity = sum(np.bincount(cluster[winner == cell]).max() for cell in np.unique(winner)) / len(X)
    assert purity > 0.9


def test_competition_fits_the_patches_better_each_round(digits):
    losses = lw.Competitive(16, 3, random_state=0).fit(digits[0]).history_.loss
    assert losses.is_monotonic_decreasing
    assert losses.iloc[-1] < 0.8 * losses.iloc[0]


def test_reconstruction_loss_fits_each_column_and_ignores_blanks():
    outputs, values = torch.randn(2, 6), torch.tensor([[0.5, -1, 1, 0, 1, 0]] * 2)
    blanks = torch.tensor([[False] * 6, [True, False, False, True, True, True]])
    squares = (outputs - values)[:, :2] ** 2 / 2
    binary, category = -outputs[:, 2].sigmoid().log(), -outputs[:, 3:].softmax(1)[:, 1].log()
    expected = torch.stack([squares[0].sum() + binary[0] + category[0], squares[1, 1] + binary[1]])
    torch.testing.assert_close(Visible(MIXED).loss(outputs, Batch(values, blanks)), expected)


def test_autoencoder_gradient_matches_finite_differences():
    codec = lw.Autoencoder(3, activation="tanh").build(MIXED)[0]
    objective = Denoising(codec, Corruption("mask", 0.0, MIXED), None)
    batch = Batch(torch.tensor([[0.5, -1, 1, 0, 1, 0], [2, 0, 0, 1, 0, 0]]))
    objective(batch, None).backward()
    weight = codec.encoder.weight
    with torch.no_grad():
        weight[1, 0] += 0.01
        above = objective(batch, None)
        weight[1, 0] -= 0.02
        slope = (above - objective(batch, None)) / 0.02
    assert weight.grad[1, 0].item() == pytest.approx(slope.item(), abs=1e-3)


def test_autoencoder_rebuilds_rows_in_their_own_units():
    random = np.random.default_rng(0)
    X = random.normal(size=(600, 2)) @ random.normal(size=(2, 10)) * 1000 + 5000
    model = lw.Autoencoder(32, noise=0.1, random_state=0).fit(X)
    assert np.mean((model.inverse_transform(model.transform(X)) - X) ** 2) < 0.05 * X.var(0).mean()


def test_bins_rise_in_order_and_straighten_a_skewed_column():
    X = np.sort(np.random.default_rng(0).lognormal(size=(3000, 1)), axis=0)
    features = Bins(16, random_state=0).fit(X).transform(X)
    assert features.shape == (3000, 18)
    assert (np.diff(features, axis=0) >= -1e-5).all()
    assert np.corrcoef(features[:, -1], np.log(X[:, 0]))[0, 1] > 0.98
