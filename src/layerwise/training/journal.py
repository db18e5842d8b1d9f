"""What lets a fit be resumed: its clock's readings, and the outcome of each stretch of training.

Given its seed and those readings, a fit is deterministic. So it is resumed by running it again from
the start, with each finished stretch taken from the journal in place of being trained. The quick
steps in between, such as building a graph, are simply done again.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

T = TypeVar("T")

_LEAST_SECONDS, _MOST_SHARE = 5.0, 0.02  # Between two saves, and of the time that they may take.
_OFFERED: ContextVar[list["Journal"]] = ContextVar("journal")


class Interrupted(BaseException):
    """A signal has stopped the fit."""


class Journal:
    """`save` is given its `state` now and then. With none, it keeps nothing."""

    def __init__(
        self, save: Callable[[dict[str, Any]], None] | None = None, state: Any = None
    ) -> None:
        self.save, self.position = save, 0
        self.entries: list[Any] = state["entries"] if state else []
        self.unfinished: Any = state["unfinished"] if state else None
        self.in_stretch = self.in_step = self.is_stopping = False
        self.due = time.monotonic() + _LEAST_SECONDS

    @contextmanager
    def offered(self) -> Iterator[None]:
        """To the first `Run` that starts within."""
        token = _OFFERED.set([self])
        try:
            yield
        finally:
            _OFFERED.reset(token)

    @classmethod
    def taken(cls) -> "Journal":
        return waiting.pop() if (waiting := _OFFERED.get([])) else cls()

    @property
    def is_replaying(self) -> bool:
        return self.position < len(self.entries)

    def reading(self, measure: Callable[[], T]) -> T:
        """What `measure` gave at this point of the fit, the first time that it came here."""
        if self.save is None:
            return measure()
        if not self.is_replaying:
            self.entries.append(measure())
        self.position += 1
        return self.entries[self.position - 1]

    @contextmanager
    def stretch(self) -> Iterator[Any]:
        """Gives the state that this stretch was left in, if it was begun before."""
        self.in_stretch = True
        try:
            yield self.unfinished
        finally:
            self.in_stretch = self.in_step = False

    def finish(self, outcome: Any) -> None:
        self.entries, self.unfinished = [*self.entries, outcome], None
        self.position += 1
        self.between_steps(lambda: None)

    def between_steps(self, state: Callable[[], Any]) -> None:
        """Save if that is due, and stop if a signal came during the step."""
        if self.save and (self.is_stopping or time.monotonic() >= self.due):
            self.unfinished, start = state(), time.monotonic()
            if self.is_stopping:
                raise Interrupted
            self.flush()
            end = time.monotonic()
            self.due = end + max(_LEAST_SECONDS, (end - start) / _MOST_SHARE)

    def flush(self) -> None:
        if self.save:
            self.save({"entries": self.entries, "unfinished": self.unfinished})

    def stop(self) -> None:
        """For a signal's handler: at once, or if a step is under way, when that ends."""
        waits, self.is_stopping = self.in_step and not self.is_stopping, True
        if not waits:
            raise Interrupted


def snapshot(module: nn.Module) -> list[dict[str, Any]]:
    """All that training can change in a module and its parts: tensors, and plain numbers."""
    return [
        {name: _copied(value) for name, value in _fields(part).items() if _is_state(value)}
        for part in module.modules()
    ]


@torch.no_grad()
def restore(module: nn.Module, parts: list[dict[str, Any]], device: torch.device) -> None:
    for part, fields in zip(module.modules(), parts, strict=True):
        for name, value in fields.items():
            present = getattr(part, name, None)
            if isinstance(present, Tensor) and present.shape == value.shape:
                present.copy_(value)  # Others may hold it, and its layout must stay.
            else:
                setattr(part, name, _copied(value, device))


def _fields(part: nn.Module) -> dict[str, Any]:
    return (
        vars(part)
        | dict(part.named_parameters(recurse=False))
        | dict(part.named_buffers(recurse=False))
    )


def _is_state(value: Any) -> bool:
    if isinstance(value, tuple):
        return bool(value) and all(isinstance(item, Tensor) for item in value)
    return value is None or isinstance(value, Tensor | int | float)


def _copied(value: Any, device: torch.device | str = "cpu") -> Any:
    if isinstance(value, tuple):
        return tuple(_copied(item, device) for item in value)
    return value.detach().to(device, copy=True) if isinstance(value, Tensor) else value
