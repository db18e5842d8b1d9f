"""The model file: tensors, a JSON record and a checksum in one safetensors file."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from layerwise.errors import ModelFileError
from layerwise.files import PathLike, replacing
from layerwise.migration import from_format_1

FORMAT_VERSION = 2

Arrays = dict[str, np.ndarray]


def write(path: PathLike, record: Any, arrays: Arrays) -> None:
    # safetensors silently scrambles arrays that are not C-ordered.
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(record)
    metadata = {
        "layerwise_format": str(FORMAT_VERSION),
        "record": text,
        "sha256": _checksum(text, arrays),
    }
    with replacing(path) as file:
        file.write(safetensors.numpy.save(arrays, metadata))


def read(path: PathLike) -> tuple[Any, Arrays]:
    Path(path).open("rb").close()  # The system's own error names a missing file best.
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, TypeError, AttributeError, ValueError) as error:
        is_foreign = Path(path).suffix not in (".safetensors", ".checkpoint", "")
        cause = "those end in .safetensors by default" if is_foreign else error
        raise ModelFileError(f"{path} is not a layerwise model, or is damaged ({cause}).") from None
    _check_version(path, metadata.get("layerwise_format"))
    text = metadata.get("record", "")
    if metadata.get("sha256") != _checksum(text, arrays):
        raise ModelFileError(f"{path} is damaged: its contents do not match its checksum.")
    try:
        record = json.loads(text)
        return (from_format_1(record) if metadata["layerwise_format"] == "1" else record), arrays
    except (ValueError, RecursionError, LookupError, TypeError):
        raise ModelFileError(f"{path} is damaged: its record cannot be read.") from None


def _check_version(path: PathLike, version: str | None) -> None:
    if version is None or not (version.isdecimal() and len(version) < 9):
        raise ModelFileError(f"{path} is a safetensors file, but not a layerwise model.")
    if int(version) > FORMAT_VERSION:
        raise ModelFileError(
            f"{path} has format version {version}, newer than this release reads "
            f"({FORMAT_VERSION}): upgrade layerwise."
        )


def _checksum(text: str, arrays: Arrays) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.dtype.name}{array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
