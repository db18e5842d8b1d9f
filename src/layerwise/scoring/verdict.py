"""Whether the network beat a shallow model, in plain words."""

import math
from collections.abc import Sequence

from layerwise.scoring.baselines import Baseline
from layerwise.scoring.estimate import Estimate
from layerwise.scoring.metrics import METRICS


def verdict(ours: Estimate, baselines: Sequence[Baseline]) -> str:
    """The first baseline is the one that ignores the input."""
    if math.isnan(ours.score):
        return (
            "These labels are too few to compare models: label a second row of each class, "
            "from another group if there are groups."
        )
    trivial, *shallow = baselines
    sign = 1 if METRICS[ours.metric].higher_is_better else -1
    best = max(shallow, key=lambda baseline: sign * baseline.estimate.score)
    if ours.is_floor and not _clearly_above(ours, best.estimate, sign):
        return (
            "These labels are too few to spare any for testing the network, which may do far "
            "better than its floor. Label six of each class, or give --test, for a verdict."
        )
    if _clearly_above(best.estimate, ours, sign):
        return f"A shallow model is better here: use {best.name} instead."
    if not _clearly_above(ours, trivial.estimate, sign):
        return _against_guessing(ours, trivial, best, sign)
    if rivals := [b for b in shallow if not _clearly_above(ours, b.estimate, sign)]:
        best = max(rivals, key=lambda baseline: sign * baseline.estimate.score)
        return (
            "A shallow model is as good here: "
            f"these labels cannot tell the network from {best.name}."
        )
    beaten = " and ".join(b.name for b in shallow if b.subsampled_to is None)
    untested = " and ".join(b.name for b in shallow if b.subsampled_to is not None)
    if not untested:
        return "The network beats every shallow model on the same labels."
    caveat = f"No claim is made against {untested}, which had only a sample of the labels."
    return f"The network beats {beaten} on the same labels. {caveat}" if beaten else caveat


def _against_guessing(ours: Estimate, trivial: Baseline, best: Baseline, sign: int) -> str:
    guessing = f"always answering the {trivial.name}"
    lead = sign * (ours.score - trivial.estimate.score)
    if lead > (ours.high - ours.low) / 3:
        outcome = (
            f"The network is ahead of {guessing}, but {ours.n_labels:,} held-out labels are too "
            "few to rule out chance."
        )
    else:
        outcome = f"The network does no better than {guessing}, as far as these labels can tell."
    if _clearly_above(best.estimate, trivial.estimate, sign):
        return f"{outcome} Of the shallow models, {best.name} clearly does better than that."
    return f"{outcome} More labels would tell more."


def _clearly_above(first: Estimate, second: Estimate, sign: int) -> bool:
    """Whether the gap is wider than the two intervals, taken together, leave to chance."""
    first, second = (first, second) if sign > 0 else (second, first)
    return first.score - second.score > math.hypot(
        first.score - first.low, second.high - second.score
    )
