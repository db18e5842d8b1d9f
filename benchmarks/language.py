"""Word vectors beside gensim's, sentiment, translation and transcription."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import sacrebleu
import soundfile
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import layerwise as lw
from benchmarks.data import Dataset, folder, spoken_digits
from benchmarks.images import fit_and_score, report
from benchmarks.report import Protocol, header, percent, row, seconds, timed


def _row_of_vectors(name: str, vectors: Any, time: float, peer_time: float) -> None:
    import gensim

    if isinstance(vectors, lw.Word2Vec):
        model, vectors = vectors, gensim.models.KeyedVectors(vectors.n_components)
        vectors.add_vectors(list(model.vocabulary_), model.vectors_)
    text = folder("text")
    analogies = vectors.evaluate_word_analogies(text / "questions-words.txt", 30_000)[0]
    pairs = vectors.evaluate_word_pairs(text / "wordsim353.tsv", restrict_vocab=30_000)[1][0]
    row(name, percent(analogies, 1), f"{pairs:.3f}", seconds(time), f"{peer_time / time:.1f}x")


def _beside_gensim(threads: int, seed: int | None) -> float:
    """Returns the time of gensim's skip-gram."""
    import gensim

    corpus, times = folder("text") / "corpus.txt", {}
    lw.Word2Vec(verbose=False).fit(["compile the kernel"])
    header(f"{threads} thread(s)", "Analogies", "WordSim-353", "Time", "Speed-up")
    for method in ("skipgram", "cbow"):
        settings = {"sg": method == "skipgram", "workers": threads}
        peer, times[method] = timed(
            partial(gensim.models.Word2Vec, corpus_file=str(corpus), **settings)
        )
        _row_of_vectors(f"gensim, {method}", peer.wv, times[method], times[method])
        ours = lw.Word2Vec(100, method=method, window=5, negatives=5, subsample=1e-3, epochs=5)
        ours.set_params(min_count=5, random_state=seed, verbose=False)
        _row_of_vectors(f"layerwise, {method}", *timed(partial(ours.fit, corpus)), times[method])
    return times["skipgram"]


def word2vec(protocol: Protocol) -> None:
    """File to vectors on two threads, with gensim's settings and with the defaults."""
    peer_time = _beside_gensim(2, None)
    fit = partial(lw.Word2Vec(verbose=False).fit, folder("text") / "corpus.txt")
    _row_of_vectors("layerwise, defaults", *timed(fit), peer_time)


def word2vec_seeded(protocol: Protocol) -> None:
    """The same with a seed, for which both need one thread."""
    _beside_gensim(1, protocol.seeds[0])


def sentiment(protocol: Protocol) -> None:
    """SST-2, whole sentences only."""
    parts = ("train", "dev" if protocol.tuning else "test")
    frames = [pd.read_csv(folder("text") / f"sst2-{part}.csv") for part in parts]
    data = Dataset(
        *(frame[name].to_numpy(object) for frame in frames for name in ("text", "label"))
    )
    header("SST-2", "Accuracy", "Time")
    report("layerwise", [fit_and_score(data, None, seed) for seed in protocol.seeds])
    for name in ("cnn", "lstm"):
        report(f"layerwise, `{name}`", [fit_and_score(data, None, protocol.seeds[0], layers=name)])
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    peer = make_pipeline(vectorizer, LogisticRegression(C=10))
    time = timed(partial(peer.fit, data.X, data.y))[1]
    report("TF-IDF with logistic regression", [(peer.score(data.X_test, data.y_test), time)])


def captions(part: str) -> list[list[str]]:
    files = (folder("multi30k") / f"{part}.{language}" for language in ("de", "en"))
    return [file.read_text("utf-8").splitlines() for file in files]


def translation(protocol: Protocol) -> None:
    """Multi30k, German to English, in twenty minutes."""
    model = lw.Seq2Seq(time_limit=1200, random_state=protocol.seeds[0], verbose=False)
    time = timed(partial(model.fit, *captions("train")))[1]
    german, english = captions("val" if protocol.tuning else "test")
    header("Multi30k", "BLEU", "Fit", f"{len(german):,} sentences")
    for beam in (model.beam, 1):
        said, answering = timed(partial(model.predict, german, beam))
        bleu = sacrebleu.corpus_bleu(list(said), [english], tokenize="none", force=True).score
        row(f"`beam={beam}`", f"{bleu:.1f}", seconds(time), seconds(answering))


def digit_strings(
    clips: np.ndarray, count: int, seed: int, out: Path
) -> tuple[list[str], list[str]]:
    """Each is 3 to 7 clips of one speaker, end to end with no pause added."""
    random, paths, texts = np.random.default_rng(seed), [], []
    digits, speakers, _ = np.array([Path(clip).stem.split("_") for clip in clips]).T
    sounds = [soundfile.read(clip)[0] for clip in clips]
    for number in range(count):
        own = np.flatnonzero(speakers == random.choice(speakers))
        chosen = random.choice(own, random.integers(3, 8))
        paths.append(str(out / f"{seed}-{number}.wav"))
        soundfile.write(paths[-1], np.concatenate([sounds[i] for i in chosen]), 8000)
        texts.append(" ".join(digits[chosen]))
    return paths, texts


def transcription(protocol: Protocol) -> None:
    """Strings of spoken digits: 2,000 from the training clips, and 500 from the test clips."""
    data, seed = protocol.split(spoken_digits()[0]), protocol.seeds[0]
    with tempfile.TemporaryDirectory() as out:
        model = lw.Seq2Seq(random_state=seed, verbose=False)
        time = timed(partial(model.fit, *digit_strings(data.X, 2000, seed, Path(out))))[1]
        result = model.evaluate(*digit_strings(data.X_test, 500, seed + 1, Path(out)))
    header("Strings of 3 to 7 digits", "Word error rate", "Strings all right", "Time")
    row("layerwise", percent(result["wer"]), percent(result["exact"], 1), seconds(time))
