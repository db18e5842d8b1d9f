"""`flow_graph`: a fitted model's network as a graph of operations."""

from typing import Any

import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from layerwise.errors import InputError
from layerwise.estimator import Model
from layerwise.estimators.preparing import prepare_again
from layerwise.estimators.supervised import Supervised
from layerwise.hardware import device_of
from layerwise.language.decoder import STOP, Decoder
from layerwise.learners.task import Task
from layerwise.stacking.flow import FlowGraph, trace
from layerwise.training.inference import chunk_rows
from layerwise.training.run import Run

_MOST_ROWS = 60  # For more, large dense layers would run, and be shown, as convolutions.


def flow_graph(model: Model, X: Any = None, y: Any = None) -> FlowGraph:
    """The operations that the network really runs, with their shapes and parameter counts.

    Given `X`, each node also gets the size of its values and of its gradient, over up to 60 rows.
    That is the gradient of the loss on `y`, or with no labels of a random direction of the output.
    """
    if not isinstance(model, Model):
        raise InputError(f"flow_graph needs a fitted layerwise model; got {model!r:.80}.")
    check_is_fitted(model)
    network, spec = model.network_, model.encoder_.spec
    with Run(0, device_of(network), verbose=False) as run:
        if X is None:
            values = torch.ones(1, *spec.shape, device=run.device)
            return trace(network, values, run=lambda values: _outputs(network, values))
        if y is not None and isinstance(model, Supervised):
            return on_labels(network, prepare_again(model.encoder_, model.target_, X, y, run))
        source, rows = model._encode(X)
        values = source.take(run.rows(len(rows), min(_MOST_ROWS, chunk_rows(spec)))).values
        return trace(network, values, _some_direction, lambda values: _outputs(network, values))


def on_labels(network: nn.Sequential, task: Task) -> FlowGraph:
    picks = torch.randperm(len(task.labeled))[: min(_MOST_ROWS, chunk_rows(task.spec))]
    values = task.source.take(task.labeled[picks]).values
    return trace(network, values, lambda out: task.losses(out, task.labels[picks]).sum())


def _some_direction(outputs: Tensor) -> Tensor:
    return (outputs.nan_to_num() * torch.randn_like(outputs)).sum()


def _outputs(network: nn.Sequential, values: Tensor) -> Tensor:
    """For a decoder, those of its first word."""
    if not len(network) or not isinstance(decoder := network[-1], Decoder):
        return network(values)
    memory, words = decoder.remember(network[:-1](values)), values.new_full((1, len(values)), STOP)
    return decoder.logits(decoder(memory, words.long(), [None, None])[0][0])
