"""`proxlab add`: adds a shipped assignment, or an example, to the course."""

import re
from pathlib import Path

from proxlab.course.directory import Course
from proxlab.course.scaffold import EXAMPLE_DIRECTORY, require_shipped_course
from proxlab.course.upstream import CHECKS_PREFIX, SOURCE_PREFIX, Snapshot, encode_base, get_base_path
from proxlab.exceptions import UserError
from proxlab.filesystem import read_tree
from proxlab.transaction import write_transaction
from proxlab.updating.course_files import CourseFiles
from proxlab.updating.shared_files import add_private_copies, get_private_prefix


def add_assignment(course: Course, assignment_id: str) -> list[str]:
    """Copy the shipped assignment `assignment_id`, or else the example, into `course`. Return the messages."""
    if not re.fullmatch(r"\w[\w-]*", assignment_id):
        raise UserError(f"An assignment's name holds only letters, digits, _ and -, and not {assignment_id!r}.")
    source_directory = course.get_directory("source", assignment_id)
    checks_directory = course.checks_directory / assignment_id
    for directory in (source_directory, checks_directory):
        if directory.exists() and any(directory.iterdir()):
            raise UserError(f"{directory} already exists, and nothing is overwritten. Choose another name.")
    with course.acquire_lock():
        course_files = CourseFiles(course, require_shipped_course())
        messages = [f"Added {source_directory} and {checks_directory}. Next, run `proxlab build {assignment_id}`."]
        writes: dict[Path, bytes | None] = {}
        if files := course_files.shipped.get(assignment_id):
            writes[get_base_path(course.root, assignment_id)] = encode_base(files)
            if course_files.has_outdated_shared_files():
                files = add_private_copies(files, assignment_id)
                messages.append(
                    f"It uses its own shared files in {get_private_prefix(assignment_id)}, "
                    "since those of the course are older. `proxlab update` updates them."
                )
        else:
            files = _create_example(assignment_id)
        for name, content in files.items():
            if not (path := course_files.get_path(name)).exists():
                writes[path] = content
            elif path.name != "__init__.py" and path.read_bytes() != content:
                messages.append(f"Kept your own {path}, which differs from the shipped one.")
        write_transaction(course.root, writes)
    return messages


def _create_example(assignment_id: str) -> Snapshot:
    """Return the files of the example as the assignment `assignment_id`."""
    example_files = read_tree(EXAMPLE_DIRECTORY)
    checks_prefix = f"{CHECKS_PREFIX}{assignment_id}/"
    files = {f"{SOURCE_PREFIX}{assignment_id}/{assignment_id}.ipynb": example_files.pop("example.ipynb")}
    files |= {checks_prefix + name.removesuffix(".txt"): content for name, content in example_files.items()}
    return files | {f"{CHECKS_PREFIX}__init__.py": b"", f"{checks_prefix}__init__.py": b""}
