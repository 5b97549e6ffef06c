"""The class report's section on copies: whose answers are compared, and their code side by side."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from proxlab.cell_parser import classify_defined_names
from proxlab.course.answers import read_reference_answers
from proxlab.course.directory import Course
from proxlab.course.release import Release
from proxlab.course.scaffold import find_shipped_course
from proxlab.exceptions import UserError
from proxlab.gradebook.grades import StudentGrade
from proxlab.gradebook.repository import AssignmentRepository
from proxlab.models import Cell
from proxlab.reports.copy_search import AnswerSource, CopyMatch, SourceKind, Stub, find_copies
from proxlab.submissions.fingerprints import compute_fingerprints
from proxlab.submissions.loader import load_directory

MAX_COMPARISONS = 60  # matches that are shown side by side. The rest are listed.


@dataclass
class AnswerPair:
    """The text of one answer of a student, and of the source that it equals."""

    student_text: str
    original_text: str


@dataclass
class CopyReport:
    """The `matches`, the answers of the strongest of them, and notes on earlier courses that could not be read."""

    matches: list[CopyMatch]
    comparisons: list[list[AnswerPair]]
    notes: list[str]


def create_copy_report(repository: AssignmentRepository, grades: list[StudentGrade]) -> CopyReport:
    """Compare the answers in `grades` with each other, with the reference answers and with earlier courses."""
    course, release = repository.course, repository.release
    notes: list[str] = []
    cells = {
        AnswerSource(kind, name, compute_fingerprints(source_cells, release)): source_cells
        for kind, name, source_cells in [*_read_references(course, release), *_read_earlier(course, release, notes)]
    }

    @cache
    def get_cells(source: AnswerSource) -> list[Cell]:
        return cells[source] if source in cells else repository.get_grade(source.name).result.cells

    students = [
        AnswerSource(SourceKind.STUDENT, grade.student_id, grade.result.fingerprints, _get_upload_id(grade))
        for grade in grades
        if grade.result.is_completed
    ]
    for student in (student for student in students if not student.fingerprints):  # blank, or stored without them
        student.fingerprints = compute_fingerprints(get_cells(student), release)
    matches = find_copies([*cells, *students], measure_stubs(release))
    return CopyReport(matches, [_pair_answers(match, release, get_cells) for match in matches[:MAX_COMPARISONS]], notes)


def _read_references(course: Course, release: Release) -> Iterator[tuple[SourceKind, str, list[Cell]]]:
    """Yield the reference answers of `course`, and those that proxlab publishes for an assignment of that name."""
    yield (
        SourceKind.REFERENCE,
        "the reference answers",
        _create_cells(read_reference_answers(course, release.assignment_id, "solution"), release),
    )
    if shipped_directory := find_shipped_course():
        with suppress(UserError):  # it is the instructor's own assignment
            answers = read_reference_answers(Course(shipped_directory), release.assignment_id)
            yield SourceKind.REFERENCE, "proxlab's published answers", _create_cells(answers, release)


def _read_earlier(course: Course, release: Release, notes: list[str]) -> Iterator[tuple[SourceKind, str, list[Cell]]]:
    """Yield the submissions for `release` in c.Proxlab.earlier_courses. Add a note for a directory with none."""
    submitted_name = course.get_step_directory("submitted").name
    for name in course.settings.earlier_courses:
        root = (course.root / name).resolve()
        submitted_directory = root / submitted_name if (root / submitted_name).is_dir() else root
        is_this_course = submitted_directory == course.get_step_directory("submitted").resolve()
        directories = [] if is_this_course else sorted(submitted_directory.glob(f"*/{release.assignment_id}/"))
        if not directories:
            notes.append(f"The earlier course {root} has no submissions of {release.assignment_id} to compare with.")
        for directory in directories:
            cells = load_directory(directory, release, course.settings).cells
            own_cells = [Cell(cell.kind, cell.source, cell.cell_id) for cell in cells if cell.origin != "course"]
            yield SourceKind.EARLIER, f"{directory.parent.name} of {root.name}", own_cells


def _create_cells(answers: dict[str, str], release: Release) -> list[Cell]:
    return [Cell(cell.kind, answers.get(cell.id, ""), cell.id) for cell in release.answers]


def measure_stubs(release: Release) -> dict[str, Stub]:
    """Return what `release` gives of each answer, by the answer's name."""
    # `pass` keeps a bare stub from being skipped, so that its signature counts.
    sources = {
        cell.id: cell.source.replace("raise NotImplementedError()", "pass").replace("YOUR ANSWER HERE", "")
        for cell in release.answers
    }
    fingerprints = compute_fingerprints(_create_cells(sources, release), release)
    return {
        name: Stub(fingerprints[name].size if name in fingerprints else 0, is_code=cell.kind == "code")
        for cell in release.answers
        for name in cell.functions or [cell.id]
    }


def _pair_answers(
    match: CopyMatch, release: Release, get_cells: Callable[[AnswerSource], list[Cell]]
) -> list[AnswerPair]:
    """Return the cells that hold the equal answers of `match`, in the order of `release`."""

    def get_text(source: AnswerSource, cell_id: str, names: set[str]) -> str:
        own_cells = [cell for cell in get_cells(source) if cell.origin != "course"]
        return "\n\n".join(
            cell.source
            for cell in own_cells
            if cell.cell_id == cell_id or cell.kind == "code" and names & classify_defined_names(cell.source).keys()
        )

    return [
        AnswerPair(get_text(match.student, cell.id, names), get_text(match.original, cell.id, names))
        for cell in release.answers
        if (names := {*cell.functions, cell.id}.intersection(match.answer_names))
    ]


def _get_upload_id(grade: StudentGrade) -> int | str:
    """Identify the upload behind `grade`. Canvas gives each member of a group the same attachment."""
    if grade.origin.platform == "Canvas" and grade.origin.attempt:
        return grade.origin.attempt
    return grade.student_id
