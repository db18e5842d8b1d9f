"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

DataPath = Annotated[
    Path,
    Argument(
        metavar="DATA",
        help="A CSV, TSV, xlsx, Parquet or JSON Lines file, a .npy, .npz or IDX file, a .txt file "
        "with a text on each line, or a folder of images, sounds, texts or CSV recordings.",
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
Target = Annotated[
    str | None,
    Option(metavar="COLUMN", help="The column to predict. Blank cells are unlabelled."),
]
Unlabeled = Annotated[
    Path | None,
    Option("--unlabeled", "--unlabelled", metavar="DATA", help="More rows, with no labels."),
]
Layers = Annotated[
    str,
    Option(
        metavar="PRESET",
        help="A name such as mlp, cnn or dbn, or a list such as rbm:500,dense:64. "
        "The list may start with the file of a model trained without labels.",
    ),
]
Kind = Annotated[str, Option(metavar="NAME", help="table, image, series, audio, volume or text.")]
Task = Annotated[
    str, Option(metavar="NAME", help="classify, regress, features, generate or sequence.")
]
Metric = Annotated[
    str,
    Option(
        metavar="NAME",
        help="accuracy, balanced_accuracy, f1_macro, roc_auc, average_precision; r2, rmse, mae.",
    ),
]
Id = Annotated[str | None, Option(metavar="COLUMN", help="The column that names each row.")]
Drop = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Leave this column out. Repeatable.")
]
Type = Annotated[
    list[str] | None,
    Option(
        metavar="COLUMN=TYPE",
        help="number, category, date, date-dmy, date-mdy, text, path, id or group. Repeatable.",
    ),
]
Size = Annotated[
    int | None,
    Option(metavar="PIXELS", help="The working side of images; by default their own, up to 64."),
]
Window = Annotated[
    float | None,
    Option(metavar="N", help="Cut recordings into windows of N steps, or of N seconds of sound."),
]
Group = Annotated[
    str | None,
    Option(
        metavar="COLUMN|PATTERN",
        help="Who or what each row comes from, so that the estimate holds for new ones: "
        "a column, or a regular expression for that part of a file's path.",
    ),
]
Epochs = Annotated[
    int | None, Option(metavar="N", help="Passes over the data; by default chosen from it.")
]
TimeLimit = Annotated[
    float | None,
    Option(metavar="SECONDS", help="For the fit; opening the files and baselines come on top."),
]
Seed = Annotated[int | None, Option(metavar="N", help="Makes the run repeatable.")]
Device = Annotated[str, Option(metavar="NAME", help="cpu or cuda.")]
Pretrained = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="Build on this frozen model: a name on the Hugging Face hub, or a folder.",
    ),
]
Labels = Annotated[
    list[Path] | None,
    Option(metavar="FILE", help="A file from suggest, with its labels filled in. Repeatable."),
]
Dates = Annotated[
    str | None, Option(metavar="ORDER", help="dmy or mdy, if a table's dates could be either.")
]
