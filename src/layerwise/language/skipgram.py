"""The inner loops of word2vec (Mikolov and others, 2013), with negative sampling.

Rows of the tables are padded to whole SIMD lanes. `lanes` is a tuple with an item for each, which
makes the width a constant when Numba compiles, and lets it unroll every loop over a row.
"""

import numpy as np

from layerwise.ops.kernels import inlined, kernel, prefetch

LANE = 16
_AHEAD = 1  # Words.
_REACH, _CELLS = 8.0, 4096  # The logistic function is looked up between plus and minus the reach.
_LOGITS = (np.arange(_CELLS) + 0.5) * (2 * _REACH / _CELLS) - _REACH
_SIGMOID = (1 / (1 + np.exp(-_LOGITS))).astype(np.float32)
_SOFTPLUS = np.logaddexp(0, _LOGITS).astype(np.float32)

Lanes = tuple[int, ...]


@kernel
def alias_table(weights: np.ndarray) -> np.ndarray:
    """Walker's table: each slot's own chance out of 2**32, and the word that takes the rest."""
    shares = weights * (len(weights) / weights.sum())
    table = np.empty((len(shares), 2), np.uint32)
    table[:, 0], table[:, 1] = 0, np.arange(len(shares))
    small, large = list(np.flatnonzero(shares < 1)), list(np.flatnonzero(shares >= 1))
    while small and large:
        poor, rich = small.pop(), large[-1]
        table[poor, 0], table[poor, 1] = shares[poor] * 2**32, rich
        shares[rich] -= 1 - shares[poor]
        if shares[rich] < 1:
            small.append(large.pop())
    return table


@inlined
def _random(state: np.ndarray) -> np.uint64:
    """32 bits, from a linear congruential generator."""
    state[0] = state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return state[0] >> np.uint64(32)


@inlined
def draw(table: np.ndarray, state: np.ndarray) -> np.uint32:
    slot = (_random(state) * np.uint64(len(table))) >> np.uint64(32)
    chance, other = table[slot, 0], table[slot, 1]
    return np.uint32(slot) if _random(state) < chance else other


@inlined
def contrast(
    inputs: np.ndarray,
    row: int,
    outputs: np.ndarray,
    targets: np.ndarray,
    rate: float,
    gains: np.ndarray,
    step: np.ndarray,
    lanes: Lanes,
) -> np.float32:
    """Descend the loss of telling the first of the targets from the others, given an input row.

    The outputs are moved, and the input's own move is left in `step`. Returns the loss.
    """
    width, loss = LANE * len(lanes), np.float32(0)
    for k in range(len(targets)):
        target, logit = targets[k], np.float32(0)
        for i in range(width):
            logit += inputs[row, i] * outputs[target, i]
        gains[k] = logit
    for k in range(len(targets)):
        sign = np.float32(1 if k else -1)
        place = (sign * gains[k] + np.float32(_REACH)) * np.float32(_CELLS / (2 * _REACH))
        cell = np.uint32(min(max(place, np.float32(0)), np.float32(_CELLS - 1)))
        counts = np.float32(k == 0 or targets[k] != targets[0])
        gains[k] = -sign * counts * np.float32(rate) * _SIGMOID[cell]
        loss += counts * _SOFTPLUS[cell]
    for i in range(width):
        step[i] = 0
    for k in range(len(targets)):
        target, gain = targets[k], gains[k]
        for i in range(width):
            output = outputs[target, i]
            step[i] += gain * output
            outputs[target, i] = output + gain * inputs[row, i]
    return loss


@inlined
def _fetch(table: np.ndarray, row: int, lanes: Lanes) -> None:
    """Rare words' rows are in no cache, and waiting for them would take most of the time."""
    for lane in range(len(lanes)):
        prefetch(table.ctypes.data + np.uintp(4 * LANE * (np.int64(row) * len(lanes) + lane)))


@kernel
def _thinned(
    stream: np.ndarray, numbers: np.ndarray, chances: np.ndarray, state: np.ndarray
) -> np.ndarray:
    """The words that survive subsampling, with 0 for each document's end."""
    words, count = np.empty(len(stream) + 1, np.uint32), 0
    for item in stream:
        words[count] = 0 if item < 0 else numbers[item]
        count += item < 0 or _random(state) < chances[words[count]]
    words[count] = 0
    return words[: count + 1]


@kernel
def learn_stretch(
    stream: np.ndarray,
    numbers: np.ndarray,
    chances: np.ndarray,
    noise: np.ndarray,
    inputs: np.ndarray,
    outputs: np.ndarray,
    window: int,
    negatives: int,
    is_cbow: bool,
    rate: float,
    seed: int,
    lanes: Lanes,
) -> tuple[float, int]:
    """One pass over a stretch of the corpus. Returns its total loss, and over how many guesses.

    The words of a window share their negatives, whose rows thus stay in the nearest cache.
    """
    width, state = LANE * len(lanes), np.full(1, seed, np.uint64)
    words = _thinned(stream, numbers, chances, state)
    targets, gains = np.empty(negatives + 1, np.uint32), np.empty(negatives + 1, np.float32)
    mean, step = np.empty((1, width), np.float32), np.empty(width, np.float32)
    context = np.empty(2 * window, np.uint32)
    total, guesses = np.float64(0), 0
    drawn = np.empty((len(words) + _AHEAD, negatives), np.uint32)
    for place in range(len(drawn)):
        for k in range(negatives):
            drawn[place, k] = draw(noise, state)
    for centre in range(len(words)):
        for k in range(negatives):
            _fetch(outputs, drawn[centre + _AHEAD, k], lanes)
        coming = words[min(centre + window + _AHEAD, len(words) - 1)]
        _fetch(inputs, coming, lanes)
        _fetch(outputs, coming, lanes)
        if not words[centre]:
            continue
        reach = 1 + np.int64((_random(state) * np.uint64(window)) >> np.uint64(32))
        first, last = centre, centre
        while centre - first < reach and words[first - 1]:  # Index -1 is an end too.
            first -= 1
        while last - centre < reach and words[last + 1]:
            last += 1
        size = last - first
        if not size:
            continue
        for j in range(size):
            context[j] = words[first + j + (first + j >= centre)]
        targets[0] = words[centre]
        for k in range(negatives):
            targets[k + 1] = drawn[centre, k]
        if is_cbow:
            mean.fill(0)
            share = np.float32(1 / size)
            for j in range(size):
                word = context[j]
                for i in range(width):
                    mean[0, i] += share * inputs[word, i]
            total += contrast(mean, 0, outputs, targets, rate, gains, step, lanes)
        for j in range(size):
            word = context[j]
            if not is_cbow:
                total += contrast(inputs, word, outputs, targets, rate, gains, step, lanes)
            for i in range(width):
                inputs[word, i] += step[i]
        guesses += 1 if is_cbow else size
    return total, guesses
