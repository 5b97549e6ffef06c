"""Times `proxlab grade` on a simulated class."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks.classes import ClassKind, write_submissions
from benchmarks.courses import copy_built_course
from benchmarks.processes import ROOT, time_command
from proxlab.course.directory import Course


@dataclass(frozen=True)
class Workload:
    """A class of one assignment, and the checkout whose course and code grade it."""

    assignment_id: str
    student_count: int
    kind: ClassKind = "realistic"
    seed: int = 0
    saves_outputs: bool = True
    checkout: Path = ROOT

    @contextmanager
    def open_course(self) -> Iterator[Course]:
        """Yield a temporary course with the ungraded submissions."""
        with TemporaryDirectory() as directory:
            course = copy_built_course(Path(directory), self.assignment_id, self.checkout)
            write_submissions(
                course, self.assignment_id, course.root, self.student_count, self.kind, self.seed, self.saves_outputs
            )
            yield course

    def time_grading(self, course: Course, *options: str) -> float:
        """Return the seconds of `proxlab grade` with `options` in `course`. Raise unless all students get feedback."""
        seconds = time_command(course.root, "proxlab", "grade", self.assignment_id, *options, checkout=self.checkout)
        feedback_count = len(list(course.get_step_directory("feedback").glob(f"*/{self.assignment_id}")))
        if feedback_count != self.student_count:
            raise click.ClickException(f"Only {feedback_count} of {self.student_count} students have feedback.")
        return seconds

    def time_first_grading(self) -> float:
        """Return the seconds of `proxlab grade` in a new course."""
        with self.open_course() as course:
            return self.time_grading(course)
