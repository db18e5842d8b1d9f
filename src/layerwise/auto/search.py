"""Trying a recipe's learners in turn, cheapest first."""

import dataclasses
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from layerwise.auto.blend import blend
from layerwise.errors import InputError, RankError, warn
from layerwise.learners.base import Ensemble, Learner, Member
from layerwise.learners.task import Task
from layerwise.training.run import Run

_USUAL_SECONDS = 3.0  # Nominal. A learner that would take longer gets a sample of the labels.
_MOST_SECONDS = 60.0
_LEAST_LABELS = 200
_SHARE = 0.3  # Of the time that is left, for any learner but the last.


@dataclass(frozen=True)
class Attempt:
    learner: Learner
    member: Member | None = None
    seconds: float = 0.0
    labels: int = 0  # That it could train on.
    status: str = "fitted"  # Or "no time", "not needed" or "failed".


def search(
    task: Task, learners: Sequence[Learner], run: Run, log: list[Attempt] | None = None
) -> Iterator[Ensemble]:
    """The ensemble after each learner that gave a member. What was tried is added to `log`."""
    log, members = [] if log is None else log, list[Member]()
    ensemble, slowness = None, 1.0  # This machine's seconds for a nominal one.
    for learner in learners:
        is_last, start = learner is learners[-1], run.now()
        with run.substream(learner.name), run.sharing(1.0 if is_last else _SHARE):
            allowed = run.seconds_left / slowness
            own = _affordable(learner, task, allowed if run.timed else _USUAL_SECONDS)
            cost, is_needed = learner.cost(own), not members and (is_last or run.timed)
            if cost > (2 * allowed if run.timed else _MOST_SECONDS) and not is_needed:
                log.append(Attempt(learner, status="no time"))
                continue
            try:
                with run.stage(learner.name):
                    fitted = [_sound(member) for member in learner.fit(own, ensemble, run)]
            except Exception as error:
                if isinstance(error, InputError | RankError | Warning) or (is_last and not members):
                    raise
                warn(f"The learner {learner.name!r} failed, and is left out ({error!r:.200}).")
                log.append(Attempt(learner, None, run.now() - start, status="failed"))
                continue
        seconds = run.now() - start
        log += [Attempt(m.learner, m, seconds / len(fitted), own.n_training) for m in fitted]
        if not fitted:
            log.append(Attempt(learner, None, seconds, status="not needed"))
            continue
        if run.timed and learner.depth < 3 and cost > 0.2:
            slowness = min(4.0, max(1.0, seconds / cost))
        members = members + fitted
        yield (ensemble := blend(members, task))


def best(
    task: Task, learners: Sequence[Learner], run: Run, log: list[Attempt] | None = None
) -> Ensemble:
    return deque(search(task, learners, run, log), maxlen=1)[0]


def _affordable(learner: Learner, task: Task, seconds: float) -> Task:
    """With fewer labels to train on, for as long as that is needed and helps."""
    while (cost := learner.cost(task)) > seconds and task.n_training > _LEAST_LABELS:
        fewer = dataclasses.replace(
            task, most_labels=max(_LEAST_LABELS, int(0.7 * task.n_training))
        )
        if learner.cost(fewer) > 0.95 * cost:
            break
        task = fewer
    return task


def _sound(member: Member) -> Member:
    if not all(tensor.isfinite().all() for tensor in member.network.state_dict().values()):
        raise FloatingPointError("its weights are not finite")
    return member
