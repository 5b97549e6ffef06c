"""`proxlab pull`: imports people, new work, teams, dates and excuses from the platform's API."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path, PurePosixPath

from proxlab.course.directory import Course
from proxlab.course.settings import MB
from proxlab.exceptions import UserError
from proxlab.gradebook.connections import ConnectionStore
from proxlab.gradebook.due_dates import grant_extension, set_due_date
from proxlab.gradebook.excuses import set_excused
from proxlab.gradebook.repository import AssignmentRepository, open_assignment
from proxlab.gradebook.roster import get_team_by_member
from proxlab.gradebook.student_merge import merge_duplicate_students
from proxlab.gradebook.time_parser import format_time
from proxlab.lms.archives import expand_student_archives, sanitize_file_name
from proxlab.lms.client import RemoteStudent, RemoteWork
from proxlab.lms.connection import create_transfer_error, open_client, run_transfers
from proxlab.lms.importer import SubmissionImporter, get_submitter_key
from proxlab.lms.models import SubmittedFile
from proxlab.lms.row_matcher import RowMatcher
from proxlab.lms.sheet_importer import record_timestamp
from proxlab.lms.user_matcher import UserMatcher
from proxlab.submissions.loader import MAX_FILES

NO_DUE_DATE = datetime(2100, 1, 1)  # the extension of a student whose override removes the due date


def pull_assignment(course: Course, assignment_id: str, print_lines: Callable[..., None]) -> None:
    """Pull `assignment_id`, and pass the messages to `print_lines`. Failed downloads are raised after the rest."""
    with (
        open_assignment(course, assignment_id, reports_ambiguities=False) as repository,
        tempfile.TemporaryDirectory(dir=course.root / ".proxlab") as directory,
    ):
        repository.require_open()
        puller = AssignmentPuller(repository, Path(directory))
        messages = [*repository.messages, *puller.pull_work(), *puller.pull_dates_and_excuses()]
        print_lines(*dict.fromkeys(messages + merge_duplicate_students(repository.roster)))
    if puller.errors:
        raise create_transfer_error([(puller.get_name(work), f"Not pulled. {text}") for work, text in puller.errors])


class AssignmentPuller:
    """Brings `repository` up to date with the platform. Downloads are staged in `directory`."""

    def __init__(self, repository: AssignmentRepository, directory: Path) -> None:
        self.repository = repository
        self.directory = directory
        self.settings = repository.course.settings
        self.store = ConnectionStore(repository.session, repository.assignment_id)
        self.client = open_client(self.store.url)
        self.remote = self.client.fetch_assignment(needs_due_dates=True)
        self.members: dict[RemoteWork, list[RemoteStudent]] = defaultdict(list)
        for user in self.remote.students:
            if user.work and user.work.files:
                self.members[user.work].append(user)
        self.holder_ids: dict[RemoteWork, str] = {}  # the id under which each work is filed
        self.errors: list[tuple[RemoteWork, str]] = []

    def get_name(self, work: RemoteWork) -> str:
        return self.holder_ids.get(work) or work.origin.name

    def pull_work(self) -> Iterator[str]:
        """Match the people, and import the work that has changed with its times and teams. Yield the messages."""
        repository, roster = self.repository, self.repository.roster
        yield from UserMatcher(roster, self.store, self.remote.students).match_users()
        self._find_holders()
        changed_works = self._list_changed_works()
        downloads = dict(run_transfers(self._download_work, changed_works, "pull", self.errors))
        files = [file for work in changed_works for file in downloads.get(work, [])]
        files = list(expand_student_archives(files, self.directory / "zips", self.settings))
        yield from SubmissionImporter(roster, repository.release, self.directory / "attempt").import_files(files)
        self._find_holders()
        rows = self.store.get_rows()
        team_by_member = {}
        for work, holder_id in self.holder_ids.items():
            if work in downloads:
                yield from record_timestamp(repository, holder_id, work.submitted_at, replace_times=False)
            for user in self.members[work]:
                if work.is_team_work and user.origin.is_anonymous:
                    self.store.update_row(user.user_id, student=holder_id, is_anonymous=True)
                elif work.is_team_work:
                    team_by_member[rows[user.user_id].student] = holder_id
                if work in downloads:
                    self.store.update_row(user.user_id, work_version=work.version)
        matcher = RowMatcher(roster, repository.assignment_id)
        matcher.save_teams(team_by_member)
        repository.session.commit()
        yield from matcher.messages
        yield from self._describe_omissions(len(self.members) - len(changed_works))

    def _find_holders(self) -> None:
        """Set `holder_ids`. A team's work stays where it is filed, even if another member uploads the next attempt."""
        origins = self.repository.roster.get_origins(self.repository.assignment_id)
        rows = self.store.get_rows()
        by_submitter = {get_submitter_key(origin): student_id for student_id, origin in origins.items()}
        team_by_member = get_team_by_member(self.repository.session, self.repository.assignment_id)
        for work, users in self.members.items():
            student_ids = [rows[user.user_id].student for user in users if user.user_id in rows]
            if not work.is_team_work:
                self.holder_ids[work] = student_ids[0]
                continue
            submitter_ids = [team_by_member.get(student_id, student_id) for student_id in student_ids]
            named_ids = [
                student_id
                for student_id in submitter_ids
                if student_id in origins and origins[student_id].name == work.origin.name
            ]
            if holder_id := by_submitter.get(get_submitter_key(work.origin)) or min(named_ids, default=None):
                self.holder_ids[work] = holder_id

    def _list_changed_works(self) -> list[RemoteWork]:
        """Return the works that are new, changed or no longer on disk. Refuse more than c.Proxlab.download_mb."""
        versions = {user_id: row.work_version for user_id, row in self.store.get_rows().items()}
        origins = self.repository.roster.get_origins(self.repository.assignment_id)
        works = []
        for work, users in self.members.items():
            origin = origins.get(self.holder_ids.get(work, ""))
            is_stored = origin and origin.content and origin.is_anonymous == work.origin.is_anonymous
            if not is_stored or any(versions.get(user.user_id) != work.version for user in users):
                works.append(work)
        sizes = [file.size for work in works for file in work.files if file.size <= self.settings.file_mb * MB]
        if sum(sizes) > self.settings.download_mb * MB:
            raise UserError(
                f"The new work has {sum(sizes) / MB:,.0f} MB. The limit is {self.settings.download_mb:,} MB."
            )
        return works

    def _download_work(self, work: RemoteWork) -> list[SubmittedFile]:
        """Download the files of `work`. A file over c.Proxlab.file_mb is left out, unless it may hold the answers."""
        max_bytes = self.settings.file_mb * MB
        files = []
        size_error = UserError(f"A file is larger than the limit of {self.settings.file_mb} MB.")
        if len(work.files) > MAX_FILES:
            raise UserError(f"It has more than {MAX_FILES} files.")
        for remote_file in work.files:
            name = sanitize_file_name(remote_file.name, self.settings.nesting - 1)
            if remote_file.size > max_bytes:
                if name.lower().endswith((".ipynb", ".zip")) or len(work.files) == 1:
                    raise size_error
                continue
            path = Path(tempfile.mkdtemp(dir=self.directory), PurePosixPath(name).name)
            with path.open("wb") as output:
                for chunk in self.client.download_file(remote_file):
                    if output.tell() + output.write(chunk) > max_bytes:
                        raise size_error
            files.append(SubmittedFile(path, name, work.origin, student_id=self.holder_ids.get(work, "")))
        return files

    def _describe_omissions(self, unchanged_count: int) -> Iterator[str]:
        rows = self.store.get_rows()
        max_bytes = self.settings.file_mb * MB
        for user in self.remote.students:
            name = rows[user.user_id].student if user.user_id in rows else f"{user.origin.name} {user.origin.id}"
            if user.has_draft:
                yield f"{name} has a draft that was never submitted, which is not pulled."
            elif user.work and not user.work.files:
                yield f"{name} submitted no file."
        for work in self.members:
            for file in (file for file in work.files if file.size > max_bytes):
                yield f"{self.get_name(work)}: {file.name!r} is over {self.settings.file_mb} MB, and is not pulled."
        yield f"The platform lists {len(self.remote.students)} students. {unchanged_count} submissions were unchanged."

    def pull_dates_and_excuses(self) -> Iterator[str]:
        """Apply only what has changed on the platform since the last pull, and yield the messages."""
        session, assignment_row = self.repository.session, self.repository.assignment_row
        user_dates = [user.due_date for user in self.remote.students if user.due_date]
        due_date = self.remote.due_date or min(user_dates, default=None)
        if due_date and (due_date != self.store.due_date or assignment_row.duedate is None):
            set_due_date(session, assignment_row, due_date)
            self.store.update_connection(due_date=due_date)
            yield f"'{assignment_row.name}' is due on {format_time(due_date)}."
        rows = self.store.get_rows()
        extensions: dict[str, list[datetime]] = defaultdict(list)  # an anonymous team has several
        changed_ids = set()
        for user in self.remote.students:
            if not (row := rows.get(user.user_id)):
                continue
            user_date = user.due_date or NO_DUE_DATE
            extension = user_date if due_date and user_date > due_date else None
            if extension:
                extensions[row.student].append(extension)
            if extension != row.extension:
                changed_ids.add(row.student)
            if due_date and user_date < due_date:
                yield f"{row.student} is due earlier than the class on the platform. The class's due date applies."
            is_anonymous_member = row.is_anonymous and user.work and user.work.is_team_work
            if user.is_excused != bool(row.is_excused) and not is_anonymous_member:
                set_excused(session, assignment_row.name, row.student, user.is_excused)
                yield f"{row.student} is {'' if user.is_excused else 'no longer '}excused."
            self.store.update_row(user.user_id, extension=extension, is_excused=user.is_excused)
        for student_id in sorted(changed_ids) if assignment_row.duedate else []:
            date = max([assignment_row.duedate, *extensions[student_id]])
            grant_extension(session, assignment_row, self.repository.roster.get_or_create_student(student_id).id, date)
            yield f"{student_id} has until {format_time(date)}."
        session.commit()
