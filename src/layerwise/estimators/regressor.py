from typing import Any, final

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from layerwise.estimators.supervised import Supervised
from layerwise.records import saved
from layerwise.targets.regression import RegressionTarget


@saved
@final
class Regressor(RegressorMixin, Supervised):
    __doc__ = Supervised.__doc__

    _target_type = RegressionTarget
    target_: RegressionTarget

    def predict(self, X: Any, *, per_window: bool = False) -> np.ndarray:
        outputs = self._outputs(X, per_window)
        return self.target_.decode(self.target_.decide(outputs))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² on the rows that have a label."""
        predictions, rows = self._predictions(X, y)
        weights = None if sample_weight is None else np.asarray(sample_weight)[rows]
        return float(r2_score(predictions.truth, predictions.predicted, sample_weight=weights))
