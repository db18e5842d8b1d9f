"""Notices, which go to standard error."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager


def is_first_rank() -> bool:
    """Under `torchrun`, only this one prints and writes."""
    return os.environ.get("RANK", "0") == "0" or "MASTER_ADDR" not in os.environ


def tell(message: str) -> None:
    if is_first_rank():
        print(message, file=sys.stderr)


@contextmanager
def timing() -> Iterator[None]:
    start = time.perf_counter()
    yield
    tell(f"Trained in {time.perf_counter() - start:.1f} s")
