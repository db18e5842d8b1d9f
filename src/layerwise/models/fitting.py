"""A supervised fit from end to end: learn layers, spread labels, fine-tune, and score honestly."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from layerwise.data import splits
from layerwise.data.spec import Spec
from layerwise.errors import listing
from layerwise.layers.base import Layer
from layerwise.layers.committee import Committee
from layerwise.models import network as networks
from layerwise.models import presets
from layerwise.models.blend import Judge
from layerwise.models.budget import work_left
from layerwise.models.committee import train_committee
from layerwise.models.problem import Problem
from layerwise.models.settings import Settings, batch_size_for
from layerwise.models.spreading import Opinion
from layerwise.models.survey import PROBE_ROWS, Survey
from layerwise.models.tuner import Tuner
from layerwise.training.device import multiplications
from layerwise.training.inference import outputs_of
from layerwise.training.run import Run

_FEW_LABELS = 600  # Below this, a hold-out of images says too little and costs too much.
_FOLDS = 10


@dataclass(frozen=True)
class Fitted:
    layers: list[Layer]
    network: nn.Sequential
    split: splits.Split
    held_out: Tensor  # Calibrated scores, less the offset, for the rows that the split scores.
    method: str


def fit_network(problem: Problem, settings: Settings, run: Run) -> Fitted:
    layers = presets.resolve(
        settings.layers,
        presets.Size(problem.spec, len(problem.labeled), work_left(run), settings.epochs),
    )
    run.note(f"Layers: {listing([layer.title for layer in layers] + ['output'], 30)}")
    network, specs = networks.build(layers, problem.spec, problem.n_outputs)
    with torch.no_grad():
        network.to(run.device)[-1].bias.copy_(problem.offset)
    learned = networks.pretrainable(layers) if settings.pretrain else 0
    networks.pretrain(layers[:learned], network, specs, problem.source, run, share=0.4)
    fit = _Fit(problem, settings, run, layers, network)
    if layers and isinstance(layers[-1], Committee):
        return fit.as_committee(layers[-1], specs[-2])
    pretrained = network[:learned] if learned else None
    is_automatic = (
        settings.layers == "auto" and settings.pretrain and settings.augment and not settings.epochs
    )
    if is_automatic and len(problem.labeled) < _FEW_LABELS:
        return fit.with_cross_validation()
    return fit.with_hold_out(pretrained)


class _Fit:
    """The three ways to train a network and still score it on labels that it has not seen."""

    def __init__(
        self,
        problem: Problem,
        settings: Settings,
        run: Run,
        layers: list[Layer],
        network: nn.Sequential,
    ) -> None:
        self.problem, self.settings, self.run = problem, settings, run
        self.layers, self.network = layers, network
        self.labels = problem.labels.cpu().numpy()
        self.groups = splits.copy_groups(problem.source, problem.labeled, problem.spec)
        self.seed = run.derived_seed("split")
        # Fewer unlabelled rows than this could add little to the labels that there are.
        self.may_spread = bool(settings.spread) and len(problem.unlabeled) >= max(
            10, len(self.labels) // 2
        )

    def as_committee(self, layer: Committee, spec: Spec) -> Fitted:
        problem, settings, run, network = self.problem, self.settings, self.run, self.network
        split = splits.cross_validation(self.labels, self.groups, layer.members, self.seed)
        count = len(problem.labeled)
        inputs = outputs_of(
            network[:-2],
            problem.source.subset(problem.labeled),
            problem.spec,
            spec,
            run.device,
            store=not run.timed,
        )
        above = dataclasses.replace(problem, source=inputs, spec=spec, labeled=run.rows(count))
        affordable = work_left(run) / (3 * multiplications(network, problem.spec) * count)
        epochs = settings.epochs or max(
            2, min(250, 3 * affordable if run.timed else affordable / 2)
        )
        schedule = settings.schedule(epochs, batch_size_for(count, 256), 0.02, weight_decay=0.1)
        held_out = train_committee(
            network[-2],
            network[-1],
            above,
            split,
            schedule,
            bool(settings.epochs),
            run,
            0.5 if self.may_spread else 1.0,
        )
        method = f"{split.n_folds}-fold cross-validation within the committee"
        if self.may_spread:
            survey = Survey(problem, None, run)
            tuner = Tuner(network, problem, settings, survey, [], run)
            with run.stage("spread labels"):
                teacher = survey.consult_graph(
                    Opinion(held_out, tuner.scores(survey.pool)), problem, split.fold
                )
            self._note_spreading(teacher, survey)
            if teacher is not None:
                tuner.learn_from_graph(problem, teacher)
                held_out = tuner.adopt_estimate(teacher.held_out)
                method = f"{split.n_folds}-fold cross-validation over fixed features"
        return Fitted(self.layers, network, split, held_out, method)

    def with_cross_validation(self) -> Fitted:
        """Every label trains the network; the estimate is that of the fixed features' teacher."""
        problem = self.problem
        split = splits.cross_validation(self.labels, self.groups, _FOLDS, self.seed)
        survey = Survey(problem if self.may_spread else self._without_pool(), None, self.run)
        tuner = self._tuner(problem, survey)
        with self.run.stage("spread labels"):
            probe = survey.probe(problem, split.fold)
            teacher = survey.consult_graph(probe, problem, split.fold) if self.may_spread else None
        self._note_spreading(teacher, survey)
        if teacher is not None:
            tuner.learn_from_graph(problem, teacher)
        else:
            tuner.learn_from_labels(problem)
        scores = (teacher or probe).held_out
        held_out = tuner.adopt_estimate(scores * Judge(problem).calibrate(scores)[0])
        method = f"{split.n_folds}-fold cross-validation over fixed features"
        return Fitted(self.layers, self.network, split, held_out, method)

    def with_hold_out(self, pretrained: nn.Module | None) -> Fitted:
        """The network itself is scored on a hold-out, which it then also learns from if it is large."""
        count = len(self.labels)
        fraction = min(max(0.1 * count, min(0.25 * count, 300)), 2000) / count
        split = splits.hold_out(self.labels, self.groups, fraction, self.seed)
        held = self.problem.keeping(split.scored)
        problem = self.problem if split.scored.all() else self.problem.keeping(~split.scored)
        survey = Survey(
            self.problem if self.may_spread else self._without_pool(), pretrained, self.run
        )
        tuner = self._tuner(
            problem, survey, held, top_up=min(0.4, 1.5 * fraction) if fraction > 0.05 else 0.0
        )
        teacher = None
        if self.may_spread and len(problem.labeled) <= PROBE_ROWS:
            kept = ~split.scored | split.scored.all()
            fold = splits.cross_validation(
                self.labels[kept],
                np.unique(self.groups[kept], return_inverse=True)[1],
                5,
                self.seed,
            ).fold
            survey.projection  # noqa: B018
            with self.run.stage("spread labels"):
                teacher = survey.consult_graph(survey.probe(problem, fold), problem, fold)
        self._note_spreading(teacher, survey)
        if teacher is not None:
            tuner.learn_from_graph(problem, teacher)
        else:
            tuner.learn_from_labels(problem)
        scores = tuner.scores(held.labeled)
        factor = (
            Judge(held, singles_count=True).calibrate(scores)[0] if problem.has_classes else 1.0
        )
        tuner.top_up(self.problem)
        tuner.rescale(factor)
        return Fitted(
            self.layers,
            self.network,
            split,
            scores * factor,
            f"a hold-out of {len(held.labeled):,} labels",
        )

    def _without_pool(self) -> Problem:
        return dataclasses.replace(self.problem, unlabeled=self.problem.unlabeled[:0])

    def _tuner(
        self, problem: Problem, survey: Survey, held: Problem | None = None, top_up: float = 0.0
    ) -> Tuner:
        changes = self.settings.named_changes(problem)
        if changes is None:
            height, width = problem.spec.space
            candidates = [
                "shift",
                "warp",
                "mirror",
                "flip",
                *(["transpose"] if height == width else []),
            ]
            changes = survey.harmless(problem, candidates)
            self.run.note(
                f"Augmentation that the labels show to be harmless: {listing(changes) or 'none'}"
            )
        return Tuner(self.network, problem, self.settings, survey, changes, self.run, held, top_up)

    def _note_spreading(self, teacher: Opinion | None, survey: Survey) -> None:
        if teacher is not None:
            self.run.note(
                f"Spreading labels helps in cross-validation: learning from {len(survey.pool):,} unlabelled rows."
            )
        elif self.may_spread:
            self.run.note(
                "Spreading labels to similar rows does not help in cross-validation, so it is left out."
            )
        elif self.settings.spread and len(self.problem.unlabeled):
            self.run.note(
                "The unlabelled rows are too few to add to the labels, so no labels are spread to them."
            )
