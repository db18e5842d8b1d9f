"""Documents to word numbers, in one pass and in little memory."""

import math
import os
from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from layerwise.data.spool import slices, spooled
from layerwise.encoders.words import characters_in, words_in
from layerwise.errors import InputError
from layerwise.readers.decoding import read_lines, read_text
from layerwise.records import saved

UNKNOWN, END = 0, -1  # Words are numbered from 1, and `END` follows each document.

_STEMS = (10, 8, 6, 5)  # Letters.
_BLOCK_WORDS = 2**18
_MOST_REMEMBERED = 2**21  # Different chunks of text, each with its numbers.


@saved
@dataclass(frozen=True)
class Vocabulary:
    """Its words are numbered from 1, the commonest first."""

    words: tuple[str, ...]
    by_character: bool = False
    stands_in: bool = False  # Whether a known word that starts alike stands for an unknown one.

    def __len__(self) -> int:
        return len(self.words)

    @cached_property
    def rows(self) -> dict[str, int]:
        """Each word's number, less one."""
        return {word: row for row, word in enumerate(self.words)}

    @cached_property
    def _by_stem(self) -> dict[str, int]:
        ordered = list(enumerate(self.words, 1))[::-1]
        return {
            w[:n]: number for n in _STEMS for number, w in ordered if len(w) >= n and w.isalpha()
        }

    def number_of(self, word: str) -> int:
        return 1 + self.rows.get(word, self.rows.get(word.lower(), -1))

    def stand_in_for(self, word: str) -> int:
        """The commonest of the words that share the longest start with it."""
        starts = (word.lower()[:n] for n in _STEMS if self.stands_in and len(word) >= n)
        return next(filter(None, map(self._by_stem.get, starts)), UNKNOWN)

    def encode(self, documents: Iterable[Any]) -> tuple[np.ndarray, np.ndarray]:
        """Their numbers end to end, and their lengths. An empty one is one unknown word."""
        numbers = np.frombuffer(b"".join(_Lookup(self).blocks(documents)), np.int32)
        ends = np.flatnonzero(numbers == END)
        lengths = np.diff(ends, prepend=-1) - 1
        kept = np.ones(len(numbers), bool)
        kept[ends[lengths > 0]] = False
        return numbers[kept].clip(UNKNOWN), lengths.clip(1)


@dataclass(frozen=True)
class Corpus:
    """`stream` numbers the words in order of their first use."""

    stream: np.ndarray
    words: list[str]
    counts: np.ndarray
    typical_length: int
    by_character: bool

    @classmethod
    def read(cls, documents: Iterable[Any], by_character: bool = False) -> "Corpus":
        census = _Census(by_character)
        stream = spooled(np.frombuffer(block, np.int32) for block in census.blocks(documents))
        if not census.numbers:
            raise InputError("The text has no words to learn from.")
        counts = np.zeros(len(census.numbers), np.int64)
        for part in slices(stream, 1):
            counts += np.bincount(part[part != END], minlength=len(counts))
        ends = np.flatnonzero(stream[: 2**22] == END)
        typical = np.median(np.diff(ends, prepend=-1)) - 1 if len(ends) else len(stream)
        return cls(stream, list(census.numbers), counts, max(1, int(typical)), by_character)

    def usual_min_count(self, least: int = 1) -> int:
        """The more text there is, the more uses a word needs to be worth a vector."""
        usual = min(5, round(2 * math.log10(self.counts.sum()) - 9))
        return min(max(usual, least), int(self.counts.max()))

    def vocabulary(self, min_count: int, most: int | None = None) -> tuple[Vocabulary, np.ndarray]:
        """And the positions of its words in `words`."""
        order = np.argsort(-self.counts, kind="stable")[:most]
        kept = order[self.counts[order] >= min_count]
        if not len(kept):
            raise InputError(
                f"No word comes {min_count:,} times, so none could be learned: lower min_count."
            )
        return Vocabulary(tuple(self.words[i] for i in kept), self.by_character), kept


def documents_in(data: Any) -> Iterable[Any]:
    """A file has a document on each line."""
    if isinstance(data, str | os.PathLike):
        if not os.path.isfile(data):  # noqa: PTH113 (it takes any string, however long)
            raise InputError(f"There is no file {str(data)[:80]!r}. Give texts in a list.")
        return read_lines(Path(data))
    if not isinstance(data, Iterable):
        raise InputError(f"X must be texts, lists of words, or a file's path; got {data!r}.")
    return data


class _Numbering(dict[str, bytes], ABC):
    """Text is cut at its spaces, which is quick; each different chunk is looked into only once."""

    def __init__(self, by_character: bool) -> None:
        self.split = characters_in if by_character else words_in
        self.chunks = _as_one_chunk if by_character else str.split

    @abstractmethod
    def of_chunk(self, chunk: str) -> Iterable[int]: ...

    @abstractmethod
    def of_word(self, word: str) -> int: ...

    def __missing__(self, chunk: str) -> bytes:
        self[chunk] = numbers = array("i", self.of_chunk(chunk)).tobytes()
        return numbers

    def blocks(self, documents: Iterable[Any]) -> Iterator[bytes]:
        block, end, look_up = bytearray(), array("i", [END]).tobytes(), self.__getitem__
        for position, document in enumerate(documents):
            if type(document) is not str:
                document = text_or_words(document, position)
            if isinstance(document, str):
                block += b"".join(map(look_up, self.chunks(document)))
            else:
                block += array("i", map(self.of_word, document))
            block += end
            if len(block) > 4 * _BLOCK_WORDS:
                yield bytes(block)
                block.clear()
                if len(self) > _MOST_REMEMBERED:
                    self.clear()
        yield bytes(block)


class _Census(_Numbering):
    def __init__(self, by_character: bool) -> None:
        super().__init__(by_character)
        self.numbers: dict[str, int] = {}
        self.fold = str if by_character else str.lower

    def of_chunk(self, chunk: str) -> Iterable[int]:
        return [self.of_word(self.fold(word)) for word in self.split(chunk)]

    def of_word(self, word: str) -> int:
        return self.numbers.setdefault(word, len(self.numbers))


class _Lookup(_Numbering):
    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary.by_character)
        self.vocabulary = vocabulary

    def of_chunk(self, chunk: str) -> Iterable[int]:
        # Words that were learned from lists, or elsewhere, may have punctuation in them.
        whole = self.vocabulary.number_of(chunk)
        return [whole] if whole else map(self.of_word, self.split(chunk))

    def of_word(self, word: str) -> int:
        return self.vocabulary.number_of(word) or self.vocabulary.stand_in_for(word)


def _as_one_chunk(text: str) -> list[str]:
    return [" ".join(text.split())]


def text_or_words(document: Any, position: int) -> str | list[str]:
    if isinstance(document, str):
        return document
    if isinstance(document, os.PathLike):
        return read_text(Path(document))
    if isinstance(document, list | tuple | np.ndarray):
        if all(isinstance(word, str) for word in document):
            return list(map(str, document))
    elif pd.isna(document) is True:
        return ""
    elif isinstance(document, int | float):  # As pandas reads a cell such as 10.
        return str(document)
    raise InputError(
        f"Row {position} is not a text, a list of words or a file's path: {document!r:.60}."
    )
