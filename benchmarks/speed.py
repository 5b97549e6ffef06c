"""Compares `proxlab grade` with other graders, with another commit and with the floor, on the same class."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks.baselines import time_otter, time_stock_nbgrader
from benchmarks.classes import KIND_OPTION, ClassKind
from benchmarks.courses import open_checkouts
from benchmarks.floor import measure_floor
from benchmarks.grading import Workload
from benchmarks.processes import ROOT, measure_median
from benchmarks.tables import format_seconds, format_speedup, print_machine, print_table
from proxlab.course.directory import Course


@dataclass
class Selection:
    """The measurements to make besides that of proxlab on the whole class."""

    stock: bool
    otter: bool
    cold: bool
    cleared: bool
    floor: bool
    sample_size: int


def measure_columns(workload: Workload, selection: Selection, checkouts: dict[str, Path]) -> Iterator[tuple[str, str]]:
    """Yield the heading and the text of each column for `workload`. `checkouts` has the versions of proxlab by name."""
    assignment_id, student_count = workload.assignment_id, workload.student_count
    stock_seconds = stock_cold_seconds = None
    yield "Assignment", f"`{assignment_id}`"
    with workload.open_course() as course, TemporaryDirectory() as directory:
        if selection.stock:
            stock = time_stock_nbgrader(course, assignment_id, Path(directory, "stock"), selection.sample_size)
            stock_seconds, stock_cold_seconds = stock.extrapolate_seconds(student_count), stock.cold_seconds
            yield "Stock", format_seconds(stock_seconds)
        if selection.otter:
            otter = time_otter(course, assignment_id, Path(directory, "otter"), selection.sample_size)
            yield "Otter", format_speedup(otter.extrapolate_seconds(student_count), stock_seconds)
        if selection.floor and course.load_release(assignment_id).has_checks:
            floor_seconds = measure_floor(course, assignment_id) / (os.process_cpu_count() or 1)
            yield "Floor", format_speedup(floor_seconds, stock_seconds)
        elif selection.floor:
            yield "Floor", "–"
    for name, checkout in checkouts.items():
        yield name, format_speedup(replace(workload, checkout=checkout).time_first_grading(), stock_seconds)
    if selection.cleared:
        for name, checkout in checkouts.items():
            seconds = replace(workload, checkout=checkout, saves_outputs=False).time_first_grading()
            yield f"No outputs: {name}", format_speedup(seconds, stock_seconds)
    if selection.cold:
        if selection.stock:
            yield "One: stock", format_seconds(stock.cold_seconds)
        if selection.otter:
            yield "One: Otter", format_speedup(otter.cold_seconds, stock_cold_seconds)
        for name, checkout in checkouts.items():
            yield f"One: {name}", format_speedup(time_cold_start(workload, checkout), stock_cold_seconds)


def time_cold_start(workload: Workload, checkout: Path) -> float:
    """Return the median seconds in which `checkout` grades the first student of `workload` in a new course."""
    return measure_median(lambda _: replace(workload, checkout=checkout, student_count=1).time_first_grading())


@click.command()
@click.argument("assignments", nargs=-1)
@click.option("--students", default=200, show_default=True)
@KIND_OPTION
@click.option("--seed", default=0, show_default=True)
@click.option("--sample", default=4, show_default=True, help="Submissions that the other graders are timed on.")
@click.option("--stock/--no-stock", default=True, show_default=True, help="Time stock nbgrader.")
@click.option("--cold/--no-cold", default=True, show_default=True, help="Time one submission from a cold start.")
@click.option("--cleared", is_flag=True, help="Also grade the class without its saved outputs.")
@click.option("--otter", is_flag=True, help="Also time otter-grader. It is in the extra `benchmark`.")
@click.option("--floor", is_flag=True, help="Also time the students' code alone, divided by the number of cores.")
@click.option("--against", metavar="COMMIT", help="Also time this commit of proxlab, on its own course.")
def main(
    assignments: tuple[str, ...],
    students: int,
    kind: ClassKind,
    seed: int,
    sample: int,
    against: str | None,
    **flags: bool,
) -> None:
    """Time the grading of ASSIGNMENTS, by default all of the course. `ps1` is nbgrader's example."""
    selection = Selection(sample_size=sample, **flags)
    print_machine()
    print(f"{students} students, {kind} class, seed {seed}. Factors are speedups over stock nbgrader.")
    with open_checkouts(against) as checkouts:
        workloads = [Workload(name, students, kind, seed) for name in assignments or Course(ROOT).assignment_ids]
        print_table(dict(measure_columns(workload, selection, checkouts)) for workload in workloads)


if __name__ == "__main__":
    main()
