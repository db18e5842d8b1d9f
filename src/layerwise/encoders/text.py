"""The encoder for text: each word's number, in one channel."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, final

import numpy as np
import pandas as pd
import torch

from layerwise.data.ragged import RaggedSource
from layerwise.data.source import Source
from layerwise.data.spec import Spec
from layerwise.encoders.base import Encoder, EncoderConfig
from layerwise.encoders.corpus import Corpus, Vocabulary
from layerwise.encoders.table import TableEncoder
from layerwise.errors import InputError, listing
from layerwise.readers.media import kind_of_file
from layerwise.records import saved

LONGEST = 2048  # Words in a row.
_MOST_WORDS = 100_000


@saved
@final
@dataclass(frozen=True)
class TextEncoder(Encoder):
    """Beside other columns, a row is their features and then its words."""

    kind: ClassVar[str] = "text"

    vocabulary: Vocabulary
    steps: int  # Of a typical row.
    table: TableEncoder | None = None  # Finds the columns of text, and encodes any others.
    reads_files: bool = False  # Whether a string may be a file's name.

    @classmethod
    def reader(
        cls, parts: Sequence[Any], config: EncoderConfig, table: TableEncoder | None = None
    ) -> "TextEncoder":
        """One that finds the `documents`, but knows no words yet."""
        if table is None and isinstance(parts[0], pd.DataFrame):
            table = _table_with_text([p for p in parts if isinstance(p, pd.DataFrame)], config)
        return cls(Vocabulary(()), 1, table, not table and _name_files(parts[0][:200]))

    @classmethod
    def learn(
        cls, parts: Sequence[Any], config: EncoderConfig, table: TableEncoder | None = None
    ) -> "TextEncoder":
        reader = cls.reader(parts, config, table)
        documents = chain.from_iterable(map(reader.documents, parts))
        corpus = Corpus.read(documents, config.by_character)
        least = 1 + config.expects_new_words
        vocabulary = corpus.vocabulary(corpus.usual_min_count(least), _MOST_WORDS)[0]
        vocabulary = dataclasses.replace(vocabulary, stands_in=True)
        return cls(vocabulary, corpus.typical_length, reader.table, reader.reads_files)

    @property
    def beside(self) -> Spec | None:
        return self.table.spec if self.table and self.table.spec.size else None

    @cached_property
    def spec(self) -> Spec:
        steps = min(self.steps, LONGEST) + (self.beside.size if self.beside else 0)
        spec = Spec.of(1, steps, kind=self.kind, ragged=True)
        return dataclasses.replace(spec, words=self.vocabulary.words, beside=self.beside)

    @property
    def n_features_in(self) -> int:
        return self.table.n_features_in if self.table else 1

    @property
    def feature_names_in(self) -> np.ndarray | None:
        return self.table.feature_names_in if self.table else None

    def groups(self, data: Any) -> np.ndarray | None:
        return self.table.groups(data) if self.table and isinstance(data, pd.DataFrame) else None

    def documents(self, data: Any) -> Iterable[Any]:
        if isinstance(data, pd.DataFrame):
            return self.table.texts(data) if self.table else _only_text(data)
        if self.beside:
            raise InputError("The text stands beside other columns, so all rows must be a table's.")
        return (
            Path(item) if self.reads_files and kind_of_file(item) == "text" else item
            for item in data
        )

    def encode(self, data: Any, owner: str = "the model") -> Source:
        numbers, lengths = self.vocabulary.encode(self.documents(data))
        steps = numbers.astype(np.float32)
        if not (self.table and self.beside):
            window = LONGEST if lengths.max() > LONGEST else None
            return RaggedSource.cut(steps[:, None], lengths, window)
        features = self.table.encode(data, owner).take(torch.arange(len(lengths))).values.numpy()
        width, starts = features.shape[1], lengths.cumsum() - lengths
        steps = np.insert(steps, starts.repeat(width), features.ravel())
        source = RaggedSource.cut(steps[:, None], lengths + width)
        source.lengths.clamp_(max=width + LONGEST)
        return source

    def describe(self) -> list[str]:
        unit = "characters" if self.vocabulary.by_character else "words"
        lines = [f"Texts of about {self.steps:,} {unit}; {len(self.vocabulary):,} different {unit}"]
        if self.table is None:
            return lines
        others = [line for line in self.table.describe() if not line.startswith("Free text")]
        return [f"Text: {listing(self.table.text_columns, 12)}", *lines, *others]


def _name_files(items: Sequence[Any]) -> bool:
    return 2 * sum(kind_of_file(i) == "text" and os.path.isfile(i) for i in items) > len(items)  # noqa: PTH113


def _only_text(table: pd.DataFrame) -> list[Any]:
    """For a model that was not trained on a table."""
    columns = [
        cells for _, cells in table.items() if cells.dtype.kind == "O" or table.shape[1] == 1
    ]
    wordy = [cells for cells in columns if cells.dropna().map(str).str.split().str.len().mean() > 2]
    if len(columns := wordy or columns) != 1:
        names = listing(str(cells.name) for cells in columns) or "none"
        raise InputError(f"This model reads one text a row, but the columns of text are: {names}.")
    return columns[0].tolist()


def _table_with_text(tables: list[pd.DataFrame], config: EncoderConfig) -> TableEncoder:
    """If no column looks like free text, the one with the longest cells is taken for it."""
    config = dataclasses.replace(config, text="alone")
    first, types = tables[0], dict(config.types or {})
    if first.shape[1] > 1 and (table := TableEncoder.learn(tables, config)).text_columns:
        return table
    sizes = {
        position: cells.iloc[:1000].astype(str).str.len().mean()
        for position, (name, cells) in enumerate(first.items())
        if first.shape[1] == 1 or (cells.dtype.kind == "O" and name not in types)
    }
    if not sizes:
        raise InputError(f"Text is needed here, but no column has any: {listing(first.columns)}.")
    types[max(sizes, key=sizes.__getitem__)] = "text"
    return TableEncoder.learn(tables, dataclasses.replace(config, types=types))
