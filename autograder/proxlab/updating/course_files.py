"""Read a course's assignments as snapshots, and find their bases."""

from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from proxlab.course.directory import Course
from proxlab.course.upstream import (
    CHECKS_PREFIX,
    SOURCE_PREFIX,
    Snapshot,
    is_shared,
    read_base,
    read_prefixed_tree,
    read_snapshots,
    select_shared_files,
)
from proxlab.exceptions import UserError
from proxlab.updating.notebook_merge import index_cells, parse_notebook
from proxlab.updating.releases import infer_base, read_releases
from proxlab.updating.shared_files import get_private_prefix, remove_private_copies


class CourseFiles:
    """The files of `course` that the shipped course in `shipped_directory` may update, as they were first read."""

    def __init__(self, course: Course, shipped_directory: Path) -> None:
        self.course, self.shipped_directory = course, shipped_directory
        self.shipped = read_snapshots(shipped_directory)
        self.assignment_ids = [name for name in self.shipped if name in course.assignment_ids]
        self.files = self.read_files()

    def read_files(self) -> dict[str, bytes]:
        """Return all check files and the source files of `assignment_ids`, by snapshot key."""
        files = read_prefixed_tree(self.course.checks_directory, CHECKS_PREFIX)
        for assignment_id in self.assignment_ids:
            for prefix in (f"{SOURCE_PREFIX}{assignment_id}/", f"{CHECKS_PREFIX}{assignment_id}/"):
                files |= read_prefixed_tree(self.get_path(prefix), prefix)
            names = self.shipped[assignment_id].keys() - files.keys()
            files |= {name: path.read_bytes() for name in names if (path := self.get_path(name)).is_file()}  # symlinks
        return files

    def get_path(self, name: str) -> Path:
        """Return the path in the course of the snapshot key `name`."""
        if name.startswith(SOURCE_PREFIX):
            return self.course.get_step_directory("source") / name.removeprefix(SOURCE_PREFIX)
        return self.course.root / name

    def select_own_files(self, assignment_id: str) -> dict[str, bytes]:
        return {name: content for name, content in self.files.items() if not is_shared(name, assignment_id)}

    def has_private_copies(self, assignment_id: str) -> bool:
        return any(name.startswith(get_private_prefix(assignment_id)) for name in self.files)

    def get_snapshot(self, assignment_id: str, known_names: Collection[str]) -> Snapshot:
        """Return the snapshot of `assignment_id`. Of the course's shared files, it has those in `known_names`."""
        own_files = self.select_own_files(assignment_id)
        if self.has_private_copies(assignment_id):
            return remove_private_copies(own_files, assignment_id)
        return {name: self.files[name] for name in known_names if name in self.files} | own_files

    def find_base(self, assignment_id: str) -> tuple[Snapshot, str | None]:
        """Return the base of `assignment_id`, and the name of its release if it had to be inferred."""
        if (base := read_base(self.course.root, assignment_id)) is not None:
            return base, None
        candidates = {
            name: release[assignment_id] for name, release in self._releases.items() if assignment_id in release
        }
        candidates["this release"] = self.shipped[assignment_id]
        local = self.get_snapshot(assignment_id, {name for snapshot in candidates.values() for name in snapshot})
        self.parse_cell_keys(local)
        release_name, base = infer_base(local, candidates, assignment_id)
        return base, release_name

    def parse_cell_keys(self, snapshot: Snapshot) -> dict[str, set[str]]:
        """Return the cell keys of each notebook in `snapshot`. Raise UserError if one is invalid."""
        keys = {}
        for name in (name for name in snapshot if name.endswith(".ipynb")):
            try:
                keys[name] = set(index_cells(parse_notebook(snapshot[name])))
            except ValueError as error:
                raise UserError(f"{self.get_path(name)} is not a valid notebook: {error}. Repair it first.") from None
        return keys

    def has_outdated_shared_files(self) -> bool:
        """Return whether the course's shared check files derive from another version than the shipped one."""
        return any(
            self.shipped[assignment_id].get(name) != content
            for assignment_id in self.assignment_ids
            if not self.has_private_copies(assignment_id)
            for name, content in select_shared_files(self.find_base(assignment_id)[0], assignment_id).items()
        )

    @cached_property
    def _releases(self) -> dict[str, dict[str, Snapshot]]:
        return read_releases(self.shipped_directory)
