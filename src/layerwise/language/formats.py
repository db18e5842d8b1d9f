"""The text and binary files of the original word2vec, which gensim and others also use."""

import gzip
import re
from pathlib import Path
from typing import IO

import numpy as np

from layerwise.errors import InputError
from layerwise.files import PathLike, replacing

_LONGEST_WORD = 10_000


def write_vectors(
    path: PathLike, words: tuple[str, ...], vectors: np.ndarray, binary: bool
) -> None:
    """The formats end a word at a space, so spaces within one become underscores."""
    with replacing(path) as raw:
        file = gzip.GzipFile(fileobj=raw, mode="wb") if Path(path).suffix == ".gz" else raw
        file.write(b"%d %d\n" % vectors.shape)
        numbers = b" ".join([b"%.9g"] * vectors.shape[1])
        for word, vector in zip(words, vectors.astype("<f4"), strict=True):
            values = vector.tobytes() if binary else numbers % tuple(vector.tolist())
            file.write(re.sub(r"[ \t\r\n]", "_", word).encode() + b" " + values + b"\n")
        if file is not raw:
            file.close()


def read_vectors(path: PathLike, binary: bool, limit: int | None) -> dict[str, np.ndarray]:
    """Of a word that comes twice, the first vector counts."""
    vectors: dict[str, np.ndarray] = {}
    with (gzip.open if Path(path).suffix == ".gz" else open)(path, "rb") as file:
        try:
            count, size = map(int, file.readline(100).decode("utf-8-sig").split())
            if not (count > 0 and 0 < size < 2**20):
                raise ValueError("it has no vectors")
            for number in range(min(count, limit or count)):
                word, vector = _binary_entry(file, size) if binary else _text_entry(file)
                if len(vector) != size or not np.isfinite(vector).all():
                    raise ValueError(f"entry {number + 1:,} does not have {size} numbers")
                vectors.setdefault(word.decode(errors="replace"), vector)
        except (ValueError, EOFError, gzip.BadGzipFile) as error:
            raise InputError(
                f"{path} is not in word2vec's {'binary' if binary else 'text'} format "
                f"({str(error)[:80]}). Its first line must be the number of words and their size; "
                f"for the other format, pass binary={not binary}."
            ) from None
    return vectors


def _text_entry(file: IO[bytes] | gzip.GzipFile) -> tuple[bytes, np.ndarray]:
    word, _, numbers = file.readline().partition(b" ")
    return word, np.array(numbers.split(), np.float32)


def _binary_entry(file: IO[bytes] | gzip.GzipFile, size: int) -> tuple[bytes, np.ndarray]:
    word = bytearray()
    while (byte := file.read(1)) not in (b" ", b"") and len(word) < _LONGEST_WORD:
        word += byte
    values = file.read(4 * size)
    if size > 1 and re.fullmatch(rb"[-\d.e ]+", values[:16]):
        raise ValueError("its numbers are written out")
    return bytes(word.lstrip(b"\n")), np.frombuffer(values, "<f4")
