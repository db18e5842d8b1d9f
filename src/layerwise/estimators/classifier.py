from collections.abc import Iterator
from typing import Any, final

import numpy as np
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.utils import _safe_indexing
from torch import Tensor

from layerwise.data.source import Source
from layerwise.data.spool import slices
from layerwise.encoders.kinds import for_kind, row_count
from layerwise.estimators.supervised import Supervised
from layerwise.records import saved
from layerwise.targets.classification import ClassificationTarget
from layerwise.training.inference import apply, by_recording

_SETTLED_LABELS = 20  # For each class.
_SURE = 1e-3  # Odds against an answer, below which they say nothing of where a label would help.
_MANY_CLASSES = 100


@saved
@final
class Classifier(ClassifierMixin, Supervised):
    __doc__ = Supervised.__doc__

    _target_type = ClassificationTarget
    target_: ClassificationTarget

    @property
    def classes_(self) -> np.ndarray:
        return self.target_.values

    def predict(self, X: Any, *, per_window: bool = False) -> np.ndarray:
        """The likeliest class; under balanced accuracy, the likeliest for its size."""
        parts = (self._outputs(part, per_window) for part in self._in_parts(X))
        chosen = [self._decide(outputs) for outputs in parts]
        return self.classes_[np.concatenate(chosen)]

    def predict_proba(self, X: Any, *, per_window: bool = False) -> np.ndarray:
        """Calibrated probabilities, in the order of `classes_`."""
        return self._answers(X, per_window)[1]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy on the rows that have a label."""
        predictions, rows = self._predictions(X, y)
        weights = None if sample_weight is None else np.asarray(sample_weight)[rows]
        return float(np.average(predictions.truth == predictions.predicted, weights=weights))

    def _in_parts(self, X: Any) -> Iterator[Any]:
        """So that the scores of very many classes never fill the memory."""
        if not self.__sklearn_is_fitted__() or self.target_.n_outputs <= _MANY_CLASSES:
            return iter([X])
        X = for_kind(X, self.encoder_.kind)
        spans = slices(range(row_count(X)), self.target_.n_outputs)
        return (_safe_indexing(X, slice(span.start, span.stop)) for span in spans)

    def _answers(self, X: Any, per_window: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Each row's class, and the probabilities of all."""
        outputs = self._outputs(X, per_window)
        chosen = self._decide(outputs)
        return chosen, softmax(outputs.astype(np.float64), axis=1)

    def _doubts(self, source: Source, rows: Tensor) -> Tensor:
        """Until each class has some labels, doubt is mostly noise, and counts for little."""
        outputs = by_recording(
            apply(self.network_, source, rows, self.encoder_.spec), source.recordings
        )
        first, second = outputs.softmax(1).topk(2).values.T
        doubts = second / first
        doubts = doubts * (doubts > _SURE) + _SURE / 100
        return doubts ** min(1.0, self.target_.counts.mean() / _SETTLED_LABELS)

    def _decide(self, outputs: np.ndarray) -> np.ndarray:
        return self.target_.decide(outputs, self._prior_power(self.estimate_.metric))
