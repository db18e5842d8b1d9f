from collections.abc import Iterator
from typing import final

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from layerwise.data.ragged import filled, lengths_of, padding
from layerwise.data.spec import Spec
from layerwise.hardware import in_parallel, runs_compiled
from layerwise.layers.random_convolutions import (
    SHARPNESS,
    TAPS,
    PooledConvolutions,
    ThresholdedConvolutions,
    dilations_for,
    over_channels,
    random_taps,
)
from layerwise.records import saved

_POOLINGS = 4
_COMPILED_STEPS = 2000  # In a batch. For fewer, loading Numba takes longer than it saves.


@saved
@final
class MultiscaleConvolutions(ThresholdedConvolutions):
    """Random kernels of 3 to 9 taps, for series.

    Half read a moving average as wide as their dilation, so that they do not alias noise, and half
    read differences. Each gives the share of steps above its threshold, their mean height, the mean
    length of their runs, and its peak, after MultiRocket (Tan and others, 2022).
    """

    def __init__(self, n_components: int = 3072) -> None:
        self.n_components = n_components

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        module = MultiscaleModule(spec, self.n_components)
        return module, Spec.of(len(module.mean))


class MultiscaleModule(PooledConvolutions):
    """Its even scales are the smoothed ones."""

    def __init__(self, spec: Spec, count: int) -> None:
        dilations = [step for step in dilations_for(spec.shape[1]) for _ in range(2)]
        each = max(1, count // len(dilations))
        taps = torch.cat([_taps(each, scale % 2 == 1) for scale in range(len(dilations))])
        kernels = over_channels(taps, spec.shape[0]).unflatten(0, (len(dilations), each))
        super().__init__(kernels, dilations, _POOLINGS, spec)

    def usual(self, spread: Tensor) -> Tensor:
        """Each pooling has units of its own."""
        return spread.view(_POOLINGS, -1).mean(1).repeat_interleave(self.biases.numel())

    def inputs(self, values: Tensor) -> Iterator[Tensor]:
        mask, ends = padding(values), lengths_of(values)[:, None, None]
        signal, steps = filled(values, mask), torch.arange(values.shape[2], device=values.device)
        sums = functional.pad(signal.double().cumsum(2), (1, 0))
        for width in self.dilations[::2]:
            starts = (steps - width // 2).clamp(min=0)
            stops = (steps + (width + 1) // 2).minimum(steps[-1] + 1)
            totals = (sums.index_select(2, stops) - sums.index_select(2, starts)).float()
            yield filled(totals / (stops.minimum(ends) - starts).clamp(min=1), mask)
            yield signal

    def pooled(self, values: Tensor) -> Tensor:
        if not runs_compiled(values, _COMPILED_STEPS // int(values.shape[2])):
            return super().pooled(values)
        from layerwise.ops.convolution_kernel import pool_responses

        lengths, sharpness = lengths_of(values).numpy(), np.float32(SHARPNESS)
        signals = [signal.contiguous().numpy() for signal in self.inputs(values.float())]
        weights, biases = self.kernels.permute(0, 2, 3, 1).contiguous().numpy(), self.biases.numpy()
        sums = np.zeros((len(biases), len(values), _POOLINGS, biases.shape[1]), np.float32)

        def pool(scales: slice) -> None:
            for i in range(len(biases))[scales]:
                kernels = weights[i], biases[i], self.dilations[i]
                pool_responses(signals[i], lengths, *kernels, sharpness, sums[i])

        in_parallel(pool, len(biases), 1)
        return _features(torch.from_numpy(sums).permute(1, 2, 0, 3).flatten(2), values)

    def plain(self, values: Tensor) -> Tensor:
        mask, sums = padding(values), []
        for responses in self.responses(values):
            excess = filled(responses.relu(), mask)
            above = (excess * SHARPNESS).clamp(max=1)
            crossings = filled((above - functional.pad(above, (1, 0))[:, :, :-1]).abs(), mask)
            peak = filled(responses, mask, -torch.inf).amax(2)
            sums.append(torch.stack([above.sum(2), excess.sum(2), crossings.sum(2), peak], 1))
        return _features(torch.cat(sums, 2), values)


def _features(sums: Tensor, values: Tensor) -> Tensor:
    above, excess, crossings, peak = sums.unbind(1)
    share = above / lengths_of(values)[:, None]
    return torch.cat([share, excess / (above + 1), above / (crossings + 1), peak], 1)


def _taps(count: int, differences: bool) -> Tensor:
    """Centred, and of zero sum, so that they ignore the level."""
    sizes = torch.randint(3, TAPS + 1 - differences, (count, 1, 1))
    places = torch.arange(TAPS) - (TAPS - differences - sizes) // 2
    is_used = (places >= 0) & (places < sizes)
    taps = random_taps(count) * is_used
    taps = taps - is_used * taps.sum(2, keepdim=True) / sizes
    return functional.pad(taps, (1, 0)).diff() if differences else taps
