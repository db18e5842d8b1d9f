"""One recipe for each kind of data. No other code in `auto` asks what the kind is."""

from layerwise.auto.recipes.audio import AudioRecipe
from layerwise.auto.recipes.base import Recipe
from layerwise.auto.recipes.features import FeaturesRecipe
from layerwise.auto.recipes.image import ImageRecipe
from layerwise.auto.recipes.mixed import MixedRecipe
from layerwise.auto.recipes.series import SeriesRecipe
from layerwise.auto.recipes.table import TableRecipe
from layerwise.auto.recipes.text import TextRecipe
from layerwise.learners.settings import Settings
from layerwise.learners.task import Task
from layerwise.stacking.plan import Plan
from layerwise.training.run import Run

_RECIPES: dict[str, type[Recipe]] = {
    "table": TableRecipe,
    "series": SeriesRecipe,
    "image": ImageRecipe,
    "volume": ImageRecipe,
    "audio": AudioRecipe,
    "text": TextRecipe,
    "features": FeaturesRecipe,
}


def recipe_for(task: Task, plan: Plan, settings: Settings, run: Run) -> Recipe:
    recipe = MixedRecipe if task.spec.beside else _RECIPES[task.spec.kind]
    return recipe(task, plan, settings, run)
