"""Compiled inner loops. Import this only where one is about to run: Numba is slow to load."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

import numba
import torch

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    options: dict[str, Any] = {"nogil": True, "fastmath": True, "error_model": "numpy"}
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # No folder for the cache is writable.
        return cast(F, numba.njit(**options)(function))


def in_parallel(work: Callable[[slice], None], count: int, block: int) -> None:
    """Share `count` items, a block at a time, among as many threads as torch uses.

    Numba's own parallel loops would load a second OpenMP runtime, and do not survive a fork. Blocks
    go to whoever is free, since for a while torch's idle threads still spin on the other cores.
    """
    starts = iter(range(0, count, block))

    def take_blocks() -> None:
        for start in starts:
            work(slice(start, start + block))

    helpers = min(torch.get_num_threads(), count // (4 * block)) - 1
    with ThreadPoolExecutor(max(helpers, 1)) as pool:
        others = [pool.submit(take_blocks) for _ in range(helpers)]
        take_blocks()
        for other in others:
            other.result()
