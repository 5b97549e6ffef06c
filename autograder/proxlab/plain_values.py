"""What the sandbox and a self-check share: the placeholders and table types of plain data, and SANDBOX_VARIABLE."""

import dataclasses
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import numpy as np

SANDBOX_VARIABLE = "PROXLAB_SANDBOX"  # of the environment: set during grading, which turns the self-checks off


@dataclasses.dataclass(frozen=True, eq=False)
class Opaque:
    """Placeholder for a value that is not plain data. It is unequal to every value, itself included."""

    name: str

    def __eq__(self, other: object) -> bool:
        return False

    __hash__ = object.__hash__


class FrameArray(np.ndarray):
    """Entries of a numeric DataFrame that was serialized without `tables`."""

    column_names: Sequence[str] = ()


class FrameRows(list):
    """Rows of a DataFrame of mixed types that was serialized without `tables`."""

    column_names: Sequence[str] = ()


def is_pandas_table(value: Any) -> bool:
    """Return whether `value` is a DataFrame or a Series, without importing pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series)


def get_mapping(value: Any) -> Mapping[Any, Any] | None:
    """Return the items of a mapping, or the attributes of a dataclass instance or namespace. Otherwise return None."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if not dataclasses.is_dataclass(type(value)):
        return None
    attributes = {}
    for field in dataclasses.fields(type(value)):
        with suppress(AttributeError):  # a field with init=False may be unset
            attributes[field.name] = object.__getattribute__(value, field.name)
    with suppress(AttributeError):  # slots=True
        attributes |= object.__getattribute__(value, "__dict__")
    return attributes
