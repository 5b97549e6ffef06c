"""Move an assignment's submission and marks from one student id to another. A move that would lose data is skipped."""

import shutil
from contextlib import suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from nbgrader import api
from sqlalchemy.orm import Session

from proxlab.course.directory import Course
from proxlab.filesystem import read_tree, replace_directory
from proxlab.gradebook.cells import get_cell_id
from proxlab.gradebook.results import ResultStore
from proxlab.gradebook.roster import Roster, get_full_name
from proxlab.gradebook.rubrics import move_marking
from proxlab.gradebook.student_names import strip_date
from proxlab.gradebook.submission_times import SubmissionTimes, read_timestamp
from proxlab.gradebook.tables import (
    CLOSED_GRADES,
    EXCUSES,
    MEMBERS,
    PRACTICE,
    REMOTE_STUDENTS,
    RESULTS,
    SUBMISSION_TIMES,
)
from proxlab.status import RunStatus
from proxlab.submissions.loader import load_directory
from proxlab.submissions.origin import Origin, read_origin


def get_next_archive_directory(course: Course, assignment_id: str, student_id: str) -> Path:
    """Return the first unused numbered directory for the superseded submissions of `student_id`."""
    archive_directory = course.get_archive_directory(assignment_id, student_id)
    return next(directory for index in count(1) if not (directory := archive_directory / str(index)).exists())


def format_merge_message(old_id: str, new_id: str) -> str:
    return f"{old_id} is {new_id}, and is now filed under that id."


def merge_duplicate_students(roster: Roster, reports_ambiguities: bool = True) -> list[str]:
    """Merge the ids in `roster` that belong to one student, and return messages for the instructor.

    The messages include the warnings about ambiguous matches if `reports_ambiguities` is true.
    """
    messages = []
    for student_id in sorted(roster.identity_keys):
        if roster.is_enrolled(student_id):
            continue
        student = roster.students.get(student_id)
        if student and not roster.origins[student_id]:  # known only as a member of a team
            platform = "Canvas" if student.lms_user_id else "Moodle"
            origin = Origin(platform, student.lms_user_id or "", get_full_name(student))
            if owner_id := roster.find_owner(origin, "", student_id):
                _delete_duplicate_student(roster, student_id, owner_id)
                messages.append(format_merge_message(student_id, owner_id))
        for assignment_id, origin in list(roster.origins[student_id].items()):
            if student and not origin.name and student_id.endswith(f"_{student.lms_user_id}"):  # no directory
                origin = Origin("Canvas", student.lms_user_id, student_id.rpartition("_")[0])
            owner_id = roster.find_owner(origin, assignment_id, student_id)
            if owner_id and move_submission(roster, assignment_id, student_id, owner_id):
                messages.append(format_merge_message(student_id, owner_id))
    roster.session.commit()
    if reports_ambiguities:
        messages += roster.warnings
    roster.warnings = []
    return list(dict.fromkeys(messages))


def move_submission(roster: Roster, assignment_id: str, old_id: str, new_id: str, same_person: bool = True) -> bool:
    """Move the submission to `assignment_id` from `old_id` to `new_id`, and return whether it was moved.

    Unless `same_person` is true, `old_id` keeps its extension, excuse and roster entry. The gradebook is updated first,
    so that the next command can finish an interrupted move from the directories.
    """
    course, session = roster.course, roster.session
    old_submission = _find_submission(session, assignment_id, old_id)
    new_submission = _find_submission(session, assignment_id, new_id)
    old_is_later = _is_old_submission_later(course, assignment_id, old_id, new_id)
    if old_is_later is None or _has_conflicting_marks(old_submission, new_submission):
        conflict = "work, and it is not clear which is later" if old_is_later is None else "marks"
        roster.warnings.append(
            f"Not merged: {old_id} is {new_id}, but they have different {conflict} in '{assignment_id}'."
        )
        return False
    roster.get_or_create_student(new_id)
    # An extension belongs to the student, not to the submission.
    if old_submission and old_submission.extension is not None and not same_person:
        extension_row = api.SubmittedAssignment(
            assignment_id=old_submission.assignment_id, student_id=old_id, extension=old_submission.extension
        )
        old_submission.extension = None
        _move_marks(session, assignment_id, old_id, new_id, old_submission, new_submission)
        session.add(extension_row)
    else:
        _move_marks(session, assignment_id, old_id, new_id, old_submission, new_submission)
    _move_rows(session, assignment_id, old_id, new_id)
    if same_person:
        for table in (EXCUSES, REMOTE_STUDENTS, PRACTICE):
            _reassign_rows(session, table, old_id, new_id, assignment=assignment_id)
    origin = roster.origins[old_id].pop(assignment_id)
    if old_is_later:
        roster.origins[new_id][assignment_id] = origin
    if same_person and not roster.origins[old_id]:
        if origin.is_anonymous and old_id in roster.students:
            roster.students[old_id].lms_user_id = None  # an earlier proxlab put the anonymous id there
        _delete_duplicate_student(roster, old_id, new_id)
    session.commit()
    _move_directories(course, assignment_id, old_id, new_id, old_is_later)
    roster.reindex_student(old_id)
    roster.reindex_student(new_id)
    return True


def _find_submission(session: Session, assignment_id: str, student_id: str) -> api.SubmittedAssignment | None:
    query = session.query(api.SubmittedAssignment).filter_by(student_id=student_id).join(api.Assignment)
    return query.filter(api.Assignment.name == assignment_id).one_or_none()


def _is_old_submission_later(course: Course, assignment_id: str, old_id: str, new_id: str) -> bool | None:
    """Return whether the files of `old_id` supersede those of `new_id`, or None if the order is unknown."""
    directories = [course.get_directory("submitted", assignment_id, student_id) for student_id in (old_id, new_id)]
    if not all(directory.is_dir() for directory in directories):
        return not directories[1].is_dir()
    old_origin, new_origin = (strip_date(read_origin(directory)) for directory in directories)
    if old_origin.platform == new_origin.platform and old_origin.attempt and new_origin.attempt:
        return old_origin.attempt > new_origin.attempt
    with suppress(ValueError):
        times: list[datetime] = [time for directory in directories if (time := read_timestamp(directory, course))]
        if len(set(times)) == 2:
            return times[0] > times[1]
    work_digests = {
        load_directory(directory, course.load_release(assignment_id), course.settings).work_digest
        for directory in directories
    }
    return False if len(work_digests) == 1 else None


def _index_entries(submission: api.SubmittedAssignment | None) -> dict[tuple[str, str], Any]:
    """Return the grades and comments of `submission`, by manually edited column and cell id."""
    entries = {}
    for notebook in submission.notebooks if submission else []:
        for grade in notebook.grades:
            cell_id = get_cell_id(notebook.notebook, grade.name)
            entries["manual_score", cell_id] = entries["extra_credit", cell_id] = grade
        for comment in notebook.comments:
            entries["manual_comment", get_cell_id(notebook.notebook, comment.name)] = comment
    return entries


def _get_manual_values(submission: api.SubmittedAssignment | None) -> dict[tuple[str, str], Any]:
    """Return the values that markers entered in `submission`, by column and cell id."""
    values = {key: getattr(entry, key[0]) for key, entry in _index_entries(submission).items()}
    return {key: value for key, value in values.items() if value not in (None, "")}


def _has_conflicting_marks(
    old_submission: api.SubmittedAssignment | None, new_submission: api.SubmittedAssignment | None
) -> bool:
    """Return whether `old_submission` and `new_submission` have different manual values for any cell."""
    existing_values = _get_manual_values(new_submission)
    return any(existing_values.get(key, value) != value for key, value in _get_manual_values(old_submission).items())


def _move_marks(
    session: Session,
    assignment_id: str,
    old_id: str,
    new_id: str,
    old_submission: api.SubmittedAssignment | None,
    new_submission: api.SubmittedAssignment | None,
) -> None:
    """Merge the marks and extension of `old_submission` and `new_submission` into one submission of `new_id`."""
    if old_submission is None:
        return
    extensions = [old_submission.extension, new_submission.extension if new_submission else None]
    extension = max((offset for offset in extensions if offset is not None), default=None)
    if new_submission and new_submission.notebooks:
        _copy_marks(ResultStore(session, assignment_id), old_id, new_id, old_submission, new_submission)
        retained, discarded = new_submission, old_submission
    else:
        retained, discarded = old_submission, new_submission
    if discarded:
        for row in [*set(_index_entries(discarded).values()), *discarded.notebooks, discarded]:
            session.delete(row)
        session.flush()
    retained.student_id, retained.extension = new_id, extension
    session.flush()
    session.expire_all()


def _copy_marks(
    results: ResultStore,
    old_id: str,
    new_id: str,
    old_submission: api.SubmittedAssignment,
    new_submission: api.SubmittedAssignment,
) -> None:
    """Copy the manual values of `old_submission` that `new_submission` lacks.

    Each mark keeps the version of the marked answer, so that the next grading reopens it if the answer differs.
    """
    new_entries = _index_entries(new_submission)
    old_entries = _index_entries(old_submission)
    existing_values = _get_manual_values(new_submission)
    new_versions = results.get_column(new_id, "written") or {}
    old_versions = results.get_column(old_id, "written") or {}
    for (column, cell_id), value in _get_manual_values(old_submission).items():
        if (column, cell_id) in existing_values:
            continue
        setattr(new_entries[column, cell_id], column, value)
        if column == "manual_score":
            new_entries[column, cell_id].needs_manual_grade = old_entries[column, cell_id].needs_manual_grade
            move_marking(results.session, old_entries[column, cell_id].id, new_entries[column, cell_id].id)
            if comment := new_entries.get(("manual_comment", cell_id)):
                comment.auto_comment = old_entries["manual_comment", cell_id].auto_comment
            new_versions |= {key: digest for key, digest in old_versions.items() if key.partition("/")[0] == cell_id}
    if new_versions != results.get_column(new_id, "written"):
        results.set_columns(new_id, written=new_versions, fingerprint=None, submission_digest=None)


def _move_rows(session: Session, assignment_id: str, old_id: str, new_id: str) -> None:
    """Reassign the rows of `assignment_id` in proxlab's tables from `old_id` to `new_id`."""
    for row in session.execute(sql.select(SUBMISSION_TIMES).filter_by(assignment=assignment_id, student=old_id)).all():
        for time in (row.first, row.last):
            SubmissionTimes(session, assignment_id).record_time(new_id, row.work, time)
    session.execute(
        sql.delete(CLOSED_GRADES).filter_by(assignment=assignment_id, student=new_id, status=RunStatus.MISSING)
    )
    for table in (RESULTS, CLOSED_GRADES):
        _reassign_rows(session, table, old_id, new_id, assignment=assignment_id)
    session.execute(sql.delete(SUBMISSION_TIMES).filter_by(assignment=assignment_id, student=old_id))
    session.execute(sql.update(RESULTS).filter_by(assignment=assignment_id, student=new_id).values(pages=None))
    session.execute(sql.update(MEMBERS).filter_by(assignment=assignment_id, team=old_id).values(team=new_id))


def _reassign_rows(session: Session, table: sql.Table, old_id: str, new_id: str, **filters: str) -> None:
    """Give the rows of `old_id` in `table` that match `filters` to `new_id`, whose own rows take precedence."""
    assignment_ids = session.scalars(sql.select(table.c.assignment).filter_by(student=new_id)).all()
    session.execute(
        sql.delete(table).filter_by(student=old_id, **filters).where(table.c.assignment.in_(assignment_ids))
    )
    session.execute(sql.update(table).filter_by(student=old_id, **filters).values(student=new_id))


def _delete_duplicate_student(roster: Roster, old_id: str, new_id: str) -> None:
    """Delete the generated `old_id`, which has no submissions, and move all of its other rows to `new_id`."""
    session, old_student = roster.session, roster.students.get(old_id)
    if not old_student:
        return
    new_student = roster.get_or_create_student(new_id)
    new_student.lms_user_id = new_student.lms_user_id or old_student.lms_user_id
    new_student.email = new_student.email or old_student.email
    for submission in list(old_student.submissions):
        assignment_id = submission.assignment.name
        new_submission = _find_submission(session, assignment_id, new_id)
        _move_marks(session, assignment_id, old_id, new_id, submission, new_submission)
    for table in (MEMBERS, EXCUSES, CLOSED_GRADES, REMOTE_STUDENTS, PRACTICE):
        _reassign_rows(session, table, old_id, new_id)
    session.delete(roster.students.pop(old_id))
    roster.reindex_student(old_id)
    roster.reindex_student(new_id)


def _move_directories(course: Course, assignment_id: str, old_id: str, new_id: str, old_is_later: bool) -> None:
    """Move the directories of `old_id` to `new_id`, and archive the submission that `old_is_later` says is earlier."""
    for attempt_directory in sorted(course.get_archive_directory(assignment_id, old_id).glob("*")):
        next_archive_directory = get_next_archive_directory(course, assignment_id, new_id)
        replace_directory(attempt_directory, next_archive_directory, next_archive_directory)
    source, target = (course.get_directory("submitted", assignment_id, student_id) for student_id in (old_id, new_id))
    if source.is_dir() and target.is_dir() and read_tree(source) == read_tree(target):
        shutil.rmtree(source)
    elif source.is_dir():
        next_archive_directory = get_next_archive_directory(course, assignment_id, new_id)
        replace_directory(source, target if old_is_later else next_archive_directory, next_archive_directory)
    for step in ("autograded", "feedback"):
        source, target = (course.get_directory(step, assignment_id, student_id) for student_id in (old_id, new_id))
        if source.is_dir() and not target.exists():
            replace_directory(source, target, target)
        shutil.rmtree(source, ignore_errors=True)
    archive_directory = course.get_archive_directory(assignment_id, old_id)
    student_directories = [course.get_step_directory(step) / old_id for step in ("submitted", "autograded", "feedback")]
    for directory in [archive_directory, archive_directory.parent, *student_directories]:
        with suppress(OSError):
            directory.rmdir()
