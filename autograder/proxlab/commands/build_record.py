"""A digest of each assignment's last build, by which `proxlab build` skips one in which nothing has changed."""

from pathlib import Path

from proxlab.course.directory import Course
from proxlab.engine.spec import hash_software
from proxlab.filesystem import compute_digest, read_tree, write_file


def is_up_to_date(course: Course, assignment_id: str) -> bool:
    """Return whether the inputs and the outputs of the last build of `assignment_id` are as it left them."""
    path = _get_record_path(course, assignment_id)
    return path.is_file() and path.read_text() == _hash_build(course, assignment_id, hash_inputs(course, assignment_id))


def record_build(course: Course, assignment_id: str, input_digest: str) -> None:
    """Record that `assignment_id` was built from `input_digest`, which was computed before the files were read."""
    write_file(_get_record_path(course, assignment_id), _hash_build(course, assignment_id, input_digest).encode())


def hash_inputs(course: Course, assignment_id: str) -> str:
    """Return a digest of the source, the checks, the configuration with its modules, and the software."""
    paths = [*sorted(course.root.glob("*.py")), *course.included_notebooks.values()]
    return compute_digest(
        read_tree(course.get_directory("source", assignment_id)),
        course.read_check_files(assignment_id),
        [path.read_bytes() for path in paths if path.is_file()],
        course.settings,
        hash_software(),
    )


def _hash_build(course: Course, assignment_id: str, input_digest: str) -> str:
    directories = [course.get_directory(step, assignment_id) for step in ("release", "solution")]
    outputs = [read_tree(directory) if directory.is_dir() else None for directory in directories]
    return compute_digest(input_digest, outputs, course.get_history_path(assignment_id).is_file())


def _get_record_path(course: Course, assignment_id: str) -> Path:
    return course.root / ".proxlab" / "builds" / assignment_id
