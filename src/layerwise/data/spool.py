"""Arrays that move to a temporary file once they are too large to keep in memory."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

MOST_HELD_BYTES = 2**28
_SLICE_VALUES = 2**21


def spooled(parts: Iterable[np.ndarray]) -> np.ndarray:
    """The parts end to end. They must all be of one type."""
    held, size, parts = [], 0, iter(parts)
    for part in parts:
        held.append(part)
        if (size := size + part.nbytes) > MOST_HELD_BYTES:
            break
    else:
        return np.concatenate(held)
    count, first = 0, held[0][:0].copy()
    with tempfile.TemporaryFile() as file:
        try:
            for part in itertools.chain((held.pop(0) for _ in range(len(held))), parts):
                file.write(np.ascontiguousarray(part, first.dtype).data)
                count += len(part)
            file.flush()
        except OSError as error:
            advice = f"{error.strerror}; set TMPDIR to a folder with room for the data"
            raise OSError(error.errno, advice, tempfile.gettempdir()) from error
        return np.asarray(np.memmap(file, first.dtype, "r+", shape=(count, *first.shape[1:])))


def slices(rows: Sequence[Any] | np.ndarray, values_a_row: int) -> Iterator[Any]:
    """Few enough at a time to convert in little memory, and enough to keep the cores busy."""
    size = max(16, _SLICE_VALUES // max(1, values_a_row))
    return (rows[start : start + size] for start in range(0, len(rows), size))
