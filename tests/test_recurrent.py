import numpy as np
import pytest
import torch

import layerwise as lw
from layerwise.data.ragged import RaggedSource
from layerwise.data.spec import Spec
from layerwise.layers.base import build
from layerwise.layers.framewise import Framewise
from layerwise.layers.random_convolutions import RandomConvolutions
from layerwise.layers.summary import Summary
from layerwise.training.loop import _batches


def built(layer, channels=3, steps=20):
    torch.manual_seed(0)
    return layer.build(Spec.of(channels, steps, ragged=True))[0].eval()


def test_the_plain_rnn_is_its_equation():
    module, x = built(lw.RNN(4)), torch.randn(2, 3, 6)
    cell, h = module.cells[0], torch.zeros(2, 4)
    cell.bias_ih_l0.data.normal_()
    for step in x.unbind(2):
        b = cell.bias_ih_l0 + cell.bias_hh_l0
        h = torch.tanh(h @ cell.weight_hh_l0.T + step @ cell.weight_ih_l0.T + b)
    torch.testing.assert_close(module(x), h)


def test_a_bidirectional_layer_is_pytorchs_on_packed_rows():
    module = built(lw.LSTM(4, bidirectional=True, sequences=True))
    peer = torch.nn.LSTM(3, 4, bidirectional=True)
    for cell, suffix in zip(module.cells, ("", "_reverse"), strict=True):
        for name, weight in cell.named_parameters():
            getattr(peer, name + suffix).data = weight.data
    rows = [torch.randn(n, 3) for n in (8, 5, 1)]
    packed = peer(torch.nn.utils.rnn.pack_sequence(rows))[0]
    expected = torch.nn.utils.rnn.pad_packed_sequence(packed, True, torch.nan)[0]
    batch = RaggedSource.of([row.numpy() for row in rows]).take(torch.arange(3)).values
    torch.testing.assert_close(module(batch).mT, expected, equal_nan=True)


def test_the_gradient_to_early_steps_vanishes_in_a_plain_rnn_and_survives_behind_gates():
    def reach(layer):
        module, x = built(layer, steps=200), torch.randn(8, 3, 200, requires_grad=True)
        module(x).sum().backward()
        return x.grad[..., :10].norm() / x.grad[..., -10:].norm()

    assert reach(lw.RNN(32)) < 1e-8
    assert min(reach(lw.LSTM(32)), reach(lw.GRU(32))) > 1e-3


@pytest.mark.parametrize(
    "layers",
    [
        [lw.GRU(5, bidirectional=True, sequences=True), lw.RNN(4)],
        [lw.Conv(4, 4, stride=2), lw.Pool(3), lw.Conv(4, 5, padding="valid"), Summary()],
        [lw.Conv(4), lw.Pool(2, "average"), lw.LSTM(3, sequences=True), lw.Dense(4)],
        [Framewise(lw.RBM(4), 5, 2), lw.Pool(None, "average")],
        [RandomConvolutions(24, parts=2)],
    ],
)
def test_padding_never_changes_an_answer(layers):
    torch.manual_seed(0)
    network = build(layers, Spec.of(3, 20, ragged=True))[0].eval()
    source = RaggedSource.of([torch.randn(n, 3).numpy() for n in (1, 2, 7, 16, 33)])
    together = network(source.take(torch.arange(5)).values)
    alone = torch.cat([network(source.take(torch.tensor([i])).values) for i in range(5)])
    torch.testing.assert_close(together, alone)
    if together.requires_grad:
        together.sum().backward()
        assert all(p.grad.isfinite().all() for p in network.parameters() if p.grad is not None)


def test_batches_hold_rows_of_like_length_and_every_row():
    lengths = np.random.default_rng(0).integers(5, 200, 640)
    source = RaggedSource.of([np.zeros((n, 1), np.float32) for n in lengths])
    batches = _batches(source, torch.arange(640), 32, 0.1).numpy()
    assert sorted(batches.ravel()) == list(range(640))
    assert lengths[batches].max(1).mean() < 1.15 * lengths.mean()


@pytest.mark.parametrize("bidirectional", [False, True])
def test_predicting_the_next_step_learns_what_is_predictable(bidirectional):
    random = np.random.default_rng(0)
    waves = [np.sin(random.uniform(0, 7) + 0.9 * np.arange(n)) for n in random.integers(20, 30, 64)]
    layer = lw.LSTM(16, bidirectional=bidirectional, epochs=60, learning_rate=0.03, random_state=0)
    assert layer.fit(waves).history_.loss.iloc[-1] < 0.1
    assert layer.transform(waves).shape == (64, 16 * (1 + bidirectional))
    noise = [random.normal(size=len(wave)) for wave in waves]
    assert layer.fit(noise).history_.loss.iloc[-1] > 0.6


@pytest.mark.parametrize("preset", ["lstm", "gru"])
def test_gated_presets_carry_a_number_over_many_steps(preset):
    X = np.random.default_rng(0).normal(size=(700, 25, 2))
    X[:, :, 1] = np.arange(25) == 2
    model = lw.Regressor(preset, epochs=20, random_state=0).fit(X[:600], X[:600, 2, 0])
    assert model.score(X[600:], X[600:, 2, 0]) > 0.9
    assert "pre-train" not in set(model.history_.stage)


def test_stacked_layers_pre_train_when_most_rows_lack_a_label(tmp_path):
    random = np.random.default_rng(0)
    y = np.arange(120) % 2
    X = [np.sin(np.arange(random.integers(10, 20)) * (0.3 + kind)) for kind in y]
    layers = [lw.GRU(8, bidirectional=True, epochs=2), lw.LSTM(8, epochs=2)]
    model = lw.Classifier(layers, epochs=25, augment=False, random_state=0)
    model.fit(X[:40], y[:40], X_unlabeled=X[40:]).save(tmp_path / "m")
    assert list(model.history_.layer.unique()[:2]) == ["1 GRU(8)", "2 LSTM(8)"]
    assert lw.load(tmp_path / "m").score(X, y) == 1
    assert model.transform(X, layer=0).shape == (120, 16)


def test_a_table_is_refused_with_the_way_out(customers):
    with pytest.raises(lw.InputError, match="kind='series'"):
        lw.Classifier([lw.LSTM()]).fit(customers[["spend", "visits"]], customers.churn)
