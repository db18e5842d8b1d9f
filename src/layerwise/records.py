"""Objects to JSON and arrays, and back. Only classes marked `@saved` can be named in a record."""

import dataclasses
from pathlib import PurePath
from typing import Any, TypeVar, cast

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

from layerwise.storage import Arrays

T = TypeVar("T", bound=type)

_CLASSES: dict[str, type] = {}
_LARGEST_SIZE = 2**20
_NOT_SIZES = ("random_state", "time_limit", "batch_size", "window", "min_count")


def saved(cls: T) -> T:
    """Let a dataclass, or an estimator's settings, go into a model file under the class's name."""
    # A notebook's cell may be run again, so the same definition may replace itself.
    known = _CLASSES.get(cls.__name__, cls)
    if (known.__module__, known.__qualname__) != (cls.__module__, cls.__qualname__):
        raise TypeError(
            f"{known.__module__} has a saved class named {cls.__name__} already, and model files "
            "know a class by its name alone: give this one another."
        )
    _CLASSES[cls.__name__] = cls
    return cls


def pack(value: Any, arrays: Arrays) -> Any:
    """`value` as JSON data; its numeric arrays are added to `arrays`."""
    match value:
        case np.generic():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [pack(item, arrays) for item in value]
        case tuple():
            return {"tuple": pack(list(value), arrays)}
        case dict():
            return {"dict": [pack(list(pair), arrays) for pair in value.items()]}
        case np.ndarray() if value.dtype.kind in "biuf":
            arrays[name := str(len(arrays))] = value
            return {"array": name}
        case np.ndarray():
            items = value if value.dtype == object else value.astype(str)
            dtype = value.dtype.str if value.dtype.kind in "mM" else "O"
            return {"items": pack(items.tolist(), arrays), "dtype": dtype}
        case FrozenEstimator():
            return pack(value.estimator, arrays)
        case torch.Tensor():
            stored = value.float() if value.dtype == torch.bfloat16 else value
            return {"tensor": pack(stored.numpy(force=True), arrays), "type": str(value.dtype)}
        case torch.device() | PurePath():
            return str(value)
        case np.random.RandomState() | np.random.Generator():
            return None  # The fit has drawn from it; it could not repeat that fit.
    name = type(value).__name__
    if _CLASSES.get(name) is not type(value):
        raise TypeError(f"A value of type {name} cannot be saved in a model file: {value!r}.")
    if isinstance(value, BaseEstimator):
        fields = value.get_params(deep=False)
    else:
        fields = {
            field.name: getattr(value, field.name) for field in dataclasses.fields(cast(Any, value))
        }
    return {"class": name, "fields": {key: pack(item, arrays) for key, item in fields.items()}}


def unpack(data: Any, arrays: Arrays) -> Any:
    match data:
        case list():
            return [unpack(item, arrays) for item in data]
        case {"tuple": items}:
            return tuple(unpack(items, arrays))
        case {"dict": pairs}:
            return dict(unpack(pairs, arrays))
        case {"array": name}:
            return arrays.pop(name)  # Named twice, it could be copied twice.
        case {"tensor": array, "type": type}:
            tensor = torch.from_numpy(unpack(array, arrays))
            return tensor.bfloat16() if type == "torch.bfloat16" else tensor
        case {"items": items, "dtype": dtype}:
            if np.dtype(dtype).itemsize > 8:
                raise ValueError(f"the type {dtype} is too wide")
            return np.array(unpack(items, arrays), dtype=dtype)
        case {"class": name, "fields": fields}:
            if issubclass(_CLASSES[name], BaseEstimator):
                _check_sizes(fields)
            return _CLASSES[name](**{key: unpack(item, arrays) for key, item in fields.items()})
    return data


def _check_sizes(fields: dict[str, Any]) -> None:
    """A layer loops over some of its settings as it is built."""
    for name, value in fields.items():
        is_size = isinstance(value, int) and name not in _NOT_SIZES and not name.endswith("epochs")
        if is_size and abs(value) > _LARGEST_SIZE:
            raise ValueError(f"{name} is {value:,}")
