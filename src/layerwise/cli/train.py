"""`layerwise train`."""

import dataclasses
import importlib
import math
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from layerwise.cli import use
from layerwise.cli.cache import user_cache
from layerwise.cli.checkpoint import Checkpoint
from layerwise.cli.contest import compare
from layerwise.cli.display import comparison_table, show, show_scores
from layerwise.cli.files import about
from layerwise.cli.reading import trained_columns
from layerwise.cli.reporting import Report, page_beside
from layerwise.cli.request import Prepared, Request, prepare
from layerwise.cli.telling import is_first_rank, tell, timing
from layerwise.cli.writing import check_output, is_anothers
from layerwise.errors import InputError, warn
from layerwise.estimators import DBN, Classifier, Regressor, Seq2Seq, Stack
from layerwise.estimators.layered import Layered
from layerwise.evaluation.members import Outcome
from layerwise.features.cache import DiskCache
from layerwise.readers.inputs import Data
from layerwise.targets.classification import ClassificationTarget
from layerwise.targets.labels import are_quantities, given_labels

_REPORT_SECONDS = 2.5


def run(
    request: Request,
    out: Path,
    unroll: bool,
    resume: bool,
    report: bool,
    report_data: bool,
    cache: bool,
) -> None:
    checkpoint = Checkpoint(out, request, unroll)
    outputs = [out, checkpoint.path, *[page_beside(out)] * report]
    if outputs.count(out) > 1:
        raise InputError(f"The report would take the place of {out}: end it in .safetensors.")
    for path in outputs if is_first_rank() else ():
        check_output(path, request.inputs)
    if report and is_anothers(page_beside(out), b'name="generator" content="layerwise"'):
        raise InputError(
            f"The report would take the place of {page_beside(out)}: "
            "choose another name for --out, or add --no-report."
        )
    with checkpoint.guarding(), _keeping_warnings() as warned:
        job = prepare(request)
        check_output(out, job.listed)
        model = _model(request, job, unroll)
        limit = request.time_limit or math.inf
        if report and request.time_limit:
            importlib.import_module("layerwise.report.charts")  # Start-up, which no limit covers.
        deadline, drawing = time.perf_counter() + limit, min(_REPORT_SECONDS, 0.3 * limit) * report
        if request.time_limit:
            model.set_params(time_limit=limit - drawing - _scoring_seconds(model, job, limit))
        with (
            checkpoint.begin(resume, job).offered(),
            about(request.data, request.unlabeled),
            timing(),
        ):
            outcome = _fit(model, job, user_cache() if cache else None)
        if not is_first_rank():
            return
        _save(model, job.data, out)
        checkpoint.end()
        page = Report(model, job.data, request.data, out, report_data, warned, deadline)
        if outcome is None:
            _conclude(model, request, job, out)
            if report:
                _reporting(page.write_other)
            return
        with about(request.test):
            test = (job.test.X, use.labels_for(model, job.test)) if job.test else None
            said = compare(model, outcome, test, deadline - drawing)
        if report:
            _reporting(partial(page.write_supervised, outcome, *said))


def _scoring_seconds(model: Any, job: Prepared, limit: float) -> float:
    """What the limit must leave for saving, for any baselines, and for any test rows."""
    needs_baselines = isinstance(model, Classifier | Regressor) and not model._is_ensemble
    return min(0.05 * limit, 1) + min(0.15 * limit, 20) * (needs_baselines + bool(job.test))


def _reporting(write: Callable[[], None]) -> None:
    try:
        write()
    except Exception as error:  # The model is saved and scored, which must not seem to have failed.
        warn(f"The report could not be written ({error!r:.200}).")


def _fit(model: Any, job: Prepared, cache: DiskCache | None) -> Outcome | None:
    data = job.data
    if isinstance(model, Classifier | Regressor):
        return model._fit(data.X, use.labels_for(model, data), job.more, job.groups, cache=cache)
    model.fit(data.X, data.y, job.groups if isinstance(model, Seq2Seq) else job.more)
    return None


def _model(request: Request, job: Prepared, unroll: bool) -> Any:
    """Refuses, before any training, what does not go with the task."""
    task, data, settings = job.task, job.data, job.settings
    if job.test and (task == "features" or data.y is None):
        raise InputError(f"--test needs a model that predicts, but {request.data} gives none.")
    if job.test:
        with about(request.data):
            classes = (
                ClassificationTarget.learn(given_labels(data.y)[1]) if task == "classify" else None
            )
        with about(request.test):
            use.check_labels(job.test, classes)
    if task == "features":
        return Stack(unroll=unroll, **settings)
    if unroll:
        raise InputError("--unroll is for learning features: add --task features.")
    if task == "sequence":
        if request.size or request.window or request.unlabeled or request.metric != "auto":
            raise InputError("--size, --window, --unlabeled and --metric are not for sequences.")
        return Seq2Seq(**settings)
    if task != "generate":
        return (Classifier if task == "classify" else Regressor)(metric=request.metric, **settings)
    if request.window is not None:
        raise InputError("--window is not for --task generate, which models whole rows.")
    labels = data.y if data.numeric_y is None else data.numeric_y
    if labels is not None and not request.data.is_dir() and are_quantities(labels):
        raise InputError(
            f"The labels of {request.data} are numbers, but a DBN's are classes. "
            "Leave out --target, and that column is generated like any other."
        )
    return DBN(**settings)


def _conclude(model: Stack | DBN | Seq2Seq, request: Request, job: Prepared, out: Path) -> None:
    if isinstance(model, Stack):
        command = f"layerwise embed {out} {request.data}"
        print(f"Learned {model._n_features_out:,} features. To write them: {command}")
        if model.encoder_.kind == "text":
            print(f"To search by meaning: layerwise similar {out} WORDS --in {request.data}")
        return
    if isinstance(model, Seq2Seq):
        show(
            comparison_table(
                f"Expected on new data, by {model.estimate_.method}", model.estimate_, []
            )
        )
    if job.test:
        with about(request.test):
            show_scores(f"\nOn {request.test}", use.scores(model, job.test))
    if isinstance(model, DBN):
        print(f"To draw from the model: layerwise sample {out}")


@contextmanager
def _keeping_warnings() -> Iterator[list[str]]:
    """They are still shown as they come."""
    kept: list[str] = []
    show_warning = warnings.showwarning

    def keep(message: Any, *details: Any, **options: Any) -> None:
        kept.append(str(message))
        show_warning(message, *details, **options)

    warnings.showwarning = keep
    try:
        yield kept
    finally:
        warnings.showwarning = show_warning


def _save(model: Layered, data: Data, path: Path) -> None:
    replaced = path.exists()
    numeric = tuple(
        column.name for column in trained_columns(model.encoder_) if column.type == "number"
    )
    model.layout_ = dataclasses.replace(data.layout, numeric=numeric)
    model.save(path)
    tell(f"Saved the model as {path}" + ", in place of the file that was there" * replaced)
