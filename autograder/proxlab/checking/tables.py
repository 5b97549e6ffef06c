"""Splits sparse matrices and pandas tables into the components by which they are compared and shown."""

from typing import Any

import numpy as np
from scipy import sparse

from proxlab.plain_values import FrameArray, FrameRows, is_pandas_table

MAX_DENSE_ENTRIES = 10**6  # of a sparse matrix that is compared entry by entry


def is_table(value: Any) -> bool:
    return sparse.issparse(value) or is_pandas_table(value)


def contains_table(value: Any) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    return any(map(contains_table, value[:100])) if isinstance(value, list | tuple) else is_table(value)


def convert_tables(value: Any, expected: Any) -> Any:
    """Convert each DataFrame or Series in `value` to the dict, list or array at the same path in `expected`."""
    if isinstance(expected, dict):
        if isinstance(value, FrameArray | FrameRows):
            rows = value.tolist() if isinstance(value, FrameArray) else value
            value = {name: [row[index] for row in rows] for index, name in enumerate(value.column_names)}
        elif is_pandas_table(value) and value.ndim == 2:
            value = {str(name): column for name, column in value.items()}
        if isinstance(value, dict):
            return value | {key: convert_tables(value[key], expected[key]) for key in expected.keys() & value.keys()}
    elif isinstance(expected, list | np.ndarray) and is_pandas_table(value):
        return value.to_numpy().tolist() if isinstance(expected, list) else value.to_numpy()
    elif isinstance(expected, list) and type(value) is list and expected and not isinstance(expected[0], float):
        return [*map(convert_tables, value, expected), *value[len(expected) :]]
    return np.asarray(value) if isinstance(value, FrameArray) else value


def split_table(table: Any) -> dict[str, Any]:
    """Return the components of `table`, keyed by the source that extracts each, with `{}` for the table."""
    if sparse.issparse(table):
        if table.shape[0] * table.shape[1] <= MAX_DENSE_ENTRIES:
            return {"{}.shape": table.shape, "{}.toarray()": table.toarray()}
        entries = table.tocoo(copy=True)
        entries.sum_duplicates()
        entries.eliminate_zeros()
        indices = {"{}.nonzero()[0]": entries.row, "{}.nonzero()[1]": entries.col}
        return {"{}.shape": table.shape, **indices, "{}.tocsr().data": entries.data}
    if table.ndim == 1:
        return {"list({}.index)": list(table.index), "{}.tolist()": table.tolist()}
    labels = {"list({}.columns)": list(table.columns), "list({}.index)": list(table.index)}
    return labels | {
        f"{{}}.iloc[:, {index}].tolist()": table.iloc[:, index].tolist() for index in range(table.shape[1])
    }
