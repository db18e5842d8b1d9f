"""How much work a network is, and how fast this machine does such work."""

import functools
import math
import time
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from layerwise.data.spec import Spec
from layerwise.hardware import device_of, precision
from layerwise.ops.products import channels_last


class Costed(nn.Module):
    """A module that states what one row costs, because its weights do not show that."""

    multiplications: int


class Atomic(nn.Module):
    """A module with nothing to train in or below it, which a flow graph shows as one operation."""

    operation: ClassVar[str]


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
