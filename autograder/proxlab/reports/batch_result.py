from msgspec import Struct

from proxlab.gradebook.grades import ScoreChange, StudentGrade
from proxlab.status import RunStatus


class BatchResult(Struct):
    """What one grading run has to tell."""

    assignment_id: str
    exercises: dict[str, float]
    grades: list[StudentGrade]
    graded_count: int  # how many were not up to date
    score_changes: list[ScoreChange]
    messages: list[str]  # for the instructor
    write_errors: list[str]  # about the students whose pages could not be written

    @property
    def failed_grades(self) -> list[StudentGrade]:
        return [student_grade for student_grade in self.grades if student_grade.result.status is RunStatus.ERROR]
