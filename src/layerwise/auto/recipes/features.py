from layerwise.auto.recipes.base import Recipe
from layerwise.auto.recipes.table import TableRecipe
from layerwise.features.dataset import View
from layerwise.features.projection import reduction
from layerwise.learners.base import Learner

_FEW_LABELS = 1000


class FeaturesRecipe(Recipe):
    """For the user's layers on a pretrained backbone's features."""

    regimen = TableRecipe.regimen

    @property
    def view(self) -> View:
        return (*self.layers[: self.pretrained], reduction(True))

    def probe(self) -> Learner:
        return self.on_graph((reduction(True),), "the backbone")[0]

    def teachers(self) -> list[Learner]:
        return self.on_graph(self.view, "the backbone")

    def ensemble(self) -> list[Learner]:
        return self.single()

    def single(self) -> list[Learner]:
        """So little is left to train that it can be cross-validated."""
        is_cheap = len(self.task.labels) < _FEW_LABELS and not self.settings.margin
        return [self.self_trained(self.network(folds=self.task.split.n_folds if is_cheap else 1))]
