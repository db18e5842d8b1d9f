"""Seeded property tests: good files of any shape are read rightly, and bad ones refused cleanly."""

import contextlib
import copy
import csv
import io
import os
import unicodedata
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from models.make import inputs, outputs

import layerwise as lw
from layerwise import records, storage
from layerwise.encoders.base import EncoderConfig
from layerwise.encoders.kinds import learn_encoder
from layerwise.encoders.words import pieces, rejoined
from layerwise.estimator import Model
from layerwise.readers.inputs import Dialect, Options
from layerwise.readers.opening import read_data

FILES = sorted((Path(__file__).parent / "models").glob("format-*/*.safetensors"))
SEEDED = settings(
    max_examples=int(os.environ.get("EXAMPLES", 120)),  # Set it higher to fuzz.
    database=None,
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
LETTERS = "aZé\u0301'-.,3 \n\0我ह\u093f👍"
TEXT = st.text(LETTERS)
pytestmark = pytest.mark.filterwarnings("ignore::layerwise.LayerwiseWarning")


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_file_of_each_format_and_estimator_still_gives_its_outputs(path, tmp_path):
    X = inputs(tmp_path)[path.stem.partition("-")[0]]
    with np.load(path.with_name("outputs.npz")) as expected:
        np.testing.assert_allclose(outputs(lw.load(path), X), expected[path.stem], atol=1e-4)


def test_every_estimator_has_such_a_file():
    public = (getattr(lw, name) for name in lw.__all__)
    estimators = {c.__name__ for c in public if isinstance(c, type) and issubclass(c, Model)}
    assert estimators - {path.stem.partition("-")[2] for path in FILES} == {"Pretrained"}


def places(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(value, dict | list):
            yield from places(value)


ODD = [
    None,
    -1,
    0,
    2**20,
    10**12,
    1e300,
    "x",
    "<U999999999",
    [],
    {},
    [[]],
    {"array": "0"},
    {"tuple": [10**5] * 3},
]


@SEEDED
@given(st.sampled_from(FILES), st.integers(0, 10**6), st.sampled_from(ODD))
def test_a_tampered_record_opens_or_is_refused(tmp_path, path, place, value):
    record, tensors = storage.read(path)
    tree, key = (found := list(places(record)))[place % len(found)]
    tree[key] = copy.deepcopy(value)
    storage.write(tmp_path / "m", record, tensors)
    with contextlib.suppress(lw.ModelFileError), warnings.catch_warnings(action="ignore"):
        weights = lw.load(tmp_path / "m").network_.state_dict().values()
        assert sum(weight.nbytes for weight in weights) < 2 * path.stat().st_size


def test_a_small_file_cannot_ask_for_a_large_network(tmp_path):
    record, tensors = storage.read(next(p for p in FILES if p.stem == "image-Stack"))
    for tree, key in places(record):
        if key == "n_components":
            tree[key] = 2**20
    storage.write(tmp_path / "m", record, tensors)
    with pytest.raises(lw.ModelFileError, match="its layers exceed its weights"):
        lw.load(tmp_path / "m")


@SEEDED
@given(st.sampled_from(FILES), st.integers(0, 10**6), st.integers(1, 255))
def test_a_changed_byte_never_changes_a_model_unnoticed(tmp_path, path, place, change):
    data = bytearray(path.read_bytes())
    data[place % len(data)] ^= change
    (tmp_path / "m").write_bytes(data)
    with contextlib.suppress(lw.ModelFileError):
        np.testing.assert_equal(storage.read(tmp_path / "m"), storage.read(path))


@SEEDED
@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | TEXT | arrays("f4", (2, 1)),
        lambda inner: (
            st.lists(inner) | st.tuples(inner) | st.dictionaries(TEXT | st.integers(), inner)
        ),
        max_leaves=8,
    )
)
def test_any_record_comes_back(tmp_path, value):
    storage.write(tmp_path / "m", records.pack(value, tensors := {}), tensors)
    np.testing.assert_equal(records.unpack(*storage.read(tmp_path / "m")), value)


def sound_files():
    frame = pd.DataFrame({"a": [1.5, None, 3], "b": ["x", "é", "z"]})
    writers = {
        "t.xlsx": frame.to_excel,
        "t.parquet": frame.to_parquet,
        "t.jsonl": lambda file: frame.to_json(file, orient="records", lines=True),
        "t.csv": lambda file: frame.to_csv(file, sep=";", quoting=csv.QUOTE_ALL),
        "t.txt": lambda file: file.write(b"one line, or\ntwo\n"),
        "t.npy": lambda file: np.save(file, np.eye(2)),
        "t.npz": lambda file: np.savez_compressed(file, X=np.eye(2), y=["a", "b"]),
        "t.idx3": lambda file: file.write(bytes([0, 0, 8, 2, 0, 0, 0, 2, 0, 0, 0, 1, 5, 6])),
        "t.bin": lambda file: file.write(b"1 2\nw " + np.ones(2, "f4").tobytes()),
    }
    for name, write in writers.items():
        write(buffer := io.BytesIO())
        yield name, buffer.getvalue()


@SEEDED
@given(
    st.sampled_from(list(sound_files())),
    st.lists(
        st.tuples(
            st.integers(0, 10**4),
            st.integers(0, 3),
            st.binary(max_size=3) | st.sampled_from([b"\n", b";", b'"', b"9" * 9]),
        ),
        min_size=1,
        max_size=3,
    ),
)
def test_a_damaged_data_file_is_read_or_refused(tmp_path, file, edits):
    path, data = tmp_path / file[0], bytearray(file[1])
    for place, length, new in edits:
        start = place % (len(data) or 1)
        data[start : start + length] = new
    path.unlink(missing_ok=True)
    path.write_bytes(data)
    with contextlib.suppress(lw.InputError):
        if path.suffix == ".bin":
            assert np.isfinite(lw.Word2Vec.load_word2vec_format(path, binary=True).vectors_).all()
        else:
            found = read_data(path, Options())
            assert len(found.X) == len(found.cells) > 0


@SEEDED
@given(
    st.lists(
        st.tuples(
            st.integers(-(10**8), 10**8), st.text('abcé ,;"\n', min_size=1).map("w{}w".format)
        ),
        min_size=3,
        max_size=12,
    ),
    st.sampled_from(",;\t"),
    st.sampled_from(".,"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_table_reads_back_as_it_was_written(tmp_path, rows, delimiter, mark, ending, encoding):
    with (tmp_path / "t.csv").open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, lineterminator=ending)
        writer.writerows(
            [("amount", "word"), *((f"{n / 100:.2f}".replace(".", mark), w) for n, w in rows)]
        )
    X = read_data(tmp_path / "t.csv", Options(dialect=Dialect(header=True))).X
    assert X.amount.astype(float).tolist() == [n / 100 for n, _ in rows]
    assert X.word.tolist() == [word for _, word in rows]


@SEEDED
@given(arrays("f8", (9, 3), elements=st.floats(-1e30, 1e30) | st.just(np.nan)))
def test_any_numbers_encode_finitely_and_alone_as_among_others(X):
    encoder = learn_encoder([X], EncoderConfig(flag_blanks=True))[0]
    values = encoder.encode(X).take(torch.arange(9)).values
    assert values.isfinite().all()
    assert encoder.encode(X[4:5]).take(torch.arange(1)).values.equal(values[4:5])


@SEEDED
@given(st.lists(TEXT, min_size=1, max_size=5))
def test_any_texts_encode_to_a_row_each(texts):
    encoder = learn_encoder([[*texts, "word"]], EncoderConfig("text", text="always"))[0]
    source = encoder.encode(texts)
    assert len(source) == len(texts)
    assert source.lengths.min() > 0


@SEEDED
@given(st.lists(st.text("aZé'-.,3我ह👍", min_size=1), max_size=4))
def test_any_answer_is_put_together_again(words):
    text = unicodedata.normalize("NFC", " ".join(words))
    assert rejoined(pieces(text, False), False) == text
