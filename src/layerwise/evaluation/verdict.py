"""Whether the model beat a shallow one, and whether depth and unlabelled rows helped it."""

import math
from collections.abc import Sequence

from layerwise.errors import listing
from layerwise.evaluation.baselines import Baseline
from layerwise.evaluation.estimate import Estimate
from layerwise.evaluation.metrics import METRICS

_REAL_WEIGHT = 0.25  # Members with less cannot claim what the whole ensemble gained.


def verdict(ours: Estimate, others: Sequence[Baseline], has_unlabeled: bool = False) -> str:
    """The first of the others ignores the input. Any with a weight are the model's own members."""
    if math.isnan(ours.score):
        return (
            "These labels are too few to compare models: label a second row of each class, "
            "from another group if there are groups."
        )
    trivial, *others = others
    sign = 1 if METRICS[ours.metric].higher_is_better else -1
    said = [_against_shallow(ours, trivial, [other for other in others if other.depth <= 2], sign)]
    if members := [other for other in others if other.weight is not None]:
        said.append(_helped("Depth", ours, members, [m.depth > 2 for m in members], sign))
        if has_unlabeled:
            uses = [member.uses_unlabeled for member in members]
            said.append(_helped("The unlabelled rows", ours, members, uses, sign))
    return " ".join(said)


def _against_shallow(ours: Estimate, trivial: Baseline, shallow: list[Baseline], sign: int) -> str:
    best = _best(shallow, sign) or trivial
    if ours.is_floor and not _clearly_above(ours, best.estimate, sign):
        return (
            "These labels are too few to spare any for testing the network, which may do far "
            "better than its floor. Label six of each class, or give --test, for a verdict."
        )
    if _clearly_above(best.estimate, ours, sign):
        return f"A shallow model is better here: use {best.name} instead."
    if not _clearly_above(ours, trivial.estimate, sign):
        return _against_guessing(ours, trivial, best, sign)
    if rival := _best([b for b in shallow if not _clearly_above(ours, b.estimate, sign)], sign):
        both = "the network from" if rival.weight is None else "the blend from its member"
        return f"A shallow model is as good here: these labels cannot tell {both} {rival.name}."
    beaten = " and ".join(b.name for b in shallow if b.subsampled_to is None)
    untested = " and ".join(b.name for b in shallow if b.subsampled_to is not None)
    if not untested:
        return "The model beats every shallow model on the same labels."
    caveat = f"No claim is made against {untested}, which had only a sample of the labels."
    return f"The model beats {beaten} on the same labels. {caveat}" if beaten else caveat


def _helped(what: str, ours: Estimate, members: list[Baseline], uses: list[bool], sign: int) -> str:
    """Whether the members that use something took the model clearly past all that do not."""
    using = [member for member, does in zip(members, uses, strict=True) if does]
    without = _best([member for member in members if member not in using], sign)
    if not using:
        return f"{what} played no part."
    if not (weight := sum(member.weight or 0 for member in using)):
        return f"{what} did not help: {listing(member.name for member in using)} earned no weight."
    share = f"{weight:.0%} of the weight"
    if weight >= _REAL_WEIGHT and without and _clearly_above(ours, without.estimate, sign):
        return f"{what} helped, with {share}."
    return f"{what} may have helped, with {share}, but by too little for these labels to show."


def _best(models: list[Baseline], sign: int) -> Baseline | None:
    scored = [model for model in models if not math.isnan(model.estimate.score)]
    return max(scored, key=lambda model: sign * model.estimate.score, default=None)


def _against_guessing(ours: Estimate, trivial: Baseline, best: Baseline, sign: int) -> str:
    guessing = f"always answering the {trivial.name}"
    lead = sign * (ours.score - trivial.estimate.score)
    if lead > (ours.high - ours.low) / 3:
        outcome = (
            f"The model is ahead of {guessing}, but {ours.n_labels:,} held-out labels are too "
            "few to rule out chance."
        )
    else:
        outcome = f"The model does no better than {guessing}, as far as these labels can tell."
    if _clearly_above(best.estimate, trivial.estimate, sign):
        return f"{outcome} Of the shallow models, {best.name} clearly does better than that."
    return f"{outcome} More labels would tell more."


def _clearly_above(first: Estimate, second: Estimate, sign: int) -> bool:
    """Whether the gap is wider than the two intervals, taken together, leave to chance."""
    first, second = (first, second) if sign > 0 else (second, first)
    return first.score - second.score > math.hypot(
        first.score - first.low, second.high - second.score
    )
