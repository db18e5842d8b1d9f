"""Quick products and layouts, and how much work a network is."""

import functools
import itertools
import math
import time
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.grad import conv2d_weight

from layerwise.data.spec import Spec
from layerwise.hardware import BFLOAT16_WORK, precision


def channels_last(tensor: Tensor) -> Tensor:
    """The layout in which convolutions are fastest, whatever the number of dimensions."""
    # `contiguous` would leave a single channel's stride as it is, and the layout ambiguous.
    return tensor.movedim(1, -1).clone(memory_format=torch.contiguous_format).movedim(-1, 1)


def lowered(tensor: Tensor) -> Tensor:
    """The tensor in the precision that products now use, so that it is cast only once."""
    return tensor.bfloat16() if torch.is_autocast_enabled(tensor.device.type) else tensor


def product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`rows @ weight.T + bias`, by the fastest route."""
    if not prefers_convolution(rows, weight.numel()):
        return nn.functional.linear(rows, weight, bias)
    return _as_rows(nn.functional.conv2d(_as_image(rows), weight[:, :, None, None], bias))


def product_back(rows: Tensor, weight: Tensor) -> Tensor:
    """`rows @ weight`."""
    if not prefers_convolution(rows, weight.numel()):
        return rows @ weight
    return _as_rows(nn.functional.conv_transpose2d(_as_image(rows), weight[:, :, None, None]))


def outer_sum(left: Tensor, right: Tensor) -> Tensor:
    """`left.T @ right`."""
    shape = (left.shape[1], right.shape[1], 1, 1)
    if not prefers_convolution(left, math.prod(shape)):
        return left.T @ right
    return conv2d_weight(_as_image(right), shape, _as_image(left)).flatten(1)


def prefers_convolution(rows: Tensor, weights: int) -> bool:
    """On AMD processors, the convolution library is twice as fast at large float32 products."""
    is_large = len(rows) >= 64 and len(rows) * weights >= BFLOAT16_WORK
    is_float32 = rows.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return is_large and is_float32 and rows.is_cpu and not torch.jit.is_tracing()


def _as_image(rows: Tensor) -> Tensor:
    return rows.contiguous()[None, None].permute(0, 3, 1, 2)


def _as_rows(image: Tensor) -> Tensor:
    return image.permute(0, 2, 3, 1).flatten(0, 2)


def warm_allocator() -> None:
    """Free one large block, after which glibc reuses smaller ones rather than map them afresh.

    A step's activations otherwise page-fault every time, which takes a third of the step.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8)


class Costed(nn.Module):
    """A module that states what one row costs, because its weights do not show that."""

    multiplications: int


def multiplications(module: nn.Module, spec: Spec) -> int:
    """What one row costs going forward: each weight, times the positions that it is used at."""
    total = 0

    def count(part: nn.Module, _: Any, output: Tensor) -> None:
        nonlocal total
        if isinstance(part, Costed):
            total += part.multiplications
            return
        for weight in part.parameters(recurse=False):
            if weight.ndim > 1:
                convolves = weight.ndim == output.ndim and weight.shape[0] == output.shape[1]
                total += weight.numel() * (math.prod(output.shape[2:]) if convolves else 1)

    costed = (part for part in module.modules() if isinstance(part, Costed))
    inner = {part for outer in costed for part in outer.modules() if part is not outer}
    hooks = [part.register_forward_hook(count) for part in module.modules() if part not in inner]
    output_shape(module, spec)
    for hook in hooks:
        hook.remove()
    return max(total, 1)


@torch.no_grad()
def output_shape(module: nn.Module, spec: Spec) -> torch.Size:
    return module.eval()(torch.zeros(1, *spec.shape, device=device_of(module))).shape[1:]


def device_of(module: nn.Module) -> torch.device:
    tensors = itertools.chain(module.parameters(), module.buffers())
    return next((tensor.device for tensor in tensors), torch.device("cpu"))


@functools.cache
def multiplications_per_second(device: torch.device) -> float:
    """The measured speed of a typical convolution. It only sizes a network for a time limit."""
    images = channels_last(
        torch.ones(512 if device.type == "cuda" else 32, 64, 16, 16, device=device)
    )
    weight = channels_last(torch.ones(64, 64, 3, 3, device=device))
    work = len(images) * 16 * 16 * weight.numel()
    fastest = math.inf
    for _ in range(4):
        start = time.perf_counter()
        with precision(device, work):
            nn.functional.conv2d(images, weight, padding=1)[0, 0, 0, 0].item()
        fastest = min(fastest, time.perf_counter() - start)
    return work / fastest
