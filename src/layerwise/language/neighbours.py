"""The words whose vectors lie nearest to some others'."""

from collections.abc import Sequence
from difflib import get_close_matches

import numpy as np
from sklearn.preprocessing import normalize

from layerwise.encoders.corpus import Vocabulary
from layerwise.encoders.words import words_in
from layerwise.errors import InputError, check_count, listing


def nearest_words(
    vocabulary: Vocabulary,
    vectors: np.ndarray,
    positive: Sequence[str],
    negative: Sequence[str],
    count: int,
) -> list[tuple[str, float]]:
    """By cosine, to the sum of the positive words' unit vectors less the negative ones'."""
    check_count("topn", count)
    rows = [row_of(vocabulary, word) for word in (*positive, *negative)]
    if not rows:
        raise InputError("Name at least one word.")
    signs = np.repeat(np.array([1, -1], np.float32), [len(positive), len(negative)])
    query = normalize(signs[None] @ normalize(vectors[rows]))[0]
    cosines = vectors @ query / np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(1e-12)
    order = np.argsort(-cosines, kind="stable")[: count + len(rows)]
    return [(vocabulary.words[i], float(cosines[i])) for i in order if i not in rows][:count]


def row_of(vocabulary: Vocabulary, word: str) -> int:
    if not isinstance(word, str):
        raise InputError(f"Words must be strings; got {word!r:.60}.")
    if number := vocabulary.number_of(word) or vocabulary.number_of("".join(words_in(word))):
        return number - 1
    alike = get_close_matches(word.lower(), vocabulary.words[:30_000])
    hint = f" It has {listing(map(repr, alike))}." * bool(alike)
    raise InputError(f"The vocabulary does not have the word {word!r}.{hint}")
