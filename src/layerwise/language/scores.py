"""How near some answers are to the true ones: BLEU, word error rate, and exact matches."""

from collections.abc import Sequence

import numpy as np

from layerwise.encoders.words import spaced_out

SEQUENCE_METRICS = ("bleu", "wer", "exact")
_RESAMPLES = 200


def tallies(answers: Sequence[str], truths: Sequence[str]) -> np.ndarray:
    """Counts for each row, which `scores` takes summed over any rows."""
    from rapidfuzz.distance import Levenshtein
    from sacrebleu import BLEU

    bleu, rows = BLEU(effective_order=True), []
    for answer, truth in zip(map(spaced_out, answers), map(spaced_out, truths), strict=True):
        own, said, meant = bleu.sentence_score(answer, [truth]), answer.split(), truth.split()
        errors = Levenshtein.distance(said, meant)
        rows.append(
            [*own.counts, *own.totals, own.sys_len, own.ref_len, errors, len(meant), not errors, 1]
        )
    return np.array(rows, np.int64)


def scores(rows: np.ndarray) -> dict[str, float]:
    from sacrebleu import BLEU

    *grams, said, meant, errors, words, exact, count = rows.sum(0).tolist()
    bleu = BLEU.compute_bleu(grams[:4], grams[4:], said, meant, "exp", effective_order=True)
    return dict(zip(SEQUENCE_METRICS, (bleu.score, errors / words, exact / count), strict=True))


def interval(rows: np.ndarray, metric: str) -> tuple[float, float]:
    """The central 90% of the score over resampled rows."""
    picks = np.random.default_rng(0).integers(len(rows), size=(_RESAMPLES, len(rows)))
    low, high = np.quantile([scores(rows[chosen])[metric] for chosen in picks], [0.05, 0.95])
    return float(low), float(high)
