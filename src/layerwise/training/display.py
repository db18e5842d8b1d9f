"""What a fit shows while it runs: its notes, and how far each stage has come."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from layerwise.errors import check_choice

_QUIET_SECONDS = 10.0  # At most; or a quarter of the time so far, so that a long log stays short.


class Display:
    """A bar in a terminal. In a log or a notebook, which cannot redraw one, a line now and then."""

    def __init__(self, verbose: bool | str) -> None:
        check_choice("verbose", verbose, ("auto", True, False, 0, 1))
        in_notebook = Console().is_jupyter
        self.in_terminal = not in_notebook and sys.stderr is not None and sys.stderr.isatty()
        self.is_on = (self.in_terminal or in_notebook) if verbose == "auto" else bool(verbose)
        # A notebook shows standard error in red, and each rich output as a block of its own.
        self._console = Console(
            stderr=not in_notebook, force_jupyter=False, highlight=False, soft_wrap=True
        )
        self._stages = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TimeElapsedColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=4,
        )

    def say(self, message: str) -> None:
        if self.is_on:
            self._console.print(message, markup=False, emoji=False)

    @contextmanager
    def running(self) -> Iterator[None]:
        if not self.is_on:
            yield
        elif self.in_terminal:
            with self._stages:
                yield
        else:
            is_over = threading.Event()
            threading.Thread(target=self._report_until, args=[is_over], daemon=True).start()
            try:
                yield
            finally:
                is_over.set()

    @contextmanager
    def stage(self, title: str) -> Iterator[Callable[[float], None]]:
        """Gives the function to call with the share of the stage that is done."""
        task = self._stages.add_task(title, total=1.0)
        try:
            yield lambda done: self._stages.update(task, completed=done)
        finally:
            self._stages.remove_task(task)

    def _report_until(self, is_over: threading.Event) -> None:
        start, seconds = time.monotonic(), 0.0
        while not is_over.wait(max(_QUIET_SECONDS, seconds / 4)):
            seconds, doing = time.monotonic() - start, "preparing"
            for task in self._stages.tasks:
                doing = task.description + f", {task.percentage:.0f}%" * bool(task.completed)
            self.say(f"  {seconds:,.0f} s: {doing}")
