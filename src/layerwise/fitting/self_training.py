"""The courses of fine-tuning, by who labels the pool: the graph, a partner or the network."""

import copy

import torch
from torch import Tensor

from layerwise.fitting.problem import Problem
from layerwise.fitting.spreading import Opinion
from layerwise.fitting.survey import Survey
from layerwise.fitting.tuner import Tuner
from layerwise.hardware import precision

# Each round's share of the budget, and of the pool's rows, given a teacher who is always right.
_ROUNDS = ((0.2, 0.88), (0.27, 0.96), (0.53, 1.0))
_TEACHER_EPOCHS = 50
_JUDGING_LABELS = 100


def learn_from_graph(tuner: Tuner, survey: Survey, teacher: Opinion) -> None:
    """Train on the spread labels; for images, spread them again as the features improve."""
    problem = tuner.problem
    accuracy, scores = problem.accuracy(teacher.held_out), teacher.pool + problem.offset
    if not problem.is_spatial:
        _self_train(tuner, survey.pool, scores, kept=0.5 + accuracy / 2, share=1.0)
        return
    for number, (share, kept) in enumerate(_ROUNDS):
        if number:
            with tuner.run.stage("spread labels"):
                scores = survey.spread_again(tuner.network[:-1], problem)
        _self_train(tuner, survey.pool, scores, kept * max(accuracy, 0.6), share)


def learn_beside(tuner: Tuner, pool: Tensor, partner: Opinion) -> None:
    """Learn the labels, then the pool as the network and a calibrated partner together see it."""
    if not can_teach_itself(tuner, pool):
        tuner.spend(1.0, "fine-tune")
        return
    accuracy = tuner.problem.accuracy(partner.held_out)
    tuner.spend(_ROUNDS[0][0], "fine-tune")
    for share, kept in _ROUNDS[1:]:
        own = _own_scores(tuner, pool)
        scores = own * (partner.pool.std() / own.std()) + partner.pool + 2 * tuner.problem.offset
        _self_train(tuner, pool, scores, kept * accuracy, share)
    tuner.run.note(f"Self-trained on their surest guesses for {len(pool):,} unlabelled rows.")


def learn_alone(tuner: Tuner, pool: Tensor, held: Problem) -> None:
    """Learn the labels; given time to spare, also the pool, unless the hold-out says it hurts."""
    # A network that has not yet learned its labels would teach itself its own mistakes.
    needed = _TEACHER_EPOCHS * len(tuner.problem.labeled) / tuner.affordable_rows
    has_time = needed < 0.4 and not tuner.settings.epochs
    if not (has_time and len(held.labeled) >= _JUDGING_LABELS and can_teach_itself(tuner, pool)):
        tuner.spend(1.0, "fine-tune")
        return
    first = max(_ROUNDS[0][0], needed)
    tuner.spend(first, "fine-tune")
    before = held.accuracy(tuner.scores(held.labeled))
    weights = copy.deepcopy(tuner.network.state_dict())
    for share, kept in _ROUNDS[1:]:
        scores = _own_scores(tuner, pool) + held.offset
        _self_train(tuner, pool, scores, kept * before, share * (1 - first) / (1 - _ROUNDS[0][0]))
    error = (before * (1 - before) / len(held.labeled)) ** 0.5
    if held.accuracy(tuner.scores(held.labeled)) < before - error:
        tuner.network.load_state_dict(weights)
        tuner.guesses = None
        tuner.run.note("Self-training hurt on the hold-out, so the unlabelled rows are left out.")
    else:
        tuner.run.note(f"Self-trained on the surest guesses for {len(pool):,} unlabelled rows.")


def can_teach_itself(tuner: Tuner, pool: Tensor) -> bool:
    """Without augmentation, a network's own guesses would tell it nothing new."""
    return bool(tuner.changes and tuner.problem.has_classes and len(pool))


def _own_scores(tuner: Tuner, pool: Tensor) -> Tensor:
    with tuner.run.stage("label the pool"), precision(pool.device, 100 * tuner.objective.work):
        return tuner.scores(pool)


def _self_train(tuner: Tuner, pool: Tensor, scores: Tensor, kept: float, share: float) -> None:
    if tuner.problem.has_classes:
        chosen, labels = surest(scores, kept)
        tuner.guesses = pool[chosen], labels
    else:
        tuner.guesses = pool, scores[:, 0]
    tuner.spend(share, "self-train")


def surest(scores: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """The surest `share` of the rows given to each class, whatever its size, and their classes."""
    best = scores.topk(2)
    labels = best.indices[:, 0]
    order = (best.values[:, 1] - best.values[:, 0]).argsort()
    order = order[labels[order].argsort(stable=True)]
    counts = torch.bincount(labels)
    starts = counts.cumsum(0) - counts
    rank = torch.arange(len(order), device=order.device) - starts[labels[order]]
    chosen = order[rank < share * counts[labels[order]]]
    return chosen, labels[chosen]
