"""Array files: `.npy`, `.npz` and IDX."""

import gzip
import math
import re
import zipfile
from pathlib import Path

import numpy as np

from layerwise.errors import InputError, listing
from layerwise.limits import check_memory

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
            if not zipfile.is_zipfile(file):
                return np.load(path, "r", allow_pickle=False), None
            members = zipfile.ZipFile(file).infolist()
            size = sum(m.file_size for m in members if m.filename in ("X.npy", "y.npy"))
            check_memory(size, f"Unpacking {path}", "save X as .npy, which streams")
            file.seek(0)
            loaded = np.load(file, allow_pickle=False)
            if "X" not in loaded:
                raise InputError(
                    f"{path} needs an array named 'X', and 'y' for labels; "
                    f"it has {listing(map(repr, loaded))}."
                )
            return np.asarray(loaded["X"]), None if "y" not in loaded else np.asarray(loaded["y"])
    except InputError:
        raise
    except Exception as error:  # NumPy's and zipfile's parsers raise all sorts on damaged files.
        if isinstance(error, OSError) and error.filename:
            raise
        has_objects = "pickle" in str(error) or "Python objects" in str(error)
        reason = "only arrays of numbers or text are read" if has_objects else str(error)[:100]
        raise InputError(f"{path} cannot be read as an array file ({reason}).") from None


def read_idx(path: Path) -> np.ndarray:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        start = file.read(4)
        if len(start) < 4 or start[:2] != b"\0\0" or start[2] not in _IDX_TYPES:
            raise InputError(f"{path} does not start as an IDX file does.")
        dtype = np.dtype(_IDX_TYPES[start[2]])
        shape = np.frombuffer(file.read(4 * start[3]), ">u4").tolist()
        check_memory(
            2 * (size := math.prod(shape) * dtype.itemsize), f"Unpacking {path}, shaped {shape},"
        )
        data = file.read(size + 1)
    if len(data) != size:
        raise InputError(
            f"{path} is cut short or damaged: its size does not fit its shape {shape}."
        )
    return np.frombuffer(data, dtype).reshape(shape).astype(dtype.newbyteorder("="))
