"""nbgrader's exchange, named in nbgrader_config.py. Every command imports this, so other imports are lazy."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nbgrader.exchange.default import ExchangeCollect, ExchangeReleaseFeedback
from nbgrader.utils import notebook_hash
from traitlets import default

from proxlab.course.directory import Course
from proxlab.exceptions import UserError
from proxlab.filesystem import write_atomically
from proxlab.platforms.nbgrader_patches import install_patches
from proxlab.submissions.origin import ORIGIN_FILE

if TYPE_CHECKING:
    from proxlab.gradebook.repository import AssignmentRepository

install_patches()


class Collect(ExchangeCollect):
    """Takes resubmissions by default, files them under the roster's ids, and notes when each version first came."""

    @default("update")
    def _get_update_default(self) -> bool:
        return True

    def copy_files(self) -> None:
        from proxlab.gradebook.student_merge import merge_duplicate_students

        with _open_repository(self) as repository:
            repository.require_open()
            for record in self.src_records:
                self._record_earlier_attempts(repository, record["username"])
            super().copy_files()
            for line in merge_duplicate_students(repository.roster):
                self.log.info("%s", line)

    def do_copy(self, src: str, dest: str, log: Any = None) -> None:
        """Copy `src` to `dest` without an origin file, with which a student could forge an identity or a time."""
        super().do_copy(src, dest, log)
        if (origin_path := Path(dest, ORIGIN_FILE)).is_file():
            origin_path.unlink()

    def _record_earlier_attempts(self, repository: AssignmentRepository, student_id: str) -> None:
        from proxlab.gradebook.submission_times import read_timestamp
        from proxlab.submissions.loader import load_directory

        attempts = list(Path(self.inbound_path).glob(glob.escape(f"{student_id}+{repository.assignment_id}+") + "*"))
        for directory in attempts if len(attempts) > 1 else []:
            with suppress(ValueError):
                submission = load_directory(directory, repository.release, repository.course.settings)
                timestamp = read_timestamp(directory, repository.course)
                repository.late_policy.submission_times.record_time(student_id, submission.work_digest, timestamp)


class ReleaseFeedback(ExchangeReleaseFeedback):
    """Releases current pages. A student's nbgrader looks one up by the name of each notebook that they submitted."""

    def copy_files(self) -> None:
        from proxlab.reports.page_writer import PageWriter

        student_pattern = self.coursedir.student_id or "*"
        excluded_ids = self.coursedir.student_id_exclude.split(",")
        released_count = 0
        with _open_repository(self) as repository:
            page_writer = PageWriter(repository)
            for student_id in repository.course.list_students(repository.assignment_id, student_pattern):
                if student_id in excluded_ids:
                    continue
                grade = repository.get_grade(student_id)
                page_writer.publish_grade(grade)
                page_path = page_writer.get_feedback_path(student_id)
                directory = repository.get_directory("submitted", student_id)
                if grade.work_status.requires_regrading:
                    self.log.warning("No feedback for %s, as %s.", student_id, grade.status.description)
                    continue
                try:
                    secret = (directory / "submission_secret.txt").read_text(errors="replace")
                    content = page_path.read_bytes()
                except OSError as error:
                    self.log.warning("No feedback for %s, whose work may have come another way: %s", student_id, error)
                    continue
                if not secret:
                    self.log.warning("No feedback for %s, whose submission_secret.txt is empty.", student_id)
                    continue
                for name in {page_path.stem, *(notebook.stem for notebook in directory.glob("*.ipynb"))}:
                    self._write_page(notebook_hash(secret=secret, notebook_id=name), content)
                released_count += 1
                self.log.info("Released the feedback for %s.", student_id)
        if not released_count:
            self.fail(f"No feedback was released for '{self.coursedir.assignment_id}'.")

    def _write_page(self, name: str, content: bytes) -> None:
        """Write a page that the student can read under any umask. Its secret `name` keeps other students out."""
        with write_atomically(Path(self.dest_path, f"{name}.html")) as temporary_path:
            temporary_path.write_bytes(content)
            temporary_path.chmod(0o664 if self.coursedir.groupshared else 0o644)


@contextmanager
def _open_repository(exchange: ExchangeCollect | ExchangeReleaseFeedback) -> Iterator[AssignmentRepository]:
    """Lock the course and yield the assignment's records. Report a UserError through `exchange.fail`."""
    from proxlab.gradebook.repository import open_assignment

    try:
        course = Course(Path(exchange.coursedir.root), exchange.config)
        with open_assignment(course, exchange.coursedir.assignment_id, reports_ambiguities=False) as repository:
            yield repository
    except UserError as error:
        exchange.fail(str(error))
