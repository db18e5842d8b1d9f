import numpy as np
import pytest
import sklearn
from sklearn.datasets import make_blobs
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks as checks

import layerwise as lw

ESTIMATORS = [
    lw.Classifier(epochs=30),
    lw.Regressor(epochs=30),
    lw.Stack(epochs=2),
    lw.Autoencoder(8, epochs=2),
    lw.Competitive(8, epochs=2),
    lw.RBM(8, epochs=2),
    lw.DBN([8, 8], epochs=2, wake_sleep_epochs=1),
    lw.ConvRBM(4, 3, epochs=1),
    lw.ConvAutoencoder(4, epochs=1),
    lw.SparseCoding(8, epochs=2),
    lw.GRU(4, epochs=1),
]


# The checks fit on noise, and on columns that copy the target.
@pytest.mark.filterwarnings("ignore::layerwise.LayerwiseWarning")
@checks.parametrize_with_checks(ESTIMATORS)
def test_estimator_contract(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::layerwise.LayerwiseWarning")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
@pytest.mark.parametrize(
    "check",
    [
        checks.check_get_feature_names_out_error,
        checks.check_transformer_get_feature_names_out,
        checks.check_transformer_get_feature_names_out_pandas,
        checks.check_set_output_transform,
        checks.check_set_output_transform_pandas,
        checks.check_global_output_transform_pandas,
    ],
)
def test_feature_names_and_set_output(estimator, check):
    check(type(estimator).__name__, estimator)


@pytest.fixture
def blobs():
    X, y = make_blobs(400, 4, random_state=0)
    return X * 100 + 1000, y


def test_grid_search_and_cross_validation_with_unlabelled_rows(blobs):
    X, y = blobs
    search = GridSearchCV(
        lw.Classifier(epochs=20, random_state=0), {"layers": ["linear", [lw.Dense(16)]]}, cv=2
    )
    assert search.fit(X[:100], y[:100], X_unlabeled=X[100:]).best_score_ > 0.9
    half_blank = np.where(np.arange(400) % 2, None, y)
    scores = cross_val_score(
        lw.Classifier(random_state=0), X, half_blank, cv=sklearn.model_selection.KFold(2)
    )
    assert scores.min() > 0.9


def test_a_pipeline_scales_the_unlabelled_rows_too(blobs):
    X, y = blobs
    with sklearn.config_context(enable_metadata_routing=True):
        steps = [("scale", StandardScaler()), ("model", lw.Classifier(random_state=0))]
        model = Pipeline(steps, transform_input=["X_unlabeled"]).fit(
            X[:50], y[:50], X_unlabeled=X[50:]
        )[-1]
    assert "350 unlabelled" in model.notes_[0]
    assert np.abs(model.encoder_.scaling.center).max() < 1


def test_unscaled_rows_from_a_pipeline_are_never_trained_on(blobs):
    X, y = blobs
    pipeline = make_pipeline(StandardScaler(), lw.Classifier(random_state=0))
    with pytest.warns(lw.LayerwiseWarning, match="left out.*transform_input"):
        pipeline.fit(X[:50], y[:50], classifier__X_unlabeled=X[50:])
    assert " 0 unlabelled" in pipeline[-1].notes_[0]
    assert pipeline.score(X[50:], y[50:]) > 0.9


def test_a_failed_fit_does_not_look_fitted(blobs):
    model = lw.Classifier("cnn")
    with pytest.raises(lw.InputError, match="is not for table data"):
        model.fit(*blobs)
    with pytest.raises(sklearn.exceptions.NotFittedError):
        model.predict(blobs[0])
