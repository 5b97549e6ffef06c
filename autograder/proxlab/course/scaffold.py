"""Locate and copy the course that ships with proxlab."""

import shutil
from importlib.metadata import distributions
from pathlib import Path

from proxlab.course.config import CONFIG_FILE
from proxlab.course.directory import COURSE_PARTS
from proxlab.course.upstream import UPSTREAM_DIRECTORY, encode_base, get_base_path, read_snapshots
from proxlab.exceptions import UserError
from proxlab.filesystem import write_file

EXAMPLE_DIRECTORY = Path(__file__).with_name("example")


def find_shipped_course() -> Path | None:
    """Return the checkout that proxlab runs from, or else the installed course. On Gradescope, return None."""
    checkout = Path(__file__).resolve().parents[3]
    if (checkout / "autograder" / "proxlab").is_dir():
        return checkout
    installed_paths = (path for package in distributions(name="proxlab") for path in package.files or [])
    return next((Path(path.locate()).resolve().parent for path in installed_paths if path.name == CONFIG_FILE), None)


def copy_course(source: Path, target: Path) -> None:
    """Copy COURSE_PARTS from the course directory `source` to `target`, and record the bases for `proxlab update`."""
    for part in COURSE_PARTS:
        if (source / part).is_dir():
            shutil.copytree(source / part, target / part, ignore=shutil.ignore_patterns(".*", "__pycache__"))
        else:
            shutil.copyfile(source / part, target / part)
    if source.resolve() == find_shipped_course():
        for assignment_id, snapshot in read_snapshots(source).items():
            write_file(get_base_path(target, assignment_id), encode_base(snapshot))
    else:  # an instructor's course, whose files are edits of its own bases
        for path in (source / UPSTREAM_DIRECTORY).glob("*.zip"):
            write_file(get_base_path(target, path.stem), path.read_bytes())


def require_shipped_course() -> Path:
    """Return the directory of the shipped course, or raise UserError if there is none."""
    if not (source := find_shipped_course()):
        raise UserError("This copy of proxlab has no course. Install proxlab from a clone or a wheel.")
    return source
