from layerwise.auto.recipes.base import Recipe
from layerwise.learners.bag_of_words import BagOfWords
from layerwise.learners.base import Learner
from layerwise.learners.fine_tuning import Regimen


class TextRecipe(Recipe):
    regimen = Regimen(stops_early=True, most_epochs=14)

    def probe(self) -> Learner:
        return BagOfWords("TF-IDF", depth=1)

    def ensemble(self) -> list[Learner]:
        """From few texts a network learns less than a linear model does."""
        vectors = tuple(self.layers[: min(1, self.pretrained)])
        return [BagOfWords("TF-IDF", depth=1, vectors=vectors), self.network(prior=0.7)]

    def single(self) -> list[Learner]:
        has_bag = self.plan.preset == "auto" and not self.settings.margin
        return self.ensemble() if has_bag else [self.network()]
