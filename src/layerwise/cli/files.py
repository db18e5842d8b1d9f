"""Reading the data that a command names, and saying what was found in it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from layerwise.cli.telling import tell
from layerwise.errors import InputError, check_choice, warn
from layerwise.readers.inputs import Data, Options
from layerwise.readers.opening import read_data, read_in_parts

_NAMED_FILES = 10


@contextmanager
def about(*paths: Path | None) -> Iterator[None]:
    """Name the file in an error that came from code that only saw its contents."""
    try:
        yield
    except InputError as error:
        names = [str(path) for path in paths if path is not None]
        if any(name in str(error) for name in names):
            raise
        raise InputError(f"{' or '.join(names)}: {error}") from error


def read(path: Path, options: Options) -> Data:
    return next(_announced(path, options, lambda: iter([read_data(path, options)])))


def read_parts(path: Path, options: Options) -> Iterator[Data]:
    return _announced(path, options, lambda: read_in_parts(path, options))


def _announced(path: Path, options: Options, parts: Callable[[], Iterator[Data]]) -> Iterator[Data]:
    check_choice("--decimal", options.dialect.decimal, (None, ".", ","))
    check_choice("--dates", options.dialect.dates, (None, "dmy", "mdy"))
    if (encoding := options.dialect.encoding) is not None:
        try:
            "".encode(encoding)
        except LookupError:
            raise InputError(f"--encoding {encoding!r} is not the name of an encoding.") from None
    skipped = 0
    with about(path):
        for data in parts():
            for note in data.notes:
                tell(note)
            for reason in list(data.unreadable.values())[: max(0, _NAMED_FILES - skipped)]:
                warn(f"{reason} It is skipped.")
            if data.unreadable and (skipped := skipped + len(data.unreadable)) > _NAMED_FILES:
                warn(f"{skipped - _NAMED_FILES:,} more files cannot be read, and are skipped.")
            yield data
