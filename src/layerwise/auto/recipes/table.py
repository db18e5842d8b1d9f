from layerwise.auto.recipes.base import Recipe
from layerwise.features.dataset import View
from layerwise.layers.bins import Bins
from layerwise.layers.mlp_ensemble import MLPEnsemble
from layerwise.layers.principal_components import PrincipalComponents
from layerwise.learners.base import Learner
from layerwise.learners.fine_tuning import Regimen
from layerwise.learners.gaussian_process import GaussianProcess
from layerwise.learners.linear import Linear
from layerwise.learners.mlp_ensemble import MLPs
from layerwise.learners.propagation import Propagation
from layerwise.learners.trees import ExtraTrees, GradientBoosting

_WIDE = 1024  # Features, beyond which the kernels read principal components.
_MLP_LABELS, _BOOSTING_LABELS = 300, 2000  # With fewer, they seldom repay their time.


class TableRecipe(Recipe):
    keeps_input = True
    regimen = Regimen(smoothing=0.0, stops_early=True, most_pseudo_labelled_epochs=20)

    @property
    def view(self) -> View:
        return (PrincipalComponents(256),) if self.task.spec.size > _WIDE else ()

    def probe(self) -> Learner:
        """Smooth in the columns as they are, and in the target once that is made symmetric."""
        transforms = not self.task.target.is_categorical
        return GaussianProcess(
            "Gaussian process", self.view, kernel="matern", mixes=True, transforms=transforms
        )

    def ensemble(self) -> list[Learner]:
        has_classes, labels = self.task.target.is_categorical, len(self.task.labels)
        ramps = self.view or (Bins(6 if labels < _MLP_LABELS else 12, few_levels=2),)
        learners = [
            self._linear(),
            self.probe(),
            ExtraTrees("extra trees", tried=0.5 if has_classes else 1.0),
            GaussianProcess("Gaussian process on quantiles", ramps, kernel="rbf"),
            *self._propagation(),
        ]
        if labels >= (_MLP_LABELS if self.run.timed else _BOOSTING_LABELS):
            learners.append(GradientBoosting("gradient boosting"))
        if labels >= _MLP_LABELS or self.wants_network:
            learners.append(self._networks())
        return learners

    def single(self) -> list[Learner]:
        if self.plan.preset == "auto" and not self.settings.margin:
            return [self._linear(), self._networks(), *self._propagation()]
        return [self.self_trained(self.network())]

    def teachers(self) -> list[Learner]:
        return self.on_pretrained() or [self.probe(), *self._propagation()]

    def _linear(self) -> Learner:
        return Linear(
            "logistic regression" if self.task.target.is_categorical else "ridge regression"
        )

    def _propagation(self) -> list[Learner]:
        if not (self.has_graph and self.task.target.is_categorical):
            return []
        view = (PrincipalComponents(whiten="local"),)
        return [Propagation("label propagation", view, uses_unlabeled=True)]

    def _networks(self) -> Learner:
        *view, top = self.layers
        if not isinstance(top, MLPEnsemble):
            return self.network()
        return MLPs("MLP ensemble", tuple(view), layer=top, settings=self.settings)
