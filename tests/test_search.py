"""`blend` and `search`, with learners whose held-out scores are given."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch
from tasks import task_of

import layerwise as lw
from layerwise.auto.assembly import assemble
from layerwise.auto.blend import blend
from layerwise.auto.search import best, search
from layerwise.learners.base import Learner
from layerwise.targets.regression import RegressionTarget
from layerwise.training.run import Run

ROWS = 300


@dataclass(frozen=True)
class Column(Learner):
    """Its score is one of the row's own values."""

    column: int = 0
    seconds: float = 0.0  # That it says it needs, and then takes by the fit's clock.
    error: Exception | None = None

    def cost(self, task):
        return self.seconds * task.n_training / ROWS

    def fit(self, task, so_far, run):
        if self.error:
            raise self.error
        run.charge(self.cost(task))
        weight = torch.zeros(task.spec.size, task.n_outputs)
        weight[self.column] = torch.tensor([-0.5, 0.5]) if task.n_outputs == 2 else 1.0
        return [self.member(task, run, [], task.features((), task.scored, run) @ weight, weight)]


PERFECT, USELESS, NOISY, OTHER = (Column(name, column=n) for n, name in enumerate("pund"))


@pytest.fixture(params=["classes", "numbers"])
def task(request):
    random = np.random.default_rng(0)
    has_classes = request.param == "classes"
    y = random.choice([-1, 1], ROWS) if has_classes else random.normal(size=ROWS)
    signal = y if has_classes else RegressionTarget.learn(pd.Series(y)).encode(pd.Series(y))
    noise = random.normal(size=(3, ROWS))
    return task_of(np.stack([signal, noise[0], signal + noise[1], signal + noise[2]], 1), y)


@pytest.fixture
def run():
    with Run(0, "cpu", verbose=False) as run:
        yield run


def loss(ensemble):
    task = ensemble.task
    return float(task.losses(ensemble.held_out + task.offset, task.labels).mean())


def test_a_useless_member_gets_no_weight(task, run):
    assert best(task, [USELESS, NOISY], run).weights.tolist() == [0, 1]


def test_a_perfect_member_gets_it_all(task, run):
    assert best(task, [NOISY, PERFECT, USELESS, OTHER], run).weights.tolist() == [0, 1, 0, 0]


def test_members_with_errors_of_their_own_share_the_weight_and_each_step_gains(task, run):
    ensembles = list(search(task, [USELESS, NOISY, OTHER], run))
    assert loss(ensembles[0]) > loss(ensembles[1]) > 1.2 * loss(ensembles[2])
    np.testing.assert_allclose(ensembles[2].weights, [0, 0.5, 0.5], atol=0.12)


def test_few_labels_leave_the_weights_near_the_prior(task, run):
    few, favoured = task.keeping(np.arange(ROWS) < 6), dataclasses.replace(OTHER, prior=9.0)
    assert best(few, [NOISY, favoured], run).weights[1] > 0.75


def test_picking_among_noise_does_not_flatter_the_blend(run):
    random, gains = np.random.default_rng(0), []
    for _ in range(10):
        task = task_of(random.normal(size=(40, 12)), np.arange(40) % 2)
        gains.append(
            np.log(2) - loss(best(task, [Column(str(n), column=n) for n in range(12)], run))
        )
    assert np.mean(gains) < 0.02


def test_a_member_is_judged_on_the_rows_that_it_scored(task, run):
    noisy, useless, perfect = (own.fit(task, None, run)[0] for own in (NOISY, USELESS, PERFECT))
    for member in (useless, perfect):
        member.held_out[100:] = torch.nan
    assert blend([noisy, useless], task).weights.tolist() == [1, 0]
    ensemble = blend([noisy, perfect], task)
    assert ensemble.weights.tolist() == [0, 1]
    assert ensemble.held_out[:, 0].isnan().tolist() == [False] * 100 + [True] * 200


def test_the_network_is_the_weighted_sum_of_the_members(task, run):
    ensemble = best(task, [NOISY, OTHER], run)
    expected = sum(factor * task.scores(member.network) for member, factor in ensemble.used)
    torch.testing.assert_close(task.scores(assemble(ensemble)[1]), expected)


def test_a_learner_that_fails_is_skipped_and_named(task, run):
    log, broken = [], Column("broken", error=FloatingPointError("no luck"))
    with pytest.warns(lw.LayerwiseWarning, match="'broken' failed.*no luck"):
        ensemble = best(task, [broken, NOISY], run, log)
    assert [(a.learner.name, a.status) for a in log] == [("broken", "failed"), ("n", "fitted")]
    assert ensemble.weights.tolist() == [1]
    with pytest.raises(FloatingPointError):
        best(task, [broken], run)
    with pytest.raises(lw.InputError):
        best(task, [NOISY, Column("refused", error=lw.InputError("a bad setting"))], run)


def test_a_limit_returns_the_best_so_far(task):
    log, slow = [], dataclasses.replace(PERFECT, seconds=10_000)
    with Run(0, "cpu", 1000, False) as run:
        ensemble = best(task, [NOISY, slow, OTHER], run, log)
    assert [attempt.status for attempt in log] == ["fitted", "no time", "fitted"]
    assert [member.learner for member, _ in ensemble.used] == [NOISY, OTHER]


def test_a_slow_learner_gets_fewer_labels(task, run):
    log = []
    best(task, [dataclasses.replace(NOISY, seconds=6.0)], run, log)
    assert 200 <= log[0].labels < ROWS
