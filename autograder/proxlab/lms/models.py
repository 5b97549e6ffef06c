"""The values that the platform modules exchange with the platform-neutral ones."""

from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from proxlab.submissions.origin import Origin


@dataclass
class SubmittedFile:
    """A file of a download, with its submitter."""

    path: Path
    name: str  # as the student named it
    origin: Origin
    archive_name: str = ""  # the student's zip that contained it
    student_id: str = ""  # if the platform's API has identified the submitter


@dataclass
class KnownIdentifiers:
    """User ids and group names from the roster and the sheets, which resolve an ambiguous file name."""

    user_ids: set[str] = field(default_factory=set)
    group_names: set[str] = field(default_factory=set)


@dataclass
class StudentRow:
    """One student's row of a sheet."""

    cells: list[str]
    name: str  # empty during anonymous grading
    platform_id: str = ""
    identifier: str = ""  # Moodle's word for a participant, followed by the id
    logins: list[str] = field(default_factory=list)
    email: str = ""
    groups: list[str] = field(default_factory=list)  # cells that may name a team

    @property
    def label(self) -> str:
        return self.name or self.identifier or next(iter(self.logins), self.platform_id or self.email)


@dataclass
class RowMatch:
    """The submission that counts for a row, or the reason why that is not certain."""

    row: StudentRow
    student_id: str | None = None  # of the submission's directory, which for a team is not the row's student
    review_reason: str | None = None
    member_id: str | None = None  # the row's own student, where `student_id` may be their team's


@dataclass
class SubmissionTime:
    """A row's times, in UTC."""

    submitted_at: datetime | None = None
    is_draft: bool = False
    extended_until: datetime | None = None


@dataclass
class GradeColumn:
    index: int
    maximum: str  # as the sheet writes it


@dataclass
class UploadColumns:
    """The indexes of the columns that an upload keeps beside the grade."""

    names: list[int]  # text that students control
    identifiers: list[int]  # copied verbatim, since the platform's import reads them
