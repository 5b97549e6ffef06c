"""The interface of a learning platform."""

from abc import ABC, abstractmethod
from pathlib import Path

from proxlab.exceptions import UserError
from proxlab.gradebook.grades import StudentGrade
from proxlab.gradebook.repository import AssignmentRepository
from proxlab.lms.models import (
    GradeColumn,
    KnownIdentifiers,
    RowMatch,
    StudentRow,
    SubmissionTime,
    SubmittedFile,
    UploadColumns,
)
from proxlab.lms.row_matcher import RowMatcher
from proxlab.lms.sheet import Sheet
from proxlab.reports.feedback_renderer import FeedbackRenderer


class Platform(ABC):
    """The file formats of one platform. Instances have no state."""

    name: str  # stored as `Origin.platform`
    upload_instructions: tuple[str, ...] = ()  # printed whenever a file for this platform is written
    allows_extra_credit = True  # whether the import accepts a grade above the maximum
    excused_cell = ""  # the grade that an upload gives an excused student

    @abstractmethod
    def parse_download(
        self, files: dict[str, Path], assignment_id: str, known: KnownIdentifiers
    ) -> dict[str, SubmittedFile] | None:
        """Return those of `files` whose relative path names a submitter, or None for another platform's download."""

    @abstractmethod
    def parse_rows(self, sheet: Sheet) -> list[StudentRow] | None:
        """Return the students' rows of `sheet`, or None for another platform's sheet."""

    def read_times(
        self, sheet: Sheet, rows: list[StudentRow], zone: str | None, column_title: str | None
    ) -> list[SubmissionTime]:
        """Return the times of each of `rows`. `zone` applies to times without one, and `column_title` is --column."""
        return [SubmissionTime() for _ in rows]

    @abstractmethod
    def match_rows(self, matcher: RowMatcher, rows: list[StudentRow]) -> list[RowMatch]:
        """Return a match for each of `rows`, and record their identities and teams through `matcher`."""

    def find_grade_column(
        self,
        sheet: Sheet,
        rows: list[StudentRow],
        assignment_id: str,
        other_assignment_ids: list[str],
        column_title: str | None,
    ) -> GradeColumn:
        """Return the column of `sheet` for `assignment_id`. Refuse an ambiguous one unless `column_title` is given."""
        raise UserError(f"{sheet.name} is neither a Canvas gradebook with assignments nor a Moodle grading worksheet.")

    def select_upload_columns(self, sheet: Sheet, rows: list[StudentRow], grade_column: GradeColumn) -> UploadColumns:
        """Return the columns of `sheet` that an upload keeps beside `grade_column`. Importing them changes nothing."""
        return UploadColumns([], [])

    def list_upload_warnings(self, sheet: Sheet, graded_rows: list[tuple[StudentRow, StudentGrade]]) -> list[str]:
        """Return warnings about the grades in `graded_rows`, which are about to be uploaded."""
        return []

    def find_feedback_exclusions(self, repository: AssignmentRepository) -> dict[str, str]:
        """Return why the platform cannot deliver a student's feedback, by student id in `repository`."""
        return {}

    @abstractmethod
    def package_feedback(self, repository: AssignmentRepository, renderer: FeedbackRenderer) -> dict[str, bytes]:
        """Return the entries of the feedback zip for the grade of `renderer`, by path."""
