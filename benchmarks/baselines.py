"""Times stock nbgrader and otter-grader on the first submissions of a class, and extrapolates to the whole class.

Both grade one notebook at a time, and neither writes feedback.
"""

import json
import shutil
import sys
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from traitlets.config import Config

from benchmarks.processes import time_command
from proxlab.course.directory import CHECKS_DIRECTORY, Course
from proxlab.plain_values import SANDBOX_VARIABLE
from proxlab.self_checks.cells import insert_self_checks

OTTER_TEST = """\
from otter.test_files import test_case

OK_FORMAT = False
name = "trivial"


@test_case(points=1)
def test_answer_is_defined(env):
    assert {function!r} in env
"""
OTTER_SCRIPT = """\
import sys
from otter.api import grade_submission

for path in sys.argv[1:]:
    results = grade_submission(path, "autograder.zip", quiet=True)
    if results.total != 1:
        sys.exit(f"{path} did not pass the trivial test: {results.summary()}")
"""


@dataclass
class BaselineTimes:
    """The seconds of a grader for one submission from a cold start, for its start alone, and for each submission."""

    cold_seconds: float
    startup_seconds: float
    marginal_seconds: float

    def extrapolate_seconds(self, student_count: int) -> float:
        return self.startup_seconds + student_count * self.marginal_seconds


def time_stock_nbgrader(course: Course, assignment_id: str, directory: Path, sample_size: int) -> BaselineTimes:
    """Time `nbgrader autograde` without configuration in `directory`, on `sample_size` submissions of `course`."""
    shutil.copytree(course.get_directory("source", assignment_id), directory / "source" / assignment_id)
    # The submissions have the cells of the generated self-checks, which stock nbgrader must know. Those fail at once
    # under its autograde, so it runs the notebook and no test at all. That favours stock nbgrader.
    shutil.copytree(course.checks_directory, directory / CHECKS_DIRECTORY)
    insert_self_checks(Course(directory, Config()), assignment_id)
    time_command(directory, "nbgrader", "generate_assignment", assignment_id)

    def time_students(student_ids: list[str]) -> float:
        for student_id in student_ids:
            shutil.copytree(course.root / "submitted" / student_id, directory / "submitted" / student_id)
        return time_command(directory, "nbgrader", "autograde", assignment_id)  # skips those that it has graded

    return _time_sample(time_students, course.list_students(assignment_id)[:sample_size])


def time_otter(course: Course, assignment_id: str, directory: Path, sample_size: int) -> BaselineTimes:
    """Time otter-grader's API without Docker in `directory`, on `sample_size` submissions of `course`.

    Its only test is that the last answer is defined. It runs only the first notebook of an assignment.
    """
    notebook = course.load_release(assignment_id).notebooks[0]
    directory.mkdir()
    with zipfile.ZipFile(directory / "autograder.zip", "w") as archive:
        archive.writestr("otter_config.json", json.dumps({}))
        archive.writestr("tests/trivial.py", OTTER_TEST.format(function=list(notebook.functions)[-1]))

    def time_students(student_ids: list[str]) -> float:
        paths = [course.get_directory("submitted", assignment_id, name) / notebook.path.name for name in student_ids]
        command = [sys.executable, "-c", OTTER_SCRIPT, *map(str, paths)]
        return time_command(directory, *command, variables={SANDBOX_VARIABLE: "1"})  # skips the self-checks

    return _time_sample(time_students, course.list_students(assignment_id)[:sample_size])


def _time_sample(time_students: Callable[[list[str]], float], student_ids: list[str]) -> BaselineTimes:
    """Call `time_students` on the first of `student_ids`, on the others, and on none, which is the start alone."""
    cold_seconds, others_seconds = time_students(student_ids[:1]), time_students(student_ids[1:])
    startup_seconds = time_students([])
    marginal_seconds = (cold_seconds + others_seconds - 2 * startup_seconds) / len(student_ids)
    return BaselineTimes(cold_seconds, startup_seconds, marginal_seconds)
