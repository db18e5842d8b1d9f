"""The page that `train` writes beside the model."""

import dataclasses
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.utils import _safe_indexing

from layerwise.cli.display import comparison_table
from layerwise.cli.telling import tell
from layerwise.encoders.kinds import row_count
from layerwise.estimators import DBN, Classifier, Regressor, Seq2Seq
from layerwise.estimators.layered import Layered
from layerwise.evaluation.members import Outcome
from layerwise.files import replacing
from layerwise.inspection import gathering
from layerwise.inspection.viewing import Viewer
from layerwise.readers.inputs import Data
from layerwise.report.page import page
from layerwise.report.record import Record, Table

_SAMPLE_ROWS = 600


def page_beside(model_path: Path) -> Path:
    return model_path.with_suffix(".html")


@dataclass(frozen=True)
class Report:
    model: Layered
    data: Data
    data_path: Path
    model_path: Path
    shows_data: bool
    warnings: Sequence[str]
    deadline: float  # By `time.perf_counter`.

    def write_supervised(self, outcome: Outcome, tables: Sequence[Table], verdict: str) -> None:
        assert isinstance(self.model, Classifier | Regressor)
        advice = [f"To use the model: {self._command('predict', 'NEW_DATA')}"]
        if len(outcome.ensemble.task.unlabeled):
            advice.insert(
                0, f"To improve it, label the rows that this lists: {self._command('suggest')}"
            )
        elif self.model.estimate_.n_labels < 1000:
            advice.insert(0, "More labels would narrow the interval, and likely raise the score.")
        if self.model.encoder_.spec.kind in ("image", "text"):
            advice.append(
                "For everyday photos or English text, --pretrained is usually far better."
            )
        record = dataclasses.replace(self._base(), verdict=verdict, tables=tables, advice=advice)
        self._write(
            gathering.of_supervised(record, self.model, outcome, self._viewer(), self.deadline)
        )

    def write_other(self) -> None:
        model, record = self.model, self._base()
        if isinstance(model, Seq2Seq):
            tables = [comparison_table(f"By {model.estimate_.method}", model.estimate_, [])]
            advice = [f"To use the model: {self._command('predict', 'NEW_DATA')}"]
            record = dataclasses.replace(record, tables=tables)
        elif isinstance(model, DBN):
            advice = [f"To draw from the model: {self._command('sample', '')}"]
        else:
            advice = [
                f"To find the rows most worth labelling: {self._command('suggest')}",
                f"To sort the rows into groups: {self._command('cluster')}",
            ]
        rows = np.random.default_rng(0).permutation(row_count(self.data.X))[:_SAMPLE_ROWS]
        record = dataclasses.replace(record, advice=advice)
        self._write(
            gathering.of_other(
                record, model, self._viewer(), _safe_indexing(self.data.X, rows), self.deadline
            )
        )

    def _base(self) -> Record:
        record = self.model._record()
        notes = [*(f"Warning: {line}" for line in self.warnings), *record.notes]
        if self.shows_data:  # These may quote the file.
            notes = [*self.data.notes, *notes]
        title = f"{self.model_path.name}: {record.title} of {self.data_path.resolve().name}"
        return dataclasses.replace(
            record, title=title, notes=notes if self.shows_data else record.notes
        )

    def _viewer(self) -> Viewer | None:
        return (
            Viewer(self.model.encoder_, self.data.X, self.data.name_of) if self.shows_data else None
        )

    def _command(self, name: str, data: str | None = None) -> str:
        words = [
            "layerwise",
            name,
            self.model_path.name,
            self.data_path.name if data is None else data,
        ]
        return shlex.join(filter(None, words))

    def _write(self, record: Record) -> None:
        with replacing(path := page_beside(self.model_path)) as file:
            file.write(page(record).encode(errors="replace"))
        tell(f"Wrote the report to {path}" + ". It shows some of your data" * self.shows_data)
