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

from layerwise.errors import DivergenceError, InputError

app = typer.Typer(
    help="A good model from much data and few labels. Start with: layerwise demo",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

DataPath = Annotated[
    Path,
    Argument(
        metavar="DATA",
        help="A CSV or TSV file, a .npy, .npz or IDX file, a .txt file with a text on each line, "
        "or a folder of images, sound files, text files or CSV recordings.",
    ),
]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A file written by train.")]
Output = Annotated[
    Path | None, Option(metavar="CSV", help="Where to write; by default, standard output.")
]
Keep = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Copy this column to the output. Repeatable.")
]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="A table's text encoding, if the guess is wrong.")
]
Decimal = Annotated[
    str | None, Option(metavar="MARK", help="A table's decimal mark, '.' or ',', if it is unclear.")
]
Header = Annotated[
    bool | None,
    Option("--header/--no-header", help="Whether a table's first row names its columns."),
]


@app.command()
def demo() -> None:
    """Learn handwritten digits with most labels hidden. Downloads nothing."""
    from layerwise.cli.demo import run

    run()


@app.command()
def train(
    data: DataPath,
    target: Annotated[
        str | None,
        Option(metavar="COLUMN", help="The column to predict. Blank cells are unlabelled."),
    ] = None,
    unlabeled: Annotated[
        Path | None, Option(metavar="DATA", help="More rows, with no labels.")
    ] = None,
    test: Annotated[
        Path | None, Option(metavar="DATA", help="Labelled rows to score the finished model on.")
    ] = None,
    out: Annotated[Path, Option(metavar="MODEL", help="The model file to write.")] = Path(
        "model.safetensors"
    ),
    layers: Annotated[
        str,
        Option(
            metavar="PRESET",
            help="A name such as mlp, cnn or dbn, or a list such as rbm:500,dense:64. "
            "The list may start with the file of a model trained without labels.",
        ),
    ] = "auto",
    kind: Annotated[
        str, Option(metavar="NAME", help="table, image, series, audio, volume or text.")
    ] = "auto",
    task: Annotated[
        str, Option(metavar="NAME", help="classify, regress, features, generate or sequence.")
    ] = "auto",
    metric: Annotated[
        str,
        Option(
            metavar="NAME",
            help="accuracy, balanced_accuracy, f1_macro, roc_auc, average_precision; "
            "r2, rmse, mae.",
        ),
    ] = "auto",
    id: Annotated[
        str | None, Option(metavar="COLUMN", help="The column that names each row.")
    ] = None,
    drop: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Leave this column out. Repeatable.")
    ] = None,
    type: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN=TYPE",
            help="number, category, date, date-dmy, date-mdy, text or path. Repeatable.",
        ),
    ] = None,
    size: Annotated[
        int | None,
        Option(
            metavar="PIXELS", help="The working side of images; by default their own, up to 64."
        ),
    ] = None,
    window: Annotated[
        float | None,
        Option(
            metavar="N", help="Cut recordings into windows of N steps, or of N seconds of sound."
        ),
    ] = None,
    group: Annotated[
        str | None,
        Option(
            metavar="COLUMN|PATTERN",
            help="Who or what each row comes from, so that the estimate holds for new ones: "
            "a column, or a regular expression for that part of a file's path.",
        ),
    ] = None,
    epochs: Annotated[
        int | None, Option(metavar="N", help="Passes over the data; by default chosen from it.")
    ] = None,
    time_limit: Annotated[
        float | None,
        Option(metavar="SECONDS", help="For the fit; reading and baselines come on top."),
    ] = None,
    unroll: Annotated[
        bool,
        Option("--unroll", help="When learning features, tune them as one deep autoencoder."),
    ] = False,
    seed: Annotated[int | None, Option(metavar="N", help="Makes the run repeatable.")] = None,
    device: Annotated[str, Option(metavar="NAME", help="cpu or cuda.")] = "auto",
    encoding: Encoding = None,
    decimal: Decimal = None,
    header: Header = None,
) -> None:
    """Fit a model, and say whether it beats a shallow one."""
    arguments = dict(locals())
    from layerwise.cli.train import Request, run

    run(Request(**arguments))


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
) -> None:
    """Write a prediction for each row or file, as CSV."""
    from layerwise.cli import use

    use.predict(use.Job(model, data, encoding, decimal, header, out, keep or []), proba, per_window)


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
) -> None:
    """Score a model on labelled data."""
    from layerwise.cli import use

    use.evaluate(use.Job(model, data, encoding, decimal, header), target, json)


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
) -> None:
    """Write the learned features of each row or image."""
    from layerwise.cli import use

    use.embed(use.Job(model, data, encoding, decimal, header, out, keep or []), layer, error)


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
) -> None:
    """List the nearest words, or the nearest texts, images, clips or rows, as CSV."""
    from layerwise.cli.reading import Job
    from layerwise.cli.similar import rows, words

    if data is None:
        words(model, query, count, out)
    else:
        rows(Job(model, data, encoding, decimal, header, out, keep or []), query, count)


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


def main() -> None:
    def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
        print(f"Warning: {message}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = show_warning
        try:
            app(prog_name="layerwise")
        except (InputError, DivergenceError) as error:
            sys.exit(f"Error: {error}")
        except OSError as error:
            where = f"{os.fsdecode(error.filename)}: " if error.filename else ""
            sys.exit(f"Error: {where}{error.strerror or error}.")
