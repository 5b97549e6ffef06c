"""Excuses: an assignment does not count for an excused student. Any submission and marks are kept."""

import sqlalchemy as sql
from sqlalchemy.orm import Session

from proxlab.gradebook.roster import get_teams
from proxlab.gradebook.tables import EXCUSES


def set_excused(session: Session, assignment_id: str, student_id: str, is_excused: bool) -> None:
    """Set or clear the excuse of `student_id` in `assignment_id`, idempotently. The caller commits."""
    key = {"assignment": assignment_id, "student": student_id}
    session.execute(sql.delete(EXCUSES).filter_by(**key))
    if is_excused:
        session.execute(sql.insert(EXCUSES).values(key))


def get_excused_ids(session: Session, assignment_id: str) -> set[str]:
    """Return the ids that have an excuse in `assignment_id`."""
    return set(session.scalars(sql.select(EXCUSES.c.student).filter_by(assignment=assignment_id)))


def get_excused_submitter_ids(session: Session, assignment_id: str) -> set[str]:
    """Return the ids whose work in `assignment_id` counts for nobody. A team's counts unless all are excused."""
    if not (excused_ids := get_excused_ids(session, assignment_id)):
        return set()
    teams = get_teams(session, assignment_id)
    excused_team_ids = {team_id for team_id, member_ids in teams.items() if excused_ids.issuperset(member_ids)}
    uploading_member_ids = {team_id for team_id, member_ids in teams.items() if team_id in member_ids}
    return (excused_ids - uploading_member_ids) | excused_team_ids
