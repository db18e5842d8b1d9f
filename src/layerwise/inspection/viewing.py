"""Rows as a person would look at them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils import _safe_indexing

from layerwise.encoders.base import Encoder
from layerwise.encoders.kinds import for_kind
from layerwise.encoders.pretrained import PretrainedEncoder
from layerwise.encoders.text import TextEncoder
from layerwise.report.grid import picture
from layerwise.report.record import Example

_SHOWN_CHARACTERS = 300


class Viewer:
    """`key_of` names a row of `X`."""

    def __init__(self, encoder: Encoder, X: Any, key_of: Callable[[int], str] = str) -> None:
        self.encoder = encoder.inner if isinstance(encoder, PretrainedEncoder) else encoder
        self.X, self.key_of = for_kind(X, encoder.kind), key_of
        self.has_pictures = encoder.kind not in ("table", "text")
        self.room = 12 if self.has_pictures else 6  # For examples under one heading.

    def pictures(self, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        """Of a long recording, its first window."""
        source = self.encoder.encode(_safe_indexing(self.X, np.asarray(rows)))
        firsts = torch.arange(len(rows))
        if source.recordings is not None:
            firsts = torch.searchsorted(source.recordings, firsts)
        return np.stack(
            [picture(row, self.encoder.kind) for row in source.take(firsts).values.numpy()]
        )

    def texts(self, rows: Sequence[int] | np.ndarray) -> list[str]:
        chosen = _safe_indexing(self.X, np.asarray(rows))
        if isinstance(self.encoder, TextEncoder) and not self.encoder.beside:
            texts = list(map(str, self.encoder.documents(chosen)))
        else:
            records = pd.DataFrame(chosen).iloc[:, :30].to_dict("records")
            texts = ["; ".join(f"{name}: {cell}" for name, cell in r.items()) for r in records]
        return [" ".join(text.split())[:_SHOWN_CHARACTERS] for text in texts]

    def examples(self, rows: np.ndarray, captions: Sequence[str]) -> list[Example]:
        if not len(rows):
            return []
        keys = [self.key_of(int(row)) for row in rows]
        if self.has_pictures:
            return list(map(Example, keys, captions, self.pictures(rows)))
        return list(map(Example, keys, captions, [None] * len(rows), self.texts(rows)))
