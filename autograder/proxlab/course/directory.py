"""The layout of a course directory. This module avoids importing nbgrader, which takes over a second."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec
from traitlets.config import Config

from proxlab.course.config import (
    CONFIG_FILE,
    DEFAULT_CELL_TIMEOUT,
    add_default_delimiters,
    get_cell_timeout,
    get_setting,
    load_config,
)
from proxlab.course.history import read_manifests
from proxlab.course.release import CourseCell, Release, get_id_prefix, read_cells
from proxlab.course.settings import Limits, Settings
from proxlab.exceptions import UserError
from proxlab.filesystem import is_ignored_name, read_tree

CHECKS_DIRECTORY = Path("autograder", "checks")
COURSE_PARTS = (Path("source"), CHECKS_DIRECTORY, Path(CONFIG_FILE))
SQLITE_PREFIX = "sqlite:///"
EMPTY_NOTEBOOK = re.compile(rb'\s*{\s*"cells":\s*\[\s*]')
DEFAULT_IGNORED_NAMES = [".ipynb_checkpoints", "*.pyc", "__pycache__", "feedback"]  # nbgrader's
TIMEOUTS_PER_NOTEBOOK = 10  # the default notebook_seconds, as a multiple of nbgrader's cell timeout


class Course:
    """A course directory at `root`, with its configuration and the paths of its files."""

    def __init__(self, root: Path, config: Config | None = None) -> None:
        self.root = root.resolve()
        self.config = load_config(self.root) if config is None else config
        raw_settings = {  # strings, as on nbgrader's command line
            name: list(map(str, value)) if isinstance(value, list | tuple) else str(value)
            for name, value in self.config.Proxlab.items()
        }
        try:
            self.settings = msgspec.convert(raw_settings, Settings, strict=False)
        except msgspec.ValidationError as error:
            raise UserError(f"c.Proxlab in {CONFIG_FILE} is not valid: {error}.") from None
        self.layout = layout = self.config.CourseDirectory
        if "directory_structure" in layout:
            raise UserError(
                f"proxlab needs nbgrader's default directory layout. Remove directory_structure from {CONFIG_FILE}."
            )
        self.course_id: str = layout.get("course_id", "default_course")
        self.db_url: str = layout.get("db_url", f"{SQLITE_PREFIX}{self.root / 'gradebook.db'}")
        self.database_path: Path | None = None  # of an SQLite gradebook
        if self.db_url.startswith(SQLITE_PREFIX):
            location = self.db_url.removeprefix(SQLITE_PREFIX)
            base_directory = self.root if config is None else Path.cwd()  # as in nbgrader, which supplied `config`
            self.db_url = f"{SQLITE_PREFIX}{base_directory / location}"
            self.database_path = base_directory / location.partition("?")[0]
        self.checks_directory = self.root / CHECKS_DIRECTORY
        included = self.config.IncludeHeaderFooter
        self.included_notebooks = {
            name: self.root / included[name] for name in ("header", "footer") if included.get(name)
        }

    @classmethod
    def find_enclosing(cls, start: Path) -> Course:
        """Return the course whose directory is `start` or its nearest ancestor with a configuration file."""
        for directory in (start, *start.parents):
            if (directory / CONFIG_FILE).is_file():
                return cls(directory)
        raise UserError(
            f"{start} is not in a course directory: there is no {CONFIG_FILE}. Make one with `proxlab init DIR`."
        )

    def get_step_directory(self, step: str) -> Path:
        """Return the directory of nbgrader's `step`: source, release, solution, submitted, autograded or feedback."""
        return self.get_directory(step, ".")

    def get_directory(self, step: str, assignment_id: str, student_id: str = ".") -> Path:
        return self.root.joinpath(self.layout.get(f"{step}_directory", step), student_id, assignment_id)

    def get_archive_directory(self, assignment_id: str, student_id: str) -> Path:
        """Return the directory with a numbered subdirectory for each superseded submission of `student_id`."""
        return self.get_step_directory("submitted") / student_id / "earlier" / assignment_id

    def get_history_path(self, assignment_id: str) -> Path:
        return self.root / "release-history" / f"{assignment_id}.json"

    def get_report_path(self, assignment_id: str) -> Path:
        return self.root / "reports" / f"{assignment_id}.html"

    @property
    def assignment_ids(self) -> list[str]:
        return _list_subdirectories(self.get_step_directory("source"))

    @property
    def released_ids(self) -> list[str]:
        return [
            assignment_id
            for assignment_id in self.assignment_ids
            if any(self.get_directory("release", assignment_id).glob("*.ipynb"))
        ]

    def list_submitted_assignments(self) -> dict[str, list[str]]:
        """Return the ids of the submitted assignments, by student id."""
        submitted_directory = str(self.get_step_directory("submitted"))
        assignment_ids = self.assignment_ids
        return {
            student_id: [
                assignment_id
                for assignment_id in assignment_ids
                if _has_submission(submitted_directory, student_id, assignment_id)
            ]
            for student_id in _list_subdirectories(self.get_step_directory("submitted"))
        }

    def list_students(self, assignment_id: str, pattern: str = "*") -> list[str]:
        """Return the ids in submitted/ that match `pattern`, except students who submitted only other assignments."""
        submitted_directory = str(self.get_step_directory("submitted"))
        assignment_ids = self.assignment_ids
        matching_ids = [
            student_id
            for student_id in _list_subdirectories(self.get_step_directory("submitted"))
            if student_id == pattern or fnmatchcase(student_id, pattern)
        ]
        return [
            student_id
            for student_id in matching_ids
            if _has_submission(submitted_directory, student_id, assignment_id)
            or not any(_has_submission(submitted_directory, student_id, other_id) for other_id in assignment_ids)
        ]

    def list_notebooks(self, step: str, assignment_id: str) -> list[Path]:
        """Return the notebook paths of `assignment_id` for `step`: source, release or solution."""
        if assignment_id not in self.assignment_ids:
            raise UserError(
                f"There is no assignment '{assignment_id}'. This course has: {', '.join(self.assignment_ids)}."
            )
        source = self.get_directory("source", assignment_id)
        paths = [path for path in source.glob("*.ipynb") if not is_ignored_name(path.name)]
        if not (names := sorted(path.name for path in paths if not _is_empty_notebook(path))):
            raise UserError(f"{source} holds no notebook.")
        return [self.get_directory(step, assignment_id) / name for name in names]

    def get_first_notebook(self, step: str, assignment_id: str) -> Path:
        """Return the path of the first notebook of `assignment_id` for `step`."""
        return self.list_notebooks(step, assignment_id)[0]

    def read_cells(self, step: str, assignment_id: str) -> list[CourseCell]:
        """Return the existing cells of `assignment_id` for `step`. Those of source/ include the header and footer."""
        paths = self.list_notebooks(step, assignment_id)
        included = list(self.included_notebooks.values()) if step == "source" else []
        return [
            replace(cell, source=add_default_delimiters(cell.source, self.config))
            for path in paths
            if path.is_file()
            for notebook_path in [*included, path]
            for cell in read_cells(notebook_path, get_id_prefix(path, paths))[0]
        ]

    def load_release(self, assignment_id: str) -> Release:
        """Load the release of `assignment_id` with its history. Raise UserError if it has not been built."""
        paths = self.list_notebooks("release", assignment_id)
        if missing_path := next((path for path in paths if not path.is_file()), None):
            raise UserError(
                f"'{assignment_id}' has no release of {missing_path.name} yet. "
                f"Run `proxlab build {assignment_id}` first."
            )
        other_paths = [
            other_path
            for other_path in sorted(self.get_step_directory("release").glob("*/*.ipynb"))
            if other_path.parent != paths[0].parent
        ]
        manifests = read_manifests(self.get_history_path(assignment_id))
        has_checks = (self.checks_directory / assignment_id).is_dir()
        return Release(assignment_id, paths, manifests, other_paths, has_checks=has_checks)

    def read_data_files(self, release: Release) -> dict[str, bytes]:
        """Return the data files of `release`. Without checks, those in source/ take precedence, as in nbgrader."""
        files = release.read_data_files()
        return files if release.has_checks else files | self.read_source_files(release.assignment_id)

    def read_source_files(self, assignment_id: str) -> dict[str, bytes]:
        """Return the files in the source of `assignment_id`, except notebooks and c.CourseDirectory.ignore."""
        patterns = [*get_setting(self.config, "CourseDirectory", "ignore", DEFAULT_IGNORED_NAMES), "*.ipynb"]
        return {
            name: data
            for name, data in read_tree(self.get_directory("source", assignment_id)).items()
            if not any(fnmatchcase(part, pattern) for part in name.split("/") for pattern in patterns)
        }

    def get_student_file_names(self, assignment_id: str) -> list[str]:
        """Return the data files that a student's copy replaces: nbgrader's `exclude_overwriting`."""
        names = get_setting(self.config, "Autograde", "exclude_overwriting", dict[str, list[str]]())
        return sorted(Path(name).as_posix() for name in names.get(assignment_id, []))

    def get_test_cell_limits(self) -> Limits:
        """Return the limits with nbgrader's cell timeout as the default of the time limits."""
        timeout = get_cell_timeout(self.config) or DEFAULT_CELL_TIMEOUT
        defaults = {"step_seconds": timeout, "notebook_seconds": TIMEOUTS_PER_NOTEBOOK * timeout}
        default_limits = {name: float(seconds) for name, seconds in defaults.items() if name not in self.config.Proxlab}
        return msgspec.structs.replace(self.settings.limits, **default_limits)

    def resolve_readable_paths(self) -> list[str]:
        """Return c.Proxlab.readable_paths without links. Refuse a path that is missing or holds private data."""
        steps = ("source", "solution", "submitted", "autograded", "feedback")
        private_paths = [*map(self.get_step_directory, steps), self.checks_directory]
        if self.database_path:
            private_paths.append(self.database_path)
        private_paths += [self.root / name for name in (CONFIG_FILE, "reports", "upstream", ".proxlab", ".git")]
        paths = [(self.root / name).resolve() for name in self.settings.readable_paths]
        for path in paths:
            if not path.exists():
                raise UserError(f"c.Proxlab.readable_paths names {path}, which does not exist.")
            for private_path in map(Path.resolve, private_paths):
                if path.is_relative_to(private_path) or private_path.is_relative_to(path):
                    raise UserError(
                        f"c.Proxlab.readable_paths names {path}, which overlaps the private path {private_path}."
                    )
        return list(map(str, paths))

    def require_safe_output(self, output_path: Path) -> None:
        """Raise UserError if writing `output_path` would replace a file that the course cannot generate again."""
        protected_paths = [*map(self.get_step_directory, ("source", "submitted")), self.checks_directory]
        protected_paths.append(self.root / CONFIG_FILE)
        if self.database_path:
            protected_paths.append(self.database_path)
        resolved_path = output_path.resolve()
        if output_path.exists() and any(resolved_path.is_relative_to(path.resolve()) for path in protected_paths):
            raise UserError(f"{output_path} is part of the course, and is not replaced. Choose another output file.")

    def read_check_files(self, assignment_id: str) -> dict[str, bytes]:
        """Return the check files of `assignment_id` and the shared helper modules, or nothing if it has no checks."""
        if not (self.checks_directory / assignment_id).is_dir():
            return {}
        other_ids = set(self.assignment_ids) - {assignment_id}
        return {
            name: code for name, code in read_tree(self.checks_directory).items() if name.split("/")[0] not in other_ids
        }

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Lock the course against other proxlab commands. The operating system releases a killed process's lock."""
        from filelock import FileLock, Timeout

        from proxlab.transaction import recover_transaction

        try:
            lock = FileLock(self.root / ".proxlab" / "lock").acquire(timeout=0)
        except Timeout:
            raise UserError("Another proxlab command is already running in this course. Wait for it to end.") from None
        with lock:
            recover_transaction(self.root)
            for directory in (self.root / ".proxlab").glob("tmp*"):  # left by a command that was killed
                shutil.rmtree(directory, ignore_errors=True)
            yield


def _is_empty_notebook(path: Path) -> bool:
    """Return whether `path` starts with an empty list of cells, as an unused Untitled.ipynb does."""
    with path.open("rb") as file:
        return bool(EMPTY_NOTEBOOK.match(file.read(100)))


def _has_submission(submitted_directory: str, student_id: str, assignment_id: str) -> bool:
    return os.path.isdir(f"{submitted_directory}/{student_id}/{assignment_id}")


def _list_subdirectories(directory: Path) -> list[str]:
    names = sorted(path.name for path in directory.glob("*") if path.is_dir() and not is_ignored_name(path.name))
    for name in names:
        if name.encode(errors="replace").decode() != name:
            raise UserError(f"The name of the directory {name!a} in {directory} is not UTF-8. Rename it.")
    return names
