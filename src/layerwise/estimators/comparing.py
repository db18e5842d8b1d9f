"""`compare`: did depth, and the unlabelled rows, help on this data?"""

import dataclasses
from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import torch

from layerwise.data import splits
from layerwise.errors import InputError, check_count
from layerwise.estimators.classifier import Classifier
from layerwise.estimators.preparing import task_of
from layerwise.estimators.regressor import Regressor
from layerwise.estimators.supervised import Supervised
from layerwise.evaluation.baselines import try_baselines
from layerwise.evaluation.estimate import estimate_from
from layerwise.evaluation.members import Outcome, predictions
from layerwise.features.dataset import Dataset
from layerwise.files import PathLike, replacing
from layerwise.layers import RBM, Dense
from layerwise.layers.base import Layer
from layerwise.learners.settings import Settings
from layerwise.learners.task import Task
from layerwise.stacking import network as networks
from layerwise.stacking.flow import trace
from layerwise.stacking.plan import Plan
from layerwise.stacking.presets import Size
from layerwise.targets.labels import are_quantities, given_labels
from layerwise.training.run import Run

SCRATCH, PRETRAINED = "deep, from scratch", "deep, pre-trained"
_TEST_SHARE, _MOST_TESTED = 0.3, 2000
_GROWTH, _USUAL_COUNTS = 4, 3
_CLASSIC_WIDTH, _CLASSIC_EPOCHS, _CLASSIC_STEPS = 128, 10, 1500


def compare(
    X: Any,
    y: Any,
    model: Classifier | Regressor | None = None,
    *,
    labels: Sequence[int] | None = None,
    depths: Any = None,
    repeats: int = 3,
    X_unlabeled: Any = None,
    groups: Any = None,
    plot: PathLike | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Shallow models, a network from scratch and the same one pre-trained, on the same splits.

    Three tenths of the labels, up to 2,000, test them all, and those rows train nothing. The others
    lend each model `labels` of their labels, and serve as unlabelled rows for the rest.

    Parameters
    ----------
    model : Classifier, Regressor or None
        Whose settings the networks take. `None` guesses the task as the command line does.
    labels : list of int or None
        How many labels to try. By default all, a quarter and a sixteenth of them.
    depths : list of int, int or None
        The classic experiment instead: this many sigmoid layers (or from 1 up to it) on all the
        labels, by plain SGD, with and without pre-training as RBMs.
    repeats : int
        Draws of the labels, and of the initial weights.
    plot : path or None
        A PNG file to draw the result in.
    **settings
        Of the model, such as `layers`, `time_limit` (for each fit) or `random_state`.

    Returns
    -------
    DataFrame
        A row for each `model` and number of `labels`: its `depth`, mean `score`, the scores'
        standard deviation as `spread`, the `seconds` of a fit, and the `metric`. With `depths`,
        also the hidden `layers`, and the size of the first one's `gradient` as fine-tuning begins.
    """
    check_count("repeats", repeats)
    if model is None:
        model = Regressor() if are_quantities(given_labels(y)[1]) else Classifier()
    model = model.__sklearn_clone__().set_params(**settings)
    if depths is not None:
        depths = list(range(1, int(depths) + 1) if isinstance(depths, Integral) else depths)
        model.set_params(layers=[RBM()])  # So that the data is read as sigmoid layers need it.
    labels = None if labels is None else np.atleast_1d(labels).tolist()
    for name, counts in {"depths": depths, "labels": labels}.items():
        for count in counts if counts is not None else ():
            check_count(f"Each of {name}", count)
    with Run(model.random_state, model.device, verbose=model.verbose) as run:
        contest = _Contest(model, model._prepare(X, y, X_unlabeled, groups, run)[1], run)
        rows = [
            row
            for repeat in range(repeats)
            for count in labels or contest.usual_counts()[: 1 if depths else None]
            for row in (
                contest.of_depths(depths, count, repeat)
                if depths
                else contest.of_models(count, repeat)
            )
        ]
    keys = ["labels", *["layers"] * bool(depths), "model"]
    grouped = pd.DataFrame(rows).groupby(keys, sort=False)
    table = grouped.mean().assign(depth=grouped.depth.max(), metric=contest.metric)
    table.insert(2, "spread", grouped.score.std())
    table = table.reset_index().sort_values("labels", kind="stable", ignore_index=True)
    if plot is not None:
        from layerwise.report.charts import comparison_chart

        with replacing(plot) as file:
            file.write(comparison_chart(table))
    return table


class _Contest:
    def __init__(self, model: Supervised, whole: Task, run: Run) -> None:
        self.model, self.whole, self.run = model, whole, run
        self.metric = model._metric_for(whole.target)
        self.labels, self.related = whole.labels.cpu().numpy(), whole.split.related
        share = min(_TEST_SHARE, _MOST_TESTED / len(self.labels))
        self.tested = splits.hold_out(
            self.labels, self.related, share, run.derived_seed("test")
        ).scored
        recordings = self.related.recordings
        self.inputs = np.arange(len(self.labels)) if recordings is None else recordings
        self.offered = len(set(self.inputs[~self.tested]))
        self.least = max(
            4, len(set(self.labels[~self.tested])) if whole.target.is_categorical else 0
        )
        if self.offered < self.least or self.tested.sum() < 5:
            raise InputError("These labels are too few to set some aside and compare models on.")
        kept = np.delete(np.arange(len(whole.source)), whole.labeled.cpu().numpy()[self.tested])
        self.kept = torch.tensor(kept, device=run.device)
        self.dataset = Dataset(whole.source.subset(self.kept), whole.spec)

    def usual_counts(self) -> list[int]:
        counts = (self.offered // _GROWTH**n for n in range(_USUAL_COUNTS))
        return [n for n in counts if n == self.offered or n >= max(20, 2 * self.least)]

    def of_models(self, count: int, repeat: int) -> Iterator[dict[str, Any]]:
        chosen, settings = self._drawn(count, repeat), self.model._settings()
        self.run.note(f"Draw {repeat + 1}, {count:,} labels")
        involved = chosen | self.tested
        both = self.whole.keeping(involved)
        split = splits.Split(np.where(self.tested[involved], 0, -1), both.split.related)
        for baseline in try_baselines(dataclasses.replace(both, split=split), self.metric):
            figures = baseline.depth, baseline.estimate.score, baseline.seconds
            yield _row(baseline.name, count, *figures)
        # Layers may have been learned for an earlier draw, and their time still counts.
        spent, alone = self.dataset.seconds, dataclasses.replace(settings, network_alone=True)
        outcome, pretrained = self._fit(PRETRAINED, chosen, repeat, alone, spent)
        network = max(outcome.ensemble.members, key=lambda member: len(member.augmentations))
        augmentations = list(network.augmentations) or False
        layers = network.layers if Plan.of(settings.layers).bottom else settings.layers
        plain = dataclasses.replace(
            settings, layers=layers, pretrain=False, spread=False, augment=augmentations
        )
        if self.whole.spec.kind != "features":  # Nothing of its own lies under a frozen model.
            yield self._fit(SCRATCH, chosen, repeat, plain)[1]
        yield pretrained
        if settings.is_automatic:
            yield self._fit("auto", chosen, repeat, settings, self.dataset.seconds)[1]

    def of_depths(self, depths: list[int], count: int, repeat: int) -> Iterator[dict[str, Any]]:
        chosen, usual = self._drawn(count, repeat), self.model._settings()
        epochs = usual.epochs or max(_CLASSIC_EPOCHS, _CLASSIC_STEPS * 32 // int(chosen.sum()))
        for depth in depths:
            self.run.note(f"Draw {repeat + 1}, depth {depth}")
            stacks: dict[str, Layer] = {
                SCRATCH: Dense(_CLASSIC_WIDTH, "sigmoid"),
                PRETRAINED: RBM(_CLASSIC_WIDTH),
            }
            for name, layer in stacks.items():
                settings = dataclasses.replace(
                    usual, layers=[layer] * depth, pretrain=True, spread=False, augment=False,
                    epochs=epochs, optimizer="sgd", margin=0.0,
                )  # fmt: skip
                row = self._fit(name, chosen, repeat, settings)[1]
                yield row | {"layers": depth, "gradient": self._gradient(settings.layers, chosen)}

    def _drawn(self, count: int, repeat: int) -> np.ndarray:
        """Which labelled rows keep their label. A smaller draw is a part of a larger one."""
        if not self.least <= count <= self.offered:
            raise InputError(
                f"labels must be from {self.least:,} to {self.offered:,} here; got {count:,}."
            )
        order = np.random.default_rng(self.run.derived_seed("draw", repeat)).permutation(
            len(self.labels)
        )
        order = order[~self.tested[order]]
        firsts = (
            np.unique(self.labels[order], return_index=True)[1] * self.whole.target.is_categorical
        )
        inputs = pd.unique(self.inputs[np.append(order[firsts], order)])
        return np.isin(self.inputs, inputs[:count])

    def _task(self, chosen: np.ndarray) -> Task:
        """It knows nothing of the other labels: not their prior, their range or their scale."""
        drawn, target = self.whole.keeping(chosen), self.whole.target
        labels = pd.Series(target.decode(self.labels[chosen]))
        target = target.learn(labels)
        labeled = torch.searchsorted(self.kept, drawn.labeled)
        encoded = target.encode(labels)
        return task_of(
            self.dataset,
            target,
            labeled,
            encoded,
            self.model.class_weight,
            drawn.split.related,
            self.run,
        )

    def _run(self, repeat: int) -> Run:
        seed = self.run.derived_seed("fit", repeat)
        return Run(seed, self.run.device, self.model.time_limit, False)

    def _fit(
        self, name: str, chosen: np.ndarray, repeat: int, settings: Settings, spent: float = 0.0
    ) -> tuple[Outcome, dict[str, Any]]:
        task = self._task(chosen)
        with self._run(repeat) as run, self.run.stage(name):
            run.charge(spent)
            outcome, _, network = self.model._search(task, settings, run)
            seconds = run.now()
        test, rows = self.whole.keeping(self.tested), np.flatnonzero(self.tested)
        target, outputs = outcome.ensemble.task.target, test.apply(network).numpy(force=True)
        truth = target.encode(pd.Series(self.whole.target.decode(self.labels[rows])))
        judged = predictions(target, truth, outputs, outcome.prior_power)
        split = splits.Split(np.where(self.tested, 0, -1), self.related)
        score = estimate_from(judged, rows, self.metric, "", split).score
        depth = trace(network, test.source.take(test.labeled[:1]).values).depth
        return outcome, _row(name, len(set(self.inputs[chosen])), depth, score, seconds)

    def _gradient(self, layers: list[Layer], chosen: np.ndarray) -> float:
        """The root mean square over the first layer's weights, for a batch of 128 rows."""
        task = self._task(chosen)
        with self._run(0) as run:
            layers = Plan.of(layers).layers(Size(task.spec))
            network, specs = networks.with_output(layers, task.spec, task.n_outputs)
            networks.pretrain(layers, network.to(run.device), specs, task.source, run, 1.0)
            picks = run.rows(len(task.labeled), 128)
            outputs = network(task.source.take(task.labeled[picks]).values)
            first = next(weight for weight in network.parameters() if weight.ndim > 1)
            loss = task.losses(outputs, task.labels[picks]).mean()
            return float(torch.autograd.grad(loss, first)[0].square().mean().sqrt())


def _row(model: str, labels: int, depth: int, score: float, seconds: float) -> dict[str, Any]:
    return {"model": model, "labels": labels, "depth": depth, "score": score, "seconds": seconds}
