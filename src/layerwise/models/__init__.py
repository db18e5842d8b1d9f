"""The estimators that users fit, and the functions that study them."""

from layerwise.estimator import load
from layerwise.models.classifier import Classifier
from layerwise.models.comparing import compare
from layerwise.models.dbn import DBN
from layerwise.models.inspecting import flow_graph
from layerwise.models.regressor import Regressor
from layerwise.models.seq2seq import Seq2Seq
from layerwise.models.stack import Stack
from layerwise.models.verifier import Verifier
from layerwise.scoring.estimate import Estimate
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
