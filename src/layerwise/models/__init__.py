"""The estimators that users fit, and the three stages that they go through."""

from layerwise.estimator import load
from layerwise.models.dbn import DBN
from layerwise.models.estimate import Estimate
from layerwise.models.seq2seq import Seq2Seq
from layerwise.models.stack import Stack
from layerwise.models.supervised import Classifier, Regressor

__all__ = ["DBN", "Classifier", "Estimate", "Regressor", "Seq2Seq", "Stack", "load"]
