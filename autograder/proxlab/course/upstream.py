"""The merge bases in upstream/: the shipped files from which each assignment of a course was last copied or updated.

A snapshot holds one assignment's source files and checks, and the shared check files. Its keys are relative paths in
the default layout, whatever the course's `source_directory` is.
"""

import io
import zipfile
import zlib
from pathlib import Path

from proxlab.course.directory import CHECKS_DIRECTORY
from proxlab.exceptions import UserError
from proxlab.filesystem import read_tree

UPSTREAM_DIRECTORY = "upstream"
SOURCE_PREFIX = "source/"
CHECKS_PREFIX = f"{CHECKS_DIRECTORY.as_posix()}/"

Snapshot = dict[str, bytes]


def read_prefixed_tree(directory: Path, prefix: str) -> dict[str, bytes]:
    """Return the files below `directory`, if it exists, by `prefix` and their relative path."""
    return {prefix + name: content for name, content in read_tree(directory).items()} if directory.is_dir() else {}


def read_snapshots(root: Path) -> dict[str, Snapshot]:
    """Return the snapshot of each assignment of the shipped course in `root`, by assignment id."""
    source_files = read_prefixed_tree(root / SOURCE_PREFIX, SOURCE_PREFIX)
    return split_snapshots(source_files | read_prefixed_tree(root / CHECKS_PREFIX, CHECKS_PREFIX))


def split_snapshots(files: dict[str, bytes]) -> dict[str, Snapshot]:
    """Return the snapshot of each assignment in `files`, which are those of a whole course, by assignment id."""
    assignment_ids = {name.split("/")[1] for name in files if name.startswith(SOURCE_PREFIX) and name.count("/") > 1}
    shared_files = {
        name: content
        for name, content in files.items()
        if name.startswith(CHECKS_PREFIX) and all(is_shared(name, assignment_id) for assignment_id in assignment_ids)
    }
    return {
        assignment_id: shared_files | {name: files[name] for name in files if not is_shared(name, assignment_id)}
        for assignment_id in sorted(assignment_ids)
    }


def is_shared(name: str, assignment_id: str) -> bool:
    """Return whether the snapshot key `name` is outside the two directories of `assignment_id`."""
    return not name.startswith((f"{SOURCE_PREFIX}{assignment_id}/", f"{CHECKS_PREFIX}{assignment_id}/"))


def select_shared_files(snapshot: Snapshot, assignment_id: str) -> Snapshot:
    return {name: content for name, content in snapshot.items() if is_shared(name, assignment_id)}


def get_base_path(root: Path, assignment_id: str) -> Path:
    return root / UPSTREAM_DIRECTORY / f"{assignment_id}.zip"


def encode_base(snapshot: Snapshot) -> bytes:
    """Return `snapshot` as a zip archive without timestamps. Unlike loose files, pytest and editors ignore it."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in sorted(snapshot.items()):
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def read_base(root: Path, assignment_id: str) -> Snapshot | None:
    """Return the recorded base of `assignment_id` in the course directory `root`, or None if there is none."""
    if not (path := get_base_path(root, assignment_id)).exists():
        return None
    try:
        with zipfile.ZipFile(path) as archive:
            return {name: archive.read(name) for name in archive.namelist() if not name.endswith("/")}
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UserError(f"{path} is damaged: {error}. Restore it, or delete it to have the base inferred.") from None
