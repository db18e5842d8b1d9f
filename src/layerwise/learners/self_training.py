"""A network that also learns the unlabelled rows, as its teachers and then it itself label them."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from layerwise.features.dataset import View
from layerwise.features.graph import Graph
from layerwise.features.projection import projection
from layerwise.hardware import precision
from layerwise.learners.base import Ensemble
from layerwise.learners.fine_tuning import FineTuner
from layerwise.learners.network import Network
from layerwise.learners.propagation import Propagation, by_majority, places_of, propagate
from layerwise.learners.task import Task
from layerwise.training.budget import sample_share
from layerwise.training.run import Run

# Each round's share of the budget, and of the pool's rows, given a teacher who is always right.
_ROUNDS = ((0.2, 0.88), (0.27, 0.96), (0.53, 1.0))
_TEACHER_EPOCHS = 50
_JUDGING_LABELS = 100
_GRAPH_WEIGHT = 0.45  # In the teachers' blend, from which the graph is followed.
_STUDENT_MERIT = 4.0  # The student of an accurate graph knows what its teachers do, and more.
_ACCURATE = 0.9
_TUNED_LEAK = 0.001  # Tuned classes are well apart, and far reach outvotes an odd label.


@dataclass(frozen=True, kw_only=True)
class SelfTraining(Network):
    """Until it has been scored, its teachers are fitted without the hold-out."""

    teach: Callable[[Task, Run], Ensemble] | None  # Fits the teachers on a task.
    graph_view: View | None = None  # If labels are to be propagated again as the features improve.
    scores_early: bool = False  # After one round, so that all the labels teach the others.

    def cost(self, task: Task) -> float:
        """A sample drawn for an earlier fit may be too large to label, and search, in this one."""
        rows = task.dataset.sample_size
        return super().cost(task) + 3e-5 * rows + 5e-9 * rows**2 * (self.graph_view is not None)

    def train(self, tuner: FineTuner, so_far: Ensemble | None) -> None:
        run, pool = tuner.run, tuner.task.pool(tuner.run)
        with run.sharing(0.4):
            teacher = self.teach(tuner.task, run) if self.teach else None
        if teacher and _graph_weight(so_far or teacher) >= _GRAPH_WEIGHT:
            self._follow_graph(tuner, pool, teacher)
        elif not tuner.can_teach_itself:
            tuner.spend(1.0, "fine-tune")
        elif so_far and self.scores_early:
            _learn_beside(tuner, pool, so_far)
        else:
            _learn_alone(tuner, pool)

    def _follow_graph(self, tuner: FineTuner, pool: Tensor, teacher: Ensemble) -> None:
        run, offset = tuner.run, tuner.task.offset
        accuracy, scores = teacher.accuracy, teacher.pool_scores(run)
        if self.graph_view is None:
            tuner.self_train(pool, scores, 0.5 + accuracy / 2, 1.0)
            return
        tuner.tops_up &= not self.scores_early
        tuner.merit = 1 + _STUDENT_MERIT * accuracy**4
        votes = tuner.task.target.is_categorical and accuracy >= _ACCURATE
        for number, (share, kept) in enumerate(_ROUNDS):
            if number:
                if self.scores_early:
                    tuner.score()
                with run.stage("propagate labels"):
                    # The graph knows the classes' sizes better than a few labels do.
                    scores = _propagate_again(tuner, self.graph_view, pool, votes) - offset
            tuner.self_train(pool, scores, kept * max(accuracy, 0.6), share)


def _graph_weight(ensemble: Ensemble) -> float:
    return ensemble.weights @ [isinstance(m.learner, Propagation) for m in ensemble.members]


def _propagate_again(tuner: FineTuner, view: View, pool: Tensor, votes: bool) -> Tensor:
    """Over the tuned features joined to the fixed ones. Alone, they would echo their mistakes."""
    task, run = tuner.task, tuner.run
    rows = torch.cat([task.labeled, pool])
    tuned = projection(tuner.network[:-1], task.source, task.spec, run.device, sample_share(run))
    graph = Graph.of(
        torch.cat([task.apply(tuned, rows), task.dataset.features(view, rows, run)], 1)
    )
    scores = propagate(graph, rows, task, [task.training()], _TUNED_LEAK)[0]
    return (by_majority(graph, rows, task, scores) if votes else scores)[places_of(pool, rows)]


def _learn_beside(tuner: FineTuner, pool: Tensor, so_far: Ensemble) -> None:
    """Learn the labels, then the pool as the network and the ensemble so far together see it."""
    tuner.tops_up = False
    # So few labels cost little to learn to the end, and only then does a score mean much.
    tuner.spend(_ROUNDS[0][0], "fine-tune", stretch=3.0)
    tuner.score()
    accuracy, theirs = so_far.accuracy, so_far.pool_scores(tuner.run)
    for share, kept in _ROUNDS[1:]:
        own = _own_scores(tuner, pool)
        tuner.self_train(
            pool, (own * (theirs.std() / own.std()) + theirs) / 2, kept * accuracy, share
        )


def _learn_alone(tuner: FineTuner, pool: Tensor) -> None:
    """Learn the labels; given time to spare, also the pool, unless the hold-out says it hurts."""
    # A network that has not yet learned its labels would teach itself its own mistakes.
    needed = _TEACHER_EPOCHS * len(tuner.task.labeled) / tuner.affordable_rows
    count = len(tuner.held.labeled)
    if needed >= 0.4 or tuner.settings.epochs or count < _JUDGING_LABELS:
        tuner.spend(1.0, "fine-tune")
        return
    tuner.spend(first := max(_ROUNDS[0][0], needed), "fine-tune")
    before, weights = tuner.held_accuracy(), copy.deepcopy(tuner.network.state_dict())
    for share, kept in _ROUNDS[1:]:
        rest = share * (1 - first) / (1 - _ROUNDS[0][0])
        tuner.self_train(pool, _own_scores(tuner, pool), kept * before, rest)
    if tuner.held_accuracy() < before - (before * (1 - before) / count) ** 0.5:
        tuner.network.load_state_dict(weights)
        tuner.pseudo_labels, tuner.has_seen_pool = None, False
        tuner.run.note("Self-training hurt on the hold-out, so the unlabelled rows are left out.")


def _own_scores(tuner: FineTuner, pool: Tensor) -> Tensor:
    with tuner.run.stage("pseudo-label"), precision(pool.device, 100 * tuner.objective.work):
        return tuner.scores(pool)
