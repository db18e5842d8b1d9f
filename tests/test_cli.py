import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import layerwise as lw
from layerwise.cli.labels import add_labels
from layerwise.cli.writing import write_csv
from layerwise.readers.inputs import Options
from layerwise.readers.opening import read_data

pytestmark = pytest.mark.filterwarnings("always::layerwise.LayerwiseWarning")

MODEL = "model.safetensors"


def table(text):
    return pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)


@pytest.fixture
def trained(cli, customers):
    customers.assign(churn=customers.churn.mask(customers.index >= 120, "N/A")).to_csv(
        "t.csv", index=False
    )
    return cli("train", "t.csv", "--target", "churn", "--seed", 0)


@pytest.fixture
def photos(cli, digits):
    """Two class folders, unlabelled images in two places, clutter and a broken file."""
    images, labels = (array[digits[1] < 2] for array in digits)
    for number, (image, label) in enumerate(zip(images[:90], labels, strict=False)):
        folder = Path(
            "photos",
            ["zero", "=one"][label] if number < 50 else ["Unsorted", "", "pool"][number % 3],
        )
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray((image * 15).astype(np.uint8)).save(
            folder / f"{number}.{['png', 'PNG'][number % 2]}"
        )
    for clutter in (
        ".DS_Store",
        "zero/Thumbs.db",
        "zero/._1.png",
        "__MACOSX/a.png",
        ".ipynb_checkpoints/a.png",
        "zero/broken.png",
    ):
        Path("photos", clutter).parent.mkdir(exist_ok=True)
        Path("photos", clutter).write_text("junk")


def test_help_does_not_import_torch():
    script = (
        "import sys; from layerwise.cli import app;"
        "app(['train', '--help'], standalone_mode=False);"
        "assert not {'torch', 'pandas', 'numpy'} & set(sys.modules)"
    )
    assert (
        "--target"
        in subprocess.run(
            [sys.executable, "-c", script], check=True, capture_output=True, text=True
        ).stdout
    )


def test_the_demo_beats_the_shallow_models(cli):
    status, out, _ = cli("demo")
    assert status == 0
    assert "beats every shallow model" in out


def test_train_prints_its_guesses_the_baselines_and_a_verdict(trained):
    status, out, notices = trained
    assert status == 0
    for line in (
        "120 labelled, 40 unlabelled",
        "Numbers: spend, visits",
        "Dates: joined",
        "features: customer_id",
        "Task: classify",
    ):
        assert line in notices
    for line in (
        "majority class",
        "logistic regression",
        "Gaussian process",
        "extra trees",
        "weight",
        "Recall of each class",
        "as good here",
    ):
        assert line in out


def test_predict_and_embed_carry_the_id_as_it_was_read(cli, trained, customers):
    predicted = table(cli("predict", MODEL, "t.csv", "--proba", "--keep", "plan")[1])
    assert list(predicted) == ["customer_id", "plan", "prediction", "confidence", "p_no", "p_yes"]
    assert predicted.customer_id.tolist() == customers.customer_id.tolist()
    assert (predicted.prediction == customers.churn).mean() > 0.9
    assert (
        table(cli("embed", MODEL, "t.csv")[1]).customer_id.tolist()
        == customers.customer_id.tolist()
    )
    cli("embed", MODEL, "t.csv", "--out", "f.npy")
    assert len(np.load("f.npy")) == len(customers)


def test_features_are_written_exactly_beside_any_key(tmp_path):
    values = np.random.default_rng(0).standard_cauchy((4, 9)).astype(np.float32) ** 7
    values[1] = np.nan
    keys = pd.DataFrame({"id": ["a,b", 'say "c"', "d\ne", None], "row": [1, 2, 3, 4]})
    frame = keys.join(pd.DataFrame(values).add_prefix("feature_"))
    write_csv([frame[:3], frame[:0], frame[3:]], tmp_path / "f.csv")
    written = pd.read_csv(tmp_path / "f.csv", dtype=dict.fromkeys(frame.columns[2:], np.float32))
    assert written.id.fillna("").tolist() == keys.id.fillna("").tolist()
    np.testing.assert_array_equal(written.iloc[:, 2:], values)


def test_sentences_that_all_differ_are_a_sequence(cli):
    texts = [f"word{n} and word{n + 1}" for n in range(30)]
    pd.DataFrame({"said": texts, "meant": texts[::-1]}).to_csv("t.csv", index=False)
    assert "Task: sequence" in cli("train", "t.csv", "--target", "meant", "--time-limit", 0.1)[2]


def test_a_new_class_in_a_file_of_labels_is_named(cli, customers):
    customers.to_csv("t.csv", index=False)
    Path("done.csv").write_text("row,churn\n1,yes\n2,yse\n")
    with pytest.warns(lw.LayerwiseWarning, match="labels that the data lacks: 'yse'"):
        add_labels(read_data(Path("t.csv"), Options("churn")), [Path("done.csv")], "churn")


def test_evaluate_agrees_with_predict(cli, trained, customers):
    result = json.loads(cli("evaluate", MODEL, "t.csv", "--json")[1])
    right = table(cli("predict", MODEL, "t.csv")[1]).prediction == customers.churn
    assert (result["rows"], result["accuracy"]) == (120, right[:120].mean())
    assert "balanced accuracy" in cli("evaluate", MODEL, "t.csv")[1]


def test_regression_with_overrides_and_a_test_set(cli, customers):
    customers.assign(bill=customers.spend * 3 + customers.visits * 200).to_csv(
        "t.csv", sep=";", decimal=",", index=False
    )
    _, out, notices = cli(
        "train",
        "t.csv",
        "--target",
        "bill",
        "--drop",
        "churn",
        "--type",
        "visits=category",
        "--test",
        "t.csv",
        "--seed",
        0,
    )
    assert all(
        line in notices for line in ("Task: regress", "Categories: visits, plan", "Dropped: churn")
    )
    assert "100% of the test rows are copies" in notices
    assert "ridge regression" in out.partition("On the 160 test rows")[2]
    assert json.loads(cli("evaluate", MODEL, "t.csv", "--json")[1])["r2"] > 0.95


@pytest.mark.usefixtures("photos")
def test_a_folder_of_images(cli):
    status, _, notices = cli(
        "train", "photos", "--unlabeled", "photos/pool", "--epochs", 20, "--seed", 0
    )
    assert status == 0
    assert all(
        line in notices
        for line in ("50 labelled, 40 unlabelled", "2 classes", "'Unsorted' is read as unlabelled")
    )
    assert notices.index("broken.png") < notices.index("Layers")
    predicted = table(cli("predict", MODEL, "photos")[1]).set_index("path").prediction
    assert len(predicted) == 91
    assert predicted[str(Path("photos/zero/broken.png"))] == ""
    assert (predicted[predicted.index.str.contains("=one")] == "'=one").mean() > 0.9


@pytest.mark.usefixtures("photos")
def test_a_table_that_lists_images(cli):
    paths = sorted(Path("photos").glob("*o*/[0-9]*.*"))
    labels = [
        path.parent.name == "zero" if path.parent.name in ("zero", "=one") else "" for path in paths
    ]
    pd.DataFrame({"file": [path.relative_to("photos") for path in paths], "zero": labels}).to_csv(
        "photos/list.csv", index=False
    )
    assert (
        "image data"
        in cli("train", "photos/list.csv", "--target", "zero", "--epochs", 20, "--seed", 0)[2]
    )
    assert list(table(cli("predict", MODEL, "photos/list.csv")[1])) == [
        "file",
        "prediction",
        "confidence",
    ]
    assert json.loads(cli("evaluate", MODEL, "photos/list.csv", "--json")[1])["accuracy"] > 0.95


def test_arrays_with_and_without_labels(cli, digits):
    np.savez("d.npz", X=digits[0][:200], y=digits[1][:200])
    np.save("d.npy", digits[0][:50])
    assert cli("train", "d.npz", "--epochs", 2)[0] == 0
    assert table(cli("predict", MODEL, "d.npy")[1]).row.tolist() == [str(n) for n in range(1, 51)]
    assert "only features are learned" in cli("train", "d.npy")[2]
    assert table(cli("embed", MODEL, "d.npy")[1]).shape[0] == 50
    assert "use embed" in cli("predict", MODEL, "d.npy")[0]


def test_a_table_with_no_header_may_lack_its_target(cli, customers):
    customers[["churn", "spend", "visits"]].to_csv("a.csv", header=False, index=False)
    customers[["spend", "visits"]].to_csv("b.csv", header=False, index=False)
    cli("train", "a.csv", "--target", "column1", "--epochs", 5)
    assert cli("predict", MODEL, "a.csv")[1] == cli("predict", MODEL, "b.csv")[1] != ""


def test_bad_input_gets_one_sentence(cli, trained, customers):
    customers.drop(columns="plan").to_csv("short.csv", index=False)
    customers.assign(
        spend=customers.spend.astype(object).mask(customers.index == 4, "lots")
    ).to_csv("word.csv", index=False)
    before = Path("t.csv").read_bytes()
    for words, message in [
        (("train", "nowhere.csv"), "nowhere.csv: No such file"),
        (("train", "t.csv", "--target", "chrun"), "t.csv: There is no column 'chrun'"),
        (("train", "t.csv", "--task", "classify"), "--target"),
        (("train", "t.csv", "--target", "plan", "--task", "regress"), "line 2"),
        (("train", "t.csv", "--target", "churn", "--out", "no/m"), "no folder no"),
        (("train", "t.csv", "--target", "churn", "--type", "plan"), "COLUMN=TYPE"),
        (("predict", MODEL, "short.csv"), "short.csv: The data lacks the column 'plan'"),
        (("predict", MODEL, "word.csv"), "word.csv: Column 'spend' holds 'lots' in line 6"),
        (("predict", MODEL, "t.csv", "--out", "t.csv"), "is an input"),
        (("predict", "t.csv", "t.csv"), "t.csv is not a layerwise model"),
        (("embed", MODEL, "t.csv", "--layer", 9), "no layer 9"),
    ]:
        status, out, _ = cli(*words)
        assert message in status
        assert "\n" not in status
        assert out == ""
    assert Path("t.csv").read_bytes() == before
