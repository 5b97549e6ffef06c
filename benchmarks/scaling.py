"""Measures how the time and memory of `proxlab grade` grow with the class, locally and on Dask. This needs Linux."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

import click

from benchmarks.classes import KIND_OPTION, SIZES_OPTION, ClassKind
from benchmarks.grading import Workload
from benchmarks.processes import measure_median, sample_memory, time_command
from benchmarks.tables import Row, format_seconds, print_machine, print_table
from proxlab.course.directory import Course

EXECUTORS = ("local", "dask")


@contextmanager
def open_executor(executor: str) -> Iterator[list[str]]:
    """Yield the options of `proxlab grade` for `executor`. For Dask, run a cluster with one worker for each core."""
    if executor == "local":
        yield []
        return
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=os.process_cpu_count(), threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        yield ["--scheduler", cluster.scheduler_address]


def measure_workload(workload: Workload, executor: str) -> Row:
    """Return the row of `workload`. The memory includes that of the cluster, and the time excludes its start."""
    with workload.open_course() as course:
        with sample_memory() as samples_mb, open_executor(executor) as options:
            seconds = workload.time_grading(course, *options)
        regrading_seconds = measure_median(lambda index: time_regrading(workload, course, index / 4))
        export_command = ["proxlab", "export", workload.assignment_id, "-o", "grades.csv"]
        export_seconds = measure_median(lambda _: time_command(course.root, *export_command))
    return {
        "Students": f"{workload.student_count:,}",
        "Executor": executor,
        "`grade`": format_seconds(seconds),
        "For each": f"{1000 * seconds / workload.student_count:,.0f} ms",
        "Peak memory of all processes": f"{max(samples_mb):,.0f} MB",
        "`grade` after a mark": format_seconds(regrading_seconds),
        "`export`": format_seconds(export_seconds),
    }


def time_regrading(workload: Workload, course: Course, score: float) -> float:
    """Set one manual score in `course` to `score`, and return the seconds of a local `proxlab grade`."""
    with closing(sqlite3.connect(course.root / "gradebook.db")) as gradebook, gradebook:
        gradebook.execute("UPDATE grade SET manual_score = ? WHERE id = (SELECT min(id) FROM grade)", [score])
    return workload.time_grading(course)


@click.command()
@click.argument("assignment", default="proximal")
@SIZES_OPTION
@KIND_OPTION
@click.option("--executor", "executors", type=click.Choice(EXECUTORS), multiple=True, default=EXECUTORS)
def main(assignment: str, student_counts: tuple[int, ...], kind: ClassKind, executors: tuple[str, ...]) -> None:
    """Grade classes of ASSIGNMENT, by default `proximal`."""
    print_machine()
    print(f"`{assignment}`, {kind} class")
    workloads = [Workload(assignment, student_count, kind) for student_count in student_counts]
    print_table(measure_workload(workload, executor) for executor in executors for workload in workloads)


if __name__ == "__main__":
    main()
