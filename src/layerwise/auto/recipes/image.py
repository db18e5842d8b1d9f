from layerwise.auto.recipes.base import Recipe
from layerwise.features.dataset import View
from layerwise.layers.principal_components import PrincipalComponents
from layerwise.layers.random_fourier_features import RandomFourierFeatures
from layerwise.learners.base import Learner
from layerwise.learners.kernel_ridge import KernelRidge
from layerwise.learners.linear import Linear
from layerwise.stacking import presets

_FEW_LABELS = 1000  # With more, the network gains nothing from models of the fixed features.


class ImageRecipe(Recipe):
    """For images and volumes."""

    @property
    def view(self) -> View:
        return (
            *presets.neocognitron(presets.Size(self.task.spec)),
            PrincipalComponents(128, "local", root=True, normalize=True),
        )

    def probe(self) -> Learner:
        return self.on_graph(self.view, "competitive layers")[0]

    def teachers(self) -> list[Learner]:
        return [*self.on_graph(self.view, "competitive layers"), *self.on_pretrained()]

    def ensemble(self) -> list[Learner]:
        linear = "logistic" if self.task.target.is_categorical else "ridge"
        pixels = (PrincipalComponents(128, normalize=True),)
        learners: list[Learner] = [
            Linear(f"{linear} regression on pixels", (PrincipalComponents(128),), prior=0.1),
            KernelRidge(
                "kernel ridge on pixels", pixels, prior=0.1, expansion=(RandomFourierFeatures(),)
            ),
        ]
        if is_few := len(self.task.labels) < _FEW_LABELS:
            learners += self.on_graph(self.view, "competitive layers", self.augmentation)
        return [*learners, self.self_trained(self.network(prior=2.0), self.view, is_few)]

    def single(self) -> list[Learner]:
        return [self.self_trained(self.network(), self.view)]
