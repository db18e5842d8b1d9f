"""Telling what kind of data `X` is, and learning its encoder."""

import os
from collections.abc import Sequence, Sized
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from scipy import sparse

from layerwise.data.encoder import Encoder, Reading
from layerwise.data.image import ImageEncoder
from layerwise.data.pixels import IMAGE_SUFFIXES
from layerwise.data.table import TableEncoder
from layerwise.errors import InputError, check_choice

_ENCODERS: dict[str, type[TableEncoder | ImageEncoder]] = {
    "table": TableEncoder,
    "image": ImageEncoder,
}
KINDS = tuple(_ENCODERS)


def plain(data: Any, kind: str = "auto") -> Any:
    """`X` as a DataFrame, an array, a sparse matrix, or a list of paths or of single images."""
    if isinstance(data, torch.Tensor):
        data = data.detach().cpu()
        return (data.float() if data.dtype == torch.bfloat16 else data).numpy()
    if isinstance(data, str | os.PathLike):
        raise InputError(f"X must be the data itself, or a list of image files; got {data!r}.")
    if sparse.issparse(data):
        return data.toarray() if kind == "image" else data
    if isinstance(data, pd.DataFrame):
        if kind != "image":
            return data
        data = data.iloc[:, 0] if data.shape[1] == 1 else data
    if not isinstance(data, list | tuple):
        data = np.asarray(data)
        if data.ndim != 1 or data.dtype.kind not in "OU":
            return data
    if len(data) == 0:
        raise InputError("X has no rows.")
    if is_image_path(data[0]) or isinstance(data[0], Image.Image):
        return list(data)
    if np.ndim(data[0]) >= 2:
        images = [np.asarray(image) for image in data]
        return np.stack(images) if len({(i.shape, i.dtype) for i in images}) == 1 else images
    array = np.asarray(data)
    return np.asarray(data, dtype=object) if array.dtype.kind == "U" else array


def row_count(data: Any) -> int:
    return (
        data.shape[0]
        if sparse.issparse(data)
        else len(data if isinstance(data, Sized) else np.asarray(data))
    )


def is_image_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike) and Path(value).suffix.lower() in IMAGE_SUFFIXES


def learn_encoder(parts: Sequence[Any], reading: Reading) -> Encoder:
    """One encoder for several parts of the data, such as the labelled and the unlabelled rows."""
    check_choice("kind", reading.kind, ("auto", *KINDS))
    kind = reading.kind
    if kind == "auto":
        first = plain(parts[0])
        kind = "image" if isinstance(first, list) or first.ndim > 2 else "table"
    return _ENCODERS[kind].learn([for_kind(part, kind) for part in parts], reading)


def for_kind(data: Any, kind: str) -> Any:
    data = plain(data, kind)
    if kind == "table" and isinstance(data, list):
        raise InputError("A table is needed here, but these are images.")
    return data.reshape(len(data), -1) if kind == "table" and data.ndim > 2 else data
