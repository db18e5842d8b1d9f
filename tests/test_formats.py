import io
import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import layerwise as lw
from layerwise.readers import sheets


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
    assert sheets.read_sheet(tmp_path / "b.xlsx", sheets.Expected()).frame.to_numpy()[
        1:
    ].tolist() == [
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
    assert len(list(sheets.sheets(Path("t.csv"), sheets.Expected()))) == 5
    in_parts = outputs()
    pd.testing.assert_frame_equal(in_parts[0], whole[0], rtol=1e-4)
    np.testing.assert_allclose(in_parts[1], whole[1], atol=1e-4)
    np.testing.assert_allclose(
        whole[0].prediction, lw.load("model.safetensors").predict(frame), atol=1e-3
    )


def answers(cli, text, *options):
    Path("new.csv").write_text(text)
    status, out, _ = cli("predict", "model.safetensors", "new.csv", *options)
    return status or pd.read_csv(io.StringIO(out)).confidence.tolist()


def test_a_row_is_read_the_same_alone_as_among_others(cli):
    rows = [
        f"{n % 5},5;{['none', 'staff', '5%', '10%'][n % 4]};{n % 7};{'ab'[n % 4 > 1 or n % 7 == 0]}"
        for n in range(60)
    ]
    Path("t.csv").write_text(";\n".join(rows))
    cli("train", "t.csv", "--target", "column4", "--no-header", "--epochs", 5)
    new = [";10%;3", "1,5;none;2", ";;1"]
    assert answers(cli, "\n".join(new), "--no-header")[:2] == [
        answers(cli, f"{row}\n" * 2)[0] for row in new[:2]
    ]
    assert len(answers(cli, "\n".join(new[::-1]))) == 3


def test_one_part_settles_the_order_of_all_the_dates(cli, customers, monkeypatch):
    customers[["joined", "churn"]].to_csv("t.csv", index=False)
    cli("train", "t.csv", "--target", "churn", "--epochs", 5)
    monkeypatch.setattr(sheets, "_CELLS_AT_ONCE", 100)
    unclear = "joined,x\n" + "03/10/2021,1\n" * 500
    expected = answers(cli, "joined,x\n2021-10-03,1\n")
    assert answers(cli, unclear + "25/10/2021,1\n")[:500] == pytest.approx(expected * 500, abs=1e-5)
    assert "--dates dmy or mdy" in answers(cli, unclear)
    assert answers(cli, unclear, "--dates", "dmy") == pytest.approx(expected * 500, abs=1e-5)


def test_a_test_file_with_a_junk_line_and_full_stops(cli, customers):
    customers.to_csv("a.data", header=False, index=False)
    Path("a.test").write_text(
        "|1x3 Cross validator\n" + Path("a.data").read_text().replace("\n", ".\n")
    )
    cli("train", "a.data", "--target", "column6", "--epochs", 5)
    assert (
        cli("evaluate", "model.safetensors", "a.test", "--json")[1]
        == cli("evaluate", "model.safetensors", "a.data", "--json")[1]
    )


def test_symbols_percentages_and_quotes_in_tabs(tmp_path):
    def cells(name, encoding=None):
        return (
            sheets.read_sheet(tmp_path / name, sheets.Expected(encoding))
            .frame.to_numpy()[1:]
            .tolist()
        )

    (tmp_path / "a.csv").write_text("t,p\n5°,€\n10°,€€\n", "cp1252")
    assert cells("a.csv") == cells("a.csv", "cp1252") == [["5°", "€"], ["10°", "€€"]]
    (tmp_path / "a.tsv").write_text('a\tb\n"Hello" she said\t1\n')
    assert cells("a.tsv") == [['"Hello" she said', "1"]]
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A2"] = "rate", 0.15
    book.active["A2"].number_format = "0%"
    book.save(tmp_path / "a.xlsx")
    assert cells("a.xlsx") == [["15%"]]
