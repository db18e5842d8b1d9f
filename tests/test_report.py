import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from playwright.sync_api import sync_playwright

import layerwise as lw
from layerwise.data.spec import Spec
from layerwise.inspection.hierarchy import _field
from layerwise.layers.base import build

SCRIPT = "<script>document.title=1"
QUIET = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update"


@pytest.fixture
def hostile(customers):
    table = customers.rename(columns={"plan": "<b>plan"}).replace(
        {"yes": SCRIPT, "basic": "<img src=x>"}
    )
    table.loc[table.spend.idxmax(), ["churn", "<b>plan"]] = SCRIPT, "<i>secret"
    return table


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_in_a_browser_the_size_of_a_phone(cli, hostile):
    hostile.to_csv("t.csv", index=False)
    verdict = cli("train", "t.csv", "--target", "churn", "--report", "--seed", 0)[1].splitlines()[
        -1
    ]
    with sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET.split()
        )
        page, requests = browser.new_page(viewport={"width": 360, "height": 700}), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address := Path("model.html").resolve().as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [address]
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.locator("script, i, img[src=x]").count() == 0
        assert page.inner_text(".verdict strong") == verdict
        assert SCRIPT in page.inner_text(".confusion")
        assert "<i>secret" in page.inner_text("body")
        browser.close()


def test_the_rows_or_the_whole_page_can_be_left_out(cli, hostile):
    hostile.to_csv("t.csv", index=False)
    cli("train", "t.csv", "--target", "churn", "--no-report")
    assert not Path("model.html").exists()
    cli("train", "t.csv", "--target", "churn", "--report", "--no-report-data")
    text = Path("model.html").read_text("utf-8")
    assert "Confusion" in text
    assert not any(cell in text for cell in ("secret", *hostile.joined))
    assert "take the place" in cli("train", "t.csv", "--out", "m.html", "--report")[0]


@pytest.mark.parametrize(
    ("kind", "options", "shown"),
    [
        ("image", [], "patches that excite"),
        ("image", ["--task", "generate"], "Samples"),
        ("image", ["--task", "features", "--layers", "conv-autoencoder"], "Reconstructions"),
        ("volume", [], "Its filters"),
        ("series", ["--layers", "gru", "--task", "regress", "--window", 10], "Residuals"),
        ("audio", [], "Its filters"),
        ("text", [], "words that excite"),
        ("text", ["--task", "sequence"], "LSTM"),
        ("table", ["--task", "features"], "columns that it follows"),
    ],
)
def test_each_kind_and_task_has_its_page(cli, kind, options, shown):
    random, y = np.random.default_rng(0), np.arange(30) % 2
    shapes = {"image": (20, 20), "volume": (9, 9, 9), "series": (30, 2), "table": (4,)}
    if kind in shapes:
        np.savez(data := "d.npz", X=random.random((30, *shapes[kind])), y=y)
    else:
        for number, label in enumerate(y):
            (folder := Path(data := "d") / str(label)).mkdir(parents=True, exist_ok=True)
            if kind == "text":
                (folder / f"{number}.txt").write_text(" ".join(random.choice(list("abcdefg"), 8)))
            else:
                soundfile.write(
                    folder / f"{number}.wav", random.normal(0, 0.1, 2000 + 50 * number), 8000
                )
    assert not cli("train", data, "--kind", kind, "--time-limit", 0.2, "--report", *options)[0]
    assert shown in Path("model.html").read_text("utf-8")


def test_a_receptive_field_is_where_the_arithmetic_puts_it():
    layers = [
        lw.Conv(4, 5, padding="valid", activation="tanh"),
        lw.Pool(2, "average"),
        lw.Conv(4, 3),
    ]
    network, specs = build(layers, Spec.of(1, 28, 28))
    field = _field(network.eval(), torch.rand(4, 1, 28, 28), specs[-1].space, False)
    assert [part.tolist() for part in field] == [[-2, -2], [2, 2], [10, 10]]


def test_a_notebook_shows_the_short_form(hostile):
    model = lw.Classifier(random_state=0)
    assert "expect " not in model._repr_mimebundle_()["text/html"][:300]
    shown = model.fit(hostile.drop(columns="churn"), hostile.churn)._repr_mimebundle_()["text/html"]
    assert f"{model.estimate_.score:.1%}" in shown
    assert "&lt;script&gt;" in shown
    assert "<script" not in model._repr_html_()


def test_the_report_replaces_an_earlier_report_but_no_other_page(cli, customers):
    customers.to_csv("t.csv", index=False)
    words = ("train", "t.csv", "--target", "churn", "--epochs", 1, "--report")
    assert not cli(*words)[0]
    assert not cli(*words)[0]
    Path("index.html").write_text("<p>My site")
    assert "take the place of index.html" in cli(*words, "--out", "index.safetensors")[0]
    assert Path("index.html").read_text() == "<p>My site"
