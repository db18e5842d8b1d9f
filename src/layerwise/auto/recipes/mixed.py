import dataclasses

from layerwise.auto.blend import blend
from layerwise.auto.recipes.base import Recipe
from layerwise.auto.recipes.table import TableRecipe
from layerwise.auto.recipes.text import TextRecipe
from layerwise.auto.search import best
from layerwise.learners.base import Learner
from layerwise.learners.calibration import calibrated_loss, telling
from layerwise.learners.on_part import on_part
from layerwise.stacking.plan import Plan

_CONVINCING, _CONVINCING_SHARE = 3.0, 0.045  # Nats, and nats a label.


class MixedRecipe(Recipe):
    """For text beside other columns. The user's layers read the text, and `auto` the rest."""

    @property
    def columns(self) -> Recipe:
        plain = dataclasses.replace(
            self.settings, layers="auto", spread=False, augment=False, margin=0
        )
        return TableRecipe(self.task.part("columns"), Plan("auto"), plain, self.run)

    @property
    def words(self) -> Recipe:
        return TextRecipe(self.task.part("words"), self.plan, self.settings, self.run)

    def probe(self) -> Learner:
        return on_part("columns", [self.columns.probe()], self.task)[0]

    def ensemble(self) -> list[Learner]:
        return [
            *on_part("columns", self.columns.learners(), self.task),
            *on_part("words", self.words.learners(), self.task),
        ]

    def single(self) -> list[Learner]:
        return self.ensemble()

    def text_helps(self) -> bool:
        """Whether a linear model of the words clearly adds to a quick one of the other columns."""
        task, of_words = self.task, on_part("words", [self.words.probe()], self.task)
        with self.run.sharing(0.2):
            columns, words = (best(task, own, self.run) for own in ([self.probe()], of_words))
        both = blend([*columns.members, *words.members], task)
        gain = calibrated_loss(columns.held_out, task) - calibrated_loss(both.held_out, task)
        return gain > _CONVINCING + _CONVINCING_SHARE * 0.7 * len(telling(task))
