"""Writes autograded/, feedback/ and the class report from the gradebook."""

import os
from pathlib import Path

from msgspec.structs import replace

from proxlab.exceptions import DISK_FULL_ERRNOS
from proxlab.filesystem import compute_digest, read_tree, write_file
from proxlab.gradebook.grades import StudentGrade
from proxlab.gradebook.repository import AssignmentRepository
from proxlab.gradebook.roster import get_teams
from proxlab.models import SubmissionResult
from proxlab.reports.class_report import ClassGrades, render_class_report
from proxlab.reports.copies import create_copy_report
from proxlab.reports.feedback import render_feedback_page
from proxlab.reports.notebook import AutogradedNotebook
from proxlab.submissions.attachments import IMAGE_TYPES_BY_SUFFIX
from proxlab.submissions.loader import EXCHANGE_FILES


class PageWriter:
    """Writes the pages of the assignment in `repository`. A page that cannot be written is listed in `write_errors`."""

    def __init__(self, repository: AssignmentRepository) -> None:
        self.repository, self.release = repository, repository.release
        self.autograded_notebooks = {
            notebook.path.name: AutogradedNotebook(
                notebook, number, repository.course.get_directory("solution", repository.assignment_id)
            )
            for number, notebook in enumerate(self.release.notebooks)
        }
        release_files = read_tree(self.release.path.parent)
        self.images = {
            name: release_files[name] for name in release_files if Path(name).suffix.lower() in IMAGE_TYPES_BY_SUFFIX
        }  # for formgrader
        self.write_errors: list[str] = []

    def refresh_pages(self) -> list[StudentGrade]:
        """Update every student's pages and the class report. Return the grades, without their cells."""
        student_grades = {}
        for student in self.repository.list_students():
            self.publish_grade(student_grade := self.repository.get_grade(student))
            student_grades[student] = student_grade.drop_cells()
        self.write_report(student_grades)
        return list(student_grades.values())

    def can_show(self, student_grade: StudentGrade) -> bool:
        """Return whether the result in `student_grade` is current and complete enough to render.

        For a closed assignment, another release or another version of proxlab may have left only the scores.
        """
        if student_grade.status.requires_regrading or self.repository.points != self.release.points:
            return False
        return self.repository.has_submission_directory(student_grade.student_id) and (
            not student_grade.result.is_completed or bool(student_grade.result.work_digest)
        )

    def publish_grade(self, student_grade: StudentGrade, force: bool = False) -> None:
        """Write the notebook in autograded/ and the page in feedback/ if they are outdated, or if `force` is true.

        First commit the late penalty, name and timestamp of `student_grade` to nbgrader's tables.
        """
        self.repository.store_derived_values(student_grade)
        try:
            if self.can_show(student_grade):
                self._write_pages(student_grade, force)
        except OSError as error:
            if error.errno in DISK_FULL_ERRNOS:
                raise
            self.write_errors.append(f"The pages of {student_grade.student_id} could not be written: {error}.")

    def write_report(self, grades_by_student_id: dict[str, StudentGrade]) -> None:
        """Write the result of `render_report(grades_by_student_id)` to reports/."""
        write_file(
            self.repository.course.get_report_path(self.repository.assignment_id),
            self.render_report(grades_by_student_id).encode(),
        )

    def render_report(self, grades_by_student_id: dict[str, StudentGrade]) -> str:
        """Return the class report as HTML. A grade that `grades_by_student_id` lacks is read from the gradebook."""
        repository = self.repository
        student_grades = [
            grades_by_student_id.get(student) or repository.get_grade(student).drop_cells()
            for student in repository.list_students()
        ]
        path = repository.course.get_report_path(repository.assignment_id)
        teams = get_teams(repository.session, repository.assignment_id)
        grades = ClassGrades(student_grades, repository.expand_teams(student_grades), teams, repository.points)
        return render_class_report(
            self.release, grades, create_copy_report(repository, student_grades), path, self.get_feedback_path
        )

    def get_feedback_path(self, student: str) -> Path:
        return self.repository.get_directory("feedback", student) / f"{self.release.path.stem}.html"

    def _write_pages(self, student_grade: StudentGrade, force: bool) -> None:
        """Write the files of `student_grade`, with one copy of the feedback per notebook, where nbgrader expects it."""
        student, result = student_grade.student_id, student_grade.result
        notebooks = [self.repository.get_directory("autograded", student) / name for name in self.autograded_notebooks]
        pages = [self.get_feedback_path(student).with_stem(notebook.stem) for notebook in notebooks]
        exchange_paths = [
            path
            for name in EXCHANGE_FILES
            if _is_regular_file(path := self.repository.get_directory("submitted", student) / name)
        ]
        copies = {path.name: path.read_bytes() for path in exchange_paths}
        page_digest = compute_digest(replace(student_grade, result=SubmissionResult(result.status)), copies)
        complete = all(map(Path.exists, pages)) and all(path.exists() == result.is_completed for path in notebooks)
        if complete and not force and self.repository.results.get_column(student, "pages") == page_digest:
            return
        feedback = render_feedback_page(self.release, student_grade).encode()
        for notebook, page in zip(notebooks, pages, strict=True):
            write_file(page, feedback)
            if result.is_completed:
                write_file(notebook, self.autograded_notebooks[notebook.name].render(result))
            else:
                notebook.unlink(missing_ok=True)
        for name, content in copies.items():
            write_file(pages[0].with_name(name), content)
            write_file(notebooks[0].with_name(name), content)
        for name, content in self.images.items() if result.is_completed else ():
            write_file(notebooks[0].parent / name, content)
        self.repository.results.set_columns(student, pages=page_digest)
        self.repository.session.commit()


def _is_regular_file(path: Path) -> bool:
    return os.path.isfile(path) and not os.path.islink(path)
