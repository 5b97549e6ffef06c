"""Prints the results of a benchmark as Markdown."""

import os
import platform
from collections.abc import Iterable

Row = dict[str, str]  # by column heading


def print_machine() -> None:
    print(f"{platform.platform()}, {os.process_cpu_count()} cores, Python {platform.python_version()}", flush=True)


def print_table(rows: Iterable[Row]) -> None:
    """Print each of `rows` as soon as it is measured. All have the columns of the first."""
    for index, row in enumerate(rows):
        if index == 0:
            print(f"\n| {' | '.join(row)} |\n|{'---|' * len(row)}")
        print(f"| {' | '.join(row.values())} |", flush=True)


def format_seconds(seconds: float) -> str:
    decimal_count = 2 if seconds < 1 else 1 if seconds < 100 else 0
    return f"{seconds:,.{decimal_count}f} s"


def format_speedup(seconds: float, baseline_seconds: float | None) -> str:
    """Return `seconds`, followed by the factor by which `baseline_seconds` exceeds it, unless that is None."""
    if baseline_seconds is None:
        return format_seconds(seconds)
    ratio = baseline_seconds / seconds
    return f"{format_seconds(seconds)} ({ratio:.{1 if ratio < 10 else 0}f}×)"
