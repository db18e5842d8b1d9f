"""Compiled inner loops. Import this only where one is about to run: Numba is slow to load."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

import numba
import torch
from llvmlite import ir
from numba.extending import intrinsic

F = TypeVar("F", bound=Callable[..., Any])


def inlined(function: F) -> F:
    """A part of a kernel that is called so often that the call itself would cost."""
    return kernel(function, forceinline=True)


def kernel(function: F, **options: Any) -> F:
    options |= {"nogil": True, "fastmath": True, "error_model": "numpy"}
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # No folder for the cache is writable.
        return cast(F, numba.njit(**options)(function))


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Within a kernel, ask for the cache line at this address, without waiting for it."""

    def generate(_: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, integer = ir.IntType(8).as_pointer(), ir.IntType(32)
        form = ir.FunctionType(ir.VoidType(), [pointer, integer, integer, integer])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], form)
        for_writing, to_keep, data = integer(1), integer(3), integer(1)
        builder.call(
            function, [builder.inttoptr(arguments[0], pointer), for_writing, to_keep, data]
        )

    return numba.void(numba.uintp), generate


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
