import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import layerwise as lw


def reviews(count, seed=0):
    """Each mood has 30 words of its own, among 40 that say nothing."""
    random = np.random.default_rng(seed)
    y = random.choice(["bad", "good"], count)

    def text(mood):
        own = [f"{mood[0]}{n}" for n in random.integers(30, size=4)]
        others = [f"w{n}" for n in random.integers(40, size=random.integers(2, 9))]
        return " ".join(random.permutation(own + others))

    return list(map(text, y)), y


@pytest.fixture(scope="module")
def model():
    X, y = reviews(1500)
    return lw.Classifier(random_state=0).fit(X, np.where(np.arange(1500) < 8, y, None))


def test_unlabelled_texts_teach_words_that_no_label_has(model):
    X, y = reviews(8)
    alone = lw.Classifier(random_state=0).fit(X, y)
    assert model.score(*reviews(300, 1)) > 0.93 > alone.score(*reviews(300, 1))


def test_odd_texts_and_company_change_nothing(model, tmp_path):
    texts = [*reviews(5, 1)[0], "", None, "unheard of", "g1 " * 5000, "see notes.txt"]
    together = model.predict_proba(texts)
    assert np.isfinite(together).all()
    np.testing.assert_allclose(
        together, np.vstack([model.predict_proba([t]) for t in texts]), atol=1e-5
    )
    model.save(tmp_path / "m")
    np.testing.assert_array_equal(lw.load(tmp_path / "m").predict_proba(pd.Series(texts)), together)


def test_a_text_that_names_a_file_is_not_opened(model, tmp_path):
    (tmp_path / "n.txt").write_text("g1 g2 g3 g4")
    named, opened, plain = (
        model.predict_proba([item])
        for item in (str(tmp_path / "n.txt"), tmp_path / "n.txt", "g1 g2 g3 g4")
    )
    np.testing.assert_array_equal(opened, plain)
    assert not np.allclose(named, plain)


def test_an_unknown_word_is_read_as_one_that_starts_alike():
    encoder = lw.Stack(epochs=1).fit(["disappointing film", "wonderful film"]).encoder_
    numbers = encoder.vocabulary.encode(["Disappointed disappointing dis"])[0]
    assert numbers[0] == numbers[1] > numbers[2] == 0


@pytest.mark.parametrize(
    "layers",
    [
        "cnn",
        "gru",
        "mlp",
        "linear",
        "autoencoder",
        "word2vec:16,lstm:16",
        [lw.Conv(8), lw.Pool(None)],
    ],
    ids=str,
)
def test_presets_and_lists_read_text(layers, tmp_path):
    model = lw.Classifier(layers, epochs=6, random_state=0).fit(*reviews(300))
    model.save(tmp_path / "m")
    assert lw.load(tmp_path / "m").score(*reviews(100, 1)) > 0.9


def test_fitted_vectors_are_a_bottom():
    vectors = lw.Word2Vec(16, random_state=0).fit(reviews(1500, 2)[0])
    model = lw.Classifier([vectors, lw.Pool(None, "average")], random_state=0).fit(*reviews(20))
    assert model.score(*reviews(200, 1)) > 0.95
    assert "pre-train" not in set(model.history_.stage)


def test_text_and_columns_both_count(tmp_path):
    def table(count, seed):
        texts, mood = reviews(count, seed)
        size = np.random.default_rng(seed + 9).normal(size=count)
        return pd.DataFrame({"size": size, "review": texts}), size + 2 * (mood == "good")

    model = lw.Regressor(random_state=0).fit(*table(400, 0))
    model.save(tmp_path / "m")
    X, y = table(200, 1)
    assert lw.load(tmp_path / "m").score(X[["review", "size"]], y) > 0.85
    assert model.estimate_.score > 0.8
    with pytest.raises(lw.InputError, match="lacks the column 'review'"):
        model.predict(X[["size"]])


def test_text_that_adds_nothing_is_left_out_of_the_model(customers, tmp_path):
    y = customers.pop("churn")
    model = lw.Classifier(random_state=0).fit(customers.assign(note=reviews(len(y))[0]), y)
    assert model.encoder_.kind == "table"
    assert model.score(customers, y) > 0.9


def test_a_column_a_folder_and_a_plain_file_on_the_command_line(cli):
    X, y = reviews(120)
    pd.DataFrame({"id": range(120), "review": X, "mood": y}).to_csv("t.csv", index=False)
    Path("lines.txt").write_text("\n".join([*X[:3], "", X[3]]), "utf-16")
    for number, (text, mood) in enumerate(zip(X, y, strict=True)):
        Path(f"texts/{mood}").mkdir(parents=True, exist_ok=True)
        Path(f"texts/{mood}/{number}.txt").write_text(text)
    for data in (["t.csv", "--target", "mood"], ["texts"]):
        status, out, _ = cli("train", *data, "--unlabeled", "lines.txt", "--seed", 0)
        assert not status
        assert "TF-IDF with a linear SVM" in out
        for other in (["t.csv", "--target", "mood"], ["texts"]):
            assert (
                json.loads(cli("evaluate", "model.safetensors", *other, "--json")[1])["accuracy"]
                > 0.95
            )
        answers = pd.read_csv(io.StringIO(cli("predict", "model.safetensors", "lines.txt")[1]))
        if data == ["texts"]:  # There, a file was a text.
            assert answers.path.tolist() == ["lines.txt"]
        else:
            assert answers.prediction[[0, 1, 2, 4]].tolist() == y[:4].tolist()


def test_search_by_meaning(cli):
    X, y = reviews(1500)
    Path("corpus.txt").write_text("\n".join(X))
    assert "layerwise similar" in cli("train", "corpus.txt", "--seed", 0)[1]
    words = pd.read_csv(io.StringIO(cli("similar", "model.safetensors", "g1 + g2 - b1")[1]))
    assert words.word.str.startswith("g").all()
    found = pd.read_csv(
        io.StringIO(cli("similar", "model.safetensors", "b1 b2", "--in", "corpus.txt")[1])
    )
    assert set(y[found.row - 1]) == {"bad"}
    assert found.text.tolist() == [X[row - 1] for row in found.row]
    assert found.similarity.is_monotonic_decreasing
    assert (
        "none of the words" in cli("similar", "model.safetensors", "zzz", "--in", "corpus.txt")[0]
    )


def test_an_image_finds_its_neighbours(cli, digits):
    Path("images").mkdir()
    for number, (image, digit) in enumerate(zip(digits[0][:200], digits[1], strict=False)):
        Image.fromarray((image * 15).astype(np.uint8)).save(f"images/{digit}-{number}.png")
    cli("train", "images", "--seed", 0)
    query = min(Path("images").glob("0-*"))
    found = pd.read_csv(
        io.StringIO(cli("similar", "model.safetensors", query, "--in", "images")[1])
    )
    assert Path(found.path[0]) == query
    assert found.path.str.contains(r"images.0-").all()
    assert "--in" in cli("similar", "model.safetensors", query)[0]


def test_a_table_saved_as_txt_is_still_a_table(cli, customers):
    customers.to_csv("t.txt", sep="\t", index=False)
    assert "rows of table data" in cli("train", "t.txt", "--epochs", 1)[2]


def test_blank_texts_count_in_the_estimate():
    texts, y = reviews(400)
    X = pd.DataFrame(
        {"note": np.where(np.arange(400) % 3, None, texts), "x": np.sin(np.arange(400))}
    )
    model = lw.Classifier("cnn", types={"note": "text"}, epochs=4, random_state=0).fit(X, y)
    assert model.estimate_.low < 2 / 3 < model.estimate_.high


def test_words_that_one_text_has_do_not_bias_new_texts():
    random = np.random.default_rng(0)
    y = random.integers(3, 30, 400)
    X = [" ".join(f"w{n}" for n in random.zipf(1.2, size)) for size in y]
    model = lw.Regressor(random_state=0).fit(iter(X[:200]), y[:200])
    assert abs(np.mean(model.predict(X[200:]) - y[200:])) < 1.2  # Of 16.


def test_a_missing_file_is_named_and_not_read_as_a_text(tmp_path):
    paths = [str(tmp_path / f"{n}.txt") for n in range(9)]
    for path in paths[1:]:
        Path(path).write_text("some words")
    with pytest.raises(lw.InputError, match=r"0\.txt: No such file"):
        lw.Classifier().fit(paths, np.arange(9) % 2)
