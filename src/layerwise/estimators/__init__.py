"""The estimators that users fit, and the functions that study them."""

from layerwise.estimator import load
from layerwise.estimators.classifier import Classifier
from layerwise.estimators.comparing import compare
from layerwise.estimators.dbn import DBN
from layerwise.estimators.inspecting import flow_graph
from layerwise.estimators.regressor import Regressor
from layerwise.estimators.seq2seq import Seq2Seq
from layerwise.estimators.stack import Stack
from layerwise.estimators.verifier import Verifier
from layerwise.evaluation.estimate import Estimate
from layerwise.stacking.flow import FlowGraph

__all__ = [
    "DBN",
    "Classifier",
    "Estimate",
    "FlowGraph",
    "Regressor",
    "Seq2Seq",
    "Stack",
    "Verifier",
    "compare",
    "flow_graph",
    "load",
]
