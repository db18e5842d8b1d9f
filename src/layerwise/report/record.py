"""Everything that a report shows, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Example:
    """One row of the user's data."""

    key: str
    caption: str = ""
    picture: np.ndarray | None = None  # (channels, height, width), from 0 to 1.
    text: str = ""


@dataclass(frozen=True)
class Gallery:
    """A grid of pictures, or else lines of text."""

    title: str
    about: str
    pictures: np.ndarray | None = None
    columns: int = 8
    lines: Sequence[str] = ()


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Box:
    """A node of the network's graph."""

    title: str
    detail: str
    inputs: tuple[int, ...]
    has_weights: bool
    flag: str = ""


@dataclass(frozen=True)
class Record:
    title: str
    verdict: str
    notes: Sequence[str]
    history: pd.DataFrame
    expectation: str = ""
    advice: Sequence[str] = ()
    tables: Sequence[Table] = ()
    shows_data: bool = False
    confusion: pd.DataFrame | None = None  # Counts, with a row for each true class.
    residuals: tuple[np.ndarray, np.ndarray] | None = None  # The truth, and the predictions.
    examples: dict[str, Sequence[Example]] = field(default_factory=dict)  # By heading.
    places: np.ndarray | None = None  # Of some rows, on a map.
    colours: pd.Series | None = None  # Their classes, as categories, or numbers; NaN if unlabelled.
    galleries: Sequence[Gallery] = ()
    graph: Sequence[Box] = ()
    graph_summary: str = ""
