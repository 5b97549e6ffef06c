"""Times `pull`, `push`, the search for copies, the self-checks and `update`."""

import time
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks.classes import SIZES_OPTION, generate_students
from benchmarks.courses import open_checkouts
from benchmarks.platforms import LATENCY_SECONDS, PLATFORMS, measure_platform
from benchmarks.processes import time_command
from benchmarks.self_checks import measure_self_checks
from benchmarks.tables import Row, format_seconds, print_machine, print_table
from proxlab.models import Cell
from proxlab.reports.copies import measure_stubs
from proxlab.reports.copy_search import AnswerSource, SourceKind, find_copies
from proxlab.submissions.fingerprints import compute_fingerprints
from tests.course.corpus import COURSE

PARTS = ("platforms", "copies", "self-checks", "update")
COPIES_ASSIGNMENT_ID = "advanced"  # it has the most functions to compare


def measure_copy_search(student_count: int) -> Row:
    """Return the times to fingerprint the answers of a realistic class of `student_count`, and to search them."""
    release = COURSE.load_release(COPIES_ASSIGNMENT_ID)
    students = list(islice(generate_students(COURSE, COPIES_ASSIGNMENT_ID, "realistic", seed=0), student_count))
    start, sources = time.perf_counter(), []
    for index, student in enumerate(students):
        cells = [Cell(cell.kind, student.answers[cell.id], cell.id) for cell in release.answers]
        sources.append(AnswerSource(SourceKind.STUDENT, str(index), compute_fingerprints(cells, release)))
    search_start = time.perf_counter()
    find_copies(sources, measure_stubs(release))
    return {
        "Students": f"{student_count:,}",
        "Fingerprints": format_seconds(search_start - start),
        "Search for copies": format_seconds(time.perf_counter() - search_start),
    }


def measure_update(commit: str) -> Row:
    """Return the time of `proxlab update` in a new course of `commit`."""
    with open_checkouts(commit) as checkouts, TemporaryDirectory() as directory:
        time_command(Path(directory), "proxlab", "init", directory, checkout=checkouts[commit])
        seconds = time_command(Path(directory), "proxlab", "update", "--yes")
    return {"Course of": commit, "`update`": format_seconds(seconds)}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@SIZES_OPTION
@click.option("--update-from", metavar="COMMIT", default="7f84a2f", show_default=True)
def main(parts: tuple[str, ...], student_counts: tuple[int, ...], update_from: str) -> None:
    """Time the named parts, by default all."""
    parts = parts or PARTS
    print_machine()
    if "platforms" in parts:
        print(f"\nEach request takes {1000 * LATENCY_SECONDS:.0f} ms.")
        print_table(measure_platform(platform, count) for platform in PLATFORMS for count in student_counts)
    if "copies" in parts:
        print_table(map(measure_copy_search, student_counts))
    if "self-checks" in parts:
        print_table(map(measure_self_checks, COURSE.assignment_ids))
    if "update" in parts:
        print_table([measure_update(update_from)])


if __name__ == "__main__":
    main()
