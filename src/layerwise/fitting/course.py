"""A supervised fit from end to end: learn layers, spread labels, fine-tune, and score honestly."""

import dataclasses
from typing import cast

import numpy as np

from layerwise.data import splits
from layerwise.errors import listing
from layerwise.fitting import mixed
from layerwise.fitting.bag import fit_bag
from layerwise.fitting.blend import Judge
from layerwise.fitting.calibration import adopt_estimate
from layerwise.fitting.committee import train_committee
from layerwise.fitting.consistency import learn_consistently, on_pool
from layerwise.fitting.evidence import worth_testing
from layerwise.fitting.partner import Partner
from layerwise.fitting.problem import Problem
from layerwise.fitting.self_training import (
    can_teach_itself,
    learn_alone,
    learn_beside,
    learn_from_graph,
)
from layerwise.fitting.settings import Settings, batch_size_for
from layerwise.fitting.spreading import Opinion
from layerwise.fitting.survey import PROBE_ROWS, Survey
from layerwise.fitting.tuner import Tuner
from layerwise.fitting.voting import Fitted, voted
from layerwise.layers.committee import Committee, Members
from layerwise.layers.sphere import Sphere
from layerwise.limits import check_memory
from layerwise.stacking import presets
from layerwise.stacking.network import output_of, pretrain, pretrainable, with_output
from layerwise.stacking.plan import Plan
from layerwise.training.budget import affordable_rows, work_left
from layerwise.training.inference import outputs_of
from layerwise.training.run import Run

_FEW_LABELS = 1000  # Below this, a hold-out of images says too little and costs too much.
_SPARE_LABELS = 6  # For each class.
_FOLDS = 10
_COPIES_OF_A_MAP = 3
_OVER_FIXED_FEATURES = "{}-fold cross-validation over fixed features"


def fit_network(problem: Problem, plan: Plan, settings: Settings, run: Run) -> Fitted:
    if problem.spec.beside:
        return _fit_parts(problem, plan, settings, run)
    fit = _Fit(problem, plan, settings, run)
    return dataclasses.replace(_follow_course(fit), changes=tuple(fit.changes))


def _follow_course(fit: "_Fit") -> Fitted:
    problem, settings = fit.problem, fit.settings
    if settings.margin:
        return fit.with_hold_out()
    if problem.spec.words and settings.layers == "auto":
        return fit.with_bag()
    if fit.layers and isinstance(fit.layers[-1], Committee):
        return fit.as_committee(fit.layers[-1])
    few = PROBE_ROWS if problem.spec.kind == "series" else _FEW_LABELS
    if problem.spec.kind == "features" and len(problem.labeled) < few:
        return fit.over_frozen_features()
    if problem.spec.kind == "audio" and problem.has_classes and fit.may_spread:
        few = _SPARE_LABELS * problem.n_outputs  # Fixed features say little of what it will reach.
    if settings.is_automatic and len(problem.labeled) < few:
        return fit.with_cross_validation()
    return fit.with_hold_out()


def _fit_parts(problem: Problem, plan: Plan, settings: Settings, run: Run) -> Fitted:
    """The user's layers read the text. The other columns get what `auto` gives a table."""
    with run.sharing(0.4):
        plain = dataclasses.replace(settings, layers="auto", spread=False, augment=False, margin=0)
        columns = fit_network(mixed.columns_of(problem), Plan("auto"), plain, run)
    words = fit_network(mixed.words_of(problem), plan, settings, run)
    columns, words = (
        mixed.reading_part(*p, problem) for p in (("columns", columns), ("words", words))
    )
    both, share = voted(columns, words, problem, is_needed=True)
    run.note(f"The text has {share:.0%} of the vote, and the other columns the rest.")
    return both


class _Fit:
    """A pre-trained network, and the ways to tune it and still score labels it has not seen."""

    def __init__(self, problem: Problem, plan: Plan, settings: Settings, run: Run) -> None:
        self.problem, self.settings, self.run = problem, settings, run
        self.named_changes = settings.named_changes(problem)
        self.changes: list[str] = []
        self.labels = problem.labels.cpu().numpy()
        self.kin = problem.kinship()
        self.seed = run.derived_seed("split")

        rows, labels = len(problem.source), len(self.labels)
        size = presets.Size(
            problem.spec,
            rows,
            labels,
            work_left(run),
            settings.epochs,
            bool(settings.margin),
            problem.n_outputs,
        )
        self.layers = plan.layers(size) + [Sphere()] * bool(settings.margin)
        run.note(f"Layers: {listing([*(layer.title for layer in self.layers), 'output'], 30)}")
        self.network, self.specs = with_output(self.layers, problem.spec, problem.n_outputs)
        maps = (
            4
            * _COPIES_OF_A_MAP
            * min(rows, settings.batch_size or 128)
            * sum(s.size for s in self.specs)
        )
        check_memory(
            maps * (run.device.type == "cpu"),
            "A step of training",
            "lower size, window or batch_size",
        )
        output_of(self.network.to(run.device)).bias.data.copy_(problem.offset)
        plan.copy_bottom(self.network, run)
        is_needed = settings.pretrain is True or len(problem.unlabeled) >= labels
        learned = max(
            plan.n_fitted, pretrainable(self.layers, is_needed) if settings.pretrain else 0
        )
        pretrain(
            self.layers[:learned], self.network, self.specs, problem.source, run, 0.4, plan.n_fitted
        )

        # Fewer unlabelled rows than this could add little to the labels that there are.
        enough = len(problem.unlabeled) >= max(10, len(self.labels) // 2)
        self.may_spread = bool(settings.spread) and enough and not problem.spec.words
        if settings.spread and len(problem.unlabeled) and not enough and not problem.spec.words:
            run.note("The unlabelled rows are too few beside the labels to be worth spreading to.")
        lends_features = learned and settings.layers != "auto"
        pretrained = self.network[:learned] if lends_features else None
        self.survey = Survey(problem, pretrained, self.may_spread, run)

    def as_committee(self, layer: Committee) -> Fitted:
        """Every label trains most members, and is scored by the one that ignored it."""
        problem, run, network = self.problem, self.run, self.network
        split = splits.cross_validation(self.labels, self.kin, layer.members, self.seed)
        count, spec = len(self.labels), self.specs[-2]
        labeled = problem.source.subset(problem.labeled)
        inputs = outputs_of(network[:-2], labeled, problem.spec, spec, run)
        affordable = affordable_rows(network, problem.spec, run) / count
        epochs = self.settings.epochs or max(2, min(250, affordable * (3 if run.timed else 0.5)))
        held_out = train_committee(
            cast(Members, network[-2]),
            output_of(network),
            dataclasses.replace(problem, source=inputs, spec=spec, labeled=run.rows(count)),
            split,
            self.settings.schedule(epochs, batch_size_for(count, 256), 0.02, weight_decay=0.1),
            run,
            stops_early=not self.settings.epochs,
            time_share=0.4 if self.may_spread else 1.0,
        )
        method = f"{split.n_folds}-fold cross-validation within the committee"
        if self.may_spread:
            tuner = self._tuner(problem)
            own = Opinion(held_out, tuner.scores(self.survey.pool))
            if (teacher := self._teacher(problem, split.fold, own)) is not None:
                learn_from_graph(tuner, self.survey, teacher)
                held_out = adopt_estimate(network, problem, self.survey.pool, teacher.held_out)
                method = _OVER_FIXED_FEATURES.format(split.n_folds)
        return Fitted(self.layers, network, split, held_out, method)

    def with_cross_validation(self) -> Fitted:
        """Every label trains the network; the estimate is that of the fixed features behind it."""
        problem, pool = self.problem, self.survey.pool
        split = splits.cross_validation(self.labels, self.kin, _FOLDS, self.seed)
        method = _OVER_FIXED_FEATURES.format(split.n_folds)
        tuner = self._tuner(problem)
        if self._learns_consistently(tuner):
            with self.run.stage("fit the fixed features"):
                held_out = Partner.learn(self.survey, problem, split.fold, []).opinion.held_out
            learn_consistently(tuner, self.survey)
            return Fitted(self.layers, self.network, split, held_out, method, is_floor=True)
        if (teacher := self._teacher(problem, split.fold)) is not None:
            learn_from_graph(tuner, self.survey, teacher)
            held_out = adopt_estimate(self.network, problem, pool, teacher.held_out)
            return Fitted(self.layers, self.network, split, held_out, method)

        # So few labels may not teach a network as much as the fixed features know, so both vote.
        self.run.note("The network votes with a shallow model of features learned without labels.")
        with self.run.stage("fit the fixed features"):
            partner = Partner.learn(self.survey, problem, split.fold, tuner.changes)
        learn_beside(tuner, pool, partner.opinion)
        adopt_estimate(self.network, problem, pool, partner.opinion.held_out)  # Weighs its vote.
        layers, network = partner.joined_to(self.layers, self.network, problem.offset)
        held_out = adopt_estimate(network, problem, pool, partner.opinion.held_out)
        return Fitted(layers, network, split, held_out, method)

    def over_frozen_features(self) -> Fitted:
        """What little is left to learn, a shallow model of the same features can stand for."""
        problem, pool = self.problem, self.survey.pool
        split = splits.cross_validation(self.labels, self.kin, _FOLDS, self.seed)
        tuner, first = self._tuner(problem), self.survey.probe(problem, split.fold)
        if (teacher := self._teacher(problem, split.fold, first)) is None:
            tuner.spend(1.0, "fine-tune")
        else:
            learn_from_graph(tuner, self.survey, self.survey.smoothed(teacher))
        held_out = adopt_estimate(self.network, problem, pool, (teacher or first).held_out)
        return Fitted(
            self.layers, self.network, split, held_out, _OVER_FIXED_FEATURES.format(split.n_folds)
        )

    def with_hold_out(self) -> Fitted:
        """The network is scored on a hold-out, and then learns from that too unless it is small."""
        count = len(self.labels)
        fraction = min(max(0.1 * count, min(0.25 * count, 300)), 2000) / count
        fraction = min(fraction, 0.05) if self.settings.margin else fraction  # Classes are small.
        split = splits.hold_out(self.labels, self.kin, fraction, self.seed)
        trains = ~split.scored | split.scored.all()  # Rows that are all alike cannot be split.
        problem, held = self.problem.keeping(trains), self.problem.keeping(split.scored)
        fraction = float(split.scored.mean())  # Whole groups may be more than was asked for.
        tuner = self._tuner(problem, held, min(0.4, 1.5 * fraction) if fraction > 0.05 else 0.0)
        fold = splits.cross_validation(self.labels, self.kin, 5, self.seed).fold[trains]
        teacher = self._teacher(problem, fold) if len(fold) <= PROBE_ROWS else None
        is_consistent = self._learns_consistently(tuner)
        if teacher is not None:
            learn_from_graph(tuner, self.survey, teacher)
        elif is_consistent:
            learn_consistently(tuner, self.survey)
        else:
            learn_alone(tuner, self.survey.pool, held)
        scores = tuner.scores(held.labeled)
        factor = Judge(held, singles_count=True).calibrate(scores)[0] if held.has_classes else 1.0
        tuner.top_up(
            self.problem, on_pool(tuner, self.survey, self.problem) if is_consistent else None
        )
        output_of(self.network).rescale(factor, problem.offset)
        recordings = self.kin.recordings
        scored = len(held.labeled) if recordings is None else len(set(recordings[split.scored]))
        method = f"a hold-out of {scored:,} labels"
        return Fitted(self.layers, self.network, split, scores * factor, method)

    def with_bag(self) -> Fitted:
        """From few texts a network learns less than a linear model does, so both vote."""
        split = splits.cross_validation(self.labels, self.kin, 5, self.seed)
        vectors = self.network[0].get_parameter("weight").detach()
        with self.run.stage("fit a linear model of the words"):
            bag = fit_bag(self.problem, split, vectors if self.settings.pretrain else None)
        both, share = voted(bag, self.with_hold_out(), self.problem)
        self.run.note(
            f"The network has {share:.0%} of the vote, and a linear model of the words the rest."
        )
        return both

    def _learns_consistently(self, tuner: Tuner) -> bool:
        return self.problem.spec.kind == "audio" and can_teach_itself(tuner, self.survey.pool)

    def _teacher(
        self, problem: Problem, fold: np.ndarray, first: Opinion | None = None
    ) -> Opinion | None:
        """What the graph and a first opinion make of the pool, if the graph has earned a say."""
        if not self.may_spread or problem.spec.is_sequence:
            return None
        with self.run.stage("spread labels"):
            first = first or self.survey.probe(problem, fold)
            teacher = self.survey.consult_graph(first, problem, fold)
        self.run.note(
            "Spreading labels does not help in cross-validation, so it is left out."
            if teacher is None
            else "Spreading labels helps in cross-validation: "
            f"learning from {len(self.survey.pool):,} unlabelled rows."
        )
        return teacher

    def _tuner(self, problem: Problem, held: Problem | None = None, top_up: float = 0.0) -> Tuner:
        changes = self.named_changes
        if changes is None:
            rows = len(problem.labeled)
            epochs = (
                self.settings.epochs or affordable_rows(self.network, problem.spec, self.run) / rows
            )
            changes = self.survey.harmless(problem, worth_testing(problem.spec, epochs))
            found = listing(changes) or "none"
            self.run.note(f"Augmentation that the labels show to be harmless: {found}")
        self.changes = changes
        return Tuner(self.network, problem, self.settings, changes, self.run, held, top_up)
