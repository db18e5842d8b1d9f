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


def in_parallel(work: Callable[[slice], None], count: int, least: int) -> None:
    """Share `count` items among as many threads as torch uses, with at least `least` for each.

    Numba's own parallel loops would load a second OpenMP runtime, and do not survive a fork.
    """
    threads = max(1, min(torch.get_num_threads(), count // least))
    size = -(-count // threads)
    if threads == 1:
        work(slice(0, count))
        return
    with ThreadPoolExecutor(threads) as pool:
        others = [pool.submit(work, slice(i, i + size)) for i in range(size, count, size)]
        work(slice(0, size))
        for other in others:
            other.result()
