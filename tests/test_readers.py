import gzip

import numpy as np
import pandas as pd
import pytest

import layerwise as lw
from layerwise.readers.inputs import Dialect, Options
from layerwise.readers.opening import read_data

CLEAN = "name,price,kind\ncafé,1234.5,a\nthé,0.25,b\nNone,7,a\n"


def read(tmp_path, content, name="t.csv", **options):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_data(path, Options(**options))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode("cp1252"),
        CLEAN.encode("utf-16"),
        CLEAN.replace(",", ";").replace("1234.5", "1.234,5").replace("0.25", "0,25"),
        CLEAN.replace("1234.5", '"$1,234.5"'),
        "Prices for March\n\n" + CLEAN + ",,\nTotal,1241.75,\n",
        CLEAN.replace("\n", ",\n"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    data = read(tmp_path, content, target="Kind")
    assert data.X.to_dict("list") == {
        "name": ["café", "thé", "None"],
        "price": ["1234.5", "0.25", "7"],
    }
    assert data.y.tolist() == ["a", "b", "a"]


def test_only_the_standard_blanks_are_unlabelled(tmp_path):
    labels = ["007", "None", "-1", "", "NA", "n/a", "NaN", "NULL", "?"]
    data = read(tmp_path, "x,y\n" + "".join(f"1,{label}\n" for label in labels), target="y")
    assert data.y.dropna().tolist() == labels[:3]


@pytest.mark.parametrize(
    ("first", "columns"),
    [
        ("39,a", ["column1", "column2"]),
        ("age,kind", ["age", "kind"]),
        ("400,label", ["400", "label"]),
    ],
)
def test_a_missing_header_is_noticed(tmp_path, first, columns):
    assert list(read(tmp_path, first + "\n" + "50,a\n38,b\n" * 10).X) == columns


def test_a_row_named_total_is_kept_unless_it_adds_up(tmp_path):
    assert len(read(tmp_path, "part,cost\nnut,2\nbolt,3\nSUM,9\n").X) == 3


def test_a_list_in_one_column_does_not_change_anothers_numbers(tmp_path):
    data = read(tmp_path, 'w,tags,code,y\n1.250,"1,2",1 2,1\n2.375,"2,3",12,1.0\n', target="y")
    assert (data.X.w.tolist(), data.X.code.tolist()) == (["1.250", "2.375"], ["1 2", "12"])
    assert data.y.tolist() == ["1", "1"]


def test_the_training_file_settles_what_a_small_file_leaves_unclear(tmp_path):
    like = read(tmp_path, "400;417;y\n0,5;1,25;a\n1,5;2,25;b\n", target="y").layout
    for content in ("400;417\n1,234;1,001\n", "1,234;1,001\n"):
        data = read(tmp_path, content, target="y", needs_target=False, like=like)
        assert data.X.to_dict("list") == {"400": ["1.234"], "417": ["1.001"]}


def test_an_ambiguous_decimal_mark_names_the_option(tmp_path):
    content = "a;b\n3.750;x\n1.200;y\n"
    with pytest.raises(lw.InputError, match=r"'3\.750'.*--decimal"):
        read(tmp_path, content)
    assert read(tmp_path, content, dialect=Dialect(decimal=",")).X.a.tolist() == ["3750", "1200"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("a,b,c\n1,2,3\n4,5\n7,8,9\n", "Line 3 of .* has 2 cells"),
        ('a,b\n1,2\n3,"x\n5,6\n', "quote.* line 3"),
        ("a,a\n1,2\n", "several columns named 'a'"),
        ("a,b\n1,\0\n2,3\n", "not a text file"),
        (bytes(range(256)) * 4, "not a text file"),
    ],
)
def test_a_broken_table_names_the_cause(tmp_path, content, message):
    with pytest.raises(lw.InputError, match=message):
        read(tmp_path, content)


def test_idx_images_find_their_labels(tmp_path):
    (tmp_path / "a-labels-idx1-ubyte.gz").write_bytes(
        gzip.compress(bytes([0, 0, 8, 1, 0, 0, 0, 2, 7, 9]))
    )
    images = bytes([0, 0, 8, 3, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 3, *range(6)])
    data = read(tmp_path, gzip.compress(images), "a-images-idx3-ubyte.gz")
    assert (data.X.tolist(), data.y.tolist()) == ([[[0, 1, 2]], [[3, 4, 5]]], [7, 9])
    with pytest.raises(lw.InputError, match="cut short"):
        read(tmp_path, images[:-1], "b.idx3-ubyte")


def test_array_files_are_never_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", pd.DataFrame({"a": ["x"]}).to_numpy(object))
    np.savez(tmp_path / "b.npz", data=np.ones((2, 2)))
    for name, message in (
        ("a.npy", "only arrays of numbers or text"),
        ("b.npz", "needs an array named 'X'"),
    ):
        with pytest.raises(lw.InputError, match=message):
            read_data(tmp_path / name, Options())
