import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.datasets import make_classification

import layerwise as lw
from layerwise.data import splits
from layerwise.evaluation.baselines import Baseline
from layerwise.evaluation.estimate import estimate, wilson
from layerwise.evaluation.metrics import METRICS, Predictions
from layerwise.evaluation.verdict import verdict


def simulated(random, count, prior=(0.75, 0.25)):
    truth = random.choice(len(prior), count, p=prior)
    scores = (random.normal(size=(count, len(prior))) + 1.5 * np.eye(len(prior))[truth]).round(1)
    return Predictions(truth, scores.argmax(1), scores)


def simulated_numbers(random, count):
    truth = random.normal(size=count)
    return Predictions(truth, truth + random.normal(0, 0.5, count), np.empty((count, 0)))


@pytest.mark.parametrize("prior", [(0.75, 0.25), (0.5, 0.3, 0.2)])
def test_class_metrics_match_scikit_learn(prior):
    p = simulated(np.random.default_rng(0), 300, prior)
    ranked = (p.truth, p.scores[:, 1]) if len(prior) == 2 else (np.eye(3)[p.truth], p.scores)
    expected = {
        "accuracy": metrics.accuracy_score(p.truth, p.predicted),
        "balanced_accuracy": metrics.balanced_accuracy_score(p.truth, p.predicted),
        "f1_macro": metrics.f1_score(p.truth, p.predicted, average="macro"),
        "roc_auc": metrics.roc_auc_score(*ranked),
        "average_precision": metrics.average_precision_score(*ranked),
    }
    assert {name: METRICS[name].compute(p) for name in expected} == pytest.approx(expected)


def test_number_metrics_match_scikit_learn():
    p = simulated_numbers(np.random.default_rng(0), 100)
    peers = {
        "r2": metrics.r2_score,
        "rmse": metrics.root_mean_squared_error,
        "mae": metrics.mean_absolute_error,
    }
    for name, peer in peers.items():
        assert METRICS[name].compute(p) == pytest.approx(peer(p.truth, p.predicted))


def test_wilson_matches_scipy():
    assert wilson(0.85, 40) == pytest.approx(
        binomtest(34, 40).proportion_ci(0.9, "wilson"), abs=1e-4
    )


@pytest.mark.parametrize("name", ["accuracy", "balanced_accuracy", "f1_macro", "r2", "mae"])
def test_intervals_hold_the_truth_nine_times_in_ten(name):
    random, draw = (
        np.random.default_rng(0),
        simulated if METRICS[name].for_classes else simulated_numbers,
    )
    truth = METRICS[name].compute(draw(random, 200_000))
    results = [estimate(draw(random, 120), name, "") for _ in range(150)]
    assert 0.82 < np.mean([r.low <= truth <= r.high for r in results]) < 0.97


@pytest.mark.parametrize("layers", ["auto", "mlp"])
@pytest.mark.parametrize("shape", [(20,), (6, 6)])
def test_copies_cannot_make_noise_look_learnable(layers, shape):
    random = np.random.default_rng(0)
    X, y = (
        random.normal(size=(100, *shape)).repeat(4, axis=0),
        random.integers(2, size=100).repeat(4),
    )
    result = lw.Classifier(layers, random_state=0).fit(X, y).estimate_
    assert result.score < 0.7
    assert result.high - result.low > 0.13


def test_one_label_a_class_gives_a_model_but_no_estimate(digits):
    X, y = digits
    rows = np.unique(y, return_index=True)[1]
    with pytest.warns(lw.LayerwiseWarning, match="no estimate"):
        model = lw.Classifier(random_state=0).fit(X[rows], y[rows], X[100:600])
    assert np.isnan(model.estimate_.score)
    assert model.score(X[600:], y[600:]) > 0.7


def test_a_class_that_could_not_be_scored_widens_balanced_accuracy():
    X, y = np.random.default_rng(0).normal(size=(200, 3)), np.arange(200) == 0
    result = lw.Classifier("mlp", epochs=2, random_state=0).fit(X, y).estimate_
    assert result.low < result.score <= 0.5 < result.high


def test_splits_are_stratified_and_keep_groups_whole():
    labels, groups = np.repeat([0, 1, 2], [80, 40, 2]), splits.Groups(np.arange(122) // 2)
    folds, held = (
        splits.cross_validation(labels, groups, 4, 0).fold,
        splits.hold_out(labels, groups, 0.25, 0).scored,
    )
    for side in (folds, held):
        np.testing.assert_array_equal(side[::2], side[1::2])
    assert np.bincount(folds[labels == 1]).tolist() == [10] * 4
    assert np.bincount(labels[held], minlength=3).tolist() == [20, 10, 0]


@pytest.mark.parametrize("layers", ["auto", "mlp"])
def test_probabilities_are_calibrated_on_noisy_labels(layers):
    X, y = make_classification(5000, 20, flip_y=0.4, random_state=0)
    probabilities = (
        lw.Classifier(layers, epochs=40, random_state=0)
        .fit(X[:1000], y[:1000])
        .predict_proba(X[1000:])
    )
    assert probabilities.max(1).mean() == pytest.approx(
        (probabilities.argmax(1) == y[1000:]).mean(), abs=0.06
    )


def judged(ours, linear, svm, subsampled=None, metric="accuracy", trivial=0.5):
    def result(score):
        return lw.Estimate(metric, score, score - 0.02, score + 0.02, "", 100)

    baselines = [
        ("majority class", trivial, None),
        ("logistic regression", linear, None),
        ("RBF SVM", svm, subsampled),
    ]
    return verdict(
        result(ours),
        [Baseline(name, result(score), fewer, 0, 1) for name, score, fewer in baselines],
    )


def test_the_verdict_claims_only_what_was_shown():
    assert "beats every shallow model" in judged(0.9, 0.7, 0.8)
    assert "as good here" in judged(0.9, 0.7, 0.89)
    assert "use RBF SVM instead" in judged(0.8, 0.7, 0.9, subsampled=5000)
    assert "no better than always answering" in judged(0.51, 0.5, 0.5)
    assert "too few to rule out chance" in judged(0.525, 0.5, 0.5)
    assert "use logistic regression" in judged(0.9, 0.7, 0.8, metric="mae", trivial=2)
    assert judged(0.9, 0.7, 0.8, subsampled=5000).startswith(
        "The model beats logistic regression on the same labels. No claim is made against RBF SVM"
    )


def test_the_verdict_says_whether_depth_and_unlabelled_rows_helped():
    def said(ours, *members):
        def result(score):
            return lw.Estimate("accuracy", score, score - 0.02, score + 0.02, "", 100)

        rows = [("guess", 0.5, 0, None, False), *members]
        others = [Baseline(name, result(score), None, 0, *rest) for name, score, *rest in rows]
        return verdict(result(ours), others, has_unlabeled=True)

    trees, graph = ("trees", 0.8, 2, 0.5, False), ("graph", 0.6, 2, 0.0, True)
    assert "Depth helped" in said(0.9, trees, ("network", 0.88, 5, 0.5, False))
    assert "Depth may have helped" in said(0.81, trees, ("network", 0.8, 5, 0.5, False))
    assert "Depth played no part. The unlabelled rows did not help" in said(0.8, trees, graph)
    assert "The unlabelled rows helped" in said(0.9, trees, ("graph", 0.9, 2, 0.5, True))


def test_train_fits_no_baseline_beside_an_ensembles_own(cli, customers, monkeypatch):
    monkeypatch.setattr("layerwise.evaluation.baselines._entrants", None)
    customers[:100].to_csv("t.csv", index=False)
    customers[100:].to_csv("new.csv", index=False)
    out = cli("train", "t.csv", "--target", "churn", "--test", "new.csv", "--seed", 0)[1]
    for member in lw.load("model.safetensors").members_.itertuples():
        assert out.count(f"{member.weight:.0%}") >= 2
        assert f"{member.score:.1%}" in out
