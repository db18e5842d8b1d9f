"""Tasks for the learners, without an estimator."""

import numpy as np
import pandas as pd
import torch

from layerwise.data import splits
from layerwise.data.source import TensorSource
from layerwise.data.spec import Spec
from layerwise.estimators import preparing
from layerwise.features.dataset import Dataset
from layerwise.targets.classification import ClassificationTarget
from layerwise.targets.regression import RegressionTarget
from layerwise.training.run import Run


def task_of(X, y):
    """Of a table that is already encoded. Labels that are floats are numbers to predict."""
    target = (RegressionTarget if y.dtype.kind == "f" else ClassificationTarget).learn(pd.Series(y))
    source, spec = TensorSource(torch.tensor(X).float()), Spec.of(X.shape[1], kind="table")
    rows, related = torch.arange(len(y)), splits.Groups(np.arange(len(y)))
    labels, run = target.encode(pd.Series(y)), Run(0, "cpu", verbose=False)
    return preparing.task_of(Dataset(source, spec), target, rows, labels, None, related, run)
