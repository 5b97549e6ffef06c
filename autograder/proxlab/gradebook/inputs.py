"""Digests of what a result was computed from, apart from the software.

They are stored in the gradebook, and must stay the same in every version of proxlab and of its libraries. So they
are computed from file contents and configured values, and never from a parsed or default value.
"""

import hashlib
from pathlib import Path

from msgspec import Struct

from proxlab.course.config import EXECUTE_SECTIONS
from proxlab.course.directory import Course
from proxlab.course.release import Release
from proxlab.course.settings import MB, Limits, Settings
from proxlab.filesystem import compute_digest, get_relative_name
from proxlab.submissions.loader import list_student_files


class InputDigests(Struct):
    """The digests of a result's inputs. None is an unknown digest, which matches no current input."""

    submission: str | None
    course: str | None


def hash_submission(directory: Path, settings: Settings) -> str:
    """Return a digest of the names and contents of the student's files in `directory`."""
    try:
        paths = list_student_files(directory, settings)
    except OSError:
        paths = []
    return compute_digest(
        [(get_relative_name(path, directory), _hash_file(path, settings.file_mb * MB)) for path in paths]
    )


def hash_course(course: Course, release: Release) -> str:
    """Return a digest of `release` and of its checks, hidden tests, reference answers, seed and limits in `course`."""
    assignment_id = release.assignment_id
    data_files = course.read_data_files(release)
    released_cells = [(cell.id, cell.source, cell.points) for cell in release.cells]
    test_cells = [
        cell.saved_source for cell in course.read_cells("source", assignment_id) if cell.id in release.exercises
    ]
    reference_cells = [cell for cell in course.read_cells("solution", assignment_id) if cell.role == "answer"]
    reference_code = [cell.saved_source for cell in reference_cells if cell.kind == "code" and cell.points is None]
    configured_values = {name: str(value) for name, value in course.config.Proxlab.items()}
    settings = {
        name: configured_values[name]
        for name in ("seed", "readable_paths", *Limits.__struct_fields__)
        if name in configured_values
    }
    if timeouts := [str(course.config[name].timeout) for name in EXECUTE_SECTIONS if "timeout" in course.config[name]]:
        settings["timeout"] = timeouts[0]
    if course.config.IgnorePattern.get("enabled"):
        settings["ignore_pattern"] = str(course.config.IgnorePattern.get("pattern"))
    if student_file_names := course.get_student_file_names(assignment_id):
        settings["exclude_overwriting"] = str(student_file_names)
    return compute_digest(
        released_cells, data_files, course.read_check_files(assignment_id), test_cells, reference_code, settings
    )


def _hash_file(path: Path, max_bytes: int) -> str | int | None:
    """Return the digest of the file at `path`, its size if that exceeds `max_bytes`, or None if it is unreadable."""
    try:
        if (size := path.stat().st_size) > max_bytes:
            return size
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None
