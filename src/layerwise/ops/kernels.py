"""Compiled inner loops. Import this only where one is about to run: Numba is slow to load."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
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
