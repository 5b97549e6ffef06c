"""Formats arguments as Python source, and decides whether showing them would reveal a hidden instance."""

import math
import re
import sys
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
from scipy import sparse

from proxlab.plain_values import is_pandas_table

MAX_TINY_NUMBERS = 80  # numbers in all the arguments together
MAX_DECIMAL_BITS = 2000  # repr of a longer integer can exceed sys.get_int_max_str_digits()
MAX_TINY_DIGITS = 6  # a seeded draw never has so few


def is_tiny(arguments: Any, max_count: int = MAX_TINY_NUMBERS) -> bool:
    """Return whether the numbers in `arguments` are few and short enough to be handwritten."""
    numbers = _collect_numbers(arguments, max_count + 1)
    return len(numbers) <= max_count and not any(map(has_many_digits, numbers))


def has_many_digits(number: float) -> bool:
    return abs(float(f"{number:.{MAX_TINY_DIGITS}g}") - number) > 0


def mask_numbers(message: str) -> str:
    """Replace long decimals in `message`, which may quote a hidden instance."""
    return re.sub(r"\d*\.\d{3,}", "…", message)


def describe_hidden_input(arguments: Any) -> str:
    """Return a phrase that describes `arguments` without revealing their values."""
    shapes = [argument.shape for argument in arguments if isinstance(argument, np.ndarray) and argument.ndim == 2]
    return f"On a hidden {shapes[0][0]}×{shapes[0][1]} input" if shapes else "On a hidden input"


def format_literal(value: Any) -> str:
    """Return Python source that evaluates to `value`."""
    if isinstance(value, np.random.Generator) and (seed := _find_seed(value)) is not None:
        return f"np.random.default_rng({seed})"
    if sparse.issparse(value):
        return f"sparse.csr_matrix({format_literal(value.toarray())})"
    if is_pandas_table(value) and value.ndim == 1:
        return f"pd.Series({format_literal(value.tolist())}, index={format_literal(value.index.tolist())})"
    if is_pandas_table(value):
        return f"pd.DataFrame({format_literal(value.to_dict('list'))}, index={format_literal(value.index.tolist())})"
    if isinstance(value, np.ndarray):
        dtype = "" if value.dtype == float else f", dtype='{value.dtype}'"
        dtype += ", order='F'" * (value.flags.f_contiguous and not value.flags.c_contiguous)
        return f"np.array({format_literal(value.tolist())}{dtype})" if value.size else f"np.zeros({value.shape}{dtype})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{format_literal(key)}: {format_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(map(format_literal, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if isinstance(value, np.bool_):
        return f"np.{bool(value)}_"
    if isinstance(value, float | np.floating):
        return (
            repr(float(value))
            if math.isfinite(value)
            else str(float(value)).replace("inf", "np.inf").replace("nan", "np.nan")
        )
    if isinstance(value, complex | np.complexfloating):
        return (
            repr(complex(value))
            if np.isfinite(value)
            else f"complex({format_literal(value.real)}, {format_literal(value.imag)})"
        )
    if isinstance(value, int) and value.bit_length() > MAX_DECIMAL_BITS:
        return hex(value)
    return repr(value.item() if isinstance(value, np.number) else value)


def _find_seed(generator: np.random.Generator) -> int | None:
    """Return the integer for which `np.random.default_rng` gives the state of `generator`, or None."""
    seed = getattr(generator.bit_generator.seed_seq, "entropy", None)
    if not isinstance(seed, int | np.integer) or not isinstance(generator.bit_generator, np.random.PCG64):
        return None
    return int(seed) if np.random.PCG64(seed).state == generator.bit_generator.state else None


def _collect_numbers(value: Any, max_count: int) -> list[float]:
    """Return the numbers in `value`, from at most `max_count` items per container. Oversized values count as full."""
    if isinstance(value, np.random.Generator):
        seed = _find_seed(value)
        return [0.0] * max_count if seed is None else _collect_numbers(seed, max_count)
    if sparse.issparse(value):
        return (
            _collect_numbers(value.toarray(), max_count) if math.prod(value.shape) <= max_count else [0.0] * max_count
        )
    if is_pandas_table(value):
        value = value.to_numpy(object).ravel()[:max_count].tolist()
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [number for item in value[:max_count] for number in _collect_numbers(item, max_count)]
    if isinstance(value, int) and value.bit_length() > 64:
        return [float(value)] if value.bit_length() < sys.float_info.max_exp else [0.0] * max_count
    entries = np.ravel(value)[:max_count]
    if entries.dtype.kind == "c":
        return [float(component) for entry in entries for component in (entry.real, entry.imag)]
    if entries.dtype == object and isinstance(value, np.ndarray):
        return _collect_numbers(entries.tolist(), max_count)
    if isinstance(value, Fraction | Decimal):
        return [float(value)]
    return entries.astype(float).tolist() if entries.dtype.kind in "biuf" else []
