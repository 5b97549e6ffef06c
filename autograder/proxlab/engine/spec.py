"""The inputs for grading one assignment, as one value that can be sent to another machine."""

import sys
from functools import cache
from importlib.metadata import version
from itertools import groupby
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

import proxlab
from proxlab.cell_parser import find_imported_modules
from proxlab.course.answers import read_reference_answers
from proxlab.course.config import CONFIG_FILE
from proxlab.course.directory import Course
from proxlab.course.graded_cells import read_test_cells
from proxlab.course.release import CourseCell, Release
from proxlab.course.scaffold import find_shipped_course
from proxlab.exceptions import UserError
from proxlab.filesystem import compute_digest, read_tree
from proxlab.sandbox.messages import Isolation, SandboxConfig
from proxlab.sandbox.support import require_privacy

LIBRARIES = ("numpy", "scipy", "scikit-learn", "cvxpy", "clarabel", "matplotlib", "pandas", "seaborn", "ipython")


class GradingSpec(Struct):
    """Everything that a worker needs to grade one assignment."""

    assignment_id: str
    exercises: dict[str, float]  # points by id
    functions: dict[str, list[str]]  # parameter names by function
    cell_ids: list[str]  # the ids of all the release's cells
    lesson_end_index: int  # the index of the lesson's last code cell among them
    given_cells: dict[str, str]  # the course's code below the lesson, self-checks included, by id
    reference_answers: dict[str, str]  # the reference answers that checks may call, by the id of their cell
    test_cells: dict[str, str]  # the exercises without a check file: their whole cells, hidden tests included
    locked_cells: dict[str, str]  # the code cells that a student cannot change for those tests, by id
    stub_cells: dict[str, str]  # the answer cells as released, which those tests run in place of a blank answer
    check_files: dict[str, bytes]
    seed: int
    setup: SandboxConfig
    software_digest: str
    student_file_names: list[str] = []  # the names in `setup.files` that the student's copy replaces
    ignored_stderr: str = ""  # a regular expression: matching text on stderr does not fail a test cell

    @classmethod
    def from_course(
        cls, course: Course, release: Release, isolation: Isolation, answers_step: str = "solution"
    ) -> GradingSpec:
        """Build the spec of `release` in `course`, for a sandbox with `isolation`.

        `answers_step` names the directory of the reference answers. By default they are those that the last build
        verified, and not those of a draft in source/.
        """
        answers = read_reference_answers(course, release.assignment_id, answers_step)
        check_files, tests = course.read_check_files(release.assignment_id), read_test_cells(course, release)
        if check_files and course.settings.seed is None:
            raise UserError(f"Checks need c.Proxlab.seed in {CONFIG_FILE}. Run `proxlab init .` to add one.")
        language = release.metadata.get("kernelspec", {}).get("language", "python")
        if language.lower() != "python":
            raise UserError(f"'{release.assignment_id}' is written in {language}, and proxlab runs only Python.")
        files = course.read_data_files(release)
        limits = course.get_test_cell_limits() if tests or not check_files else course.settings.limits
        steps = [
            course.get_step_directory(step) for step in ("source", "solution", "submitted", "autograded", "feedback")
        ]
        private_directories = {
            directory.resolve()
            for directory in [course.root, course.checks_directory, find_shipped_course(), *steps]
            if directory
        }
        if isolation == "other-user":
            require_privacy([*sorted(map(str, private_directories)), str(course.database_path or course.db_url)])
        setup = SandboxConfig(
            release.lesson or _create_import_cells(release),
            files,
            limits,
            isolation,
            sorted(map(str, private_directories)),
        )
        setup.environment = {"NBGRADER_EXECUTION": "autograde"} if tests else {}
        setup.allows_lesson_errors = not check_files
        setup.readable_paths = course.resolve_readable_paths()
        ignore_pattern = course.config.IgnorePattern
        lesson_indexes = [
            index for index, cell in enumerate(release.cells) if cell.role == "lesson" and cell.kind == "code"
        ]
        return cls(
            assignment_id=release.assignment_id,
            exercises=release.exercises,
            functions=release.functions,
            cell_ids=[cell.id for cell in release.cells],
            lesson_end_index=max(lesson_indexes, default=0),
            given_cells={cell.id: cell.source for cell in release.cells if cell.role in ("given", "self-check")},
            reference_answers={cell.id: answers.get(cell.id, "") for cell in release.answers if _is_checked(cell)},
            test_cells=tests,
            locked_cells={
                cell.id: cell.source for cell in release.cells if tests and cell.is_locked and cell.kind == "code"
            },
            stub_cells={cell.id: cell.source for cell in release.answers if tests and cell.kind == "code"},
            check_files=check_files,
            seed=course.settings.seed or 0,
            setup=setup,
            software_digest=hash_software(),
            ignored_stderr=ignore_pattern.get("pattern", "") if ignore_pattern.get("enabled") else "",
            student_file_names=course.get_student_file_names(release.assignment_id),
        )

    def split_by_notebook(self) -> list[GradingSpec]:
        """Return one spec per notebook, restricted to that notebook's cells and exercises."""
        notebook_specs = []
        for _, group in groupby(self.cell_ids, lambda cell_id: cell_id.rpartition(":")[0]):
            cell_ids = list(group)
            given, tests = (
                {cell_id: cells[cell_id] for cell_id in cell_ids if cell_id in cells}
                for cells in (self.given_cells, self.test_cells)
            )
            exercises = {name: self.exercises[name] for name in cell_ids if name in self.exercises}
            notebook_specs.append(
                replace(self, cell_ids=cell_ids, given_cells=given, test_cells=tests, exercises=exercises)
            )
        return notebook_specs

    @property
    def course_code(self) -> list[str]:
        """The lesson, the given cells and the reference answers, in the notebook's order."""
        cells = self.given_cells | self.reference_answers
        return self.setup.lesson + [
            cells[cell_id] for cell_id in self.cell_ids if cell_id in cells and cell_id not in self.exercises
        ]

    @property
    def digest(self) -> str:
        """Digest of everything that can change a grade. The isolation mode and private directories cannot."""
        return compute_digest(replace(self, setup=replace(self.setup, isolation="confined", private_directories=[])))


def _create_import_cells(release: Release) -> list[str]:
    """Return cells that preload what the given cells of `release` import, without binding names.

    The fork server runs them if there is no lesson.
    """
    modules = sorted(find_imported_modules(cell.source for cell in release.cells if cell.role == "given"))
    return [f"try:\n    __import__({module!r})\nexcept Exception:\n    pass" for module in modules]


def _is_checked(cell: CourseCell) -> bool:
    return cell.kind == "code" and not cell.is_manually_graded


@cache
def hash_software() -> str:
    """Return a digest of proxlab's code and of the versions of Python and LIBRARIES."""
    code = read_tree(Path(proxlab.__file__).parent)
    return compute_digest(code, sys.version_info[:2], [version(library) for library in LIBRARIES])
