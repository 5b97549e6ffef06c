"""A temporary copy of a course, in which nbgrader generates release/ and solutions/."""

import logging
import re
from copy import deepcopy
from pathlib import Path
from shutil import copytree

import nbformat
from nbgrader.converters import BaseConverter
from nbgrader.coursedir import CourseDirectory
from nbgrader.utils import capture_log

from proxlab.course.directory import Course
from proxlab.exceptions import UserError
from proxlab.filesystem import is_ignored_name
from proxlab.gradebook.migrations import stamp_new_gradebook


def apply_corrections(directory: Path, corrections: dict[str, dict[int, str]]) -> None:
    """Write `corrections`, the sources by notebook name and cell index, into the notebooks in `directory`."""
    for name, sources in corrections.items():
        if sources:
            notebook = nbformat.read(directory / name, 4)
            for index, source in sources.items():
                notebook.cells[index].source = source
            nbformat.write(notebook, directory / name)


def create_draft_course(course: Course, directory: Path) -> Course:
    """Copy `course` to `directory` with a separate gradebook, so that nbgrader can safely delete files and rows."""
    config = deepcopy(course.config)
    for name in ("db_url", "source_directory", "release_directory", "solution_directory"):
        config.CourseDirectory.pop(name, None)
    config.GenerateAssignment.pop("exporter_class", None)  # the configured exporter would recurse into this command
    for name in ("create_assignment", "no_database"):  # the draft's gradebook starts empty
        config.GenerateAssignment.pop(name, None)
    config.IncludeHeaderFooter.update({name: str(path) for name, path in course.included_notebooks.items()})
    config.Execute.kernel_name = "python3"  # the interpreter that grading uses
    config.CourseDirectory.update(root=str(directory), course_id=course.course_id)
    config.Execute.extra_arguments = ["--IPKernelApp.log_level=ERROR"]
    draft = Course(directory, config)
    copytree(
        course.get_step_directory("source"),
        draft.get_step_directory("source"),
        ignore=lambda _, names: list(filter(is_ignored_name, names)),
    )
    if course.checks_directory.exists():
        copytree(course.checks_directory, draft.checks_directory)
    stamp_new_gradebook(draft.db_url)
    return draft


def run_converter(converter: type[BaseConverter], course: Course, assignment_id: str) -> None:
    """Run nbgrader's `converter` on `assignment_id`, and raise `UserError` if it fails."""
    course_directory = CourseDirectory(config=course.config, assignment_id=assignment_id)
    result = capture_log(
        converter(coursedir=course_directory, config=course.config, log=logging.Logger("nbgrader", "ERROR"))
    )
    if not result["success"]:
        causes = re.findall(r"^\s*[\w.]+Error: (.*)", result["log"], re.MULTILINE)
        raise UserError(f"nbgrader could not build '{assignment_id}': {causes[-1] if causes else result['log']}")
