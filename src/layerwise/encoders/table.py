"""The encoder for tables: scaled numbers, then flags for blanks, then one-hot categories."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, final

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from layerwise.data import spool
from layerwise.data.cells import factorize, find_column, text
from layerwise.data.source import Batch, ComputedSource, Source, TensorSource
from layerwise.data.spec import Block, Spec
from layerwise.encoders.base import Encoder, EncoderConfig
from layerwise.encoders.columns import DATE_TYPES, UNUSED_TYPES, Column, guess_group, learn_column
from layerwise.encoders.frames import Table, aligned, as_table, has_names, numbered_names, stacked
from layerwise.encoders.scaling import Scaling
from layerwise.errors import InputError, listing
from layerwise.limits import MOST_COLUMNS, check_limit
from layerwise.records import saved


@saved
@final
@dataclass(frozen=True)
class TableEncoder(Encoder):
    kind: ClassVar[str] = "table"

    columns: tuple[Column, ...]
    named: bool  # Whether columns are found by name or by position.
    scaling: Scaling
    flagged: np.ndarray  # Which of the numbers, then of the categories, have a flag for blanks.

    @classmethod
    def learn(cls, parts: Sequence[Any], config: EncoderConfig) -> "TableEncoder":
        first = as_table(parts[0])
        check_limit(first.shape[1], MOST_COLUMNS, "The number of columns")
        named = has_names(first)
        names = list(first.columns) if named else numbered_names(first)
        types = _types_by_position(config.types or {}, names)
        needed = [types.get(i) not in UNUSED_TYPES for i in range(len(names))]
        others = [aligned(as_table(part), names, needed, named, "the model") for part in parts[1:]]
        table = stacked([first, *others])
        if isinstance(table, pd.DataFrame) or types:
            table = pd.DataFrame(table.toarray() if sparse.issparse(table) else table, copy=False)
            if named and len(names) > 1 and "group" not in types.values():
                types = guess_group(table, names, types) | types
            columns = tuple(
                learn_column(name, table.iloc[:, i], types.get(i), named and len(names) > 1)
                for i, name in enumerate(names)
            )
        else:
            columns = tuple(Column(name, "number") for name in names)
        has_text = config.text != "never" and any(column.type == "text" for column in columns)
        if not has_text and all(column.type in UNUSED_TYPES for column in columns):
            found = listing(f"{column.name} ({column.type})" for column in columns)
            raise InputError(f"No column can serve as a feature: {found}.")
        if sparse.issparse(table):
            low, high = (
                np.nan_to_num(m.toarray().ravel()) for m in (table.nanmin(0), table.nanmax(0))
            )
            scaling = Scaling.of_sparse(low, high, table.data, config.scaling)
            return cls(columns, named, scaling, np.zeros(len(names), bool))
        numbers, codes = _read(columns, table)
        flagged = np.zeros(numbers.shape[1] + codes.shape[1], bool)
        if config.flag_blanks:
            flagged = np.append(np.isnan(numbers.min(0)), (codes == -1).any(0))
        return cls(columns, named, Scaling.learn(numbers, config.scaling), flagged)

    @cached_property
    def spec(self) -> Spec:
        parts = [part for column in _numeric(self.columns) for part in column.parts]
        categories = _categories(self.columns)
        names = np.array(parts + [column.name for column in categories], dtype=object)
        blocks = (
            *(
                Block(
                    "binary" if self.scaling.binary[i] else "real",
                    1,
                    name,
                    int(self.scaling.levels[i]),
                )
                for i, name in enumerate(parts)
            ),
            *(Block("binary", 1, f"{name} (blank)", 2) for name in names[self.flagged]),
            *(Block("categorical", len(c.words), c.name, len(c.words)) for c in categories),
        )
        return Spec((sum(block.size for block in blocks),), blocks, self.kind)

    @property
    def n_features_in(self) -> int:
        return len(self.columns)

    @property
    def feature_names_in(self) -> np.ndarray | None:
        return np.array([c.name for c in self.columns], dtype=object) if self.named else None

    def encode(self, data: Any, owner: str = "the model") -> Source:
        table = self._aligned(data, owner)
        if sparse.issparse(table):
            return ComputedSource(
                table.shape[0],
                lambda rows: self._batch(*_read(self.columns, table[rows.cpu().numpy()].toarray())),
            )
        numbers, codes = _read(self.columns, table)
        if 4 * len(numbers) * self.spec.size <= spool.MOST_HELD_BYTES:
            return TensorSource(*self._batch(numbers, codes))
        return ComputedSource(
            len(numbers),
            lambda rows: self._batch(*(part[rows.cpu().numpy()] for part in (numbers, codes))),
        )

    def numbers(self, data: Any) -> np.ndarray:
        """The numeric columns as they are, with NaN for blanks."""
        return _read(self.columns, self._aligned(data))[0]

    @property
    def text_columns(self) -> list[str]:
        return [column.name for column in self.columns if column.type == "text"]

    def texts(self, data: Any) -> list[str]:
        """Each row's cells of free text, as one."""
        table = pd.DataFrame(self._aligned(data, also="text"))
        cells = table.iloc[:, [i for i, c in enumerate(self.columns) if c.type == "text"]]
        return list(map(" ".join, cells.astype(object).fillna("").map(text).to_numpy().tolist()))

    def groups(self, data: Any) -> np.ndarray | None:
        """By the column typed "group", or else by the first column of IDs in which some repeat."""
        for type in ("group", "id"):
            for position in (i for i, column in enumerate(self.columns) if column.type == type):
                codes = factorize(pd.DataFrame(self._aligned(data)).iloc[:, position])[0]
                if type == "group" or codes.max() + 1 < (codes >= 0).sum():
                    return np.where(codes < 0, np.nan, codes)
        return None

    def novelties(self, data: Any) -> dict[str, np.ndarray]:
        """New categories, and other values in a column that was constant."""
        if sparse.issparse(table := self._aligned(data)):
            return {}
        numbers, codes = _read(self.columns, table)
        found = {
            c.name: column == -2
            for c, column in zip(_categories(self.columns), codes.T, strict=True)
        }
        for position in np.flatnonzero(self.scaling.scale == 0):
            values, usual = numbers[:, position], self.scaling.center[position]
            is_usual = np.isclose(values, usual, atol=0) | np.isnan(values)
            found[self.spec.blocks[position].name] = ~is_usual
        return {name: rows for name, rows in found.items() if rows.any()}

    def _aligned(self, data: Any, owner: str = "the model", also: str = "") -> Table:
        names = [column.name for column in self.columns]
        needed = [c.type not in UNUSED_TYPES or c.type == also for c in self.columns]
        return aligned(as_table(data), names, needed, self.named, owner)

    def _batch(self, numbers: np.ndarray, codes: np.ndarray) -> Batch:
        blanks, values = _blanks(numbers, codes), self.scaling.apply(numbers)
        mask = blanks[:, : numbers.shape[1]]
        if extra := self.spec.size - numbers.shape[1]:
            values, mask = (np.pad(array, ((0, 0), (0, extra))) for array in (values, mask))
            values[:, numbers.shape[1] :][:, : self.flagged.sum()] = blanks[:, self.flagged]
            for span, level in zip(self.spec.categories(), codes.T, strict=True):
                known = np.flatnonzero(level >= 0)
                values[known, span.start + level[known]] = 1
                mask[level < 0, span] = True
        return Batch(torch.from_numpy(values), torch.from_numpy(mask) if mask.any() else None)

    def decode(self, values: np.ndarray) -> Any:
        return self._table(self.scaling.invert(values[:, : len(self.scaling.center)]), values)

    def decode_drawn(self, values: np.ndarray) -> Any:
        numbers = self.scaling.invert(values[:, : len(self.scaling.center)])
        table = self._table(self.scaling.like_data(numbers), values)
        if not isinstance(table, pd.DataFrame):
            return table
        pairs = zip(self.spec.blocks, self.scaling.decimals, strict=False)
        whole = {block.name for block, decimals in pairs if not decimals}
        return table.astype({name: int for name in table.select_dtypes(float) if name in whole})

    def _table(self, numbers: np.ndarray, values: np.ndarray) -> Any:
        if not self.named and all(column.type == "number" for column in self.columns):
            return numbers
        cells, position = {}, 0
        for column in _numeric(self.columns):
            cells[column.name] = numbers[:, position]
            if column.type in DATE_TYPES:
                cells[column.name] = pd.to_datetime(numbers[:, position], unit="D").round("s")
            position += len(column.parts)
        for column, span in zip(_categories(self.columns), self.spec.categories(), strict=True):
            cells[column.name] = np.array(column.words, dtype=object)[values[:, span].argmax(1)]
        return pd.DataFrame({c.name: cells[c.name] for c in self.columns if c.name in cells})

    def log_stretch(self, values: np.ndarray) -> np.ndarray:
        numbers = len(self.scaling.center)
        slopes = self.scaling.log_slope(values[:, :numbers])
        return np.pad(slopes, ((0, 0), (0, values.shape[1] - numbers)))

    def fill_blanks(self, data: Any, decoded: Any) -> Any:
        table = as_table(data)
        filled = pd.DataFrame(table.toarray() if sparse.issparse(table) else table, copy=True)
        by_name = self.named and has_names(table)
        used = [(i, c) for i, c in enumerate(self.columns) if c.type not in UNUSED_TYPES]
        guessed = pd.DataFrame(decoded).items()
        for (position, column), (_, guesses) in zip(used, guessed, strict=True):
            place = find_column(column.name, list(filled.columns)) if by_name else position
            filled.isetitem(place, column.filled(filled.iloc[:, place], guesses.to_numpy()))
        return filled if isinstance(data, pd.DataFrame) else filled.to_numpy()

    def describe(self) -> list[str]:
        titles = {
            "number": "Numbers", "category": "Categories", "date": "Dates",
            "date-dmy": "Dates, day first", "date-mdy": "Dates, month first",
            "id": "IDs, not used as features", "text": "Free text, not used",
            "group": "Groups, kept apart in every split and not used as features",
            "drop": "Dropped", "empty": "Empty, not used",
        }  # fmt: skip
        return [
            f"{title}: {listing(names, 12)}"
            for type, title in titles.items()
            if (names := [column.name for column in self.columns if column.type == type])
        ]


def _types_by_position(types: Any, names: list[str]) -> dict[int, str]:
    positions: dict[Any, str] = {}
    for key, type in types.items():
        position = find_column(key, names) if isinstance(key, str) else key
        if position not in range(len(names)):
            raise InputError(
                f"There is no column {key!r} to give a type; there are {listing(names)}."
            )
        positions[position] = type
    return positions


def _numeric(columns: Sequence[Column]) -> list[Column]:
    return [column for column in columns if column.type in ("number", *DATE_TYPES)]


def _categories(columns: Sequence[Column]) -> list[Column]:
    return [column for column in columns if column.type == "category"]


def _read(columns: Sequence[Column], table: Table) -> tuple[np.ndarray, np.ndarray]:
    """The numbers, with NaN for blanks, and the level of each category."""
    numbers, codes = [np.empty((len(table), 0))], [np.empty((len(table), 0), np.int64)]
    is_array = isinstance(table, np.ndarray)
    if is_array and all(column.type == "number" for column in columns) and not _has_infinity(table):
        return table, codes[0]
    for column, (_, cells) in zip(columns, pd.DataFrame(table, copy=False).items(), strict=True):
        if column.type == "category":
            codes.append(column.codes(cells)[:, None])
        elif column.type not in UNUSED_TYPES:
            numbers.append(column.numbers(cells))
    return np.hstack(numbers), np.hstack(codes)


def _has_infinity(numbers: np.ndarray) -> bool:
    return bool(np.isinf([np.fmin.reduce(numbers, None), np.fmax.reduce(numbers, None)]).any())


def _blanks(numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return np.hstack([np.isnan(numbers), codes == -1]) if codes.size else np.isnan(numbers)
