"""Which changes to an image or a sequence leave its label alone, judged on the labels at hand."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from layerwise.data.spec import Spec
from layerwise.fitting.problem import Problem
from layerwise.geometry.probe import Probe
from layerwise.training.augment import CHANGES, SYMMETRIES, augment, reflect

_FOLDS = 4
_CLEAR = 3.0  # Standard errors by which the probe must beat chance for its view to count.
_KEPT_BY_SYMMETRY = 0.8  # The share of the signal that must survive.
_KEPT_BY_MILD = 0.7
_KEPT_BY_PAIR = 0.5


def worth_testing(spec: Spec, epochs: float) -> list[str]:
    """Warping suits drawn shapes but blurs photos; harsher changes pay only over many epochs."""
    if spec.is_sequence:
        return list(CHANGES[spec.kind])
    channels, *_, height, width = spec.shape
    transpose = ["transpose"] if height == width else []
    if spec.kind == "volume":
        return ["shift", "mirror", "flip", "reverse", *transpose]
    mild = ["warp"] if channels != 3 else ["light", "erase"] if epochs >= 20 else []
    return ["shift", *mild, "mirror", "flip", *transpose]


def harmless_changes(
    problem: Problem, features_of: Callable[[Tensor], Tensor], candidates: list[str]
) -> list[str]:
    """The candidates with evidence in their favour. No evidence, no change.

    A symmetry is harmless if a probe trained on plain images does as well on reflected ones. A mild
    change, which that probe would stumble over merely for being new, is harmless if a probe trained
    on changed images does nearly as well on plain ones.
    """

    def view(change: Callable[[Tensor], Tensor]) -> Tensor:
        return problem.apply(lambda images: features_of(change(images)))

    targets, plain = problem.as_matrix(problem.labels), view(lambda images: images)
    fold = np.argsort(np.argsort(problem.labels.cpu().numpy(), kind="stable")) % _FOLDS
    probe = Probe(plain, targets)
    before = probe.out_of_fold(fold)
    signal = _signal(before, targets)
    if not signal.mean() > _CLEAR * _standard_error(signal):
        return []

    def is_harmless(name: str) -> bool:
        if name in SYMMETRIES:
            after = probe.out_of_fold(fold, view(lambda images: reflect(images, name)))
            loss = signal - _signal(after, targets)
            kept = loss.mean() + _standard_error(loss) < (1 - _KEPT_BY_SYMMETRY) * signal.mean()
        else:
            changed = view(lambda images: augment(images, [name], problem.spec))
            after = Probe(changed, targets).out_of_fold(fold, plain)
            after *= before.norm() / after.norm()
            kept = _signal(after, targets).mean() > _KEPT_BY_MILD * signal.mean()
        if not problem.has_classes:
            return bool(kept and _unexplained(after, targets) < 1.2 * _unexplained(before, targets))
        return bool(kept) and _pairs_stay_apart(before, after, targets, strict=name in SYMMETRIES)

    return [name for name in candidates if is_harmless(name)]


def _signal(scores: Tensor, targets: Tensor) -> Tensor:
    return (scores * (targets - targets.mean(0))).sum(1)


def _standard_error(values: Tensor) -> Tensor:
    return values.std(correction=0) / max(len(values) - 1, 1) ** 0.5


def _unexplained(scores: Tensor, targets: Tensor) -> Tensor:
    return 1 - torch.corrcoef(torch.cat([scores, targets], 1).T)[0, 1].square()


def _pairs_stay_apart(before: Tensor, after: Tensor, targets: Tensor, strict: bool) -> bool:
    """A change may spare most classes and still turn a "b" into a "d".

    If `strict`, two classes that the probe cannot tell apart at all also count against it, since
    the change could be all that separates them.
    """
    counts = targets.sum(0)
    averaging = (targets / counts.clamp(min=1)).T

    def leads(scores: Tensor) -> Tensor:
        return (scores * targets).sum(1, keepdim=True) - scores

    def by_pair(matrix: Tensor) -> Tensor:
        return matrix + matrix.T

    excess = leads(after) - _KEPT_BY_PAIR * leads(before)
    mean = averaging @ excess
    spread = (averaging @ excess.square() - mean.square()).clamp(min=0)
    variance = spread / (counts[:, None] - 1).clamp(min=1)
    harmed = by_pair(mean) < (0 if strict else -2) * by_pair(variance).sqrt()
    if strict:
        harmed |= by_pair(averaging @ leads(after)) <= 0
    testable = (counts[:, None] > 1) & (counts > 1) if not strict else torch.ones_like(harmed)
    return not (harmed & testable).fill_diagonal_(False).any()
