"""`proxlab feedback`: packages the final or the practice feedback as a zip."""

import zipfile
from collections import defaultdict
from pathlib import Path

from proxlab.commands.practice import create_practice_renderer, grade_practice, record_practice
from proxlab.course.directory import Course
from proxlab.exceptions import UserError
from proxlab.filesystem import write_atomically
from proxlab.gradebook.repository import AssignmentRepository, open_assignment
from proxlab.lms.grade_table import describe_pending_grades
from proxlab.lms.registry import PLATFORMS, get_platform
from proxlab.reports.feedback_renderer import FeedbackRenderer
from proxlab.reports.page_writer import PageWriter


def write_feedback_zip(course: Course, assignment_id: str, output_path: Path) -> list[str]:
    """Write each final grade's feedback to `output_path`, in the format of the submission's platform."""
    course.require_safe_output(output_path)
    with open_assignment(course, assignment_id) as repository, write_atomically(output_path) as temporary_path:
        messages = repository.messages
        page_writer = PageWriter(repository)
        pending_grades = []
        packaged_count = 0
        exclusions = _find_exclusions(repository)
        excluded_by_reason = defaultdict(list)
        instructions: set[str] = set()
        with zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED) as archive:
            for student_id in repository.list_students():
                grade = repository.get_grade(student_id)
                if not grade.status.is_final:
                    pending_grades.append(grade.drop_cells())
                elif not page_writer.can_show(grade):
                    messages.append(
                        f"Left out: only the scores of {student_id} are kept. Restore or reopen, and grade."
                    )
                elif student_id in exclusions:
                    excluded_by_reason[exclusions[student_id]].append(student_id)
                else:
                    _add_feedback(archive, repository, FeedbackRenderer(repository.release, grade))
                    instructions.update(get_platform(grade.origin.platform).upload_instructions)
                    packaged_count += 1
        page_writer.refresh_pages()
        messages += page_writer.write_errors + describe_pending_grades("Left out", pending_grades)
        page_directory = course.get_directory("feedback", assignment_id, "<student>")
        for reason, student_ids in excluded_by_reason.items():
            messages.append(f"Left out ({reason}): {', '.join(student_ids)}. Send their pages from {page_directory}.")
        if not packaged_count:
            condition = "can be returned in a zip" if excluded_by_reason else "is final"
            summary = f"No grade of '{assignment_id}' {condition}, so nothing was written."
            raise UserError(" ".join([summary, *messages]))
    summary = f"Wrote {output_path}, with the feedback on {packaged_count} submissions."
    return [*messages, summary, *sorted(instructions)]


def write_practice_zip(course: Course, assignment_id: str, output_path: Path) -> list[str]:
    """Write practice feedback on the eligible submissions to `output_path`, and then count their attempts."""
    if output_path.exists():
        raise UserError(
            f"{output_path} exists. Practice feedback is written only once, so it is not replaced. "
            "Delete the file after uploading it, or choose another name."
        )
    with open_assignment(course, assignment_id) as repository:
        exclusions = _find_exclusions(repository)
        eligible_ids = [
            student_id for student_id in course.list_students(assignment_id) if student_id not in exclusions
        ]
        with write_atomically(output_path) as temporary_path:
            with zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED) as archive:
                grades, messages = grade_practice(repository, eligible_ids)
                for grade in grades:
                    _add_feedback(archive, repository, create_practice_renderer(repository, grade))
            messages = repository.messages + messages
            for reason in sorted(set(exclusions.values())):
                excluded_ids = sorted(student_id for student_id in exclusions if exclusions[student_id] == reason)
                messages.append(f"Left out ({reason}): {', '.join(excluded_ids)}.")
            if not grades:
                summary = f"No submission of '{assignment_id}' can have practice feedback, so nothing was written."
                raise UserError(" ".join([summary, *messages]))
        for grade in grades:
            record_practice(repository, grade)
    return [*messages, f"Wrote {output_path}, with practice feedback on {len(grades)} submissions."]


def _find_exclusions(repository: AssignmentRepository) -> dict[str, str]:
    """Return why a platform cannot deliver a student's feedback from a zip, by student id in `repository`."""
    exclusions: dict[str, str] = {}
    for platform in PLATFORMS:
        exclusions |= platform.find_feedback_exclusions(repository)
    return exclusions


def _add_feedback(archive: zipfile.ZipFile, repository: AssignmentRepository, renderer: FeedbackRenderer) -> None:
    for name, content in get_platform(renderer.grade.origin.platform).package_feedback(repository, renderer).items():
        archive.writestr(name, content)
