"""`layerwise similar`."""

import dataclasses
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from layerwise.cli.files import about
from layerwise.cli.reading import Job, keyed, read_for
from layerwise.cli.telling import tell
from layerwise.cli.writing import check_output, write_csv
from layerwise.encoders.text import TextEncoder
from layerwise.encoders.words import words_in
from layerwise.errors import InputError
from layerwise.estimators import load
from layerwise.language.neighbours import nearest_words
from layerwise.layers.word2vec import WordVectors

_SHOWN_CHARACTERS = 200


def words(path: Path, query: str, count: int, out: Path | None) -> None:
    check_output(out, (path,))
    model = load(path)
    tables = [part for part in model.network_.modules() if isinstance(part, WordVectors)]
    if not tables:
        raise InputError(f"{path} has no word vectors: name the data to search with --in.")
    terms = re.findall(r"(?:^|\s)(-\s*|\+\s*)?(\S+)", query)
    vocabulary = model.encoder_.vocabulary

    def words_of(term: str) -> list[str]:
        if vocabulary.number_of(term):
            return [term]
        return [word for word in words_in(term) if word[0].isalnum()]

    terms = [(sign, word) for sign, term in terms for word in words_of(term)]
    positive, negative = ([w for s, w in terms if ("-" in s) == side] for side in (False, True))
    found = nearest_words(vocabulary, tables[0].vectors, positive, negative, count)
    write_csv(pd.DataFrame(found, columns=["word", "similarity"]).round(4), out)


def rows(job: Job, query: str, count: int) -> None:
    is_file = os.path.exists(query)  # noqa: PTH110 (it takes any string, however long)
    check_output(job.out, (job.model, job.data, Path(query) if is_file else None))
    model = load(job.model)
    encoder = model.encoder_
    if is_file and (encoder.kind != "text" or Path(query).suffix):
        asked: Any = read_for(model, dataclasses.replace(job, data=Path(query))).X
    elif encoder.kind == "text":
        asked = [query]
        if isinstance(encoder, TextEncoder) and not encoder.vocabulary.encode(asked)[0].any():
            raise InputError(f"{job.model} knows none of the words in {query!r}.")
    else:
        raise InputError(f"{job.model} reads {encoder.kind} data, and there is no file {query!r}.")
    data = read_for(model, job)
    with about(job.data):
        found = model.similar(asked, data.X, count)
    results = found.set_index("row").round(4)
    results["query"] += 1
    if len(asked) == 1:
        del results["query"]
    else:
        tell(f"The column 'query' counts the rows of {query} from 1")
    if isinstance(encoder, TextEncoder):
        texts = np.array(list(encoder.documents(data.X)), object)[results.index]
        results["text"] = [" ".join(text.split())[:_SHOWN_CHARACTERS] for text in texts]
    write_csv(keyed(results, data, job.keep, how="right"), job.out)
