from functools import partial
from typing import Any, final

from torch import Tensor, nn

from layerwise.data.spec import Spec
from layerwise.errors import check_choice, check_count
from layerwise.layers.base import Layer
from layerwise.ops.steps import PoolSteps
from layerwise.ops.window import check_space
from layerwise.records import saved

_POOLS: dict[str, Any] = {
    "max": (nn.MaxPool1d, nn.MaxPool2d, nn.MaxPool3d),
    # Nothing is padded, but some ONNX runtimes would count a block's overhang as padding.
    "average": [
        partial(pool, count_include_pad=False)
        for pool in (nn.AvgPool1d, nn.AvgPool2d, nn.AvgPool3d)
    ],
}


@saved
@final
class Pool(Layer):
    """The maximum or average of each block, in as many dimensions as its input has.

    Parameters
    ----------
    size : int or None
        A block's side; `None` pools over everything. A smaller block at the edge counts too.
    mode : {"max", "average"}
    """

    lengths = "as given"

    def __init__(self, size: int | None = 2, mode: str = "max") -> None:
        self.size = size
        self.mode = mode

    @property
    def title(self) -> str:
        return f"Pool({self.size or 'all'}, {self.mode})"

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        check_space(spec, self.title)
        check_count("size", self.size, optional=True)
        check_choice("mode", self.mode, _POOLS)
        block = tuple(min(self.size or side, side) for side in spec.space)
        space = tuple(-(-side // step) for side, step in zip(spec.space, block, strict=True))
        if spec.ragged:
            shape = spec.shape[:1] + (space if self.size else ())
            return PoolSteps(self.size, self.mode), Spec(shape, spec.blocks, ragged=bool(self.size))
        module: Any = _POOLS[self.mode][len(block) - 1](block, ceil_mode=True)
        module.input_space = spec.space
        return module, Spec((spec.shape[0], *space), spec.blocks)

    def decode(self, module: Any, features: Tensor) -> Tensor:
        """Each value fills its block."""
        if isinstance(module, PoolSteps):
            return super().decode(module, features)
        blocks = zip(module.input_space, module.kernel_size, strict=True)
        for axis, (side, step) in enumerate(blocks, 2):
            features = features.repeat_interleave(step, axis).narrow(axis, 0, side)
        return features
