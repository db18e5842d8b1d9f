"""The estimators that users fit, and the three stages that they go through."""

from layerwise.estimator import load
from layerwise.models.estimate import Estimate
from layerwise.models.stack import Stack
from layerwise.models.supervised import Classifier, Regressor

__all__ = ["Classifier", "Estimate", "Regressor", "Stack", "load"]
