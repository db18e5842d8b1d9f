import dataclasses
from collections.abc import Iterator, Sequence, Sized
from typing import Any, Self, cast, final

import numpy as np
import torch
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn
from torch.nn import functional

from layerwise.data.ragged import RaggedSource, filled, padding
from layerwise.data.source import Source
from layerwise.data.spec import Spec
from layerwise.encoders.base import EncoderConfig
from layerwise.encoders.corpus import END, UNKNOWN, Corpus, Vocabulary, documents_in
from layerwise.encoders.kinds import for_kind
from layerwise.encoders.text import TextEncoder
from layerwise.errors import InputError, check_choice, check_count, check_fraction, check_positive
from layerwise.files import PathLike
from layerwise.language.formats import read_vectors, write_vectors
from layerwise.language.neighbours import nearest_words, row_of
from layerwise.language.vectors import Recipe, learn_vectors
from layerwise.layers.base import UnsupervisedLayer
from layerwise.ops.cost import Costed
from layerwise.ops.noise import Dropout
from layerwise.ops.steps import over_steps
from layerwise.readers.media import is_path
from layerwise.records import saved
from layerwise.training.run import RandomState, Run, Stage

_USUAL_WORDS, _LEAST_EPOCHS, _MOST_EPOCHS = 1.3e8, 3, 30
_PLENTY_OF_WORDS = 1e6


@saved
@final
class Word2Vec(UnsupervisedLayer):
    """Word vectors, learned by telling a word's neighbours from words drawn at random.

    `fit` takes any iterable of texts or of lists of words, or a UTF-8 file with a text a line.
    It reads them once, and keeps four bytes a word, if need be in a temporary file.

    Parameters
    ----------
    n_components : int
        The size of a vector.
    method : {"auto", "skipgram", "cbow"}
        Whether each neighbour predicts the word, or their mean does. "auto" is the quicker "cbow"
        from a million words.
    window : int
        How far a neighbour may be. Each use of a word draws its own reach, up to this.
    negatives : int
        Words that each guess is set against, drawn by their count to the power 0.75.
    subsample : float or None
        Words that make up much more than this share of the text are thinned out. 0 keeps them all.
        `None` is 0.0001, or more if that would leave under half of the text.
    min_count : int or None
        Rarer words get no vector. `None` is 1 for a small corpus, and 5 from six million words.
        In a list of layers, the model chooses the words.
    epochs : int or None
        `None` is from 30 for a small corpus down to 3 for a large one.
    learning_rate : float
        At the start. It falls evenly to zero.
    dropout : float
        Share of the outputs that are dropped while fine-tuning.
    random_state : int or None
        If it is set, one thread trains, so that the result can be repeated.

    Attributes
    ----------
    vocabulary_ : dict
        Each word's row, the commonest first.
    vectors_ : ndarray of shape (words, n_components)
    """

    kind, lengths, reads_words, rereads_rows = "text", "any", True, False
    encoder_: TextEncoder

    def __init__(
        self,
        n_components: int = 256,
        *,
        method: str = "auto",
        window: int = 7,
        negatives: int = 15,
        subsample: float | None = None,
        min_count: int | None = None,
        epochs: int | None = None,
        learning_rate: float = 0.03,
        dropout: float = 0.0,
        device: str = "auto",
        random_state: RandomState = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.n_components = n_components
        self.method = method
        self.window = window
        self.negatives = negatives
        self.subsample = subsample
        self.min_count = min_count
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.dropout = dropout
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        self._check()
        if not spec.words:
            raise InputError(f"{self.title} reads text, and must be the first of the layers.")
        steps = spec.shape[1]
        module = WordVectors(len(spec.words), self.n_components, steps, self.dropout)
        return module, Spec.of(self.n_components, steps, ragged=True)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from the texts of `X`. `y` is ignored."""
        self._check()
        reader = TextEncoder(Vocabulary(()), 1)
        if isinstance(X, Sized) and not is_path(X) and len(X):
            reader = TextEncoder.reader([X := for_kind(X, "text")], EncoderConfig())
            X = reader.documents(X)
        with Run.of_fit(self) as run:
            with run.stage("read the text"):
                corpus = Corpus.read(documents_in(X))
            vocabulary, kept = corpus.vocabulary(self.min_count or corpus.usual_min_count())
            run.note(f"Read {corpus.counts.sum():,} words; {len(vocabulary):,} get a vector")
            encoder = dataclasses.replace(
                reader, vocabulary=vocabulary, steps=corpus.typical_length
            )
            module = cast(WordVectors, self.build(encoder.spec)[0])
            numbers = np.full(len(corpus.words), UNKNOWN, np.uint32)
            numbers[kept] = 1 + np.arange(len(kept))
            with run.stage("pre-train", self.title) as stage:
                self._learn(module, corpus.stream, numbers, corpus.counts[kept], stage)
            if not run.records and corpus.typical_length == 1:
                raise InputError(
                    "No word has a neighbour: give whole texts, or a list of words for each."
                )
            self._set_fitted(run, encoder, nn.Sequential(module).to(run.device))
        return self

    def learn(self, module: Any, source: Source, spec: Spec, stage: Stage) -> None:
        stream = cast(RaggedSource, source).end_to_end(END)[:, 0].int().numpy(force=True)
        numbers = np.arange(len(spec.words) + 1, dtype=np.uint32)
        counts = np.bincount(stream.clip(UNKNOWN), minlength=len(numbers))[1:]
        self._learn(module, stream, numbers, counts, stage)

    def transform(self, X: Any) -> np.ndarray:
        """For each text, the mean of its known words' vectors; zeros if it has none."""

        def mean(values: Tensor) -> Tensor:
            known = over_steps(values.clamp(max=1))
            return over_steps(self.network_(values)) / known.clamp(min=1e-9)

        return self._apply(documents_in(X), mean)

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        texts = list(X) if isinstance(X, Iterator) else X
        return self.fit(texts).transform(texts)

    @property
    def vocabulary_(self) -> dict[str, int]:
        return self.encoder_.vocabulary.rows

    @property
    def vectors_(self) -> np.ndarray:
        check_is_fitted(self)
        return cast(WordVectors, self.network_[0]).vectors

    def most_similar(
        self, positive: str | Sequence[str] = (), negative: str | Sequence[str] = (), topn: int = 10
    ) -> list[tuple[str, float]]:
        """The nearest other words, with their cosines. Negative words count against."""
        vectors = self.vectors_
        sides = ([side] if isinstance(side, str) else side for side in (positive, negative))
        return nearest_words(self.encoder_.vocabulary, vectors, next(sides), next(sides), topn)

    def analogy(self, a: str, b: str, c: str, topn: int = 10) -> list[tuple[str, float]]:
        """`a` is to `b` as `c` is to these."""
        return self.most_similar([b, c], a, topn)

    def similarity(self, first: str, second: str) -> float:
        """The cosine of two words' vectors."""
        vectors = self.vectors_
        a, b = (vectors[row_of(self.encoder_.vocabulary, word)] for word in (first, second))
        return float(a @ b / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-12))

    def save_word2vec_format(self, path: PathLike, binary: bool = False) -> None:
        vectors = self.vectors_
        write_vectors(path, self.encoder_.vocabulary.words, vectors, binary)

    @classmethod
    def load_word2vec_format(
        cls, path: PathLike, binary: bool = False, limit: int | None = None
    ) -> Self:
        """A fitted layer from such a file, or from its first `limit` words."""
        check_count("limit", limit, optional=True)
        found = read_vectors(path, binary, limit)
        vectors = np.stack(list(found.values()))
        layer, encoder = cls(vectors.shape[1]), TextEncoder(Vocabulary(tuple(found)), 20)
        with Run(device="cpu", verbose=False) as run:
            network = nn.Sequential(layer.build(encoder.spec)[0])
            cast(WordVectors, network[0]).vectors[:] = vectors
            layer._set_fitted(run, encoder, network)
        return layer

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = {"two_d_array": False, "three_d_array": False, "sparse": False}
        return dataclasses.replace(tags, input_tags=dataclasses.replace(tags.input_tags, **inputs))

    def _learn(
        self, module: Any, stream: np.ndarray, numbers: np.ndarray, counts: np.ndarray, stage: Stage
    ) -> None:
        usual = min(_MOST_EPOCHS, max(_LEAST_EPOCHS, round(_USUAL_WORDS / len(stream))))
        recipe = Recipe(
            self.n_components,
            self.method == "cbow" or (self.method == "auto" and len(stream) > _PLENTY_OF_WORDS),
            self.window,
            self.negatives,
            self.subsample,
            self.epochs or usual,
            self.learning_rate,
        )

        def learn(_: None) -> None:
            vectors = learn_vectors(stream, numbers, np.append(0, counts), recipe, stage)
            module.weight.data.copy_(torch.from_numpy(vectors))
            # All ranks go on with rank 0's vectors, which its clock may have cut short.
            stage.run.records[:] = stage.run.ranks.first(lambda: stage.run.records)

        stage.run.once(module, learn)

    def _check(self) -> None:
        for name in ("n_components", "window", "negatives"):
            check_count(name, getattr(self, name))
        check_count("min_count", self.min_count, optional=True)
        check_count("epochs", self.epochs, optional=True)
        check_choice("method", self.method, ("auto", "skipgram", "cbow"))
        check_fraction("subsample", self.subsample or 0)
        check_fraction("dropout", self.dropout)
        check_positive("learning_rate", self.learning_rate or 0)


class WordVectors(Costed):
    """Word numbers to vectors. The unknown word's starts at zero."""

    def __init__(self, words: int, size: int, steps: int, dropout: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(functional.pad(0.2 * torch.randn(words, size), (0, 0, 1, 0)))
        self.dropout = Dropout(dropout)
        self.multiplications = self.weight.numel() // 4 + steps * size  # Each step moves them all.

    @property
    def vectors(self) -> np.ndarray:
        return self.weight.numpy(force=True)[1:]

    def forward(self, values: Tensor) -> Tensor:
        mask = padding(values)
        vectors = functional.embedding(filled(values, mask)[:, 0].long(), self.weight)
        return filled(self.dropout(vectors).transpose(1, 2), mask, torch.nan)
