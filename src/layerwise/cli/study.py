"""`compare`, `inspect` and `export`."""

from pathlib import Path

from layerwise.cli import use
from layerwise.cli.display import show_contest
from layerwise.cli.files import about
from layerwise.cli.reading import Job, read_for
from layerwise.cli.request import Request, prepare
from layerwise.cli.telling import tell
from layerwise.cli.writing import check_output, write_csv
from layerwise.errors import InputError
from layerwise.estimators import Classifier, Regressor, compare, flow_graph, load


def run_compare(
    request: Request,
    counts: str | None,
    depths: int | None,
    repeats: int,
    plot: Path,
    out: Path | None,
) -> None:
    for path in (plot, out):
        check_output(path, request.inputs)
    words = [word.strip() for word in counts.split(",")] if counts else []
    if not all(map(str.isdecimal, words)):
        raise InputError(f"--counts needs whole numbers, such as 50,200,1000; got {counts!r}.")
    job = prepare(request)
    for path in (plot, out):
        check_output(path, job.listed)
    if job.task not in ("classify", "regress"):
        raise InputError(f"compare needs classes or numbers; {request.data} has none.")
    model = (Classifier if job.task == "classify" else Regressor)(
        metric=request.metric, **job.settings
    )
    with about(request.data, request.unlabeled):
        table = compare(
            job.data.X, use.labels_for(model, job.data), model, depths=depths,
            labels=list(map(int, words)) or None, repeats=repeats,
            X_unlabeled=job.more, groups=job.groups, plot=plot,
        )  # fmt: skip
    show_contest(table)
    tell(f"Drew it in {plot}")
    if out:
        write_csv(table, out)


def run_inspect(path: Path, job: Job | None) -> None:
    model, X, y = load(path), None, None
    if job:
        data = read_for(model, job)
        X = data.X
        if isinstance(model, Classifier | Regressor) and data.y is not None and data.y.count() > 1:
            y = use.labels_for(model, data)
    with about(job.data if job else path):
        graph = flow_graph(model, X, y)
    print("\n".join([f"{type(model).__name__}, of {model.encoder_.kind} data", *model.notes_, ""]))
    print(graph)


def run_export(path: Path, out: Path | None) -> None:
    out = out or path.with_suffix(".onnx")
    check_output(out, (path,))
    model = load(path)
    if not isinstance(model, Classifier | Regressor):
        raise InputError(
            f"{path} is a {type(model).__name__}, but only classifiers and regressors export."
        )
    model.export(out)
    tell(f"Wrote {out}, checked against ONNX Runtime. Its metadata describes the inputs")
