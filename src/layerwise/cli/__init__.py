"""The command line: parse, call the library, print.

Commands import their work when they run, so that `--help` does not wait for torch.
"""

import os
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from layerwise.cli.options import (
    DataPath,
    Dates,
    Decimal,
    Device,
    Drop,
    Encoding,
    Epochs,
    Group,
    Header,
    Id,
    Keep,
    Kind,
    Labels,
    Layers,
    Metric,
    ModelPath,
    Output,
    Pretrained,
    Seed,
    Size,
    Target,
    Task,
    TimeLimit,
    Type,
    Unlabeled,
    Window,
)
from layerwise.cli.telling import is_first_rank
from layerwise.errors import DivergenceError, ExportError, InputError, RankError

app = typer.Typer(
    help="A good model from much data and few labels. Start with: layerwise demo",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@app.command()
def demo() -> None:
    """Learn handwritten digits with most labels hidden. Downloads nothing."""
    from layerwise.cli.demo import run

    run()


@app.command()
def train(
    data: DataPath,
    target: Target = None,
    unlabeled: Unlabeled = None,
    test: Annotated[
        Path | None, Option(metavar="DATA", help="Labelled rows to score the finished model on.")
    ] = None,
    out: Annotated[Path, Option(metavar="MODEL", help="The model file to write.")] = Path(
        "model.safetensors"
    ),
    labels: Labels = None,
    layers: Layers = "auto",
    pretrained: Pretrained = None,
    kind: Kind = "auto",
    task: Task = "auto",
    metric: Metric = "auto",
    id: Id = None,
    drop: Drop = None,
    type: Type = None,
    size: Size = None,
    window: Window = None,
    group: Group = None,
    epochs: Epochs = None,
    time_limit: TimeLimit = None,
    unroll: Annotated[
        bool,
        Option("--unroll", help="When learning features, tune them as one deep autoencoder."),
    ] = False,
    resume: Annotated[
        bool, Option("--resume", help="Go on from the checkpoint of a run that was stopped.")
    ] = False,
    report: Annotated[bool, Option(help="Write an HTML page beside the model.")] = True,
    report_data: Annotated[bool, Option(help="Show some of the rows on that page.")] = True,
    cache: Annotated[
        bool, Option(help="Keep what is learned without labels, for the next run on these rows.")
    ] = True,
    seed: Seed = None,
    device: Device = "auto",
    encoding: Encoding = None,
    decimal: Decimal = None,
    header: Header = None,
    dates: Dates = None,
) -> None:
    """Fit a model, and say whether it beats a shallow one."""
    arguments = dict(locals())
    from layerwise.cli.request import Request
    from layerwise.cli.train import run

    names = "out", "unroll", "resume", "report", "report_data", "cache"
    own = [arguments.pop(name) for name in names]
    run(Request(**arguments), *own)


@app.command()
def predict(
    model: ModelPath,
    data: DataPath,
    out: Output = None,
    proba: Annotated[bool, Option("--proba", help="Add each class's probability.")] = False,
    per_window: Annotated[
        bool, Option("--per-window", help="Answer for each window of a recording.")
    ] = False,
    keep: Keep = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    header: Header = None,
    dates: Dates = None,
) -> None:
    """Write a prediction for each row or file, as CSV."""
    from layerwise.cli import use

    use.predict(
        use.Job(model, data, encoding, decimal, header, dates, out, keep or []), proba, per_window
    )


@app.command()
def evaluate(
    model: ModelPath,
    data: DataPath,
    target: Annotated[
        str | None,
        Option(metavar="COLUMN", help="The true answers; by default the column trained on."),
    ] = None,
    json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    encoding: Encoding = None,
    decimal: Decimal = None,
    header: Header = None,
    dates: Dates = None,
) -> None:
    """Score a model on labelled data."""
    from layerwise.cli import use

    use.evaluate(use.Job(model, data, encoding, decimal, header, dates), target, json)


@app.command()
def embed(
    model: ModelPath,
    data: DataPath,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="A CSV or .npy file; by default, CSV on standard output."),
    ] = None,
    layer: Annotated[
        int, Option(metavar="N", help="Which layer, counted from 0 or from the end.")
    ] = -1,
    error: Annotated[
        bool,
        Option("--error", help="Add each row's reconstruction error, which is high for odd rows."),
    ] = False,
    keep: Keep = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    header: Header = None,
    dates: Dates = None,
) -> None:
    """Write the learned features of each row or image."""
    from layerwise.cli import use

    use.embed(use.Job(model, data, encoding, decimal, header, dates, out, keep or []), layer, error)


@app.command()
def similar(
    model: ModelPath,
    query: Annotated[
        str,
        Argument(
            metavar="QUERY",
            help="Words, such as 'king - man + woman'; or a file of the model's kind.",
        ),
    ],
    data: Annotated[
        Path | None, Option("--in", metavar="DATA", help="What to search; by default, the words.")
    ] = None,
    count: Annotated[int, Option("--count", "-n", metavar="N", min=1, help="How many.")] = 10,
    out: Output = None,
    keep: Keep = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    header: Header = None,
    dates: Dates = None,
) -> None:
    """List the nearest words, or the nearest texts, images, clips or rows, as CSV."""
    from layerwise.cli.reading import Job
    from layerwise.cli.similar import rows, words

    if data is None:
        words(model, query, count, out)
    else:
        rows(Job(model, data, encoding, decimal, header, dates, out, keep or []), query, count)


@app.command()
def suggest(
    model: ModelPath,
    data: DataPath,
    count: Annotated[int, Option("--count", "-n", metavar="N", min=1, help="How many.")] = 50,
    labels: Labels = None,
    out: Output = None,
    keep: Keep = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    header: Header = None,
    dates: Dates = None,
) -> None:
    """List the rows most worth labelling next, as CSV with a blank column to fill in."""
    from layerwise.cli import labelling
    from layerwise.cli.reading import Job

    job = Job(model, data, encoding, decimal, header, dates, out, keep or [])
    labelling.suggest(job, count, labels or [])


@app.command()
def cluster(
    model: ModelPath,
    data: DataPath,
    count: Annotated[
        int | None,
        Option(
            "--count", "-n", "-k", metavar="N", min=1, help="How many groups; by default, a guess."
        ),
    ] = None,
    out: Output = None,
    keep: Keep = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    header: Header = None,
    dates: Dates = None,
) -> None:
    """Sort rows into groups by their learned features, with a sheet of pictures for each."""
    from layerwise.cli import labelling
    from layerwise.cli.reading import Job

    labelling.cluster(Job(model, data, encoding, decimal, header, dates, out, keep or []), count)


@app.command()
def compare(
    data: DataPath,
    target: Target = None,
    unlabeled: Unlabeled = None,
    counts: Annotated[
        str | None, Option(metavar="N,N", help="How many labels to try; by default, three counts.")
    ] = None,
    depths: Annotated[
        int | None,
        Option(
            metavar="N",
            min=1,
            help="Try 1 to N sigmoid layers instead, with and without pre-training.",
        ),
    ] = None,
    repeats: Annotated[int, Option(metavar="N", min=1, help="Draws of the labels.")] = 3,
    plot: Annotated[Path, Option(metavar="PNG", help="Where to draw it.")] = Path("compare.png"),
    out: Annotated[Path | None, Option(metavar="CSV", help="Also write the table.")] = None,
    layers: Layers = "auto",
    pretrained: Pretrained = None,
    kind: Kind = "auto",
    task: Task = "auto",
    metric: Metric = "auto",
    id: Id = None,
    drop: Drop = None,
    type: Type = None,
    size: Size = None,
    window: Window = None,
    group: Group = None,
    epochs: Epochs = None,
    time_limit: TimeLimit = None,
    seed: Seed = None,
    device: Device = "auto",
    encoding: Encoding = None,
    decimal: Decimal = None,
    header: Header = None,
    dates: Dates = None,
) -> None:
    """Score shallow models and the network, with and without pre-training, as labels grow."""
    arguments = dict(locals())
    from layerwise.cli.request import Request
    from layerwise.cli.study import run_compare

    own = [arguments.pop(name) for name in ("counts", "depths", "repeats", "plot", "out")]
    run_compare(Request(**arguments), *own)


@app.command()
def inspect(
    model: ModelPath,
    data: Annotated[
        Path | None, Argument(metavar="[DATA]", help="Rows to measure values and gradients on.")
    ] = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    header: Header = None,
    dates: Dates = None,
) -> None:
    """Print a model's operations, and flag dead units and vanishing gradients."""
    from layerwise.cli.reading import Job
    from layerwise.cli.study import run_inspect

    run_inspect(model, Job(model, data, encoding, decimal, header, dates) if data else None)


@app.command()
def export(
    model: ModelPath,
    out: Annotated[
        Path | None, Option(metavar="ONNX", help="Where to write; by default, beside the model.")
    ] = None,
) -> None:
    """Write a classifier or a regressor as ONNX, checked against ONNX Runtime."""
    from layerwise.cli.study import run_export

    run_export(model, out)


@app.command()
def sample(
    model: ModelPath,
    count: Annotated[
        int, Option("--count", "-n", metavar="N", min=1, help="How many rows or images.")
    ] = 100,
    label: Annotated[
        str | None, Option(metavar="CLASS", help="Draw this class alone; by default, all.")
    ] = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="A CSV, PNG or .npy file; by default, samples.png for images "
            "and CSV on standard output for tables.",
        ),
    ] = None,
    steps: Annotated[
        int | None, Option(metavar="N", min=1, help="Gibbs steps from noise to a sample.")
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Makes the draw repeatable.")] = None,
) -> None:
    """Draw new rows or images from a model trained with --task generate."""
    from layerwise.cli.sample import run

    run(model, count, label, out, steps, seed)


@app.command()
def cache(clear: Annotated[bool, Option("--clear", help="Empty it.")] = False) -> None:
    """Show where train keeps its cache, and how large that is."""
    from layerwise.cli.cache import run

    run(clear)


def main() -> None:
    def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
        if is_first_rank():
            print(f"Warning: {message}", file=sys.stderr)

    if not is_first_rank() and sys.argv[1:2] != ["train"]:
        return  # Only training is shared.

    with warnings.catch_warnings():
        warnings.showwarning = show_warning
        try:
            app(prog_name="layerwise")
        except (InputError, DivergenceError, ExportError, RankError) as error:
            sys.exit(f"Error: {error}")
        except MemoryError as error:
            sys.exit(f"Error: The memory ran out ({error}).")
        except OSError as error:
            where = f"{os.fsdecode(error.filename)}: " if error.filename else ""
            sys.exit(f"Error: {where}{error.strerror or error}.")
