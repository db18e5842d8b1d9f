"""The most that layerwise takes on, and refusing more before the memory is taken."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil
import torch
from torch.overrides import TorchFunctionMode

from layerwise.errors import InputError

MOST_PIXEL_VALUES = 2**30  # In a TIFF file, over all its channels and pages.
MOST_SOUND_HOURS = 6
MOST_COLUMNS = 200_000
MOST_CLASSES = 50_000
MOST_ROW_VALUES = 2**24  # In one row at its working size.

_FACTORIES = (
    "empty",
    "zeros",
    "ones",
    "rand",
    "randn",
    "full",
    "eye",
    "arange",
    "linspace",
    "randint",
)
_LEAST_BYTES = 2048  # That any tensor costs, with its module.
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def check_limit(amount: float, most: float, what: str) -> None:
    if amount > most:
        raise InputError(f"{what} is {amount:,.0f}, and the limit is {most:,.0f}.")


def free_memory() -> int:
    """The bytes that the machine, the container and the process's own limit still allow."""
    process = psutil.Process()
    used, room = process.memory_info(), [psutil.virtual_memory().available]
    for path in map(Path, _CONTAINER_LIMITS):
        if path.exists() and (limit := path.read_text().strip()).isdecimal():
            room.append(int(limit) - used.rss + used.shared)
    if psutil.LINUX:
        for resource, taken in ((psutil.RLIMIT_DATA, used.data), (psutil.RLIMIT_AS, used.vms)):
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                room.append(limit - taken)
    return max(0, min(room))


def check_memory(needed: float, what: str, advice: str = "") -> None:
    if needed > 2**26 and needed > (free := free_memory()):
        raise InputError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free"
            f"{': ' * bool(advice)}{advice}."
        )


class Allowance(TorchFunctionMode):
    """Within it, making tensors of more than this many bytes in all is refused beforehand."""

    def __init__(self, size: float, refusal: str) -> None:
        super().__init__()
        self.left, self.refusal = size, refusal

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function.__name__ in _FACTORIES:
            self.left -= _LEAST_BYTES + 4 * _count(function.__name__, args)
            if self.left < 0:
                raise InputError(self.refusal)
        return function(*args, **kwargs)


def _count(factory: str, arguments: Sequence[Any]) -> float:
    if shapes := [item for item in arguments if isinstance(item, list | tuple | torch.Size)]:
        return math.prod(shapes[0])
    sizes = [abs(item) for item in arguments if isinstance(item, int)]
    if factory in ("arange", "linspace"):
        return max(sizes, default=0)
    return math.prod(sizes * (2 if factory == "eye" and len(sizes) == 1 else 1))
