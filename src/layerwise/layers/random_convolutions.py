"""Fixed features of sequences: how often, and how strongly, short shapes occur at many scales."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, final

import torch
from torch import Tensor, nn
from torch.nn import functional

from layerwise.data.ragged import filled, lengths_of, padding, part_weights
from layerwise.data.source import Source
from layerwise.data.spec import Spec
from layerwise.layers.base import UnsupervisedLayer
from layerwise.ops.cost import Atomic, Costed
from layerwise.records import saved
from layerwise.training.inference import apply
from layerwise.training.run import Stage

TAPS = 9
SHARPNESS = 30.0  # Of the threshold. A hard one would turn rounding errors into whole steps.
_SCALES = 12
_RESPONSES = 2**20  # At a time, so that they stay in the cache.
_SAMPLE_STEPS = 50_000


class ThresholdedConvolutions(UnsupervisedLayer):
    """Random dilated kernels, each with a threshold at a quantile of its response to the data.

    The idea is ROCKET's (Dempster, Petitjean and Webb, 2020).
    """

    lengths = "any"
    rereads_rows = False

    @torch.no_grad()
    def learn(self, module: Any, source: Source, spec: Spec, stage: Stage) -> None:
        rows = stage.run.rows(len(source), max(16, min(500, _SAMPLE_STEPS // spec.shape[1])))
        values = source.take(rows[: max(8, len(rows) // 8)]).values
        known = ~values[:, 0].isnan()
        for scale, responses in enumerate(module.responses(values)):
            seen = responses.transpose(0, 1)[:, known]
            picks = torch.randint(seen.shape[1], (len(seen), 1), device=seen.device)
            spread = seen.std(1, correction=0).clamp(min=1e-4)
            module.kernels[scale] /= spread[:, None, None]
            module.biases[scale] = -seen.gather(1, picks)[:, 0] / spread
        module.standardise(apply(module.pooled, source, rows, spec))


class PooledConvolutions(Costed, Atomic):
    """`kernels` is `(scales, kernels, channels, taps)`, and each gives `poolings` features."""

    operation = "random convolutions"

    kernels: Tensor
    biases: Tensor
    mean: Tensor
    gain: Tensor

    def __init__(
        self, kernels: Tensor, dilations: Sequence[int], poolings: int, spec: Spec
    ) -> None:
        super().__init__()
        self.dilations, self.multiplications = dilations, kernels.numel() * spec.shape[1]
        self.register_buffer("kernels", kernels)
        self.register_buffer("biases", torch.zeros(kernels.shape[:2]))
        self.register_buffer("mean", torch.zeros(poolings * self.biases.numel()))
        self.register_buffer("gain", torch.ones_like(self.mean))

    @abstractmethod
    def plain(self, values: Tensor) -> Tensor:
        """The pooled responses, by torch's own operations."""

    def pooled(self, values: Tensor) -> Tensor:
        if torch.jit.is_tracing():
            return self.plain(values)
        size = max(1, _RESPONSES // (self.kernels.shape[1] * values.shape[2]))
        with torch.autocast(values.device.type, enabled=False):
            return torch.cat([self.plain(rows) for rows in values.float().split(size)])

    def forward(self, values: Tensor) -> Tensor:
        """Standardised, squashed so that no rare feature rules, and of about unit length."""
        return ((self.pooled(values) - self.mean) * self.gain).tanh() * (2 / len(self.mean)) ** 0.5

    def standardise(self, pooled: Tensor) -> None:
        spread = pooled.std(0, correction=0)
        self.mean.copy_(pooled.mean(0))
        self.gain.copy_(1 / (spread + 0.02 * self.usual(spread) + 1e-6))

    def usual(self, spread: Tensor) -> Tensor:
        return spread.mean()

    def inputs(self, values: Tensor) -> Iterator[Tensor]:
        """What each scale reads, with zeros past a row's end."""
        return iter([filled(values, padding(values))] * len(self.dilations))

    def responses(self, values: Tensor) -> Iterator[Tensor]:
        scales = zip(self.inputs(values), self.kernels, self.biases, self.dilations, strict=True)
        for signal, kernels, biases, step in scales:
            yield functional.conv1d(signal, kernels, biases, 1, TAPS // 2 * step, step)


def dilations_for(steps: int) -> list[int]:
    """Evenly on a log scale, up to the one at which a kernel spans a typical row."""
    widest = max(1, min(steps // (TAPS - 1), 256))
    return torch.logspace(0, math.log10(widest), _SCALES).round().int().tolist()


def random_taps(count: int) -> Tensor:
    return torch.randn(count, 1, TAPS).sign() + 0.3 * torch.randn(count, 1, TAPS)


def over_channels(taps: Tensor, channels: int) -> Tensor:
    """Each kernel reads a random mix of a few channels."""
    count = len(taps)
    used = (min(channels, 8) + 1) ** torch.rand(count, 1)
    mix = torch.randn(count, channels) * (torch.rand(count, channels).argsort(1) + 1 <= used)
    return mix[..., None] * taps


@saved
@final
class RandomConvolutions(ThresholdedConvolutions):
    """Each of `parts` equal parts gives its share of steps above each threshold, and its excess."""

    def __init__(self, n_components: int = 2048, parts: int = 1) -> None:
        self.n_components = n_components
        self.parts = parts

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        module = _PooledInParts(spec, self.n_components, self.parts)
        return module, Spec.of(len(module.mean))


class _PooledInParts(PooledConvolutions):
    def __init__(self, spec: Spec, count: int, parts: int) -> None:
        dilations = sorted(set(dilations_for(spec.shape[1])))
        taps = random_taps(count - count % len(dilations))
        # Most ignore the level, and some also slow changes.
        sort = torch.arange(len(taps))[:, None, None] % 6
        taps = taps - taps.mean(2, keepdim=True) * (sort > 0)
        taps = torch.where(sort > 3, functional.pad(taps[..., 1:], (1, 1)).diff(), taps)
        kernels = over_channels(taps, spec.shape[0]).unflatten(0, (len(dilations), -1))
        super().__init__(kernels, dilations, 2 * parts, spec)
        self.parts = parts

    def plain(self, values: Tensor) -> Tensor:
        weights, features = part_weights(lengths_of(values), values.shape[2], self.parts), []
        for responses in self.responses(values):
            features.append((responses.relu_() @ weights + 1e-4).sqrt())
            features.append(responses.clamp_(max=1 / SHARPNESS) @ weights * SHARPNESS)
        return torch.cat(features, dim=1).flatten(1)
