import itertools
import json

import numpy as np
import pandas as pd
import pytest
import sacrebleu
import soundfile
import torch
from torch.nn import functional

import layerwise as lw
from layerwise.language import scores
from layerwise.language.beam import Prefixes
from layerwise.language.decoder import STOP, _SmoothedLoss


def strings(count, seed=0):
    random = np.random.default_rng(seed)
    rows = (random.choice(list("abcdef"), random.integers(2, 7)) for _ in range(count))
    return list(dict.fromkeys(map(" ".join, rows)))


@pytest.fixture(scope="module")
def reverser():
    X = strings(1200)
    model = lw.Seq2Seq(n_components=32, epochs=14, learning_rate=0.015, dropout=0, random_state=0)
    return model.fit(X, [text[::-1] for text in X])


def test_it_reverses_strings_that_it_has_not_seen(reverser, tmp_path):
    new = sorted(set(strings(200, 1)) - set(strings(1200)))
    reverser.save(tmp_path / "m")
    assert lw.load(tmp_path / "m").evaluate(new, [text[::-1] for text in new])["exact"] > 0.93
    assert reverser.estimate_.low <= reverser.estimate_.score > 90


@torch.no_grad()
def test_a_beam_of_one_is_greedy(reverser):
    texts = ["a b c a b c d e f a", "f", "e e e e e e e e", "z a"]
    encoder, decoder = reverser.network_[:-1], reverser.network_[-1]
    for text, found in zip(texts, reverser.predict(texts, beam=1), strict=True):
        source, rows = reverser._encode([text])
        memory, words = decoder.remember(encoder(source.take(rows).values)), [STOP]
        while len(words) == 1 or words[-1] != STOP:
            features = decoder(memory, torch.tensor(words)[:, None], [None, None])[0]
            words.append(int(decoder.logits(features[-1, 0])[:-1].argmax()))
        assert found == reverser.target_.decode(words[1:-1])


def test_a_sentence_is_the_same_alone_or_in_a_batch(reverser):
    texts = [*strings(20, 2), "", "a b c d e f " * 3, "unheard of"]
    assert reverser.predict(texts).tolist() == [reverser.predict([text])[0] for text in texts]


def test_the_loss_has_torchs_gradient():
    logits, words = torch.randn(6, 5, requires_grad=True), torch.arange(6) % 5
    ours = torch.autograd.grad(2 * _SmoothedLoss.apply(logits, words), logits)
    theirs = torch.autograd.grad(
        2 * functional.cross_entropy(logits, words, label_smoothing=0.1), logits
    )
    torch.testing.assert_close(ours, theirs)


def test_prefix_probabilities_equal_enumeration():
    logs = torch.randn(1, 5, 3, generator=torch.Generator().manual_seed(0)).log_softmax(2)
    paths = list(itertools.product(range(3), repeat=5))
    said = [[word for word, _ in itertools.groupby(path) if word] for path in paths]
    chances = np.array([logs[0, range(5), path].sum().exp() for path in paths])
    prefixes, words, total = Prefixes(logs, 1), [STOP], 0.0
    for word in (2, 2, 1):
        total += prefixes.gains(torch.tensor(words[-1:]))[0, word]
        prefixes.extend(torch.tensor([0]), torch.tensor(words[-1:]), torch.tensor([word]))
        words.append(word)
        assert total.exp() == pytest.approx(
            chances @ [s[: len(words) - 1] == words[1:] for s in said], rel=1e-4
        )
    total += prefixes.gains(torch.tensor(words[-1:]))[0, STOP]
    assert total.exp() == pytest.approx(chances @ [s == words[1:] for s in said], rel=1e-4)


def test_scores_are_sacrebleus_and_the_edit_distance():
    truths = ["The cat sat on the mat.", "It is raining again today", "one two three"]
    said = ["The cat sat on a mat.", "It is raining today", "one two three"]
    assert scores.scores(scores.tallies(said, truths)) == pytest.approx(
        {"bleu": sacrebleu.corpus_bleu(said, [truths]).score, "wer": 2 / 14, "exact": 1 / 3}
    )


def test_single_words_are_spelled_out():
    X = [text.replace(" ", "") for text in strings(300)]
    model = lw.Seq2Seq(n_components=32, epochs=25, learning_rate=0.015, random_state=0)
    assert model.fit(X, [word.upper() for word in X]).predict(["fade", "bed"]).tolist() == [
        "FADE",
        "BED",
    ]


def test_transcription_on_the_command_line(cli):
    random, pitches, rows = np.random.default_rng(0), {"low": 300, "mid": 900, "high": 2400}, []
    time = np.arange(1600) / 8000
    for number in range(160):
        words = random.choice(list(pitches), random.integers(1, 4))
        tones = [np.hanning(1600) ** 2 * np.sin(2 * np.pi * pitches[w] * time) / 2 for w in words]
        soundfile.write(f"{number}.wav", np.concatenate(tones), 8000)
        rows.append((f"{number}.wav", " ".join(words)))
    frame = pd.DataFrame(rows, columns=["clip", "words"])
    frame[:130].to_csv("train.csv", index=False)
    frame[130:].to_csv("test.csv", index=False)
    options = ("--target", "words", "--task", "sequence", "--epochs", 25, "--seed", 0)
    assert (
        "word error rate"
        in cli("train", "train.csv", *options, "--layers", "conv:16,pool:4,gru:32")[1]
    )
    assert json.loads(cli("evaluate", "model.safetensors", "test.csv", "--json")[1])["wer"] < 0.1
    assert cli("predict", "model.safetensors", "test.csv")[1].startswith(
        "clip,prediction\n130.wav,"
    )


@pytest.mark.parametrize(
    ("X", "y", "settings", "message"),
    [
        (["a b", "c d"], ["x y"], {}, "2 rows, but y has 1"),
        (["a b", "c d"], [None, ""], {}, "At least 2 rows"),
        (["a b", "c d"], ["x " * 600, "y z"], {}, "split the pairs"),
        (["a b", "c d"], ["x y", "y z"], {"layers": [lw.Dense()]}, "leaves none"),
        (
            pd.DataFrame({"t": ["a b", "c d"], "n": [1.5, 2]}),
            ["x y", "y z"],
            {},
            "other columns too: n",
        ),
    ],
)
def test_bad_input_is_named(X, y, settings, message):
    with pytest.raises(lw.InputError, match=message):
        lw.Seq2Seq(**settings).fit(X, y)
