"""The interface of a learning platform's API, and the values that it exchanges with `pull` and `push`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from proxlab.filesystem import compute_digest
from proxlab.submissions.origin import Origin


@dataclass(frozen=True)
class RemoteFile:
    """A submitted file. `version` changes whenever its content may have, and `url` may change at any time."""

    name: str  # as the student named it, with any directories
    size: int
    version: str
    url: str


@dataclass(eq=False)
class RemoteWork:
    """The latest submitted attempt of a student or a team. `origin` is as in the platform's download of files."""

    origin: Origin
    files: list[RemoteFile]
    submitted_at: datetime  # naive UTC, like every time here
    is_team_work: bool = False

    @property
    def version(self) -> str:
        """A digest that changes with each new attempt."""
        return compute_digest([(file.name, file.size, file.version) for file in self.files], str(self.submitted_at))


@dataclass
class RemoteStudent:
    """A student's entry in one assignment. The members of a team that is graded as one share their `work` object."""

    user_id: str  # the platform's permanent id, or during Canvas's anonymous grading the anonymous id
    origin: Origin  # names the student as a download would, and `is_anonymous` if the platform hides the name
    first_name: str = ""
    last_name: str = ""
    email: str = ""
    logins: list[str] = field(default_factory=list)
    work: RemoteWork | None = None
    has_draft: bool = False  # files that are not submitted for grading, and are not in `work`
    due_date: datetime | None = None  # after overrides and extensions, or None if the student has none
    is_excused: bool = False
    grade: float | None = None  # as it was entered, before any deduction by the platform


@dataclass
class RemoteAssignment:
    """An assignment as the platform has it now."""

    title: str
    max_grade: float
    due_date: datetime | None
    deducts_for_lateness: bool  # the platform applies a late policy of its own to each grade
    students: list[RemoteStudent]


class PlatformClient(ABC):
    """The API of the assignment whose page is at `url`. Any failure is a one-line UserError without `token`.

    The methods other than `fetch_assignment` may be called from several threads at once.
    """

    def __init__(self, url: str, token: str) -> None:
        self.url, self.token = url, token

    @staticmethod
    @abstractmethod
    def parse_url(url: str) -> str | None:
        """Return the canonical URL of the assignment that `url` shows, or None if it is not of this platform."""

    @abstractmethod
    def fetch_assignment(self, needs_due_dates: bool = False) -> RemoteAssignment:
        """Return the assignment with its students, work and grades. Refuse one that is not graded in points.

        Unless `needs_due_dates`, the students' `due_date` may be left as None, since it can cost a request for each.
        """

    @abstractmethod
    def download_file(self, file: RemoteFile) -> Iterator[bytes]:
        """Yield the content of `file` in chunks."""

    @abstractmethod
    def list_feedback_names(self, student: RemoteStudent) -> set[str]:
        """Return the names of the feedback files that `student` has been sent."""

    @abstractmethod
    def send_feedback(self, student: RemoteStudent, grade: float | None, name: str, content: bytes | None) -> None:
        """Give `student` alone the feedback file `name`, unless `content` is None, and `grade`, unless that is None."""

    def send_excuse(self, student: RemoteStudent) -> None:
        """Excuse `student`. Only the client of a `Platform` with an `excused_cell` implements this."""
        raise NotImplementedError
