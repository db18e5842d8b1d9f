"""What the recipes share: above all, the one network that a user's list of layers asks for."""

import dataclasses
from abc import ABC, abstractmethod
from functools import cached_property, partial
from typing import ClassVar

from layerwise.auto.search import best
from layerwise.data import splits
from layerwise.features.dataset import View
from layerwise.features.projection import reduction
from layerwise.layers.base import Layer
from layerwise.layers.l2_normalize import L2Normalize
from layerwise.layers.random_fourier_features import RandomFourierFeatures
from layerwise.learners.augmentation_selection import AugmentationSelection
from layerwise.learners.base import Ensemble, Learner
from layerwise.learners.fine_tuning import Regimen
from layerwise.learners.kernel_ridge import KernelRidge
from layerwise.learners.network import Network
from layerwise.learners.propagation import Propagation
from layerwise.learners.self_training import SelfTraining
from layerwise.learners.settings import Settings
from layerwise.learners.task import Task
from layerwise.stacking import presets
from layerwise.stacking.network import pretrainable
from layerwise.stacking.plan import Plan
from layerwise.training.augment import named_augmentations
from layerwise.training.budget import work_left
from layerwise.training.run import Run

_CROSS_VALIDATED_LABELS = 1000  # So many are, however short the time.
_GRAPH_LABELS = 4000  # With more, the graph has little to add.


class Recipe(ABC):
    """The views and learners for one kind of data, in the order in which they are tried."""

    regimen: ClassVar[Regimen] = Regimen()
    keeps_input: ClassVar[bool] = False  # Whether an ensemble's features start with the row itself.

    def __init__(self, task: Task, plan: Plan, settings: Settings, run: Run) -> None:
        self.task, self.plan, self.settings, self.run = task, plan, settings, run
        named_augmentations(settings.augment, task.spec)  # Refused even if no network is tried.

    @abstractmethod
    def probe(self) -> Learner:
        """One quick learner, for a second opinion on the labels."""

    @abstractmethod
    def ensemble(self) -> list[Learner]:
        """What `auto` tries."""

    def single(self) -> list[Learner]:
        """What the user's layers, or a setting that only a network has, ask for."""
        return [self.network()]

    def learners(self) -> list[Learner]:
        return self.ensemble() if self.settings.is_automatic else self.single()

    @property
    def view(self) -> View:
        """The features by which augmentations are judged."""
        return ()

    def teachers(self) -> list[Learner]:
        """Those that label the unlabelled rows for a network."""
        return []

    @cached_property
    def layers(self) -> list[Layer]:
        task, settings = self.task, self.settings
        counts = len(task.source), len(task.labels), work_left(self.run), settings.epochs
        size = presets.Size(task.spec, *counts, bool(settings.margin), task.n_outputs)
        return self.plan.layers(size) + [L2Normalize()] * bool(settings.margin)

    @cached_property
    def pretrained(self) -> int:
        task = self.task
        is_needed = self.settings.pretrain is True or len(task.unlabeled) >= len(task.labels)
        learned = pretrainable(self.layers, is_needed) if self.settings.pretrain else 0
        return max(self.plan.n_fitted, learned)

    @cached_property
    def augmentation(self) -> AugmentationSelection:
        return AugmentationSelection(self.settings, self.layers, self.view, self.task.spec)

    @property
    def has_pool(self) -> bool:
        """Fewer unlabelled rows than this could add little to the labels that there are."""
        is_enough = len(self.task.unlabeled) >= max(10, len(self.task.labels) // 2)
        return bool(self.settings.spread) and is_enough and not self.settings.margin

    @property
    def wants_network(self) -> bool:
        """Whether to try one where it seldom repays its time."""
        return self.run.timed or self.settings.mentions_network

    @property
    def has_graph(self) -> bool:
        return self.has_pool and len(self.task.labels) <= _GRAPH_LABELS

    def network(self, prior: float = 1.0, folds: int = 1) -> Network:
        return Network(
            "network", depth=1 + len(self.layers), prior=prior, folds=folds, layers=self.layers,
            pretrained=self.pretrained, plan=self.plan, settings=self.settings,
            regimen=self.regimen, augmentation=self.augmentation,
        )  # fmt: skip

    def self_trained(
        self, network: Network, graph_view: View | None = None, scores_early: bool = False
    ) -> Network:
        """Or the network as it is, if there are no unlabelled rows for it."""
        if not self.has_pool:
            return network
        teachers = self.teachers() if self.has_graph else []
        teach = partial(_teach, teachers) if teachers else None
        return SelfTraining(
            **vars(network), teach=teach, graph_view=graph_view, scores_early=scores_early
        )

    def on_graph(
        self, view: View, name: str, augmentation: AugmentationSelection | None = None
    ) -> list[Learner]:
        """A kernel model of a view of unit length, and label propagation over it."""
        kernel = KernelRidge(
            f"kernel ridge on {name}",
            view,
            depth=4,
            augmentation=augmentation,
            expansion=(RandomFourierFeatures(),),
        )
        graph = Propagation(
            f"label propagation on {name}", view, depth=4, leak=0.008, uses_unlabeled=True
        )
        return [kernel, *[graph] * self.has_graph]

    def on_pretrained(self) -> list[Learner]:
        """The same on the user's own pre-trained layers, if there are any."""
        if not self.pretrained or self.plan.preset == "auto":
            return []
        return self.on_graph(
            (*self.layers[: self.pretrained], reduction(True)), "pre-trained layers"
        )

    def task_for(self, learners: list[Learner]) -> Task:
        """A network alone needs only a hold-out, and `auto` regularises the target."""
        task, (first, *others) = self.task, learners
        if self.plan.preset == "auto" and task.class_weight is None:
            target = task.target.regularised(task.labels)
            offset = task.offset.new_tensor(target.offset())
            task = dataclasses.replace(task, target=target, offset=offset)
        is_alone = not others and isinstance(first, Network) and first.folds <= 1
        # Under a short limit, there may be no time to score every label.
        is_hurried = self.run.timed and len(task.labels) > _CROSS_VALIDATED_LABELS
        if is_hurried:
            is_hurried = max(own.view_cost(task) for own in learners) > self.run.seconds_left / 8
        if not (is_alone or is_hurried):
            return task
        most = 0.05 if self.settings.margin else 1.0  # With a margin, the classes are small.
        return task.resplit(
            partial(splits.usual_hold_out, most=most), self.run.derived_seed("split")
        )


def _teach(teachers: list[Learner], task: Task, run: Run) -> Ensemble:
    return best(task.resplit(splits.usual_split, run.derived_seed("teachers")), teachers, run)
