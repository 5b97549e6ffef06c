"""The platform-neutral part of matching a sheet's rows to submissions. Identities and teams go to the gradebook."""

from collections import Counter, defaultdict

import sqlalchemy as sql

from proxlab.gradebook.closed_assignments import get_closed_points
from proxlab.gradebook.roster import Roster, fill_missing_details, get_team_by_member
from proxlab.gradebook.student_merge import merge_duplicate_students, move_submission
from proxlab.gradebook.student_names import generate_student_ids, normalize_name, to_directory_name
from proxlab.gradebook.tables import MEMBERS
from proxlab.lms.models import RowMatch, StudentRow
from proxlab.submissions.origin import Origin


def create_match(row: StudentRow, student_ids: set[str]) -> RowMatch:
    """Match `row` to the only element of `student_ids`. Several are a reason for review."""
    if len(student_ids) > 1:
        return RowMatch(row, review_reason=f"is both {' and '.join(sorted(student_ids))}")
    return RowMatch(row, min(student_ids, default=None))


class RowMatcher:
    """The roster and the teams of one assignment, which `Platform.match_rows` reads and updates."""

    def __init__(self, roster: Roster, assignment_id: str) -> None:
        self.roster, self.assignment_id = roster, assignment_id
        self.messages: list[str] = []
        self.team_by_member = get_team_by_member(roster.session, assignment_id)
        is_closed = get_closed_points(roster.session, assignment_id) is not None
        self.teams_are_frozen = bool(self.team_by_member) and is_closed  # a closed assignment keeps its teams

    def reconcile_roster(self, reports_ambiguities: bool = False) -> None:
        """Merge the records of one student. With `reports_ambiguities`, also report the uncertain matches."""
        self.messages += merge_duplicate_students(self.roster, reports_ambiguities=reports_ambiguities)

    def resolve_teams(self, matches: list[RowMatch]) -> list[RowMatch]:
        """Record the teams in the rows of `matches`, and match a member without a submission to the team's."""
        self._record_groups(matches)
        origins = self.roster.get_origins(self.assignment_id)
        for match in matches:
            if match.student_id and match.student_id not in origins:
                match.member_id = match.student_id
                match.student_id = self.team_by_member.get(match.student_id, match.student_id)
        return matches

    def save_teams(self, team_by_member: dict[str, str]) -> None:
        """Replace the memberships of the teams and the students in `team_by_member`."""
        for member, team in team_by_member.items():
            if self.team_by_member.get(member, team) != team:
                self.messages.append(f"{member} was in {self.team_by_member[member]}, and is now in {team}.")
        self.team_by_member |= team_by_member
        session = self.roster.session
        is_replaced = MEMBERS.c.team.in_(set(team_by_member.values())) | MEMBERS.c.student.in_(team_by_member)
        session.execute(sql.delete(MEMBERS).where(MEMBERS.c.assignment == self.assignment_id, is_replaced))
        for member, team in team_by_member.items():
            session.execute(sql.insert(MEMBERS).values(assignment=self.assignment_id, student=member, team=team))

    def _record_groups(self, matches: list[RowMatch]) -> None:
        """Record a group of `matches` as a team only if a submission has its name. It may otherwise be a tutorial."""
        origins = self.roster.get_origins(self.assignment_id)
        groups = defaultdict(list)
        team_by_member: dict[str, str] = {}
        for match in matches:
            for name in match.row.groups:
                groups[name].append(match)
        directory_counts = Counter(map(to_directory_name, groups))
        for name, group in groups.items():
            teams = {match.student_id for match in group if match.student_id in origins}
            teams = {team for team in teams if team and normalize_name(origins[team].name) == normalize_name(name)}
            directory_name = to_directory_name(name)
            if directory_name in origins and directory_counts[directory_name] == 1:
                teams.add(directory_name)
            if teams and not self.teams_are_frozen:
                team = self._merge_attempts(teams)
                for match in group:
                    if not match.student_id and not match.review_reason:
                        match.student_id = self._create_student(match.row)
                    if match.student_id:
                        team_by_member[match.student_id] = team
        self.save_teams(team_by_member)

    def _merge_attempts(self, student_ids: set[str]) -> str:
        """Move a team's submissions under `student_ids`, its uploading members, to the latest, and return that id."""
        origins = self.roster.get_origins(self.assignment_id)
        *earlier_ids, latest_id = sorted(student_ids, key=lambda student_id: (origins[student_id].attempt, student_id))
        for earlier_id in earlier_ids:
            if origins[earlier_id].attempt == origins[latest_id].attempt:
                continue
            if move_submission(self.roster, self.assignment_id, earlier_id, latest_id, same_person=False):
                self.messages.append(
                    f"The work under {earlier_id} is an earlier attempt of the team's, now under {latest_id}."
                )
        return latest_id

    def _create_student(self, row: StudentRow) -> str | None:
        if not (row.platform_id or row.logins):
            return None
        origin = Origin("Canvas" if row.platform_id else "", row.platform_id, row.name)
        student_id = generate_student_ids(origin)[1] if row.platform_id else to_directory_name(row.logins[0])
        student = self.roster.get_or_create_student(student_id)
        fill_missing_details(student, origin)
        self.roster.reindex_student(student.id)
        return str(student.id)
