"""Running a module over many rows."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor, nn

from layerwise.data.source import Batch, ComputedSource, Source, TensorSource
from layerwise.data.spec import Spec
from layerwise.errors import warn
from layerwise.ops.steps import Flat
from layerwise.training.ranks import current, divided
from layerwise.training.run import Run

_CHUNK_VALUES = 2**18  # Input values a chunk, so that the activations stay in the cache.
_STORED_VALUES = 2**26
_VALUES_A_WORD = 32


def chunk_rows(spec: Spec) -> int:
    return max(8, min(1024, _CHUNK_VALUES // spec.size // 32 * 32))


def like_lengths(source: Source, rows: Tensor, channels: int) -> tuple[Tensor, ...]:
    """Positions in `rows`, in chunks of sequences that need little padding."""
    lengths, order = cast(Tensor, source.lengths).to(rows.device)[rows].sort(stable=True)
    chunks = (lengths * channels).cumsum(0) // _CHUNK_VALUES + lengths.log2().long()
    return order.split(chunks.unique_consecutive(return_counts=True)[1].tolist() or [0])


@torch.no_grad()
def apply(function: Callable[[Tensor], Tensor], source: Source, rows: Tensor, spec: Spec) -> Tensor:
    """`function` of these rows, as float32. `spec` describes the source."""
    if spec.ragged and source.lengths is not None:
        chunks = like_lengths(source, rows, _VALUES_A_WORD if spec.words else spec.shape[0])
        parts = divided(lambda chunk: function(source.take(rows[chunk]).values), chunks)
        return torch.cat(parts).float()[torch.cat(chunks).argsort()]
    if len(rows) <= (size := chunk_rows(spec)):
        return function(source.take(rows).values).float()
    if current().size > 1:
        parts = divided(lambda part: function(source.take(part).values), rows.split(size))
        return torch.cat(parts).float()
    # Kept as a list, small results between large temporaries would stop the heap from shrinking.
    first = function(source.take(rows[:size]).values)
    outputs = first.new_empty(len(rows), *first.shape[1:], dtype=torch.float32)
    outputs[:size] = first
    for start in range(size, len(rows), size):
        outputs[start : start + size] = function(source.take(rows[start : start + size]).values)
    return outputs


def outputs_of(
    module: nn.Module, source: Source, spec: Spec, output: Spec, run: Run, reread: bool = True
) -> Source:
    """A module's outputs as a source: stored if that pays and they fit, else made per batch.

    Under a time limit they are made per batch, where the clock is watching.
    """
    module.eval()
    if output.ragged:
        computed = ComputedSource(len(source), lambda rows: _through(module, source.take(rows)))
        computed.lengths = source.lengths
        return computed
    if reread and not run.timed and len(source) * output.size <= _STORED_VALUES:
        return TensorSource(apply(module, source, run.rows(len(source)), spec))
    return ComputedSource(len(source), lambda rows: Batch(apply(module, source, rows, spec)))


@torch.no_grad()
def _through(module: nn.Module, batch: Batch) -> Batch:
    return Batch(module(batch.values).float())


def by_recording(values: Tensor, recordings: Tensor | None) -> Tensor:
    """The mean over each recording's windows, in the order of their numbers."""
    if recordings is None:
        return values
    _, numbers, counts = recordings.to(values.device).unique(
        return_inverse=True, return_counts=True
    )
    totals = values.new_zeros(len(counts), *values.shape[1:]).index_add_(0, numbers, values)
    return totals / counts.view(-1, *[1] * (values.ndim - 1))


def warn_of_collapse(
    network: nn.Module, source: Source, rows: Tensor, spec: Spec, what: str
) -> None:
    outputs = apply(nn.Sequential(network, Flat(spec.ragged)).eval(), source, rows, spec)
    is_constant = outputs.amax(0) - outputs.amin(0) <= 1e-6 * outputs.abs().max().clamp(max=1)
    if len(outputs) > 1 and is_constant.all():
        warn(f"The {what} collapsed to a constant: they are the same for every training row.")
