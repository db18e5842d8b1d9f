import dataclasses
from typing import final

from torch import Tensor, nn

from layerwise.data.spec import Spec
from layerwise.layers.base import Layer
from layerwise.records import saved


@saved
@final
class Part(Layer):
    """The "columns" or the "words" of a row that has both."""

    lengths, reads_words = "any", True

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def title(self) -> str:
        return f"Part({self.name})"

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        assert spec.beside is not None
        width = spec.beside.size
        if self.name == "columns":
            return _Columns(width), spec.beside
        shape = (1, spec.shape[1] - width)
        return _Words(width), dataclasses.replace(spec, shape=shape, beside=None)


class _Columns(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, values: Tensor) -> Tensor:
        return values[:, 0, : self.width]


class _Words(_Columns):
    def forward(self, values: Tensor) -> Tensor:
        return values[:, :, self.width :]
