from layerwise.auto.recipes.base import Recipe
from layerwise.features.dataset import View
from layerwise.features.projection import reduction
from layerwise.layers.summary import Summary
from layerwise.learners.base import Learner
from layerwise.learners.fine_tuning import Regimen
from layerwise.learners.fixmatch import FixMatch
from layerwise.learners.gaussian_process import GaussianProcess
from layerwise.learners.kernel_ridge import KernelRidge
from layerwise.learners.network import Network
from layerwise.stacking import presets

_SPARE_LABELS = 6  # For each class. With fewer, self-training needs them all.


class AudioRecipe(Recipe):
    regimen = Regimen(least_steps=800, most_epochs=80, most_pseudo_labelled_epochs=80)

    @property
    def view(self) -> View:
        return tuple(presets.fixed_features(presets.Size(self.task.spec)))

    def probe(self) -> Learner:
        return KernelRidge("ridge on random convolutions", self.view, penalties=(0.01, 0.1))

    def ensemble(self) -> list[Learner]:
        is_short = self.has_pool and len(self.task.labels) < _SPARE_LABELS * self.task.n_outputs
        return [
            self.probe(),
            GaussianProcess("Gaussian process on mel bands", (Summary(),), kernel="matern"),
            self._fixmatch(self.network(prior=4.0, folds=int(not is_short))),
        ]

    def single(self) -> list[Learner]:
        return [self._fixmatch(self.network())]

    def _fixmatch(self, network: Network) -> Network:
        view = (*self.view, reduction(True))
        return FixMatch(**vars(network), graph_view=view) if self.has_pool else network
