import io
import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import layerwise as lw
from layerwise.data import sheets


def with_units(frame, path):
    units = pd.DataFrame([{"spend": "EUR", "visits": "per month"}], columns=frame.columns)
    pd.concat([units, frame.astype(object)]).to_csv(path, index=False)


def typed(frame):
    return frame.assign(joined=pd.to_datetime(frame.joined), visits=frame.visits.astype("Int64"))


WRITERS = {
    "t.parquet": lambda frame, path: (
        typed(frame)
        .astype({"spend": "float32", "plan": "category"})
        .set_axis(frame.index[::-1])
        .to_parquet(path)
    ),
    "t.xlsx": lambda frame, path: typed(frame).to_excel(path, index=False, startrow=2, startcol=1),
    "t.jsonl": lambda frame, path: Path(path).write_text(
        "\n".join(json.dumps(row.dropna().to_dict()) for _, row in frame.iterrows())
    ),
    "units.csv": with_units,
    "german.csv": lambda frame, path: (
        frame.assign(joined=pd.to_datetime(frame.joined).dt.strftime("%d.%m.%Y"))
        .rename(columns=lambda name: f" {name.upper()}")
        .to_csv(path, sep=";", decimal=",", na_rep="n/a", index=False, encoding="cp1252")
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_form_gives_the_clean_files_model_and_predictions(cli, customers, name):
    customers.loc[5::9, ["visits", "plan"]] = np.nan
    customers.loc[5::7, "churn"] = np.nan
    customers.to_csv("clean.csv", index=False)
    WRITERS[name](customers, name)
    answers = set()
    for training in ("clean.csv", name):
        assert not cli("train", training, "--target", "churn", "--epochs", 2, "--seed", 0)[0]
        answers |= {
            cli("predict", "model.safetensors", file)[1].partition("\n")[2]
            for file in ("clean.csv", name)
        }
    assert len(answers) == 1
    assert len(answers.pop().splitlines()) == len(customers)


def test_a_workbook_of_several_tables_names_the_choice(cli, customers):
    with pd.ExcelWriter("b.xlsx") as book:
        pd.DataFrame(["Read me"]).to_excel(book, sheet_name="Notes", index=False)
        customers.to_excel(book, sheet_name="Old", index=False)
        customers[:7].to_excel(book, sheet_name="New", index=False)
    assert "'Old', 'New'): name one, as in 'b.xlsx#Old'" in cli("train", "b.xlsx")[0]
    cli("train", "b.xlsx#Old", "--target", "churn", "--epochs", 1)
    assert len(cli("predict", "model.safetensors", "b.xlsx#New")[1].splitlines()) == 8
    assert "is an input" in cli("predict", "model.safetensors", "b.xlsx#New", "--out", "b.xlsx")[0]


def test_excel_codes_keep_their_zeros_and_errors_are_blank(tmp_path):
    book = openpyxl.Workbook()
    for row in (["code", "x"], [7, "#DIV/0!"], [12, 0.1 + 0.2]):
        book.active.append(row)
    book.active["A2"].number_format = "000"
    book.save(tmp_path / "b.xlsx")
    assert sheets.read_sheet(tmp_path / "b.xlsx").frame.to_numpy()[1:].tolist() == [
        ["007", ""],
        ["12", "0.3"],
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.xlsx", b"a,b\n1,2\n", "cannot be read as an Excel workbook"),
        ("t.parquet", b"PAR1", "cannot be read as a Parquet file"),
        ("t.jsonl", b'{"a": 1}\n[2]\n', "Line 2 of t.jsonl is not one JSON object"),
        ("t.xls", b"", "is a .xls file"),
    ],
)
def test_a_file_that_is_not_what_its_name_says(cli, name, content, message):
    Path(name).write_bytes(content)
    assert message in cli("train", name)[0]


def test_a_long_file_streams_to_the_same_answers(cli, monkeypatch):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"name": "a", "x": random.normal(size=2500), "n": random.integers(9, size=2500)}
    )
    frame["y"] = frame.x + frame.n
    frame.loc[::50, "x"] = np.nan
    Path("t.csv").write_text("Title\n" + frame.to_csv(index=False) + f"Total,,{frame.n.sum()},\n")

    def outputs():
        cli("train", "t.csv", "--target", "y", "--epochs", 1, "--seed", 0)
        cli("embed", "model.safetensors", "t.csv", "--out", "f.npy")
        return pd.read_csv(io.StringIO(cli("predict", "model.safetensors", "t.csv")[1])), np.load(
            "f.npy"
        )

    whole = outputs()
    monkeypatch.setattr(sheets, "_CELLS_AT_ONCE", 2000)
    assert len(list(sheets.sheets(Path("t.csv"), None))) == 5
    in_parts = outputs()
    pd.testing.assert_frame_equal(in_parts[0], whole[0], rtol=1e-4)
    np.testing.assert_allclose(in_parts[1], whole[1], atol=1e-4)
    np.testing.assert_allclose(
        whole[0].prediction, lw.load("model.safetensors").predict(frame), atol=1e-3
    )
