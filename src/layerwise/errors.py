"""What layerwise raises and warns, and the checks of settings that raise it."""

import importlib
import sys
import traceback
import warnings
from collections.abc import Collection, Iterable
from itertools import takewhile
from numbers import Integral, Real
from typing import Any

__all__ = [
    "DivergenceError",
    "ExportError",
    "InputError",
    "LayerwiseWarning",
    "ModelFileError",
    "RankError",
]


class InputError(ValueError):
    """The data or a setting cannot be used. The message names the cause."""


class ModelFileError(InputError):
    """A model file is damaged, foreign, or from a newer release."""


class DivergenceError(RuntimeError):
    """Training blew up, also at lower learning rates."""


class RankError(RuntimeError):
    """One of the processes that share a fit has gone."""


class ExportError(RuntimeError):
    """A network could not be written as ONNX that gives its own answers."""


class LayerwiseWarning(UserWarning):
    """A result may not mean what it seems to."""


def warn(message: str) -> None:
    """It points at the user's own line."""
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    ours = takewhile(lambda name: name.partition(".")[0] in ("layerwise", "sklearn"), modules)
    warnings.warn(message, LayerwiseWarning, stacklevel=1 + len(list(ours)))


def extra(module: str, name: str) -> Any:
    """A module that only the optional extra of this name installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(f"This needs {module}. Run: pip install 'layerwise[{name}]'") from error


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items for a message, with a count of the rest."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def named(noun: str, names: Collection[object]) -> str:
    """Such as: the columns 'a', 'b'."""
    return f"the {noun}{'s' * (len(names) != 1)} {listing(map(repr, names))}"


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        raise InputError(f"{name} must be one of {listing(map(repr, choices), 20)}; got {value!r}.")


def check_count(name: str, value: object, least: int = 1, *, optional: bool = False) -> None:
    if not (optional and value is None) and not (
        isinstance(value, Integral) and int(value) >= least
    ):
        raise InputError(f"{name} must be a whole number of at least {least}; got {value!r}.")


def check_positive(name: str, value: object) -> None:
    """`None` passes: it leaves the choice to the library."""
    if value is not None and not (isinstance(value, Real) and 0 < float(value) < float("inf")):
        raise InputError(f"{name} must be a number above 0; got {value!r}.")


def check_fraction(name: str, value: object) -> None:
    if not (isinstance(value, Real) and 0 <= float(value) < 1):
        raise InputError(f"{name} must be at least 0 and below 1; got {value!r}.")
