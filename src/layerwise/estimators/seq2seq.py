"""`Seq2Seq`: text or sound in, a sequence of words out."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, Self, cast, final

import numpy as np
import pandas as pd
import torch
from sklearn.utils import Tags
from torch import Tensor, nn

from layerwise.data import cells, splits
from layerwise.data.source import ComputedSource, Source
from layerwise.data.spec import Spec
from layerwise.encoders.base import Encoder
from layerwise.encoders.kinds import for_kind, guess_kind, plain
from layerwise.encoders.sentences import Sentences, are_single_words
from layerwise.encoders.text import LONGEST, TextEncoder
from layerwise.errors import InputError, check_choice, check_count, check_fraction, listing
from layerwise.estimator import read
from layerwise.estimators.layered import Layered
from layerwise.estimators.preparing import numbered_groups
from layerwise.evaluation.estimate import Estimate, sequence_estimate
from layerwise.language import scores
from layerwise.language.answering import answered
from layerwise.language.decoder import Decoder, NextWord
from layerwise.layers import LSTM, Conv, Word2Vec
from layerwise.layers.base import Layer, build
from layerwise.records import saved
from layerwise.stacking.network import pretrain, pretrainable
from layerwise.stacking.plan import Layers, Plan
from layerwise.stacking.presets import Size
from layerwise.targets.labels import check_lengths, given_labels
from layerwise.training.augment import AUGMENTATIONS
from layerwise.training.budget import DEFAULT_WORK, work_left
from layerwise.training.loop import train
from layerwise.training.optimizer import Schedule, check_schedule
from layerwise.training.run import RandomState, Run

_MOST_HELD, _HELD_SHARE = 400, 0.05
_LEAST_STEPS, _MOST_EPOCHS = 1500, 40
_WORK = 8 * DEFAULT_WORK


@saved
@final
class Seq2Seq(Layered):
    """A recurrent encoder, and a decoder with attention: for translation and transcription.

    Parameters
    ----------
    layers : "auto" or list of layers
        The encoder. "auto" is a bidirectional LSTM, over word vectors or convolutions of sound.
    n_components : int or None
        The decoder's width, and that of the "auto" encoder. `None` chooses from the data.
    unit : {"auto", "word", "character"}
        "auto" spells out a side whose texts are single words, such as names or codes.
    beam : int
        How many answers the search keeps at each step. 1 is greedy decoding.
    dropout : float or None
    epochs, batch_size, learning_rate, kind, types, time_limit, device, random_state, verbose
        As for `Classifier`.

    Attributes
    ----------
    estimate_ : Estimate
        BLEU for text, or the word error rate for sound and spelled answers, on a hold-out.
    """

    target_: Sentences
    estimate_: Estimate
    width_: int
    stretch_: float  # The most words that an answer had for each of the input's steps.

    def __init__(
        self,
        layers: Layers = "auto",
        *,
        n_components: int | None = None,
        unit: str = "auto",
        beam: int = 5,
        dropout: float | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        kind: str = "auto",
        types: Any = None,
        time_limit: float | None = None,
        device: str = "auto",
        random_state: RandomState = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.layers = layers
        self.n_components = n_components
        self.unit = unit
        self.beam = beam
        self.dropout = dropout
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.kind = kind
        self.types = types
        self.time_limit = time_limit
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Learn to answer each row with its text in `y`. A blank text is no answer.

        `groups`, such as speakers, are held out whole.
        """
        check_count("n_components", self.n_components, optional=True)
        check_count("beam", self.beam)
        check_choice("unit", self.unit, ("auto", "word", "character"))
        check_fraction("dropout", self.dropout or 0)
        check_schedule(self.epochs, self.batch_size, self.learning_rate)
        rows, labels = given_labels(y := _as_texts(y))
        is_tokens = (
            isinstance(X, list)
            and X
            and isinstance(X[0], list)
            and all(isinstance(w, str) for w in X[0])
        )
        plan, X = Plan.of(self.layers), plain(X, "text" if is_tokens else self.kind)
        with Run.of_fit(self) as run:
            encoder, source = self._read(X, plan, run)
            check_lengths(source.n_inputs, y)
            if len(rows) < 2:
                raise InputError(f"At least 2 rows need an answer, but {len(rows)} have one.")
            target = Sentences.learn(labels, self._spells(labels.tolist()))
            counts = f"{len(rows):,} labelled, {len(source) - len(rows):,} unlabelled"
            heading = f"Read {len(source):,} rows of {encoder.kind} data: {counts}"
            for line in [heading, *encoder.describe(), target.describe()]:
                run.note(line)
            answers, labeled = target.encode(labels), torch.tensor(rows, device=run.device)
            width = self.n_components or _usual_width(len(target.vocabulary))
            layers = self._encoder_layers(plan, encoder.spec, width, len(rows))
            network, specs = self._built(layers, encoder.spec, target, width)
            run.note(f"Layers: {listing([*(layer.title for layer in layers), 'decoder'], 30)}")
            plan.copy_bottom(network.to(run.device), run)
            learned = layers[: pretrainable(layers, 2 * len(rows) <= len(source))]
            pretrain(learned, network, specs, source, run, 0.05, plan.n_fitted)

            inputs = ComputedSource(len(rows), lambda part: source.take(labeled[part]))
            inputs.lengths = cast(Tensor, source.lengths)[labeled]
            stretch = float((answers.lengths / inputs.lengths.cpu()).quantile(0.99))
            groups = encoder.groups(X) if groups is None else groups
            numbers = (
                None
                if groups is None
                else numbered_groups(groups, len(source), rows, source, run)[rows]
            )
            related = splits.Groups(
                splits.copy_groups(source, labeled, encoder.spec), groups=numbers
            )
            share = min(_HELD_SHARE, _MOST_HELD / len(rows))
            held = splits.hold_out(np.zeros(len(rows), int), related, share, run.seed).scored
            trains, tests = (run.rows(len(rows))[part] for part in (~held | held.all(), held))
            self._train(network, encoder.spec, inputs, answers.to(run.device), trains, run)
            with run.stage("answer the hold-out"):
                said = answered(network, target, inputs, tests, stretch, self.beam)
            is_spelled = encoder.kind != "text" or target.vocabulary.by_character
            estimate = sequence_estimate(
                said, labels[held].map(str).tolist(), "wer" if is_spelled else "bleu"
            )
            state = {"target_": target, "estimate_": estimate, "width_": width, "stretch_": stretch}
            self._set_fitted(run, encoder, network, layers_=layers, **state)
        return self

    def predict(self, X: Any, beam: int | None = None) -> np.ndarray:
        """A text for each row. `beam` takes the place of the model's own."""
        check_count("beam", beam := self.beam if beam is None else beam)
        source, rows = self._encode(X)
        _check_whole(source)
        return np.array(
            answered(self.network_, self.target_, source, rows, self.stretch_, beam), object
        )

    def evaluate(self, X: Any, y: Any) -> dict[str, float]:
        """Over the `rows` with an answer: `bleu` out of 100, and the rates `wer` and `exact`."""
        rows, labels = given_labels(y := _as_texts(y))
        said = self.predict(X)
        check_lengths(len(said), y)
        if not len(rows):
            raise InputError("None of these rows has an answer to score against.")
        return {"rows": len(rows)} | scores.scores(
            scores.tallies(said[rows].tolist(), labels.map(str).tolist())
        )

    def score(self, X: Any, y: Any) -> float:
        """BLEU if `estimate_` is; or else one less the word error rate."""
        result = self.evaluate(X, y)
        return result["bleu"] if self.estimate_.metric == "bleu" else 1 - result["wer"]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.target_tags.required = False, True
        return tags

    def _spells(self, texts: Sequence[Any]) -> bool:
        return are_single_words(texts) if self.unit == "auto" else self.unit == "character"

    def _read(self, X: Any, plan: Plan, run: Run) -> tuple[Encoder, Source]:
        kind = guess_kind(X)[0] if self.kind == "auto" else self.kind
        config = dataclasses.replace(
            plan.encoder_config(self),
            kind={"table": "text", "image": "series"}.get(kind, kind),
            lengths="any",
            text="alone",
            cuts_windows=False,
            expects_new_words=True,
        )
        encoder, source, _ = read([X], config, run)
        if isinstance(encoder, TextEncoder) and not plan.bottom:
            texts = list(islice(encoder.documents(for_kind(X, "text")), 2000))
            if encoder.beside:
                raise InputError(
                    f"Seq2Seq reads one sequence, but there are other columns too: "
                    f"{listing(b.name for b in encoder.beside.blocks)}. Give them the type 'drop'."
                )
            if all(isinstance(text, str) for text in texts) and self._spells(texts):
                encoder, source, _ = read([X], dataclasses.replace(config, by_character=True), run)
        if not encoder.spec.ragged:
            raise InputError(
                f"Seq2Seq reads text, sound or series, but this is {encoder.kind} data."
            )
        _check_whole(source)
        return encoder, source

    def _dropout(self, words: int) -> float:
        return self.dropout if self.dropout is not None else 0.3 if words > 200 else 0.1

    def _encoder_layers(self, plan: Plan, spec: Spec, width: int, rows: int) -> list[Layer]:
        if plan.preset not in (None, "auto"):
            raise InputError(f"Seq2Seq takes 'auto' or a list of layers; got {self.layers!r}.")
        dropout = self._dropout(len(spec.words))
        top = LSTM(width, bidirectional=True, dropout=dropout)
        if plan.preset and spec.words:
            plan = Plan(listed=(Word2Vec(width, dropout=dropout), top))
        elif plan.preset:
            strides = (2, 2, 2) if spec.kind == "audio" else (1, 1)
            plan = Plan(
                listed=(*(Conv(96, 5, stride=stride) for stride in strides), Conv(128, 5), top)
            )
        return plan.layers(Size(spec, rows, rows), above=top)

    def _built(
        self, layers: list[Layer], spec: Spec, target: Sentences, width: int
    ) -> tuple[nn.Sequential, list[Spec]]:
        network, specs = build(layers, spec)
        if not specs[-1].is_sequence:
            raise InputError(f"The decoder attends to steps, but {layers[-1].title} leaves none.")
        channels, words = specs[-1].shape[0], len(target.vocabulary)
        built: list[Any] = [LSTM(width).build(Spec.of(n, 4))[0] for n in (width, width + channels)]
        cells = [module.cells[0] for module in built]
        decoder = Decoder(cells, channels, words, self._dropout(words), aligns=not spec.words)
        return network.append(decoder), specs

    def _new_network(self) -> nn.Sequential:
        return self._built(self.layers_, self.encoder_.spec, self.target_, self.width_)[0]

    def _train(
        self,
        network: nn.Sequential,
        spec: Spec,
        inputs: Source,
        answers: Source,
        rows: Tensor,
        run: Run,
    ) -> None:
        changes = [
            c
            for c in AUGMENTATIONS[spec.kind]
            if spec.kind == "audio" and c not in ("crop", "mask")
        ]
        objective = NextWord(network[:-1], cast(Decoder, network[-1]), spec, answers, changes)
        batch_size = self.batch_size or (128 if len(rows) > 10_000 else 32)
        affordable = (3 * work_left(run) if run.timed else _WORK) / (3 * objective.work * len(rows))
        least = _LEAST_STEPS / math.ceil(len(rows) / batch_size)
        epochs = self.epochs or min(max(least, _MOST_EPOCHS), max(affordable, 1))
        schedule = Schedule(epochs, batch_size, self.learning_rate or 0.003, weight_decay=0.05)
        # Answering the hold-out takes about as long as training on its rows a few times.
        with run.stage("fine-tune", share=0.985) as stage:
            train(objective, inputs, rows, schedule, stage)


def _usual_width(words: int) -> int:
    return 256 if words > 1000 else 128


def _as_texts(y: Any) -> Any:
    """Lists of words are joined by spaces."""
    if y is None:
        raise InputError("Seq2Seq needs y: the text to answer each row with.")
    y = pd.Series(list(y), dtype=object) if isinstance(y, list | tuple | Iterator) else y
    return y.map(cells.text, na_action="ignore") if isinstance(y, pd.Series) else y


def _check_whole(source: Source) -> None:
    if source.recordings is not None:
        raise InputError(f"A text has over {LONGEST:,} words: split it into sentences.")
