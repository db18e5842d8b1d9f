"""Matrix products and layouts, each by the fastest route."""

import math

import torch
from torch import Tensor, nn
from torch.nn.grad import conv2d_weight

from layerwise.hardware import BFLOAT16_WORK, blas_is_narrow


def channels_last(tensor: Tensor) -> Tensor:
    """The layout in which convolutions are fastest, whatever the number of dimensions."""
    # `contiguous` would leave a single channel's stride as it is, and the layout ambiguous.
    return tensor.movedim(1, -1).clone(memory_format=torch.contiguous_format).movedim(-1, 1)


def lowered(tensor: Tensor) -> Tensor:
    """The tensor in the precision that products now use, so that it is cast only once."""
    return tensor.bfloat16() if torch.is_autocast_enabled(tensor.device.type) else tensor


def product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`rows @ weight.T + bias`, by the fastest route."""
    if not _prefers_convolution(rows, weight.numel()):
        return nn.functional.linear(rows, weight, bias)
    return _as_rows(nn.functional.conv2d(_as_image(rows), weight[:, :, None, None], bias))


def product_back(rows: Tensor, weight: Tensor) -> Tensor:
    """`rows @ weight`."""
    if not _prefers_convolution(rows, weight.numel()):
        return rows @ weight
    return _as_rows(nn.functional.conv_transpose2d(_as_image(rows), weight[:, :, None, None]))


def outer_sum(left: Tensor, right: Tensor) -> Tensor:
    """`left.T @ right`."""
    shape = (left.shape[1], right.shape[1], 1, 1)
    if not _prefers_convolution(left, math.prod(shape)):
        return left.T @ right
    return conv2d_weight(_as_image(right), shape, _as_image(left)).flatten(1)


def is_large_product(rows: Tensor, weights: int) -> bool:
    """Whether it is one in float32 on a CPU, large enough for its route to matter."""
    is_large = len(rows) >= 64 and len(rows) * weights >= BFLOAT16_WORK
    is_float32 = rows.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return is_large and is_float32 and rows.is_cpu and not torch.jit.is_tracing()


def _prefers_convolution(rows: Tensor, weights: int) -> bool:
    """That route is twice as fast where BLAS is narrow, and elsewhere its copies make it slower."""
    return is_large_product(rows, weights) and blas_is_narrow()


def _as_image(rows: Tensor) -> Tensor:
    return rows.contiguous()[None, None].permute(0, 3, 1, 2)


def _as_rows(image: Tensor) -> Tensor:
    return image.permute(0, 2, 3, 1).flatten(0, 2)
