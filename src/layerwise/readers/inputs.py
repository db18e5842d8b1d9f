"""What a reader is told, and what it gives."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from layerwise.data.cells import find_column
from layerwise.errors import InputError, listing
from layerwise.records import saved


@dataclass(frozen=True)
class Dialect:
    """What the user says of a table's file; `None` leaves it to be guessed."""

    encoding: str | None = None
    decimal: str | None = None
    header: bool | None = None
    dates: str | None = None  # "dmy" or "mdy".


@saved
@dataclass(frozen=True)
class Layout:
    """How the training table was laid out. It settles what a later, smaller file leaves unclear."""

    names: tuple[str, ...] = ()
    has_header: bool = True
    delimiter: str = ""
    decimal: str | None = None
    path_column: str | None = None
    id_column: str | None = None
    was_folder: bool = False
    numeric: tuple[str, ...] = ()  # The columns that were numbers.


@dataclass(frozen=True)
class Options:
    target: str | None = None
    needs_target: bool = True  # Otherwise a table may lack that column.
    kind: str = "auto"
    dialect: Dialect = Dialect()
    like: Layout = Layout()
    without: Sequence[Path] = ()
    reads_files: bool = False  # Whether each example in training was a file.
    channels: Sequence[str] = ()  # That each recording must have.


@dataclass
class Data:
    """`cells` has a row for every input; `X` and `y` lack those whose file is unreadable.

    `X` is a table, an array, a list of paths, or a Series of texts.
    """

    X: Any
    y: pd.Series | None
    cells: pd.DataFrame  # A table's cells as read, or a folder's paths; for arrays, no columns.
    key: str | None = None
    notes: list[str] = field(default_factory=list)
    unreadable: dict[int, str] = field(default_factory=dict)
    numeric_y: pd.Series | None = None  # The labels, with numbers rewritten as Python reads them.
    layout: Layout = Layout()
    listed: Sequence[str] = ()  # The file of each input, if it has one, readable or not.
    start: int = 0  # How many inputs came before these, if the file is read in parts.

    @property
    def readable(self) -> np.ndarray:
        return np.delete(np.arange(len(self.cells)), list(self.unreadable))

    @property
    def files(self) -> list[str]:
        return self.X if isinstance(self.X, list) else []

    def name_of(self, position: int) -> str:
        """How the user would find one of the readable rows."""
        row = self.readable[position]
        if self.key:
            return Path(self.cells[self.key].iloc[row]).name
        return f"line {self.cells.index[row]}" if self.cells.index.name else f"row {row + 1}"

    def column(self, name: str) -> str:
        """The table's own spelling of a column's name."""
        if (position := find_column(name, list(self.cells.columns))) is None:
            raise InputError(
                f"There is no column {name!r}; "
                f"the columns are {listing(self.cells.columns, 20) or 'not named'}."
            )
        return str(self.cells.columns[position])
