import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.datasets import make_blobs, make_classification, make_friedman1, make_moons
from sklearn.metrics import balanced_accuracy_score

import layerwise as lw
from layerwise.learners import fine_tuning


def hide(y, kept):
    return np.where(np.arange(len(y)) < kept, y, None)


@pytest.mark.parametrize("copies", [1, 50])
def test_linear_cannot_learn_xor_and_mlp_can(copies):
    X, y = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (copies, 1)), np.tile([0, 1, 1, 0], copies)
    assert lw.Classifier("linear", random_state=0).fit(X, y).score(X, y) <= 0.75
    assert lw.Classifier("mlp", random_state=0).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("activation", ["sigmoid", "tanh", "relu"])
def test_plain_sgd_learns_with_each_activation(digits, activation):
    X, y = digits
    model = lw.Classifier(
        [lw.Dense(32, activation, dropout=0.1)],
        optimizer="sgd",
        epochs=20,
        augment=False,
        random_state=0,
    )
    assert model.fit(X[:1200], y[:1200]).score(X[1200:], y[1200:]) > 0.88
    assert len(model.history_) == 20


@pytest.mark.parametrize(
    "preset", ["linear", "mlp", "cnn", "neocognitron", "lenet5", "conv:8,pool:2,dense:16"]
)
def test_each_preset_learns_digits(digits, preset):
    X, y = digits
    model = lw.Classifier(preset, epochs=15, augment=False, random_state=0).fit(X[:800], y[:800])
    assert model.score(X[800:], y[800:]) > 0.8
    assert model.transform(X[:3]).shape == (3, len(model.get_feature_names_out()))


def test_a_few_epochs_on_a_few_images_give_a_working_model(digits):
    X, y = digits
    assert lw.Classifier(epochs=10, random_state=0).fit(X[:100], y[:100]).score(X, y) > 0.75


def test_unlabelled_images_beat_the_labels_alone(digits):
    X, y = digits
    model = lw.Classifier(random_state=0).fit(X[:1300], hide(y[:1300], 50))
    alone = lw.Classifier(random_state=0).fit(X[:50], y[:50])
    assert model.score(X[1300:], y[1300:]) > max(0.93, alone.score(X[1300:], y[1300:]) + 0.02)
    assert {"pre-train", "self-train"} <= set(model.history_.stage)


def test_labels_spread_along_two_moons_of_unequal_size():
    X, y = make_moons((1500, 300), noise=0.06, random_state=0)
    rows = np.concatenate([np.flatnonzero(y == c)[:8] for c in (0, 1)])
    spread, alone = (lw.Classifier(random_state=0).fit(X[rows], y[rows], U) for U in (X, None))
    assert spread.score(X, y) > max(0.98, alone.score(X, y) + 0.1)


def test_a_graph_of_noise_is_left_out():
    X = np.random.default_rng(0).normal(size=(1500, 30))
    model = lw.Classifier(random_state=0).fit(X, hide(X[:, 0] > 0, 100))
    assert model.members_.weight[model.members_.uses_unlabeled].tolist() == [0]


def test_fine_tuning_starts_from_the_pretrained_weights(digits, monkeypatch):
    learned, started, learn, train = [], [], lw.Autoencoder.learn, fine_tuning.train

    def learn_and_record(self, module, *rest):
        learn(self, module, *rest)
        learned.append(module.encoder.weight.detach().clone())

    def record_and_train(objective, *rest):
        started.append([module.encoder.weight.detach().clone() for module in objective.network[:2]])
        train(objective, *rest)

    monkeypatch.setattr(lw.Autoencoder, "learn", learn_and_record)
    monkeypatch.setattr(fine_tuning, "train", record_and_train)
    layers = [lw.Autoencoder(32, epochs=2), lw.Autoencoder(16, epochs=2)]
    model = lw.Classifier(layers, epochs=2, augment=False, random_state=0).fit(*digits)
    assert len(learned) == 2
    assert all(map(torch.equal, learned, started[0]))
    assert not torch.equal(learned[0], model.network_[0].encoder.weight)
    assert model.transform(digits[0][:5], layer=0).shape == (5, 32)
    plain = model.set_params(pretrain=False).fit(*digits)
    assert "pre-train" not in set(plain.history_.stage)


@pytest.mark.parametrize("scale", [1e-6, 1e5])
def test_regression_is_as_good_at_any_scale(scale):
    X, y = make_friedman1(600, noise=0.5, random_state=0)
    scores = [
        lw.Regressor(random_state=0).fit(X[:300], t[:300]).score(X[300:], t[300:])
        for t in (y, (y + 50) * scale)
    ]
    assert scores[0] > 0.85
    assert scores[1] == pytest.approx(scores[0], abs=0.01)


def test_regression_on_images(digits):
    X = digits[0]
    ink = X[:, :4].sum((1, 2))
    assert (
        lw.Regressor(epochs=10, random_state=0).fit(X[:800], ink[:800]).score(X[800:], ink[800:])
        > 0.9
    )


def test_a_wide_table_with_few_rows_stays_finite_when_pretrained():
    X, y = make_classification(400, 180, random_state=0)
    model = lw.Classifier([lw.Autoencoder(64), lw.Autoencoder(32)], random_state=0).fit(
        X * np.logspace(-3, 4, 180), y
    )
    assert all(weight.isfinite().all() for weight in model.network_.parameters())
    assert model.estimate_.score > 0.6


def test_a_rare_class_is_predicted_and_reported():
    X, y = make_classification(
        4000, 6, n_clusters_per_class=1, weights=[0.97], flip_y=0, class_sep=0.7, random_state=1
    )
    model = lw.Classifier(random_state=0).fit(X[:1500], y[:1500])
    assert model.estimate_.metric == "balanced_accuracy"
    assert model.estimate_.recall[1] > 0.6
    assert balanced_accuracy_score(y[1500:], model.predict(X[1500:])) > 0.75
    assert model.predict_proba(X[1500:])[:, 1].mean() == pytest.approx(y.mean(), abs=0.015)


@pytest.mark.parametrize("layers", ["auto", "mlp"])
def test_class_weights_move_the_boundary(layers):
    X, y = make_blobs(400, centers=[[0, 0], [1, 1]], random_state=0)
    shares = [
        lw.Classifier(layers, class_weight=w, random_state=0).fit(X, y).predict(X).mean()
        for w in (None, {1: 8})
    ]
    assert shares[1] > shares[0] + 0.2


@pytest.mark.parametrize(
    "classes", [["007", "None", "7"], [-1, 0, 1], [True, False], [2**60, 2**60 + 1], ["a", 1]]
)
@pytest.mark.parametrize("blank", [None, np.nan, pd.NA, "", " "])
def test_labels_come_back_as_they_went_in(classes, blank):
    X, index = make_blobs(60, centers=10 * np.eye(len(classes)), random_state=0)
    y = [classes[i] for i in index]
    model = lw.Classifier(epochs=30, random_state=0).fit(X, y[:-5] + [blank] * 5)
    assert [(type(v), v) for v in model.predict(X).tolist()] == [(type(v), v) for v in y]
    assert "55 labelled, 5 unlabelled" in model.notes_[0]


def test_spaces_in_labels_are_ignored_and_case_is_named():
    X = np.random.default_rng(0).normal(size=(40, 2))
    with pytest.warns(lw.LayerwiseWarning, match="'Cat' and 'cat'"):
        model = lw.Classifier(epochs=1).fit(X, ["cat", " cat ", "Cat", "dog"] * 10)
    assert model.classes_.tolist() == ["Cat", "cat", "dog"]


@pytest.mark.parametrize(
    "convert", [torch.tensor, sparse.csr_matrix, sparse.coo_array, pd.DataFrame, np.ndarray.tolist]
)
def test_any_container_gives_the_same_answers(digits, convert):
    X, y = digits[0].reshape(-1, 64)[:300], digits[1][:300]
    model = lw.Classifier(epochs=10, random_state=0).fit(convert(X), y)
    np.testing.assert_allclose(model.predict_proba(convert(X)), model.predict_proba(X), atol=1e-5)
    assert model.score(X, y) > 0.9


@pytest.mark.parametrize("shape", [(8, 8), (64,)])
def test_a_row_gets_the_same_answer_alone_or_among_others(digits, shape):
    X = digits[0].reshape(-1, *shape)
    model = lw.Classifier(epochs=2, random_state=0).fit(X[:200], digits[1][:200])
    np.testing.assert_allclose(model.predict_proba(X[7:8]), model.predict_proba(X)[7:8], atol=1e-5)


def test_a_column_that_copies_the_target_gets_a_warning(customers):
    y = customers.pop("churn")
    with pytest.warns(lw.LayerwiseWarning, match="'status' gives the target away"):
        lw.Classifier(epochs=1).fit(
            customers.assign(status=y.map({"yes": "gone", "no": "here"})), y
        )
    with pytest.warns(lw.LayerwiseWarning, match="'spend' gives the target away"):
        lw.Regressor(epochs=1).fit(customers, np.log(customers.spend))


def test_a_collapse_gets_a_warning():
    with pytest.warns(lw.LayerwiseWarning, match="predictions collapsed"):
        lw.Classifier(epochs=2).fit(np.ones((30, 3)), [0, 1] * 15)
    with pytest.warns(lw.LayerwiseWarning, match="features collapsed"):
        lw.Stack(epochs=1).fit(np.ones((30, 3)))


def test_unlabelled_rows_from_elsewhere_put_the_estimate_in_doubt():
    X = np.random.default_rng(0).normal(size=(600, 4))
    X[150:] += 0.9
    with pytest.warns(lw.LayerwiseWarning, match="estimate may not hold"):
        lw.Classifier(epochs=2, random_state=0).fit(X, hide(X[:, 0] > 0, 150))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"layers": "resnet"}, "not a preset"),
        ({"layers": [lw.Dense(0)]}, "n_components must be"),
        ({"layers": [lw.Dense(4, "swish")]}, "activation must be"),
        ({"epochs": 0}, "epochs must be"),
        ({"time_limit": -1}, "time_limit must be"),
        ({"metric": "r2"}, "metric must be"),
        ({"kind": "video"}, "kind must be"),
        ({"augment": ["mirror"]}, "table data has none"),
        ({"class_weight": {"maybe": 2}}, "'maybe', which no label has"),
        ({"types": {"zip": "category"}}, "no column 'zip'"),
        ({"device": "tpu"}, "device must be"),
        ({"random_state": "a"}, "random_state must be"),
    ],
)
def test_a_bad_setting_is_named(customers, settings, message):
    y = customers.pop("churn")
    with pytest.raises(lw.InputError, match=message):
        lw.Classifier(**settings).fit(customers, y)


def test_a_stack_learns_features_that_rebuild_a_table(customers):
    model = lw.Stack(random_state=0).fit(customers)
    rebuilt = model.inverse_transform(model.transform(customers))
    assert (rebuilt.plan == customers.plan).mean() > 0.9
    assert rebuilt.spend.corr(customers.spend) > 0.7
    with pytest.raises(lw.InputError, match=r"Dense\(4\) learns only from labels"):
        lw.Stack([lw.Dense(4)]).fit(customers)
