"""Reading data as a saved model read its own, and giving each result its row's key."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from layerwise.cli.files import about, read, read_parts
from layerwise.cli.writing import check_output
from layerwise.data.cells import find_column
from layerwise.encoders.base import Encoder
from layerwise.encoders.columns import Column
from layerwise.encoders.pretrained import PretrainedEncoder
from layerwise.encoders.series import SeriesEncoder
from layerwise.encoders.table import TableEncoder
from layerwise.encoders.text import TextEncoder
from layerwise.errors import InputError
from layerwise.readers.inputs import Data, Dialect, Layout, Options


@dataclass(frozen=True)
class Job:
    model: Path
    data: Path
    encoding: str | None
    decimal: str | None
    header: bool | None
    dates: str | None
    out: Path | None = None
    keep: Sequence[str] = ()


def read_for(model: Any, job: Job, target: str | None = None, needs_target: bool = False) -> Data:
    return _checked(read(job.data, _options(model, job, target, needs_target)), model, job)


def results_for(
    model: Any, job: Job, compute: Callable[[Any], pd.DataFrame]
) -> Iterator[tuple[Data, pd.DataFrame]]:
    """A part of the data at a time, so that the memory does not grow with it."""
    waiting, blank = [], None  # Parts with no readable file wait to learn the columns.
    for data in read_parts(job.data, _options(model, job)):
        waiting.append(_checked(data, model, job))
        with about(job.data):
            results = compute(data.X) if len(data.readable) else blank
        if results is not None:
            blank = results.iloc[:0]
            yield from ((part, results if part is data else blank) for part in waiting)
            waiting = []
    if waiting:
        raise InputError(f"None of the files in {job.data} can be read: {waiting[0].unreadable[0]}")


def trained_columns(encoder: Encoder) -> tuple[Column, ...]:
    """Of the table that it was learned on, if there was one and they had names."""
    encoder = encoder.inner if isinstance(encoder, PretrainedEncoder) else encoder
    table = encoder.table if isinstance(encoder, SeriesEncoder | TextEncoder) else encoder
    return table.columns if isinstance(table, TableEncoder) and table.named else ()


def _options(
    model: Any, job: Job, target: str | None = None, needs_target: bool = False
) -> Options:
    encoder = model.encoder_
    encoder = encoder.inner if isinstance(encoder, PretrainedEncoder) else encoder
    columns = trained_columns(encoder)
    like = vars(model).get("layout_") or Layout(tuple(column.name for column in columns))
    guessed_id = next((c.name for type in ("id", "group") for c in columns if c.type == type), None)
    like = dataclasses.replace(like, id_column=like.id_column or guessed_id)
    if vars(model).get("target_"):
        target = target or model.target_.name
    channels = encoder.channels if isinstance(encoder, SeriesEncoder) else ()
    dialect = Dialect(job.encoding, job.decimal, job.header, job.dates)
    return Options(
        target,
        needs_target,
        encoder.kind,
        dialect,
        like,
        (),
        isinstance(encoder, SeriesEncoder) and not encoder.table,
        channels,
    )


def _checked(data: Data, model: Any, job: Job) -> Data:
    check_output(job.out, data.listed)
    encoder = model.encoder_
    is_table = isinstance(data.X, pd.DataFrame)
    if encoder.kind == "image" and is_table and data.X.shape[1] != encoder.spec.size:
        raise InputError(
            f"{job.model} reads images, but no column of {job.data} lists image files."
        )
    return data


def keyed(
    results: pd.DataFrame, data: Data, keep: Sequence[str], how: str = "left"
) -> pd.DataFrame:
    """The results of every input, readable or not, after its key and the columns to keep.

    Their index counts the readable inputs. With `how="right"`, only they come, in their order.
    """
    wanted = filter(None, (data.key, data.layout.id_column))
    names = [
        data.column(name) for name in wanted if find_column(name, list(data.cells)) is not None
    ]
    keys = data.cells[list(dict.fromkeys([*names, *map(data.column, keep)]))].reset_index(drop=True)
    if not names and "row" not in keys:
        keys.insert(0, "row", keys.index + 1 + data.start)
    keys = keys.rename(columns={name: f"{name}_input" for name in results})
    return keys.join(results.set_axis(data.readable[results.index]), how=how)
