"""`proxlab demo`: grades a sample class, whose answers are edits of the reference answers, in a new course."""

import json
import shutil
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from proxlab.commands.build import build_named_assignments
from proxlab.commands.grade import grade_assignment
from proxlab.commands.init import initialize_course
from proxlab.course.answers import apply_edits, read_reference_answers
from proxlab.course.directory import Course
from proxlab.course.release import read_cells
from proxlab.exceptions import UserError
from proxlab.filesystem import write_file, write_tree
from proxlab.reports.batch_result import BatchResult
from proxlab.sandbox import support

SAMPLE_CLASS_FILE = "sample_class.toml"
DEMO_ASSIGNMENTS = ("proximal", "admm")
MARKER_FILE = Path(".proxlab", "demo")


def grade_demo_course(
    directory: Path, print_lines: Callable[..., None], print_result: Callable[[Course, BatchResult], None]
) -> None:
    """Create a course in `directory`, and build and grade `DEMO_ASSIGNMENTS`.

    `print_lines` receives the progress messages, and `print_result` each assignment's result.
    """
    course = create_demo_course(directory)
    print_lines(f"Building and proving {' and '.join(map(repr, DEMO_ASSIGNMENTS))} ...")
    build_named_assignments(course, DEMO_ASSIGNMENTS)
    for assignment_id in DEMO_ASSIGNMENTS:
        print_lines("", f"Grading the sample class on '{assignment_id}' ...")
        submit_sample_class(course, assignment_id)
        print_result(course, grade_assignment(course, assignment_id, support.choose_course_isolation()))


def create_demo_course(directory: Path) -> Course:
    """Create a course in `directory`, which must be absent, empty or an earlier demo."""
    if (directory / MARKER_FILE).exists():
        shutil.rmtree(directory)
    elif directory.is_file() or any(directory.glob("*")):
        raise UserError(f"{directory} exists and is not an earlier demo. Name another directory.")
    write_file(directory / MARKER_FILE, b"")
    initialize_course(directory)
    return Course(directory)


def load_sample_class(course: Course, assignment_id: str) -> dict[str, dict[str, Any]]:
    """Return the profile of each sample student of `assignment_id`, by student id."""
    path = course.checks_directory / assignment_id / SAMPLE_CLASS_FILE
    return tomllib.loads(path.read_text("utf-8")) if path.exists() else {"s01": {}}


def submit_sample_class(course: Course, assignment_id: str) -> None:
    """Write a submission of `assignment_id` for each sample student."""
    for student_id, profile in load_sample_class(course, assignment_id).items():
        directory = course.get_directory("submitted", assignment_id, student_id)
        name = profile.get("file", course.get_first_notebook("release", assignment_id).name)
        write_file(directory / name, _build_notebook(course, assignment_id, profile)[: profile.get("cut_at")])
        write_tree(directory, {name: content.encode() for name, content in profile.get("beside", {}).items()})


def _build_notebook(course: Course, assignment_id: str, profile: dict[str, Any]) -> bytes:
    """Return the notebook that the sample student with `profile` submits for `assignment_id`."""
    reference_answers = read_reference_answers(course, assignment_id)
    answers = {name: text for name, text in reference_answers.items() if name not in profile.get("blank", [])}
    release = course.load_release(assignment_id)
    solution_cells = {cell.id: cell.raw for cell in read_cells(course.get_first_notebook("solution", assignment_id))[0]}
    cells = []
    for cell in release.cells:
        source = apply_edits(answers.get(cell.id, cell.source), profile.get("edits", {}).get(cell.id, []))
        cells.append((solution_cells[cell.id] if profile.get("saves_outputs") else cell.raw) | {"source": source})
        for index, extra_cell in enumerate(profile.get("below", {}).get(cell.id, [])):
            new_cell = {
                "cell_type": "markdown",
                "source": extra_cell.get("text"),
                "metadata": {},
                "id": f"{cell.id}-{index}",
            }
            if "code" in extra_cell:
                new_cell |= {"cell_type": "code", "source": extra_cell["code"], "outputs": [], "execution_count": None}
            cells.append(new_cell)
    return json.dumps(json.loads(release.path.read_bytes()) | {"cells": cells}, indent=1).encode()
