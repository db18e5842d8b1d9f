import dataclasses

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.datasets import make_blobs, make_classification, make_friedman1
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.gaussian_process import kernels
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import ExtraTreeRegressor
from tasks import task_of
from test_series import hums
from test_text import reviews

import layerwise as lw
from layerwise import storage
from layerwise.auto.recipes import recipe_for, table
from layerwise.data import splits
from layerwise.data.spec import Spec
from layerwise.layers.box_cox import BoxCox
from layerwise.layers.decision_trees import DecisionTrees
from layerwise.layers.interval_quantiles import IntervalQuantiles
from layerwise.layers.multiscale_convolutions import MultiscaleConvolutions
from layerwise.layers.posterior_mean import correlations
from layerwise.layers.principal_components import PrincipalComponents
from layerwise.learners import trees
from layerwise.learners.kernel_ridge import KernelRidge
from layerwise.learners.linear import Linear
from layerwise.learners.objectives import CosineMargin
from layerwise.learners.settings import Settings
from layerwise.records import saved
from layerwise.stacking.network import with_output
from layerwise.stacking.plan import Plan
from layerwise.training import budget
from layerwise.training.run import Run


@pytest.fixture
def run():
    with Run(0, "cpu", verbose=False) as run:
        yield run


def partly(y, count):
    return np.where(np.arange(len(y)) < count, y, None)


@pytest.mark.parametrize("kind", ["classes", "numbers", "series", "image", "text"])
def test_a_held_out_score_does_not_change_with_its_own_label(kind, digits, monkeypatch, run):
    for name in ("_MLP_LABELS", "_BOOSTING_LABELS"):
        monkeypatch.setattr(table, name, 0)
    monkeypatch.setattr(trees, "_ROUNDS", 5)
    monkeypatch.setattr(budget, "DEFAULT_WORK", 1e9)
    X, y = {
        "classes": make_blobs(200, 4, cluster_std=4, random_state=0),
        "numbers": make_friedman1(200, 5, random_state=0),
        "series": hums(200, 24, "amplitude"),
        "image": (digits[0][:200], digits[1][:200] % 2),
        "text": reviews(200),
    }[kind]
    augment = ["shift"] if kind == "image" else "auto"  # Choosing it does look at every label.
    model = (lw.Regressor if kind == "numbers" else lw.Classifier)(augment=augment)
    task = model._prepare(X, partly(y, 60), None, None, run)[1]
    row = int(np.flatnonzero(task.split.fold == 0)[0])
    labels = task.labels.clone()
    labels[row] = labels[row] + 3 if kind == "numbers" else (labels[row] + 1) % task.n_outputs

    def held_out(task):
        found = {}
        for learner in recipe_for(task, Plan("auto"), Settings(augment=augment), run).learners():
            with run.substream(learner.name):
                found |= {m.learner.name: m.held_out for m in learner.fit(task, None, run)}
        return found

    before, after = held_out(task), held_out(dataclasses.replace(task, labels=labels))
    assert len(before) >= 3
    for name, scores in before.items():
        torch.testing.assert_close(after[name][row], scores[row], atol=1e-5, rtol=0, msg=name)
        assert name == "network" or not torch.equal(after[name], scores)


def test_the_linear_member_is_logistic_regression(run):
    X, y = make_classification(
        150, 6, n_informative=4, n_classes=3, weights=[0.6, 0.3], random_state=0
    )
    (member,) = Linear("").fit(task := task_of(X, y), None, run)
    expected = LogisticRegression(tol=1e-8).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(task.apply(member.network).softmax(1), expected, atol=0.01)


def test_kernel_ridge_is_ridge_regression_on_the_other_folds(run):
    X, y = make_friedman1(60, 80, random_state=0)
    (member,) = KernelRidge("", penalties=(0.5,)).fit(task := task_of(X / 5, y), None, run)
    inputs, held = np.column_stack([X / 5, np.full(60, 0.1**0.5)]), task.split.fold == 2
    peer = Ridge(0.5, fit_intercept=False).fit(inputs[~held], task.labels[~held])
    np.testing.assert_allclose(member.held_out[held, 0], peer.predict(inputs[held]), atol=1e-4)


@pytest.mark.parametrize("outputs", [1, 2, 3])
def test_boosted_trees_answer_as_scikit_learn_does(outputs, monkeypatch, run):
    X, y = make_friedman1(400, 5, random_state=0)
    X, y = X.astype("f4"), y if outputs == 1 else (y * outputs // 30).astype(int)
    peer, fitted = (
        HistGradientBoostingClassifier if outputs > 1 else HistGradientBoostingRegressor,
        [],
    )
    monkeypatch.setattr(peer, "fit", lambda *a, fit=peer.fit: fitted.append(fit(*a)) or a[0])
    monkeypatch.setattr(trees, "_ROUNDS", 15)
    task = task_of(X, y).resplit(splits.usual_hold_out, 0)
    found = task.apply(trees.GradientBoosting("").fit(task, None, run)[0].network)
    if outputs == 1:
        np.testing.assert_allclose(found[:, 0], fitted[0].predict(X), atol=1e-5)
    else:  # It starts from the task's prior, and the peer from that of the rows that it was given.
        np.testing.assert_allclose(found.softmax(1), fitted[0].predict_proba(X), atol=0.005)


@torch.no_grad()
def test_a_forest_answers_as_its_trees_do_by_either_route():
    X, y = make_friedman1(500, 5, random_state=0)
    peers = [ExtraTreeRegressor(random_state=n).fit(X[:200], y[:200]) for n in range(4)]
    forest = DecisionTrees.of([trees._arrays_of(peer.tree_) for peer in peers], 5, False)[1]
    rows = torch.tensor(X).float()
    rows[-1, peers[0].tree_.feature[0]] = peers[0].tree_.threshold[0]
    expected = sum(peer.predict(rows.numpy()) for peer in peers)
    for route in (forest.plain, forest._compiled):
        np.testing.assert_allclose(route(rows)[:, 0], expected, rtol=1e-5)


def test_a_file_whose_trees_point_outside_themselves_is_refused(tmp_path):
    X, y = make_friedman1(60, 5, random_state=0)
    lw.Regressor(random_state=0).fit(X, (X[:, 0] > 0.5) + 0.01 * y).save(tmp_path / "m")
    record, arrays = storage.read(tmp_path / "m")
    max((a for a in arrays.values() if a.dtype == np.int32), key=len)[-1] = 2**30
    storage.write(tmp_path / "m", record, arrays)
    with pytest.raises(lw.ModelFileError, match="points outside"):
        lw.load(tmp_path / "m")


def test_the_kernels_are_scikit_learns():
    first, second = torch.randn(2, 20, 3, generator=torch.Generator().manual_seed(0))
    for name, peer in {"rbf": kernels.RBF(), "matern": kernels.Matern(3**0.5, nu=1.5)}.items():
        np.testing.assert_allclose(
            correlations(first, second, name), peer(first, second), atol=1e-5
        )


def test_box_cox_finds_the_likeliest_power_and_comes_back():
    numbers = np.random.default_rng(0).normal(10, 2, 500) ** 2
    values = torch.tensor(numbers).float()[:, None]
    transform = BoxCox.fitted(values, 0.0)
    assert float(transform.constants[2]) == pytest.approx(stats.boxcox(numbers)[1], abs=0.1)
    torch.testing.assert_close(transform(transform.transform(values)), values, rtol=1e-4, atol=0)


@torch.no_grad()
def test_the_compiled_convolutions_are_the_plain_ones_at_any_length(run):
    module = MultiscaleConvolutions(240).build(Spec.of(3, 70, ragged=True))[0]
    module.biases.normal_()
    values = torch.randn(40, 3, 72)
    for row, length in enumerate([1, 2, 9, 31, 70]):
        values[row, :, length:] = torch.nan
    expected = module.plain(values)
    torch.testing.assert_close(module.pooled(values), expected, atol=2e-3, rtol=1e-3)
    torch.testing.assert_close(
        module.plain(values[3:4, :, :31]), expected[3:4], atol=2e-3, rtol=1e-3
    )


def test_interval_quantiles_start_with_those_of_the_whole_series_and_include_its_spectrum(run):
    series = torch.randn(1, 1, 33)
    features = IntervalQuantiles(10**5).build(Spec.of(1, 33))[0](series)[0]
    expected = np.quantile(series, np.linspace(0, 1, 9)) - np.arange(9) % 2 * float(series.mean())
    np.testing.assert_allclose(features[:9], expected, atol=1e-5)
    assert np.isclose(features, np.abs(np.fft.rfft(series)).max(), atol=1e-4).any()


def test_principal_components_are_those_of_the_svd():
    X = np.random.default_rng(0).normal(size=(300, 40)) * 0.7 ** np.arange(40)
    with Run(0, "cpu", verbose=False):
        task, layer = task_of(X, np.arange(300) % 2), PrincipalComponents(4)
        layer.learn_from(module := layer.build(task.spec)[0], task.source, task.spec, "cpu")
    expected = np.linalg.svd(X - X.mean(0))[2][:4]
    np.testing.assert_allclose(np.abs(expected @ module.axes.numpy()), np.eye(4), atol=1e-3)


def test_the_process_finds_the_columns_that_matter():
    random = np.random.default_rng(0)
    X = random.normal(size=(1100, 25))
    y = np.sin(2 * X[:, 3]) * X[:, 7]
    model = lw.Regressor(random_state=0).fit(X[:250], y[:250])
    assert model.score(X[250:], y[250:]) > 0.7
    assert model.members_.weight[model.members_.learner.str.contains("Gaussian")].sum() > 0.7


@pytest.mark.parametrize("seed", [0, 2])  # In the second, one label is most of the variance.
def test_a_skewed_target_gets_no_impossible_answer_and_a_wild_row_no_wild_one(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(1100, 3))
    y = np.exp(X @ [1.0, 0.7, 0.0] + random.normal(0, 0.05, 1100))
    model = lw.Regressor(random_state=0).fit(X[:100], y[:100])
    answers = model.predict(np.vstack([X, 1e9 * X[:50]]))
    assert 0 < answers.min() < answers.max() < 1.3 * y[:100].max()
    assert model.score(X[100:], y[100:]) > 0.8
    assert seed or np.median(np.abs(answers[100:1100] / y[100:] - 1)) < 0.1


@pytest.mark.filterwarnings("ignore:Labelled and unlabelled")
@pytest.mark.parametrize("copies", [1, 3])
def test_no_anchor_is_a_training_row(copies):
    X, y = (
        part.repeat(copies, 0)[:150] for part in make_blobs(150, 4, cluster_std=4, random_state=0)
    )
    outcome = lw.Classifier(random_state=0)._fit(X, partly(y, 60))
    checked = 0
    for member in outcome.ensemble.members:
        for place, module in enumerate(member.network):
            if hasattr(module, "anchors"):
                points = outcome.ensemble.task.apply(member.network[:place], torch.arange(150))
                if hasattr(module, "metric"):
                    points = (
                        points @ module.metric
                        if module.metric.ndim == 2
                        else points * module.metric
                    )
                assert torch.cdist(points.double(), module.anchors.double()).min() > 1e-3
                checked += 1
    assert checked == 3


def test_unlabelled_series_help(digits):
    X, y = digits[0].reshape(-1, 64), digits[1]
    rows = np.concatenate([np.flatnonzero(y == digit)[:3] for digit in range(10)])
    models = [
        lw.Classifier(kind="series", random_state=0).fit(X[rows], y[rows], more)
        for more in (X[100:900], None)
    ]
    helped, alone = (model.score(X[900:1400], y[900:1400]) for model in models)
    assert helped > alone + 0.02


def test_members_say_what_was_tried(customers):
    y = customers.pop("churn")
    members = lw.Classifier(random_state=0).fit(customers, partly(y, 60)).members_
    assert members.learner.is_unique
    assert members.weight.sum() == pytest.approx(1)
    assert members.score[members.weight > 0].between(0.8, 1).all()
    assert (members.seconds > 0).all()
    assert members.held_out.eq(60).all()
    assert members.uses_unlabeled.sum() == 1


def test_text_beside_columns_with_too_many_scores_to_cross_validate(monkeypatch):
    monkeypatch.setattr(splits, "_HELD_VALUES", 100)
    monkeypatch.setattr("layerwise.stacking.presets._MOST_SCORES", 100)
    texts, y = reviews(300)
    X = pd.DataFrame({"note": texts, "x": np.sin(np.arange(300))})
    model = lw.Classifier(types={"note": "text"}, random_state=0).fit(X, y)
    assert model.estimate_.n_labels == 50
    assert model.score(X, y) > 0.9


def test_the_margins_last_weights_are_rolled_back_with_the_rest(run):
    task = task_of(*make_blobs(30, random_state=0))
    objective = CosineMargin(with_output([], task.spec, 3)[0], task, [], 0.2)
    start = {name: value.clone() for name, value in objective.state_dict().items()}
    objective.network[-1].weight.data.fill_(torch.nan)
    objective.after_step(0.1)
    objective.load_state_dict(start)
    objective.after_step(0.1)
    assert objective.network[-1].weight.isfinite().all()


def test_a_second_saved_class_of_one_name_is_refused():
    with pytest.raises(TypeError, match="named Dense already"):
        saved(type("Dense", (), {}))


def test_augmentations_are_judged_on_other_groups():
    """Each patient's images are near-copies, and the label says nothing about a new patient."""
    random, patient = np.random.default_rng(0), np.arange(30).repeat(6)
    X = random.random((30, 4, 4)).repeat(4, 1).repeat(4, 2)[patient] + random.normal(
        0, 0.02, (180, 16, 16)
    )
    chosen = [
        lw.Classifier(epochs=1, random_state=0)
        .fit(X, patient % 2, groups=groups)
        .members_.augmentations.item()
        for groups in (None, patient)
    ]
    assert [bool(names) for names in chosen] == [True, False]


def test_compare_tells_no_network_of_the_labels_that_it_hides(monkeypatch):
    X, y = make_blobs(200, centers=2, random_state=0)
    seen, search = [], lw.Classifier._search
    monkeypatch.setattr(lw.Classifier, "_search", lambda *a: seen.append(a[1]) or search(*a))
    lw.compare(X, y, layers="linear", epochs=1, labels=[7], repeats=1, random_state=0)
    assert len(seen) == 2
    for task in seen:
        torch.testing.assert_close(task.offset.exp(), task.labels.bincount() / 7)


def test_noise_does_not_look_learnable_when_a_class_is_rare():
    random, y = np.random.default_rng(0), np.arange(100) < 10
    models = (lw.Classifier(random_state=0).fit(random.normal(size=(100, 5)), y) for _ in range(30))
    assert np.mean([model.estimate_.score for model in models]) < 0.55


def test_two_numbers_are_enough_to_fit():
    X = np.random.default_rng(0).normal(size=(2, 3))
    assert set(lw.Regressor(random_state=0).fit(X, [0, 1.5]).members_.status) == {"fitted"}


def test_a_setting_of_the_network_brings_one_in():
    X, y = make_blobs(60, random_state=0)
    assert lw.Classifier(random_state=0).fit(X, y).history_.empty
    assert lw.Classifier(learning_rate=0.003).fit(X, y).history_.learning_rate.max() <= 0.003
