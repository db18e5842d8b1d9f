"""Fixed features of sequences: how often, and how strongly, short shapes occur at many scales."""

import math
from collections.abc import Iterator
from typing import Any, final

import torch
from torch import Tensor, nn
from torch.nn import functional

from layerwise.data.ragged import filled, lengths_of, padding, part_weights
from layerwise.data.source import Source
from layerwise.data.spec import Spec
from layerwise.layers.base import UnsupervisedLayer
from layerwise.ops.cost import Costed
from layerwise.records import saved
from layerwise.training.inference import apply
from layerwise.training.run import Stage

_SIZE, _MOST_SCALES = 9, 12
_RESPONSES = 2**20  # At a time, so that they stay in the cache.
_SHARPNESS = 30.0
_SAMPLE_STEPS = 50_000


@saved
@final
class Motifs(UnsupervisedLayer):
    """Random dilated kernels, each with a threshold at a quantile of its response to the data.

    The idea is ROCKET's (Dempster, Petitjean and Webb, 2020). Each of `parts` equal parts of a
    sequence gives the share of its steps above each threshold, and their mean excess.
    """

    lengths = "any"
    rereads_rows = False

    def __init__(self, n_components: int = 2048, parts: int = 1) -> None:
        self.n_components = n_components
        self.parts = parts

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        module = MotifModule(spec, self.n_components, self.parts)
        return module, Spec.of(len(module.mean))

    @torch.no_grad()
    def learn(self, module: Any, source: Source, spec: Spec, stage: Stage) -> None:
        rows = stage.run.rows(len(source), max(16, min(500, _SAMPLE_STEPS // spec.shape[1])))
        values = source.take(rows[: max(8, len(rows) // 8)]).values
        known = ~values[:, 0].isnan()
        for scale, responses in enumerate(module.responses(values)):
            ordered = responses.transpose(0, 1)[:, known].sort(1).values
            picks = torch.randint(ordered.shape[1], (len(ordered), 1), device=ordered.device)
            spread = ordered.std(1, correction=0).clamp(min=1e-4)
            module.kernels[scale] /= spread[:, None, None]
            module.biases[scale] = -ordered.gather(1, picks)[:, 0] / spread
        features = apply(module.raw, source, rows, spec)
        spread = features.std(0, correction=0)
        module.mean.copy_(features.mean(0))
        module.gain.copy_(1 / (spread + 0.02 * spread.mean() + 1e-6))


class MotifModule(Costed):
    kernels: Tensor
    biases: Tensor
    mean: Tensor
    gain: Tensor

    def __init__(self, spec: Spec, count: int, parts: int) -> None:
        super().__init__()
        channels, steps = spec.shape
        widest = max(1, min(steps // (_SIZE - 1), 256))
        powers = torch.logspace(0, math.log10(widest), _MOST_SCALES)
        self.dilations, self.parts = powers.round().int().unique().tolist(), parts
        shape = (len(self.dilations), count // len(self.dilations))
        self.register_buffer("kernels", _kernels(math.prod(shape), channels).unflatten(0, shape))
        self.register_buffer("biases", torch.zeros(shape))
        self.register_buffer("mean", torch.zeros(2 * parts * math.prod(shape)))
        self.register_buffer("gain", torch.ones_like(self.mean))
        self.multiplications = self.kernels.numel() * steps

    def raw(self, values: Tensor) -> Tensor:
        if torch.jit.is_tracing():
            return self._features(values)
        size = max(1, _RESPONSES // (self.kernels.shape[1] * values.shape[2]))
        with torch.autocast(values.device.type, enabled=False):
            return torch.cat([self._features(rows) for rows in values.float().split(size)])

    def forward(self, values: Tensor) -> Tensor:
        """Standardised, squashed so that no rare feature rules, and of about unit length."""
        return ((self.raw(values) - self.mean) * self.gain).tanh() * (2 / len(self.mean)) ** 0.5

    def responses(self, values: Tensor) -> Iterator[Tensor]:
        values = filled(values, padding(values))
        for kernels, biases, step in zip(self.kernels, self.biases, self.dilations, strict=True):
            yield functional.conv1d(
                values, kernels, biases, padding=_SIZE // 2 * step, dilation=step
            )

    def _features(self, values: Tensor) -> Tensor:
        weights, features = part_weights(lengths_of(values), values.shape[2], self.parts), []
        for responses in self.responses(values):
            features.append((responses.relu_() @ weights + 1e-4).sqrt())
            features.append(responses.clamp_(max=1 / _SHARPNESS) @ weights * _SHARPNESS)
        return torch.cat(features, dim=1).flatten(1)


def _kernels(count: int, channels: int) -> Tensor:
    """Each reads a few channels. Most ignore the level, and some also slow changes."""
    shapes = torch.randn(count, 1, _SIZE).sign() + 0.3 * torch.randn(count, 1, _SIZE)
    kind = torch.arange(count)[:, None, None] % 6
    shapes = shapes - shapes.mean(2, keepdim=True) * (kind > 0)
    differences = functional.pad(shapes[..., 1:], (1, 1)).diff()
    used = (min(channels, 8) + 1) ** torch.rand(count, 1)
    mix = torch.randn(count, channels) * (torch.rand(count, channels).argsort(1) + 1 <= used)
    return mix[..., None] * torch.where(kind > 3, differences, shapes)
