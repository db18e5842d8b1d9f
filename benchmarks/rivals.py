"""What an expert would fit on a draw of the suite, each with its library's defaults."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC, SVR


def _words(table: pd.DataFrame) -> list[str]:
    return list(table.select_dtypes(exclude=["number", "bool"]))


def _behind(prepare: Callable[[Any], Any], model: Any, draw: Any, **options: Any) -> Any:
    pipeline = make_pipeline(FunctionTransformer(prepare), model)
    model.fit(prepare(draw.X), draw.y, **options)
    return pipeline


def _catboost(draw: Any) -> Any:
    name = "CatBoostRegressor" if draw.data.regression else "CatBoostClassifier"
    model = getattr(import_module("catboost"), name)(
        thread_count=torch.get_num_threads(), silent=True, allow_writing_files=False
    )
    blanks = dict.fromkeys(_words(draw.X), "")
    return _behind(lambda X: X.fillna(blanks), model, draw, cat_features=list(blanks))


def _standard(classifier: Callable[[], Any], regressor: Callable[[], Any], draw: Any) -> Any:
    """On one-hot, standardised columns, whose statistics come from all the training rows."""
    rows = pd.get_dummies(draw.data.X, dtype=float).astype(float)
    medians = rows.median()
    scaler = StandardScaler().fit(rows.fillna(medians))

    def prepare(X: pd.DataFrame) -> np.ndarray:
        columns = pd.get_dummies(X, dtype=float).reindex(columns=rows.columns, fill_value=0)
        return scaler.transform(columns.astype(float).fillna(medians))

    return _behind(prepare, regressor() if draw.data.regression else classifier(), draw)


def _pytabkit(name: str, draw: Any) -> Any:
    """It takes no blank numbers."""
    task = "Regressor" if draw.data.regression else "Classifier"
    model = getattr(import_module("pytabkit"), f"{name}_{task}")(
        device="cpu", n_threads=torch.get_num_threads(), random_state=0, verbosity=0
    )
    words = _words(draw.X)
    blanks = draw.data.X.median(numeric_only=True).to_dict() | dict.fromkeys(words, "")
    types = dict.fromkeys(words, object)
    return _behind(lambda X: X.fillna(blanks).astype(types), model, draw, cat_col_names=words)


def _aeon(family: str, name: str, draw: Any) -> Any:
    model = getattr(import_module(f"aeon.classification.{family}_based"), name)(random_state=0)
    model.set_params(
        **{key: torch.get_num_threads() for key in model.get_params() if key == "n_jobs"}
    )
    return _behind(lambda X: np.ascontiguousarray(X.swapaxes(1, 2)), model, draw)


OF_TABLES = {
    "CatBoost": _catboost,
    "ExtraTrees": partial(
        _standard,
        *(
            partial(trees, 200, random_state=0)
            for trees in (ExtraTreesClassifier, ExtraTreesRegressor)
        ),
    ),
    "Linear": partial(
        _standard,
        partial(LogisticRegression, max_iter=500),
        partial(RidgeCV, np.logspace(-2, 3, 11)),
    ),
    "SVM": partial(
        _standard,
        partial(SVC, C=3),
        lambda: TransformedTargetRegressor(SVR(C=3), transformer=StandardScaler()),
    ),
}
TABLE_NETWORKS = {"RealMLP": partial(_pytabkit, "RealMLP_TD"), "TabM": partial(_pytabkit, "TabM_D")}
OF_SERIES = {
    "MultiRocket-Hydra": partial(_aeon, "convolution", "MultiRocketHydraClassifier"),
    "MiniRocket": partial(_aeon, "convolution", "MiniRocketClassifier"),
    "QUANT": partial(_aeon, "interval", "QUANTClassifier"),
}
