"""A layer for flat rows, applied to a window of frames at every step of a sequence."""

from typing import Any, final

import torch
from torch import Tensor, nn

from layerwise.data.source import Source, TensorSource
from layerwise.data.spec import Spec
from layerwise.errors import counted
from layerwise.layers.base import UnsupervisedLayer
from layerwise.ops.cost import Costed, multiplications
from layerwise.ops.steps import Masked
from layerwise.ops.window import Window
from layerwise.records import saved
from layerwise.training.inference import chunk_rows
from layerwise.training.run import Stage

_STORED_VALUES = 2**25


@saved
@final
class Framewise(UnsupervisedLayer):
    """The classic acoustic model is RBMs applied in this way."""

    lengths = "any"
    rereads_rows = False

    def __init__(self, layer: UnsupervisedLayer, context: int = 1, stride: int = 1) -> None:
        self.layer = layer
        self.context = context
        self.stride = stride

    @property
    def title(self) -> str:
        return f"{self.layer.title} on {counted(self.context, 'frame')}"

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        window = Window.over(spec, self.title, self.context, self.stride, self.context // 2)
        inner, output = self.layer.build(_frame(window))
        maps = Spec((output.size, *window.output_space), output.blocks, ragged=spec.ragged)
        return Masked(_EachFrame(inner, window), window), maps

    def learn(self, module: Any, source: Source, spec: Spec, stage: Stage) -> None:
        window, frames, count = module.window, [], 0
        for values in source.chunks(stage.run.rows(len(source), len(source)), chunk_rows(spec)):
            patches = window.patches(values).flatten(0, 1)
            whole = ~patches.isnan().any(1)
            frames.append(patches[whole] if whole.any() else patches.nan_to_num())
            if (count := count + frames[-1].numel()) > _STORED_VALUES:
                break
        each, rows = module.module, torch.cat(frames)
        if spec.blocks[0].unit == "real":
            spread = rows.std(0, correction=0)
            each.mean, each.gain = rows.mean(0), 1 / (spread + 0.1 * spread.mean() + 1e-6)
        self.layer.learn(each.inner, TensorSource(each.standard(rows)), _frame(window), stage)


class _EachFrame(Costed):
    mean: Tensor
    gain: Tensor

    def __init__(self, inner: nn.Module, window: Window) -> None:
        super().__init__()
        self.inner, self.window = inner, window
        self.multiplications = multiplications(inner, _frame(window)) * window.output_space[0]
        self.register_buffer("mean", torch.zeros(window.patch_size))
        self.register_buffer("gain", torch.ones(window.patch_size))

    def standard(self, frames: Tensor) -> Tensor:
        return torch.addcmul(-self.mean * self.gain, frames, self.gain)

    def forward(self, values: Tensor) -> Tensor:
        patches = self.window.patches(values)
        outputs = self.inner(self.standard(patches.flatten(0, 1)))
        return outputs.unflatten(0, patches.shape[:2]).transpose(1, 2)


def _frame(window: Window) -> Spec:
    return Spec.of(window.patch_size, unit=window.spec.blocks[0].unit)
