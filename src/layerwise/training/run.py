"""One fit: a sequence of named stages that share a seed, a device, a clock and a display."""

import math
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch
from torch import nn

from layerwise.errors import InputError, check_positive
from layerwise.hardware import choose_device, warm_allocator
from layerwise.training.display import Display
from layerwise.training.journal import Journal, restore, snapshot
from layerwise.training.randomness import PrivateRandomness
from layerwise.training.ranks import Ranks, on_own_rows

T = TypeVar("T")
RandomState = int | np.random.RandomState | np.random.Generator | None

HISTORY_COLUMNS = ["stage", "layer", "epoch", "loss", "learning_rate", "seconds"]


class Run:
    """A context manager that leaves torch's global generators as it found them.

    One that `is_private` does not use them at all, at a few microseconds an operation.
    """

    def __init__(
        self,
        random_state: RandomState = None,
        device: str | torch.device = "auto",
        time_limit: float | None = None,
        verbose: bool | str = "auto",
        ranks: Ranks | None = None,
        is_private: bool = False,
    ) -> None:
        self.ranks = ranks or Ranks()
        self.journal, self._zero = Journal.taken(), time.perf_counter()
        check_positive("time_limit", time_limit)
        self.time_limit, self.deadline = time_limit, time_limit or math.inf
        seed, self.is_seeded = _seed_from(random_state), random_state is not None
        self.seed = self.first_seed = self.reading(lambda: seed)
        self.device = choose_device(device)
        self._private = PrivateRandomness(self.device) if is_private else None
        self.records: list[dict[str, Any]] = []
        self.notes: list[str] = []
        self._stages = 0
        self._display = Display(False if self.ranks.rank else verbose)
        self._exits = ExitStack()

    @classmethod
    def of_fit(cls, model: Any) -> "Run":
        """By a model's settings. Under `torchrun`, the ranks share it."""
        settings = model.random_state, model.device, vars(model).get("time_limit"), model.verbose
        ranks = Ranks.joined()
        return cls(*settings, ranks, bool(vars(model).get("warm_start")) and ranks.size == 1)

    def __enter__(self) -> "Run":
        gpus = [self.device] if self.device.type == "cuda" else []
        self._exits.enter_context(self._private or torch.random.fork_rng(gpus))
        self._exits.enter_context(torch.enable_grad())
        self._exits.enter_context(self.ranks.working())
        if gpus:
            self._exits.enter_context(torch.cuda.device(self.device))
        self._exits.enter_context(self._display.running())
        self.reseed("start")
        warm_allocator()
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def reading(self, measure: Callable[[], T]) -> T:
        """Something that differs from run to run. All ranks get rank 0's, and so does a replay."""
        if self.journal.in_stretch:
            return measure()
        return self.journal.reading(lambda: self.ranks.first(measure))

    def now(self) -> float:
        """Seconds into the fit. A resumed one goes on from its last reading."""
        was_replaying = self.journal.is_replaying
        seconds = self.reading(lambda: time.perf_counter() - self._zero)
        if was_replaying:
            self._zero = time.perf_counter() - seconds
        return seconds

    @property
    def timed(self) -> bool:
        return self.deadline < math.inf

    @property
    def seconds_left(self) -> float:
        return max(self.deadline - self.now(), 0.0) if self.timed else math.inf

    def seconds_beyond(self, share: float) -> float:
        """The time to hold back so that what comes next uses only this share of what is left."""
        return (1 - share) * self.seconds_left if self.timed else 0.0

    @contextmanager
    def sharing(self, share: float) -> Iterator[None]:
        """Within it, the deadline leaves only this share of the time that is left."""
        held_back = self.seconds_beyond(share)
        self.deadline -= held_back
        try:
            yield
        finally:
            self.deadline += held_back

    @property
    def history(self) -> pd.DataFrame:
        return pd.DataFrame(self.records, columns=HISTORY_COLUMNS)

    def charge(self, seconds: float) -> None:
        """Count work that another fit did as this one's own."""
        self._zero -= seconds

    def state(self, module: nn.Module, recorded: int) -> dict[str, Any]:
        """The module's, and the fit's own since it had this many records."""
        generators = [generator.get_state() for generator in self._generators]
        history = self.records[recorded:]
        return {
            "module": snapshot(module),
            "random": generators,
            "history": history,
            "now": self.now(),
        }

    def resume(self, module: nn.Module, state: dict[str, Any]) -> None:
        restore(module, state["module"], self.device)
        for generator, saved in zip(self._generators, state["random"], strict=True):
            generator.set_state(saved)
        self.records += state["history"]
        self._zero = time.perf_counter() - state["now"]

    def once(self, module: nn.Module, learn: Callable[[Any], T]) -> T:
        """Train the module, unless the journal has the outcome. `learn` gets any partial state."""
        if self.journal.is_replaying:
            finished: tuple[Any, ...] = self.journal.reading(tuple)
            self.resume(module, finished[0])
            return finished[1]
        recorded = len(self.records)
        with self.journal.stretch() as unfinished:
            self.ranks.equalise(module)
            with on_own_rows():
                outcome = learn(unfinished)
            self.ranks.equalise(module)
            if self.ranks.size > 1:
                self.reseed("together", self._stages, len(self.records))
            if self.journal.save:
                self.journal.finish((self.state(module, recorded), outcome))
        return outcome

    @property
    def _generators(self) -> list[torch.Generator]:
        if self._private:
            return list(self._private.generators.values())
        is_gpu = self.device.type == "cuda"
        return [
            torch.default_generator,
            *([torch.cuda.default_generators[self.device.index]] if is_gpu else []),
        ]

    def note(self, message: str) -> None:
        """Tell the user what was guessed or decided. The model keeps these."""
        self.notes.append(message)
        self._display.say(message)

    def reseed(self, *key: object) -> None:
        """Make the draws that follow depend on the seed and the key alone."""
        for generator in self._generators:
            generator.manual_seed(self.derived_seed(*key))

    @contextmanager
    def substream(self, key: str) -> Iterator[None]:
        """Draws within it follow from the seed and the key, and leave later ones as they were.

        So work that is skipped, or found in a cache, changes nothing else.
        """
        outer, states = (self.seed, self._stages), [g.get_state() for g in self._generators]
        self.seed, self._stages = zlib.crc32(repr((self.first_seed, key)).encode()), 0
        self.reseed("start")
        try:
            yield
        finally:
            self.seed, self._stages = outer
            for generator, state in zip(self._generators, states, strict=True):
                generator.set_state(state)

    def derived_seed(self, *key: object) -> int:
        return zlib.crc32(repr((self.seed, *key)).encode())

    def rows(self, count: int, most: int | None = None) -> torch.Tensor:
        """The positions `0..count` on the device, or a random `most` of them."""
        if most is None:
            return torch.arange(count, device=self.device)
        return torch.randperm(count, device=self.device)[:most]

    @contextmanager
    def stage(
        self, name: str, layer: str = "", share: float = 1.0, reserve: float = 0.0
    ) -> Iterator["Stage"]:
        """A stage that may use `share` of the time left, less `reserve` seconds."""
        self._stages += 1
        stage = Stage(self, self._stages, name, layer, share * max(self.seconds_left - reserve, 0))
        stage.reseed(0)
        with self._display.stage(stage.title) as stage.show:
            yield stage


class Stage:
    """A stage's share of the clock, the display, the history and the randomness."""

    def __init__(self, run: Run, number: int, name: str, layer: str, seconds: float) -> None:
        self.run, self.number, self.name, self.layer = run, number, name, layer
        self.start, self.seconds = run.now(), seconds
        self.title = f"{name} {layer}".strip()
        self.show: Callable[[float], None] = lambda done: None

    def reseed(self, epoch: int) -> None:
        self.run.reseed(self.number, epoch)

    @property
    def elapsed(self) -> float:
        return self.run.now() - self.start

    @property
    def share_of_time(self) -> float:
        return self.elapsed / self.seconds if self.seconds else 1.0

    def progress(self, work_done: float) -> float:
        """How far along the stage is: by its work, or by the clock if that is further."""
        progress = max(work_done, self.share_of_time)
        self.show(progress)
        return progress

    def record(self, epoch: int, loss: float, learning_rate: float = math.nan) -> None:
        values = (self.name, self.layer, epoch, loss, learning_rate, self.run.now())
        self.run.records.append(dict(zip(HISTORY_COLUMNS, values, strict=True)))


def _seed_from(random_state: RandomState) -> int:
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    try:
        return int(np.random.default_rng(random_state).integers(2**31))
    except (TypeError, ValueError):
        raise InputError(
            f"random_state must be None, a whole number from 0 or a NumPy generator; "
            f"got {random_state!r}."
        ) from None
