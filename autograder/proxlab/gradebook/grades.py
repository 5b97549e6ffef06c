"""A student's grade for one assignment: the automatic result, the manual marks and the late penalty."""

from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from proxlab.course.mark_scheme import RubricItem
from proxlab.models import SubmissionResult
from proxlab.status import GradeStatus
from proxlab.submissions.origin import Origin


def compute_score(auto_score: float | None, manual_score: float | None, extra_credit: float | None) -> float | None:
    """Return a cell's score as nbgrader counts it, or None if it has none."""
    base_score = auto_score if manual_score is None else manual_score
    return None if base_score is None else base_score + (extra_credit or 0)


def sum_items(items: list[RubricItem], points: float) -> float:
    """Return the sum of the points of `items`, clamped between 0 and `points`."""
    return min(max(sum(item.points for item in items), 0), points)


class Mark(Struct):
    """The gradebook's entry for one cell."""

    auto_score: float | None = None
    manual_score: float | None = None
    extra_credit: float | None = None
    comment: str | None = None
    is_pending: bool = False
    items: list[RubricItem] = []  # those that applied. The rest of the score is the marker's adjustment.
    missed_items: list[RubricItem] = []  # the items with points that the marker did not give
    reason: str | None = None  # for an override or extra credit

    @property
    def base_score(self) -> float:
        """The score without extra credit."""
        return (self.auto_score if self.manual_score is None else self.manual_score) or 0.0

    @property
    def score(self) -> float:
        """The score with extra credit, as nbgrader computes it."""
        score = compute_score(self.auto_score, self.manual_score, self.extra_credit)
        return 0.0 if score is None else score


class ScoreChange(Struct):
    """A change to an automatic score that was already recorded."""

    student_id: str
    exercise_id: str
    old_score: float
    new_score: float
    manual_score: float | None  # a manual mark, which still counts instead


class PenaltyRule(Struct, frozen=True):
    """A late penalty for any score: the larger of a `share` of the score and a number of `points`."""

    share: float = 0
    points: float = 0

    def compute_penalty(self, score: float) -> float:
        """Return the points to deduct from `score`, which never exceed `score`."""
        return round(max(min(max(self.share * score, self.points), score), 0), 2)


class StudentGrade(Struct):
    """The result, marks and lateness of one student in one assignment."""

    student_id: str
    result: SubmissionResult
    origin: Origin
    marks: dict[str, Mark] = {}
    days_late: int | None = 0  # None: not known
    penalty_rule: PenaltyRule | None = PenaltyRule()  # None: it depends on those unknown days
    timestamp: datetime | None = None  # of the submitted files
    is_outdated: bool = False
    name: str = ""  # on the roster, or else on the platform
    platform_id: str = ""
    is_past_cutoff: bool = False
    has_earlier_attempt: bool = False  # one that may have met the cut-off, which this submission missed
    is_excused: bool = False
    counts_as_zero: bool = False  # the work was missing when the assignment was closed

    @property
    def status(self) -> GradeStatus:
        return GradeStatus.EXCUSED if self.is_excused else self.work_status

    @property
    def work_status(self) -> GradeStatus:
        """The status without any excuse."""
        if self.is_outdated:
            return GradeStatus.OUTDATED
        if not self.result.is_completed:
            return GradeStatus(self.result.status)
        if any(self.marks[cell_id].is_pending for cell_id in self.result.review_ids if cell_id in self.marks):
            return GradeStatus.HELD
        if any(mark.is_pending for mark in self.marks.values()):
            return GradeStatus.UNMARKED
        return GradeStatus.FINAL if self.penalty_rule else GradeStatus.LATE_UNKNOWN

    @property
    def has_scores(self) -> bool:
        """True if `marks` holds the scores of the current submission, final or not."""
        return self.result.is_completed and not self.is_outdated

    @property
    def penalty(self) -> float | None:
        return self.penalty_rule.compute_penalty(self.score) if self.penalty_rule else None

    @property
    def score(self) -> float:
        return round(sum(mark.score for mark in self.marks.values()), 2)

    @property
    def total(self) -> float:
        return round(self.score - (self.penalty or 0), 2)

    @property
    def final_total(self) -> float | None:
        """The total that exports report, or None if the grade is not final or the student is excused."""
        if self.status is GradeStatus.MISSING and self.counts_as_zero:
            return 0
        return self.total if self.status.is_final else None

    def drop_cells(self) -> StudentGrade:
        """Return a copy without cells and charts, small enough to keep in memory for a whole class."""
        exercises = {cell_id: replace(exercise, charts=[]) for cell_id, exercise in self.result.exercises.items()}
        return replace(self, result=replace(self.result, cells=[], exercises=exercises))


def remove_settled_holds(result: SubmissionResult, marks: dict[str, Mark]) -> SubmissionResult:
    """Return `result` without the review reasons and notes of the cells that are no longer pending in `marks`."""
    settled_ids = {cell_id for cell_id in result.review_ids if cell_id in marks and not marks[cell_id].is_pending}
    if not settled_ids:
        return result
    return replace(
        result,
        exercises={
            cell_id: replace(exercise, review_reason=None) if cell_id in settled_ids else exercise
            for cell_id, exercise in result.exercises.items()
        },
        review_notes={cell_id: note for cell_id, note in result.review_notes.items() if cell_id not in settled_ids},
    )
