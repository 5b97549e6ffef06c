"""Times `pull` and `push` against the tests' stand-ins for Moodle and Canvas, on the tests' small assignment `toy`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
from msgspec.structs import replace

from benchmarks.processes import time_command
from benchmarks.tables import Row, format_seconds
from proxlab.course.directory import Course
from proxlab.course.settings import TOKEN_VARIABLE
from proxlab.gradebook.repository import open_assignment
from tests import toy
from tests.grader.lms import canvas_server, moodle_server
from tests.tools import create_toy_submission

LATENCY_SECONDS = 0.05
# The stand-in of each platform, and the format of a student's name there.
PLATFORMS: dict[str, tuple[type, str]] = {
    "Moodle": (moodle_server.MoodleServer, "Student N{user_id}"),
    "Canvas": (canvas_server.CanvasServer, "N{user_id}, Student"),
}


@contextmanager
def open_stand_in(platform: str, notebooks: list[str]) -> Iterator[Any]:
    """Yield a running stand-in for `platform`, on which each of `notebooks` is one student's submission."""
    server_class, name_format = PLATFORMS[platform]
    with server_class() as server:
        server.latency_seconds = LATENCY_SECONDS
        for user_id, notebook in enumerate(notebooks, 1):
            server.enroll_student(user_id, name_format.format(user_id=user_id))
            server.submit_files(user_id, {"toy.ipynb": notebook})
        yield server


def measure_platform(platform: str, student_count: int) -> Row:
    """Return the times and the numbers of requests of two pulls and two pushes for `student_count` students."""
    row = {"Platform": platform, "Students": f"{student_count:,}"}
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        toy.write_course(directory)
        time_command(directory, "proxlab", "build")
        notebook = create_toy_submission(directory, remark="STUDENT_NUMBER")
        notebooks = [notebook.replace("STUDENT_NUMBER", str(index)) for index in range(student_count)]
        with open_stand_in(platform, notebooks) as stand_in:

            def measure_command(*arguments: str) -> str:
                stand_in.requests.clear()
                seconds = time_command(directory, "proxlab", *arguments, variables={TOKEN_VARIABLE: stand_in.token})
                return f"{format_seconds(seconds)}, {len(stand_in.requests):,} requests"

            measure_command("connect", "toy", stand_in.url)
            row["`pull`"] = measure_command("pull", "toy")
            row["`pull` again"] = measure_command("pull", "toy")
            copy_first_result(Course(directory))
            row["`push`"] = measure_command("push", "toy", "--yes")
            row["`push` again"] = measure_command("push", "toy", "--yes")
            if not all(stand_in.get_scores().values()):
                raise click.ClickException(f"`proxlab push` left students on {platform} without a grade.")
    return row


def copy_first_result(course: Course) -> None:
    """Grade the first student in `course`, and record that result for the others, who differ only in a comment."""
    first_id, *other_ids = course.list_students("toy")
    time_command(course.root, "proxlab", "grade", "toy", "--student", first_id)
    with open_assignment(course, "toy") as repository:
        result = repository.load_recorded_result(first_id)
        for student_id in other_ids:
            loaded = repository.load_submission(student_id)
            repository.record_result(student_id, loaded, replace(result, work_digest=loaded.submission.work_digest))
