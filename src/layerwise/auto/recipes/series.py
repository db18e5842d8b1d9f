from functools import partial

from layerwise.auto.recipes.base import Recipe
from layerwise.features.dataset import View
from layerwise.layers.interval_quantiles import IntervalQuantiles
from layerwise.layers.multiscale_convolutions import MultiscaleConvolutions
from layerwise.layers.principal_components import PrincipalComponents
from layerwise.learners.base import Learner
from layerwise.learners.fine_tuning import Regimen
from layerwise.learners.kernel_ridge import KernelRidge
from layerwise.learners.propagation import Propagation
from layerwise.learners.trees import ExtraTrees

_PENALTIES = (0.01, 0.05, 0.3)
_NETWORK_LABELS = 2000  # From which a network is likely to add, even with no time given for it.


class SeriesRecipe(Recipe):
    regimen = Regimen(least_steps=800)  # Sets of series are small, and their steps cheap.

    @property
    def view(self) -> View:
        return (MultiscaleConvolutions(),)

    def probe(self) -> Learner:
        return KernelRidge("ridge on random convolutions", self.view, penalties=_PENALTIES)

    def ensemble(self) -> list[Learner]:
        quantiles = (IntervalQuantiles(),)
        shapes = (*self.view, PrincipalComponents(256, "local", normalize=True))
        levels = (*quantiles, PrincipalComponents(128, "local", root=True, normalize=True))
        whitened = partial(
            KernelRidge, penalties=_PENALTIES, uses_unlabeled=bool(len(self.task.unlabeled))
        )
        learners = [
            self.probe(),
            ExtraTrees("extra trees on quantiles", quantiles, trees=200, tried=0.1),
            whitened("ridge on whitened convolutions", shapes, prior=4.0 if self.has_pool else 1.0),
        ]
        if self.has_graph:
            learners += [
                whitened("ridge on whitened quantiles", levels),
                Propagation("label propagation", shapes, leak=0.1, uses_unlabeled=True),
            ]
        if self.wants_network or len(self.task.labels) >= _NETWORK_LABELS:
            learners.append(self.self_trained(self.network(), scores_early=True))
        return learners

    def single(self) -> list[Learner]:
        return [self.self_trained(self.network())]
