"""The checkpoint that `train` keeps beside the model, and stopping on a signal."""

import dataclasses
import signal
import sys
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

import layerwise
from layerwise import records, storage
from layerwise.cli.request import Prepared, Request
from layerwise.cli.telling import tell
from layerwise.errors import InputError, ModelFileError, RankError, listing
from layerwise.readers.typed import split_sheet_name
from layerwise.training.journal import Interrupted, Journal
from layerwise.training.ranks import Ranks

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Checkpoint:
    def __init__(self, model_path: Path, request: Request, unroll: bool) -> None:
        self.model_path, self.request = model_path, request
        self.path = model_path.with_name(f"{model_path.name}.checkpoint")
        given = dataclasses.asdict(request) | {"unroll": unroll}
        self.settings = {
            f"--{name.replace('_', '-')}": repr(value) for name, value in given.items()
        }
        self.settings["layerwise's version"] = layerwise.__version__
        self.journal, self.is_done, self.data = Journal(), False, 0

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """On Ctrl-C or SIGTERM, save what there is, say so, and exit as that signal would."""
        received: list[int] = []

        def stop(number: int, _: object) -> None:
            received.append(number)
            self.journal.stop()

        is_main = threading.current_thread() is threading.main_thread()
        handlers = {number: signal.signal(number, stop) for number in _SIGNALS if is_main}
        try:
            yield
        except (Interrupted, RankError) as error:
            for number in handlers:  # Another must not cut the saving short.
                signal.signal(number, signal.SIG_IGN)
            tell(f"{str(error) or 'Stopped.'} {self._left_behind()}")
            sys.exit(128 + received[0] if received else 1)
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def begin(self, resume: bool, job: Prepared) -> Journal:
        inputs = [path for path in self.request.inputs if path != self.request.test]
        self.data, ranks = _checksum(inputs, job), Ranks.joined()
        state = ranks.first(lambda: self._earlier(resume))
        self.journal = Journal((lambda _: None) if ranks.rank else self._write, state)
        return self.journal

    def _earlier(self, resume: bool) -> Any:
        if resume and self.path.exists():
            state = self._read()
            tell(f"Resuming from {self.path}")
            return state
        if resume:
            tell(f"There is no checkpoint {self.path}, so training starts from the beginning")
        elif self.path.exists():
            aside = self.path.replace(self.path.with_suffix(".old-checkpoint"))
            tell(f"Without --resume, training starts afresh; the old checkpoint is now {aside}")
        return None

    def end(self) -> None:
        """The model is saved."""
        self.is_done = True
        self.path.unlink(missing_ok=True)
        for leftover in self.path.parent.glob(".*.partial"):
            if leftover.name[1:].rsplit(".", 2)[0] in (self.path.name, self.model_path.name):
                leftover.unlink(missing_ok=True)

    def _left_behind(self) -> str:
        if self.is_done:
            return f"The model is complete, and saved as {self.model_path}."
        if not self.journal.entries:
            return "Training had not begun, so nothing was written."
        self.journal.flush()
        return f"The checkpoint is {self.path}: give the same command with --resume to go on."

    def _write(self, state: dict[str, Any]) -> None:
        arrays: storage.Arrays = {}
        try:
            storage.write(
                self.path, records.pack([self.settings, self.data, state], arrays), arrays
            )
        except OSError as error:
            if self.journal.is_stopping:
                raise
            tell(f"No checkpoint could be written ({error.strerror}); training goes on")

    def _read(self) -> Any:
        try:
            settings, data, state = records.unpack(*storage.read(self.path))
            changed = [name for name, value in self.settings.items() if settings[name] != value]
        except (KeyError, TypeError, ValueError) as error:
            raise ModelFileError(
                f"{self.path} is no sound checkpoint ({error}): leave out --resume."
            ) from None
        # Files are known by their contents, wherever they are now.
        changed = [
            name for name in changed if name not in ("--data", "--unlabeled", "--labels", "--test")
        ]
        if changed := changed + ["the data"] * (data != self.data):
            raise InputError(
                f"{self.path} cannot be resumed, because of a change in {listing(changed)}: "
                "give the command as it was, or leave out --resume to start afresh."
            )
        return state


def _checksum(inputs: list[Path | None], job: Prepared) -> int:
    """Of the files that were read, and of what their places say: the labels and the groups."""
    named = [split_sheet_name(path)[0] for path in inputs if path]
    listed = [Path(p) for rows in (job.data.X, job.more) if isinstance(rows, list) for p in rows]
    told = [
        job.data.y,
        job.groups,
        *(x for x in (job.data.X, job.more) if isinstance(x, pd.Series)),
    ]
    total = zlib.crc32(repr([split_sheet_name(path)[1] for path in inputs if path]).encode())
    for column in (column for column in told if column is not None):
        total = zlib.crc32(pd.util.hash_array(column.to_numpy()).tobytes(), total)
    for path in filter(Path.is_file, named + listed):
        with path.open("rb") as file:
            while block := file.read(2**22):
                total = zlib.crc32(block, total)
    return total
