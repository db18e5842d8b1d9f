"""Telling what kind of data `X` is, and learning its encoder."""

import dataclasses
import os
from collections import Counter
from collections.abc import Iterator, Sequence, Sized
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from scipy import sparse

from layerwise.encoders.audio import AudioEncoder
from layerwise.encoders.base import Encoder, EncoderConfig
from layerwise.encoders.hub import backbone
from layerwise.encoders.image import ImageEncoder
from layerwise.encoders.pretrained import PretrainedEncoder
from layerwise.encoders.series import SeriesEncoder
from layerwise.encoders.table import TableEncoder
from layerwise.encoders.text import TextEncoder
from layerwise.encoders.volume import VolumeEncoder
from layerwise.errors import InputError, check_choice
from layerwise.readers.media import NOUNS, is_path, kind_of_file

_ENCODERS: dict[str, Any] = {
    "table": TableEncoder,
    "image": ImageEncoder,
    "series": SeriesEncoder,
    "audio": AudioEncoder,
    "volume": VolumeEncoder,
    "text": TextEncoder,
}
KINDS = tuple(_ENCODERS)

_LEAST_SIDE = 8  # An axis shorter than this is one of channels.
_MOST_CHANNELS = 16


def plain(data: Any, kind: str = "auto") -> Any:
    """`X` as a DataFrame, an array, a sparse matrix, or a list of paths or of single examples."""
    if isinstance(data, torch.Tensor):
        data = data.detach().cpu()
        return (data.float() if data.dtype == torch.bfloat16 else data).numpy()
    if is_path(data):
        raise InputError(
            f"X must be the data itself, but is {data!r:.80}. Put texts or files in a list, even a "
            "single one; read a table with pandas; for a folder, list its files."
        )
    if sparse.issparse(data):
        return data if kind in ("auto", "table") else data.toarray()
    if isinstance(data, pd.DataFrame):
        lists_files = data.shape[1] == 1 and len(data) and kind_of_file(data.iloc[0, 0])
        if kind in ("auto", "table", "text") or (kind == "series" and not lists_files):
            return data
        data = data.iloc[:, 0] if data.shape[1] == 1 else data
    if (
        kind == "text"
        and isinstance(data, np.ndarray)
        and data.ndim == 2
        and data.dtype.kind in "OU"
    ):
        return pd.DataFrame(data)
    if isinstance(data, Iterator) or (kind == "text" and isinstance(data, pd.Series)):
        data = list(data)
    if not isinstance(data, list | tuple):
        data = np.asarray(data)
        if data.ndim != 1 or data.dtype.kind not in "OU":
            return data
    if len(data) == 0:
        raise InputError("X has no rows.")
    return list(data) if kind == "text" else _from_items(list(data))


def _from_items(items: list[Any]) -> Any:
    if _first_kind(items) or isinstance(items[0], Image.Image | pd.DataFrame):
        return items
    if np.ndim(items[0]) >= 2:
        arrays = [np.asarray(item) for item in items]
        return np.stack(arrays) if len({(a.shape, a.dtype) for a in arrays}) == 1 else arrays
    if np.ndim(items[0]) == 1 and len({np.size(item) for item in items}) > 1:
        return items
    array = np.asarray(items)
    return np.asarray(items, dtype=object) if array.dtype.kind == "U" else array


def _first_kind(items: list[Any]) -> str | None:
    """Of a list of files or of texts. A sentence may end as a file's name does."""
    sample = [item for item in items[:20] if isinstance(item, str | os.PathLike)]
    if not sample:
        return "text" if any(isinstance(item, str) for item in items) else None
    return Counter(kind_of_file(item) or "text" for item in sample).most_common(1)[0][0]


def row_count(data: Any) -> int:
    if sparse.issparse(data):
        return data.shape[0]
    return len(data if isinstance(data, Sized) else np.asarray(data))


def guess_kind(data: Any) -> tuple[str, str | None]:
    """The likeliest kind of plain data, and another that its shape would allow."""
    if not isinstance(data, list) and data.ndim <= 2:
        return "table", None
    if not len(data) or isinstance(first := data[0], Image.Image):
        return "image", None
    if isinstance(data, list) and (kind := _first_kind(data)):
        return kind, None
    if isinstance(first, pd.DataFrame) or np.ndim(first) == 1:
        has_words = any(np.asarray(item).dtype.kind == "U" for item in data[:20])
        return "text" if has_words and np.ndim(first) == 1 else "series", None
    if first.ndim > 3:
        return "volume", None
    if first.ndim == 3:
        is_cube = len(set(first.shape)) == 1 and len(first) >= _LEAST_SIDE
        channels = min(first.shape[0], first.shape[2])
        if is_cube or channels >= _MOST_CHANNELS:
            return "volume", "image"
        return "image", "volume" if channels > 4 else None
    if _look_like_series(data):
        return "series", "image"
    return "image", "series"


def _look_like_series(data: Any) -> bool:
    """Of rows that have two axes: steps and channels, or height and width."""
    shapes = np.array([np.shape(item)[:2] for item in data[:200]])
    steps, channels = np.median(shapes, axis=0)
    if np.ptp(shapes[:, 1]) or data[0].dtype.name in ("uint8", "bool"):
        return bool(channels == 1 or (channels < _LEAST_SIDE <= steps / 2))
    is_padded = any(np.isnan(item[-1]).all() for item in data[:200] if item.dtype.kind == "f")
    is_long = steps > (1 if channels < _LEAST_SIDE else 2.5) * channels
    return bool(np.ptp(shapes[:, 0]) or is_padded or is_long)


def learn_encoder(parts: Sequence[Any], config: EncoderConfig) -> tuple[Encoder, list[str]]:
    """One encoder for all the parts, such as labelled and unlabelled rows; and notes on it."""
    check_choice("kind", config.kind, ("auto", *KINDS))
    if config.pretrained:
        kind = backbone(config.pretrained).kind
        data = plain(parts[0], kind)
        given = (_first_kind(data) if isinstance(data, list) else None) or config.kind
        if given not in ("auto", kind):
            raise InputError(f"{config.pretrained.name} reads {kind} data, not {given} data.")
        return PretrainedEncoder.learn([for_kind(part, kind) for part in parts], config), []
    kind, notes = "text" if (config.kind, config.text) == ("auto", "always") else config.kind, []
    if kind == "auto":
        kind, other = guess_kind(plain(parts[0]))
        if kind == "table" and (config.flat_is_series or config.window):
            kind, other = "series", "image"
        if config.wants_steps and "series" in (other, kind) and kind != "table":
            kind, other = "series", None
        if other:
            notes = [f"Each row is read as {kind} data; the kind {other!r} would fit its shape too"]
    if config.window is not None and kind not in ("series", "audio"):
        raise InputError(f"window cuts series and sound, but this is {kind} data.")
    if kind == "text" and config.text == "never":
        raise InputError("This is text, which Word2Vec reads: use it alone, or under other layers.")
    if config.kind == "table":
        config = dataclasses.replace(config, text="never")
    if kind == "table" and config.text != "never":
        return _of_table_or_its_text(parts, config), notes
    return _ENCODERS[kind].learn([for_kind(part, kind) for part in parts], config), notes


def _of_table_or_its_text(parts: Sequence[Any], config: EncoderConfig) -> Encoder:
    """Further rows of a table that has only text may be plain texts."""
    tables = [part for part in map(plain, parts) if not isinstance(part, list)]
    table = TableEncoder.learn([for_kind(part, "table") for part in tables], config)
    if table.text_columns and (config.text == "beside" or not table.spec.size):
        return TextEncoder.learn([for_kind(part, "text") for part in parts], config, table)
    return table


def for_kind(data: Any, kind: str) -> Any:
    data = plain(data, kind)
    given = _first_kind(data) if isinstance(data, list) else None
    if (
        given
        and kind not in (given, "text")
        and (given != "text" or kind == "table" or " " in str(data[0]))
    ):
        nouns = "texts" if given == "text" else NOUNS[given]
        raise InputError(f"This needs {kind} data, but these are {nouns}.")
    if kind == "text" and not isinstance(data, list | pd.DataFrame):
        raise InputError("Text is needed here, but X is an array of numbers.")
    if kind == "table" and isinstance(data, list):
        raise InputError("A table is needed here, but these rows differ in shape.")
    return data.reshape(len(data), -1) if kind == "table" and data.ndim > 2 else data
