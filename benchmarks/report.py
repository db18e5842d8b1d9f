"""Timing, and printing a Markdown table a row at a time."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from benchmarks.data import Dataset

T = TypeVar("T")


@dataclass(frozen=True)
class Protocol:
    """The published protocol, or one for tuning that shares no seed and no test row with it."""

    tuning: bool = False

    @property
    def seeds(self) -> tuple[int, ...]:
        return (10, 11, 12) if self.tuning else (0, 1, 2)

    def split(self, data: Dataset) -> Dataset:
        return data.for_tuning() if self.tuning else data


def timed(work: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def header(*names: str) -> None:
    print()
    row(*names)
    row(*["---"] * len(names))


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def percent(scores: float | Sequence[float], digits: int = 2) -> str:
    """One score, or the mean of several with the worst."""
    worst = f" (worst {np.min(scores):.{digits}%})" if np.size(scores) > 1 else ""
    return f"{np.mean(scores):.{digits}%}{worst}"


def seconds(times: float | Sequence[float]) -> str:
    rounded = float(f"{np.mean(times):.3g}")
    return f"{rounded:,g} s"
