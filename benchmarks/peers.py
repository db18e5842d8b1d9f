"""The shallow peers for tables, each with the preprocessing that its users would give it."""

from typing import Any

import numpy as np
from sklearn.compose import (
    TransformedTargetRegressor,
    make_column_selector,
    make_column_transformer,
)
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC, SVR

_NAMES_AND_IDS = ["PassengerId", "Name"]


def _prepared(model: Any, regression: bool, keep_blanks: bool = False) -> Any:
    numbers = (
        "passthrough"
        if keep_blanks
        else make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    )
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False, max_categories=64),
    )
    drop = FunctionTransformer(lambda X: X.drop(columns=_NAMES_AND_IDS, errors="ignore"))
    return make_pipeline(
        drop,
        columns,
        TransformedTargetRegressor(model, transformer=StandardScaler()) if regression else model,
    )


def boosting(regression: bool) -> Any:
    model = HistGradientBoostingRegressor if regression else HistGradientBoostingClassifier
    return _prepared(model(random_state=0), regression, keep_blanks=True)


def mlp(regression: bool, epochs: int = 200) -> Any:
    return _prepared(
        (MLPRegressor if regression else MLPClassifier)(max_iter=epochs, random_state=0), regression
    )


def shallow(regression: bool) -> dict[str, Any]:
    linear = RidgeCV(np.logspace(-3, 4, 15)) if regression else LogisticRegression(max_iter=1000)
    return {
        "linear": _prepared(linear, regression),
        "SVM": _prepared(SVR() if regression else SVC(), regression),
        "SVM, C=10": _prepared(SVR(C=10) if regression else SVC(C=10), regression),
        "boosting": boosting(regression),
    }
