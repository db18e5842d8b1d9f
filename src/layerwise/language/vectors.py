"""Learning word vectors: the epochs, the falling rate and the threads around the inner loops."""

import itertools
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch

from layerwise.errors import DivergenceError
from layerwise.training.run import Stage

_STRETCH = 2**16  # Words between two looks at the clock.
_LEAST_STRETCHES = 16
_NOISE_POWER = 0.75
_USUAL_SUBSAMPLE = 1e-4


@dataclass(frozen=True)
class Recipe:
    size: int
    is_cbow: bool
    window: int
    negatives: int
    subsample: float | None
    epochs: int
    learning_rate: float


def keep_chances(counts: np.ndarray, subsample: float | None) -> np.ndarray:
    """The chance that a use of each word is trained on: the commonest tell the least."""
    if subsample is None:  # Where words are few, all of them are common.
        options = (keep_chances(counts, _USUAL_SUBSAMPLE * 2**n) for n in itertools.count())
        return next(chances for chances in options if chances @ counts >= counts.sum() / 2)
    if not subsample:
        return (counts > 0).astype(float)
    ratios = subsample * counts.sum() / counts.clip(1)
    return (np.sqrt(ratios) + ratios).clip(max=1) * (counts > 0)


def learn_vectors(
    stream: np.ndarray, numbers: np.ndarray, counts: np.ndarray, recipe: Recipe, stage: Stage
) -> np.ndarray:
    """A vector for each of `counts`, of which the first stands for no word and must be 0.

    `numbers` turns the items of the stream into positions in `counts`; negative ones end a text.
    """
    from layerwise.language import skipgram

    random = np.random.default_rng(stage.run.derived_seed("vectors", stage.number))
    lanes = (0,) * math.ceil(recipe.size / skipgram.LANE)
    inputs, outputs = _aligned_zeros(2, len(counts), skipgram.LANE * len(lanes))
    inputs[1:, : recipe.size] = random.uniform(-1, 1, (len(counts) - 1, recipe.size)) / recipe.size
    chances = (keep_chances(counts, recipe.subsample) * 2**32).astype(np.uint64)
    noise = skipgram.alias_table(counts**_NOISE_POWER)
    size = max(1000, min(_STRETCH, len(stream) // _LEAST_STRETCHES))
    starts = np.arange(0, len(stream), size)

    def learn(start: int, seed: int, work_done: float) -> tuple[float, int]:
        progress = stage.progress(work_done)
        if progress >= 1 and work_done:
            return 0.0, 0
        rate = recipe.learning_rate * max(1 - progress, 1e-3)
        settings = recipe.window, recipe.negatives, recipe.is_cbow, rate, seed, lanes
        stretch = stream[start : start + size]
        return skipgram.learn_stretch(stretch, numbers, chances, noise, inputs, outputs, *settings)

    # Threads update the tables without locks, so that their result depends on their timing.
    with ThreadPoolExecutor(1 if stage.run.is_seeded else torch.get_num_threads()) as pool:
        for epoch in range(recipe.epochs):
            seeds = random.integers(2**63, size=len(starts)).tolist()
            shares = (epoch + np.arange(len(starts)) / len(starts)) / recipe.epochs
            results = pool.map(learn, random.permutation(starts), seeds, shares.tolist())
            loss, guesses = np.sum(list(results), axis=0)
            if guesses:
                stage.record(epoch + 1, loss / guesses, recipe.learning_rate * (1 - shares[-1]))
    if not np.abs(inputs).max() < 1e4:
        raise DivergenceError(f"The stage '{stage.title}' diverged: set a lower learning_rate.")
    # What all the vectors share says only how often a word is a negative.
    inputs[1:] -= inputs[1:].mean(0)
    return inputs[:, : recipe.size]


def _aligned_zeros(*shape: int) -> np.ndarray:
    """Starting on a cache line. Torch would align them too, but does not ask for huge pages."""
    values = np.zeros(math.prod(shape) + 16, np.float32)
    return values[-values.ctypes.data % 64 // 4 :][: math.prod(shape)].reshape(shape)
