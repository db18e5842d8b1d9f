import unicodedata

import gensim
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import chisquare
from torch.nn import functional

import layerwise as lw
from layerwise.encoders.corpus import Corpus
from layerwise.encoders.words import pieces, rejoined
from layerwise.language import skipgram
from layerwise.language.vectors import keep_chances


def planted(count=3000):
    """Each of 20 ideas has two spellings, and its own company."""
    random = np.random.default_rng(0)
    for idea in random.integers(20, size=count):
        company = [f"w{(3 * idea + n) % 60}" for n in random.integers(4, size=4)]
        yield " ".join([*company[:2], f"{random.choice(['big', 'large'])}{idea}", *company[2:]])


@pytest.fixture(scope="module")
def fitted():
    return lw.Word2Vec(24, random_state=0).fit(planted())


def test_one_update_is_the_gradient_of_the_negative_sampling_loss():
    random = np.random.default_rng(0)
    inputs, outputs = (0.3 * random.normal(size=(2, 7, 32))).astype(np.float32)
    targets, step = np.array([3, 1, 5, 5, 3], np.uint32), np.empty(32, np.float32)
    vector, table = (torch.tensor(array, requires_grad=True) for array in (inputs[2], outputs))
    logits = table[[3, 1, 5, 5]] @ vector  # A negative that is the word itself is passed over.
    loss = -functional.logsigmoid(logits * torch.tensor([1, -1, -1, -1])).sum()
    loss.backward()
    rate, gains = 0.01, np.empty(5, np.float32)
    found = skipgram.contrast(inputs, 2, outputs, targets, rate, gains, step, (0, 0))
    assert found == pytest.approx(loss.item(), abs=0.01)
    np.testing.assert_allclose(step / -rate, vector.grad, atol=0.004)
    np.testing.assert_allclose((outputs - table.detach().numpy()) / -rate, table.grad, atol=0.002)


def test_negatives_follow_their_distribution():
    weights = np.append(0, 1000 / np.arange(1, 40)) ** 0.75
    table, state = skipgram.alias_table(weights), np.ones(1, np.uint64)
    counts = np.bincount([skipgram.draw(table, state) for _ in range(40_000)])
    assert counts[0] == 0
    assert chisquare(counts[1:], 40_000 * weights[1:] / weights.sum()).pvalue > 0.01


def test_subsampling_is_gensims():
    texts = [text.split() for text in planted(500)]
    peer = gensim.models.Word2Vec(min_count=1, sample=1e-3)
    peer.build_vocab(texts)
    ours = keep_chances(peer.wv.expandos["count"], 1e-3)
    np.testing.assert_allclose(ours, peer.wv.expandos["sample_int"] / 2**32, atol=1e-6)


@pytest.mark.parametrize("method", ["skipgram", "cbow"])
@pytest.mark.parametrize("seed", [0, None])
def test_planted_synonyms_become_neighbours(method, seed, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    model = lw.Word2Vec(24, method=method, random_state=seed).fit(planted())
    assert all(model.most_similar(f"big{i}")[0][0] == f"large{i}" for i in range(20))
    assert model.history_.loss.iloc[-1] < model.history_.loss.iloc[0] < 16 * np.log(2) + 0.01


def test_every_form_of_a_corpus_gives_the_same_vectors(fitted, tmp_path):
    texts = list(planted())
    (tmp_path / "c.txt").write_bytes("\r\n".join(texts).upper().encode("utf-8-sig"))
    forms = (
        texts,
        pd.Series(texts),
        map(str.split, texts),
        tmp_path / "c.txt",
        str(tmp_path / "c.txt"),
    )
    for form in (*forms, pd.DataFrame({"text": texts})):
        again = lw.Word2Vec(24, random_state=0).fit(form)
        assert again.vocabulary_ == fitted.vocabulary_
        np.testing.assert_array_equal(again.vectors_, fitted.vectors_)


def test_the_end_of_a_long_line_is_trained_on():
    model = lw.Word2Vec(8, epochs=5, subsample=0, random_state=0)
    model.fit(["a b " * 20_000 + "x one y x two y " * 300])
    assert model.most_similar("one")[0][0] in ("two", "x", "y")
    assert np.linalg.norm(model.vectors_[model.vocabulary_["one"]]) > 0.5


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don\u2019t pay $3.50, Zoë!", ["don't", "pay", "$", "3.50", ",", "zoë", "!"]),
        ("cafe\u0301 CAFÉ", ["café"]),
        ("हिन्दी भाषा।", ["हिन्दी", "भाषा", "।"]),
        ("مُحَمَّد، Привет 한국어", ["مُحَمَّد", "،", "привет", "한국어"]),
        ("我爱NLP", ["我", "爱", "nlp"]),
        ("ok👍🏽", ["ok", "👍🏽"]),
    ],
)
def test_words_of_many_scripts(text, words):
    assert Corpus.read([text]).words == [unicodedata.normalize("NFKC", w) for w in words]


@pytest.mark.parametrize("by_character", [False, True])
def test_answers_keep_their_spelling(by_character):
    text = 'He said: "Well-known, isn\u2019t it?" 我爱你。'
    assert rejoined(pieces(text, by_character), by_character) == text


@pytest.mark.parametrize("name", ["v.txt", "v.bin", "v.bin.gz"])
def test_files_go_to_gensim_and_come_back(fitted, tmp_path, name):
    path, binary = tmp_path / name, ".bin" in name
    fitted.save_word2vec_format(path, binary)
    peer = gensim.models.KeyedVectors.load_word2vec_format(path, binary=binary)
    assert peer.key_to_index == fitted.vocabulary_
    np.testing.assert_array_equal(peer.vectors, fitted.vectors_)
    ours, theirs = (
        fitted.analogy("big1", "large1", "big2"),
        peer.most_similar(["large1", "big2"], ["big1"]),
    )
    assert dict(ours) == pytest.approx(dict(theirs), abs=1e-5)
    assert fitted.similarity("w1", "w2") == pytest.approx(peer.similarity("w1", "w2"), abs=1e-5)

    peer.add_vectors(["Zoë", "e.g."], np.ones((2, 24), np.float32))
    peer.set_vecattr("Zoë", "count", 0)
    peer.save_word2vec_format(path, binary=binary)
    back = lw.Word2Vec.load_word2vec_format(path, binary)
    np.testing.assert_array_equal(back.vectors_, peer[list(back.vocabulary_)])
    np.testing.assert_allclose(back.transform(["Zoë, e.g."]), 1)
    with pytest.raises(lw.InputError, match=f"pass binary={binary}"):
        lw.Word2Vec.load_word2vec_format(path, not binary)


def test_a_document_is_the_mean_of_its_known_words(fitted, tmp_path):
    fitted.save(tmp_path / "m")
    features = lw.load(tmp_path / "m").transform(["W1 unheard w2", "", "unheard", None])
    rows = [fitted.vocabulary_[word] for word in ("w1", "w2")]
    np.testing.assert_allclose(features[0], fitted.vectors_[rows].mean(0), atol=1e-6)
    assert not features[1:].any()


@pytest.mark.parametrize(
    ("corpus", "settings", "message"),
    [
        (iter([]), {}, "no words"),
        (["", " "], {}, "no words"),
        ("one sentence", {}, "in a list"),
        ([np.ones(3)], {}, "Row 0 is not a text"),
        (["a b"], {"min_count": 5}, "lower min_count"),
        (["a b"], {"method": "sg"}, "method must be"),
    ],
)
def test_bad_input_is_named(corpus, settings, message):
    with pytest.raises(lw.InputError, match=message):
        lw.Word2Vec(**settings).fit(corpus)


def test_an_unknown_word_gets_suggestions(fitted):
    with pytest.raises(lw.InputError, match=r"'larg1'.*'large1'"):
        fitted.most_similar("larg1")
