"""Array files: `.npy`, `.npz` and IDX."""

import gzip
import math
import re
import zipfile
import zlib
from pathlib import Path

import numpy as np

from layerwise.errors import InputError, listing

_IDX_NAME = re.compile(r"(?i)(idx\d*([-.]\w+)?)(\.gz)?$")
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def is_array_file(path: Path) -> bool:
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return False
    return path.suffix.lower() in (".npy", ".npz") or bool(_IDX_NAME.search(path.name))


def read_arrays(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    """The rows in an array file, and their labels if it has any. Nothing is unpickled.

    An `.npz` holds them as `X` and `y`. IDX labels are in the file beside it that has "labels" and
    "idx1" in place of "images" and "idx3" in its name.
    """
    try:
        if path.suffix.lower() not in (".npy", ".npz"):
            beside = path.with_name(path.name.replace("images", "labels").replace("idx3", "idx1"))
            return read_idx(path), read_idx(beside) if beside != path and beside.exists() else None
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return loaded, None
            if "X" not in loaded:
                raise InputError(
                    f"{path} needs an array named 'X', and 'y' for labels; "
                    f"it has {listing(map(repr, loaded))}."
                )
            return loaded["X"], loaded.get("y")
    except InputError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error) as error:
        reason = "only arrays of numbers or text are read" if "pickle" in str(error) else error
        raise InputError(f"{path} cannot be read as an array file ({reason}).") from None


def read_idx(path: Path) -> np.ndarray:
    data = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    if len(data) < 8 or data[:2] != b"\0\0" or data[2] not in _IDX_TYPES:
        raise InputError(f"{path} does not start as an IDX file does.")
    dtype, start = np.dtype(_IDX_TYPES[data[2]]), 4 + 4 * data[3]
    shape = np.frombuffer(data[4:start], ">u4").tolist()
    if len(data) - start != math.prod(shape) * dtype.itemsize:
        raise InputError(
            f"{path} is cut short or damaged: its size does not fit its shape {shape}."
        )
    return np.frombuffer(data, dtype, offset=start).reshape(shape).astype(dtype.newbyteorder("="))
