"""A good model from much data and few labels, learned one layer at a time."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from layerwise.errors import *  # noqa: F403
    from layerwise.estimators import *  # noqa: F403
    from layerwise.layers import *  # noqa: F403

# Names resolve on first use, so that the command line starts without importing torch.
_HOMES = ("layerwise.errors", "layerwise.layers", "layerwise.estimators")


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return [export for home in _HOMES for export in import_module(home).__all__]
    if name == "__version__":
        return import_module("importlib.metadata").version("layerwise")
    if name.isidentifier() and not name.startswith("_"):
        if find_spec(f"layerwise.{name}"):
            return import_module(f"layerwise.{name}")
        for home in map(import_module, _HOMES):
            if name in home.__all__:
                return getattr(home, name)
    raise AttributeError(f"module 'layerwise' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__getattr__("__all__"), "__version__"]
