"""Named in nbgrader_config.py, so that nbgrader's commands and formgrader's buttons do what proxlab's do."""

from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, cast

from nbconvert.exporters import Exporter
from nbgrader.api import Gradebook, Student
from nbgrader.converters.base import NbGraderException
from nbgrader.plugins import CsvExportPlugin

from proxlab.commands.build import build_named_assignments
from proxlab.commands.grade import grade_assignment, select_students
from proxlab.course.compatibility import list_config_warnings
from proxlab.course.directory import Course
from proxlab.exceptions import InfrastructureError, UserError, replace_control_characters
from proxlab.gradebook.excuses import get_excused_submitter_ids
from proxlab.gradebook.repository import AssignmentRepository, load_assignment, open_assignment, open_course
from proxlab.platforms.nbgrader_patches import install_patches
from proxlab.reports.page_writer import PageWriter
from proxlab.reports.summary import format_summary
from proxlab.sandbox import support
from proxlab.status import GradeStatus

install_patches()


class ConverterCommand(Exporter):
    """Does all the work of one of nbgrader's converters as it starts, and leaves it nothing to convert or delete."""

    finds_notebooks = True  # read by the patch of `BaseConverter.init_notebooks`

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.converter = cast(Any, self.parent)
        self.course_directory = self.converter.coursedir
        self.errors: list[str] = []
        with _translate_errors(self):
            self.course = _get_course(self)
            for warning in list_config_warnings(self.course, is_nbgrader_command=True):
                self.log.warning("%s", warning)
            pattern = self.course_directory.assignment_id
            for assignment_id in [name for name in self.course.assignment_ids if fnmatchcase(name, pattern)] or [
                pattern
            ]:
                try:
                    self._require_notebook(assignment_id)
                    self.run_command(assignment_id)
                except UserError as error:
                    self.errors.append(str(error))
            if self.errors:
                raise UserError("\n".join(self.errors))

    def run_command(self, assignment_id: str) -> None:
        raise NotImplementedError

    def _require_notebook(self, assignment_id: str) -> None:
        """Refuse a `notebook_id` that matches no notebook of `assignment_id`. Any match selects all its notebooks."""
        pattern = self.course_directory.notebook_id
        if not any(fnmatchcase(path.stem, pattern) for path in self.course.list_notebooks("source", assignment_id)):
            raise UserError(f"'{assignment_id}' has no notebook '{pattern}'.")

    def begin_submission(self, repository: AssignmentRepository, student_id: str) -> bool:
        """Return whether to process `student_id`, and if so run nbgrader's pre-convert hook."""
        if student_id in self.course_directory.student_id_exclude.split(","):
            return False
        self._select_notebooks(repository.assignment_id, student_id)
        self.converter.run_pre_convert_hook()
        return True

    def finish_submission(self, assignment_id: str, student_id: str) -> None:
        """Apply nbgrader's permissions to the output for `student_id`, and run its post-convert hook."""
        if Path(self.converter._format_dest(assignment_id, student_id)).is_dir():
            self.converter.set_permissions(assignment_id, student_id)
        self._select_notebooks(assignment_id, student_id)
        self.converter.run_post_convert_hook()

    def _select_notebooks(self, assignment_id: str, student_id: str) -> None:
        directory = Path(self.converter._format_source(assignment_id, student_id))
        self.converter.notebooks = sorted(map(str, directory.glob("*.ipynb")))


class Releasing(ConverterCommand):
    """`nbgrader generate_assignment` is `proxlab build`."""

    def run_command(self, assignment_id: str) -> None:
        release_directory = self.course.get_directory("release", assignment_id)
        if self.converter.force or not release_directory.exists():
            for line in build_named_assignments(self.course, [assignment_id]):
                self.log.info("%s", line)
        else:
            self.log.info("Skipping existing assignment: %s", release_directory)


class Grading(ConverterCommand):
    """`nbgrader autograde` is `proxlab grade`."""

    def run_command(self, assignment_id: str) -> None:
        isolation = support.choose_student_isolation(self.course.settings.unconfined)
        student_id, force = self.course_directory.student_id, self.converter.force
        batch_result = grade_assignment(
            self.course, assignment_id, isolation, student_id, force, student_filter=self.begin_submission
        )
        for grade in batch_result.grades:
            self.finish_submission(assignment_id, grade.student_id)
        self.log.info("%s", replace_control_characters(format_summary(batch_result)))
        self.errors += [f"{grade.student_id}: {GradeStatus.ERROR.description}." for grade in batch_result.failed_grades]
        self.errors += batch_result.write_errors

    def begin_submission(self, repository: AssignmentRepository, student_id: str) -> bool:
        repository.require_open()
        if not super().begin_submission(repository, student_id):
            return False
        if not (self.converter.create_student or repository.session.get(Student, student_id)):
            self.errors.append(f"No student with ID '{student_id}' exists in the database.")
            return False
        return True


class Feedback(ConverterCommand):
    """`nbgrader generate_feedback` brings the pages up to date, and keeps those that it cannot."""

    def run_command(self, assignment_id: str) -> None:
        with open_assignment(self.course, assignment_id) as repository:
            page_writer = PageWriter(repository)
            grade_summaries = {}
            for student_id in select_students(repository, self.course_directory.student_id, self.begin_submission):
                grade = repository.get_grade(student_id)
                grade_summaries[student_id] = grade.drop_cells()
                if page_writer.can_show(grade):
                    page_writer.publish_grade(grade, self.converter.force)
                    self.finish_submission(assignment_id, student_id)
                elif grade.is_excused:
                    continue
                elif repository.is_closed and repository.has_submission_directory(student_id):
                    self.errors.append(
                        f"No new page for {student_id}: '{assignment_id}' is closed, and only scores are kept."
                    )
                elif repository.has_submission_directory(student_id):
                    self.errors.append(f"No new page for {student_id}: {grade.status.description}.")
            page_writer.write_report(grade_summaries)
            self.errors += page_writer.write_errors


class Export(CsvExportPlugin):
    """nbgrader's own CSV, once each person has one record and the late penalties are up to date."""

    def export(self, gradebook: Gradebook) -> None:
        try:
            with _translate_errors(self):
                self._store_derived_values(gradebook, _get_course(self))
        except NbGraderException:
            raise SystemExit(1) from None  # unlike the converters' commands, `nbgrader export` does not catch it
        gradebook.db.expire_all()
        super().export(gradebook)
        self._blank_excused_scores(gradebook)

    def _blank_excused_scores(self, gradebook: Gradebook) -> None:
        """Empty the column `score` of each excused student in the file. nbgrader does not quote its fields."""
        excused_ids = {row.name: get_excused_submitter_ids(gradebook.db(), row.name) for row in gradebook.assignments}
        if not any(excused_ids.values()):
            return
        path = Path(self.to or "grades.csv")
        rows = [line.split(",") for line in path.read_text().split("\n")]
        student_index = rows[0].index("student_id")
        score_index = rows[0].index("score") - len(rows[0])
        for row in rows:
            if row[0] in excused_ids and row[student_index] in excused_ids[row[0]]:
                row[score_index] = ""  # counted from the end, since a name may contain commas
        path.write_text("\n".join(map(",".join, rows)))

    def _store_derived_values(self, gradebook: Gradebook, course: Course) -> None:
        with open_course(course) as (roster, _):
            graded_ids = {row.name for row in gradebook.assignments if row.num_submissions}
            for assignment_id in graded_ids.intersection(course.released_ids):
                try:
                    repository = load_assignment(roster, course.load_release(assignment_id))
                    for student_id in repository.list_students():
                        repository.store_derived_values(repository.get_grade(student_id))
                except UserError as error:
                    self.log.warning("The grades of '%s' are exported as they were recorded. %s", assignment_id, error)


@contextmanager
def _translate_errors(plugin: Any) -> Iterator[None]:
    """Log an expected error through `plugin`, and raise it as nbgrader's exception."""
    try:
        yield
    except (UserError, InfrastructureError, OSError) as error:
        plugin.log.error("%s", replace_control_characters(str(error)))
        raise NbGraderException(str(error)) from None


def _get_course(plugin: Any) -> Course:
    return Course(Path(plugin.parent.coursedir.root), plugin.config)
