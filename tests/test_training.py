import copy
import queue
import random
import time

import numpy as np
import pytest
import torch
from torch import nn

import layerwise as lw
from layerwise import hardware
from layerwise.data.source import TensorSource
from layerwise.data.spec import Spec
from layerwise.layers.base import build
from layerwise.learners.objectives import streamlined
from layerwise.ops import cost, products
from layerwise.ops.noise import dropout
from layerwise.training import augment, display, loop, run
from layerwise.training.objective import Objective
from layerwise.training.optimizer import Optimizer, Schedule, orthogonalised


class Mean(Objective):
    """Learns the mean of its rows, by autograd or by hand."""

    work = 1

    def __init__(self, by_hand=False):
        super().__init__()
        self.value, self.by_hand, self.seen = nn.Parameter(torch.zeros(1)), by_hand, []

    def forward(self, batch, rows):
        self.seen.append(rows.tolist())
        error = self.value - batch.values
        if not self.by_hand:
            return error.square().mean()
        self.value.grad = 2 * error.detach().mean(0)
        return error.detach().square().mean()


def fit(objective, schedule, rows=13, **settings):
    source = TensorSource(torch.linspace(2, 4, rows)[:, None])
    with run.Run(0, "cpu", **settings) as context, context.stage("learn", "mean") as stage:
        loop.train(objective, source, context.rows(rows), schedule, stage)
    return context


@pytest.mark.parametrize(("part", "gradient"), [(nn.Identity(), 6), (nn.RNN(1, 1), 1)])
def test_only_a_recurrent_network_has_its_gradient_clipped(part, gradient):
    objective = Mean()
    objective.part = part
    fit(objective, Schedule(epochs=1, batch_size=13, learning_rate=0.1, optimizer="sgd"))
    assert objective.value.item() == pytest.approx(0.1 * gradient, rel=1e-4)


@pytest.mark.parametrize("name", ["adamw", "sgd"])
def test_optimizer_matches_torch(name):
    torch.manual_seed(0)
    ours, values = nn.Linear(4, 3, bias=False), torch.randn(8, 4)
    theirs = copy.deepcopy(ours)
    reference = (
        torch.optim.SGD(theirs.parameters(), 0.1, momentum=0.9, weight_decay=0.2)
        if name == "sgd"
        else torch.optim.AdamW(theirs.parameters(), 0.1, betas=(0.9, 0.97), weight_decay=0.2)
    )
    optimizer = None
    for _ in range(5):
        for module in (ours, theirs):
            module(values).square().mean().backward()
        optimizer = optimizer or Optimizer(ours.parameters(), Schedule(1, 8, 0.1, name, 0.2))
        optimizer.step(0.1)
        reference.step()
        reference.zero_grad()
    torch.testing.assert_close(ours.weight, theirs.weight)


def test_muon_steps_along_the_gradients_singular_vectors():
    matrix = torch.randn(16, 72, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    in_that_basis = left.T @ orthogonalised(matrix).float() @ right.T
    torch.testing.assert_close(in_that_basis, torch.eye(16), atol=0.35, rtol=0)
    assert in_that_basis.fill_diagonal_(0).abs().max() < 0.05


def test_gradients_by_hand_train_as_autograd_does():
    by_hand, automatic = Mean(by_hand=True), Mean()
    for objective in (by_hand, automatic):
        fit(objective, Schedule(200, 13, 0.3))
    assert by_hand.value.item() == pytest.approx(automatic.value.item())
    assert by_hand.value.item() == pytest.approx(3, abs=0.05)


@pytest.mark.parametrize(("rows", "batch_size"), [(13, 10), (11, 10), (1, 10)])
def test_every_row_trains_each_epoch_whatever_the_last_batch(rows, batch_size):
    history = fit(objective := Mean(), Schedule(1, batch_size, 0.1), rows).history
    assert {row for batch in objective.seen for row in batch} == set(range(rows))
    assert history[["stage", "layer", "epoch"]].to_numpy().tolist() == [["learn", "mean", 1]]


def test_a_time_limit_is_kept_with_the_schedule_completed(monkeypatch):
    objective = Mean()
    monkeypatch.setattr(time, "perf_counter", lambda: 0.1 * len(objective.seen))
    rates = fit(objective, Schedule(10_000, 13, 1.0), time_limit=20).history.learning_rate
    assert len(objective.seen) == 200
    assert rates.max() > 0.95
    assert rates.iloc[-1] < 0.01


def test_divergence_is_retried_at_a_lower_rate():
    context = fit(objective := Mean(), Schedule(100, 13, 5.0, "sgd"))
    assert "diverged in epoch" in context.notes[0]
    assert objective.value.item() == pytest.approx(3, abs=0.1)
    assert context.history.epoch.tolist() == list(range(1, 101))


def test_lasting_divergence_names_the_layer_and_epoch():
    with pytest.raises(lw.DivergenceError, match=r"'learn mean' diverged in epoch \d"):
        fit(Mean(), Schedule(100, 13, 1e6, "sgd"))


def test_a_fit_leaves_global_state_alone(digits):
    def state():
        numpy_state = np.random.get_state()  # noqa: NPY002
        return (
            torch.get_rng_state().tolist(),
            numpy_state[1].tolist(),
            numpy_state[2],
            random.getstate(),
            torch.get_num_threads(),
        )

    before = state()
    lw.Classifier(epochs=1).fit(digits[0][:100], digits[1][:100], digits[0][100:300])
    lw.Stack(epochs=1).fit(digits[0][:100].reshape(100, -1))
    assert state() == before


def test_a_log_gets_a_line_when_it_has_been_quiet(monkeypatch):
    monkeypatch.setattr(display, "_QUIET_SECONDS", 0.001)
    lines = queue.Queue()
    shown = display.Display(verbose=True)
    monkeypatch.setattr(shown, "say", lines.put)
    with shown.stage("fine-tune") as show:
        show(0.25)
        with shown.running():
            assert lines.get(timeout=30).endswith(" s: fine-tune, 25%")


def test_a_fit_says_when_it_used_up_its_time(digits):
    def last_note(seconds):
        model = lw.Stack([lw.Autoencoder(4)], epochs=1, time_limit=seconds)
        return model.fit(digits[0][:50]).notes_[-1]

    assert "time limit" in last_note(1e-6)
    assert "time limit" not in last_note(1e6)


def test_progress_shows_on_a_terminal_only(capsys, monkeypatch):
    fit(Mean(), Schedule(2, 13, 0.1), verbose=True)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    fit(Mean(), Schedule(2, 13, 0.1))
    assert "learn mean" in capsys.readouterr().err


@pytest.mark.parametrize("probability", [0, 0.01, 0.5, 0.9])
def test_dropout_has_the_stated_rate_and_keeps_the_mean(probability):
    torch.manual_seed(0)
    dropped = dropout(torch.ones(333, 301), probability)
    assert (dropped == 0).float().mean().item() == pytest.approx(probability, abs=0.005)
    assert dropped.mean().item() == pytest.approx(1, abs=0.03)


def test_large_products_match_plain_ones_and_their_gradients():
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((128, 400), (300, 400), (300,))]
    ours, plain = products.product(*inputs), nn.functional.linear(*inputs)
    gradients = [torch.autograd.grad(result.sin().sum(), inputs) for result in (ours, plain)]
    torch.testing.assert_close([ours, gradients[0]], [plain, gradients[1]], atol=0.01, rtol=0)


def test_the_training_order_computes_the_same_function():
    network, _ = build([lw.Conv(4), lw.Pool(), lw.Conv(4), lw.Pool(2, "average")], Spec.of(1, 8, 8))
    images = torch.randn(5, 1, 8, 8)
    assert torch.equal(streamlined(network)(images), network(images))


def test_bfloat16_needs_both_the_processor_and_enough_work(monkeypatch):
    def dtype(native, work):
        monkeypatch.setattr(hardware, "has_bfloat16", lambda _: native)
        with hardware.precision(torch.device("cpu"), work):
            return (torch.ones(2, 2) @ torch.ones(2, 2)).dtype

    assert [dtype(True, 1e9), dtype(True, 1e4), dtype(False, 1e9)] == [
        torch.bfloat16,
        torch.float32,
        torch.float32,
    ]


def test_multiplications_count_each_weight_at_each_position():
    network = nn.Sequential(nn.Conv2d(2, 4, 3), nn.Flatten(), nn.Linear(36, 5))
    assert cost.multiplications(network, Spec.of(2, 5, 5)) == 4 * 2 * 9 * 9 + 36 * 5


@pytest.mark.parametrize(
    ("kind", "change"),
    [(kind, name) for kind, names in augment.AUGMENTATIONS.items() for name in names],
)
def test_each_change_varies_by_row_and_keeps_the_input(kind, change):
    torch.manual_seed(0)
    shape = {"image": (3, 16, 16), "volume": (2, 12, 12, 12)}.get(kind, (41, 40))
    images = torch.randn(shape).expand(32, *shape).clone()
    changed = augment.augment(images, [change], Spec.of(*shape))
    assert changed.shape == images.shape
    assert len(changed.unique(dim=0)) > 1
    assert len(images.unique(dim=0)) == 1


def test_shifts_move_whole_pixels():
    image = torch.zeros(50, 1, 25, 25)
    image[:, 0, 12, 12] = 1
    places = augment.augment(image, ["shift"], Spec.of(1, 25, 25)).nonzero()[:, 2:]
    assert len(places) == 50
    assert (places - 12).abs().max() <= 2
