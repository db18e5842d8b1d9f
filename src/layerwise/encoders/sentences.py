"""Labels that are sequences of words: their way to numbers and back."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import final

import numpy as np
import pandas as pd

from layerwise.data.cells import name_of
from layerwise.data.ragged import RaggedSource
from layerwise.encoders.corpus import Corpus, Vocabulary
from layerwise.encoders.words import pieces, rejoined
from layerwise.errors import InputError
from layerwise.records import saved

LONGEST_ANSWER = 512
_FEW_WORDS, _MOST_WORDS = 2000, 32_000


@saved
@final
@dataclass(frozen=True)
class Sentences:
    """Its vocabulary keeps case, and whether a space comes before each word."""

    vocabulary: Vocabulary
    name: str | None  # Of the column that the labels came from.

    @classmethod
    def learn(cls, labels: pd.Series, by_character: bool) -> "Sentences":
        split = [pieces(str(label), by_character) for label in labels]
        if (longest := max(map(len, split))) > LONGEST_ANSWER:
            raise InputError(
                f"An answer has {longest:,} {'characters' if by_character else 'words'}, and the "
                f"limit is {LONGEST_ANSWER}: split the pairs into sentences."
            )
        corpus = Corpus.read(split, by_character)
        least = 1 if len(corpus.words) <= _FEW_WORDS else min(2, int(corpus.counts.max()))
        return cls(corpus.vocabulary(least, _MOST_WORDS)[0], name_of(labels))

    def encode(self, labels: Iterable[object]) -> RaggedSource:
        """Each sentence's numbers, from 1. The one after the last word's stands for any other."""
        rows, other = self.vocabulary.rows, len(self.vocabulary)
        split = (pieces(str(label), self.vocabulary.by_character) for label in labels)
        return RaggedSource.of(
            [np.array([[1 + rows.get(piece, other)] for piece in row], np.float32) for row in split]
        )

    def decode(self, numbers: Sequence[int]) -> str:
        words = (self.vocabulary.words[number - 1] for number in numbers)
        return rejoined(words, self.vocabulary.by_character)

    def describe(self) -> str:
        unit = "characters" if self.vocabulary.by_character else "words"
        return f"Answering with sequences of {len(self.vocabulary):,} different {unit}"


def are_single_words(texts: Sequence[object]) -> bool:
    """Such as names or codes, which are then better spelled out than looked up."""
    sample = pd.Series(list(texts[:2000]), dtype=object).dropna().map(str)
    return bool(sample.str.split().str.len().mean() < 1.2 and sample.nunique() > len(sample) / 5)
