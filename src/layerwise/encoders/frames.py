"""A table in any form, with its columns in the order of training."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from layerwise.data import spool
from layerwise.data.cells import find_column
from layerwise.errors import InputError, named

Table = Any  # A DataFrame, a 2-D numeric array, or a CSR matrix.


def as_table(data: Any) -> Table:
    is_plain = (
        type(data) is np.ndarray and data.ndim == 2 and data.dtype.kind in "iuf" and data.size
    )
    if not (is_plain or isinstance(data, pd.DataFrame)):
        is_text = not sparse.issparse(data) and np.asarray(data).dtype.kind in "OSU"
        try:
            dtype = object if is_text else "numeric"
            data = check_array(data, accept_sparse="csr", dtype=dtype, ensure_all_finite=False)
        except ValueError as error:
            raise InputError(str(error)) from error
        if is_text:
            return pd.DataFrame(data)
        if sparse.issparse(data):
            return sparse.csr_array(data, dtype=np.float32)
    if 0 in data.shape:
        raise InputError(f"The table has {data.shape[0]} rows and {data.shape[1]} columns.")
    return data


def has_names(table: Table) -> bool:
    if not isinstance(table, pd.DataFrame) or not all(isinstance(n, str) for n in table.columns):
        return False
    if table.columns.has_duplicates:
        repeated = table.columns[table.columns.duplicated()][0]
        raise InputError(f"Several columns are named {repeated!r}: give each its own name.")
    return True


def numbered_names(table: Table) -> list[str]:
    is_labelled = isinstance(table, pd.DataFrame) and table.columns.is_unique
    return [f"x{label}" for label in (table.columns if is_labelled else range(table.shape[1]))]


def aligned(table: Table, names: list[str], needed: list[bool], by_name: bool, owner: str) -> Table:
    """The table with the columns of training, in their order."""
    if not (by_name and has_names(table)):
        if isinstance(table, pd.DataFrame) and sorted(numbered_names(table)) == sorted(names):
            return table.set_axis(numbered_names(table), axis=1)[names]
        if table.shape[1] != len(names):
            raise InputError(
                f"X has {table.shape[1]} features, "
                f"but {owner} is expecting {len(names)} features as input."
            )
        return table
    if (given := list(table.columns)) == names:
        return table
    exact = {name: position for position, name in enumerate(given)}
    found = [exact[name] if name in exact else find_column(name, given) for name in names]
    if missing := [
        n for n, i, need in zip(names, found, needed, strict=True) if need and i is None
    ]:
        raise InputError(f"The data lacks {named('column', missing)}, which the model needs.")
    return table.reindex(
        columns=[n if i is None else given[i] for n, i in zip(names, found, strict=True)]
    )


def stacked(tables: list[Table]) -> Table:
    """Of large arrays, only a sample, and rows that show each column's extremes and blanks."""
    if len(tables) == 1:
        return tables[0]
    if any(map(sparse.issparse, tables)):
        return sparse.vstack([sparse.csr_array(table) for table in tables], format="csr")
    if any(isinstance(table, pd.DataFrame) for table in tables):
        return pd.concat([pd.DataFrame(t).set_axis(range(t.shape[1]), axis=1) for t in tables])
    step = 1 + sum(table.nbytes for table in tables) // spool.MOST_HELD_BYTES
    ends = [
        reduce(table, keepdims=True)
        for table in tables
        for reduce in (np.fmin.reduce, np.fmax.reduce, np.minimum.reduce)
    ]
    return np.vstack([*(table[::step] for table in tables), *ends * (step > 1)])
