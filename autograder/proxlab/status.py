"""The outcome of running a submission, and the status of a student's grade. The values are public and stored."""

from enum import StrEnum


class RunStatus(StrEnum):
    """The outcome of running one submission."""

    COMPLETED = "graded"
    MISSING = "missing"
    UNREADABLE = "unreadable"
    ERROR = "error"


class GradeStatus(StrEnum):
    """The status of a grade: final, or the reason why not. Only `StudentGrade.status` computes it."""

    FINAL = "graded"
    UNMARKED = "unmarked"
    HELD = "held"
    OUTDATED = "outdated"
    LATE_UNKNOWN = "late-unknown"
    MISSING = "missing"
    UNREADABLE = "unreadable"
    ERROR = "error"
    EXCUSED = "excused"

    @property
    def description(self) -> str:
        return _DESCRIPTIONS[self]

    @property
    def is_final(self) -> bool:
        return self is GradeStatus.FINAL

    @property
    def is_held(self) -> bool:
        return self is GradeStatus.HELD

    @property
    def is_explained_by_notes(self) -> bool:
        """True if the cause differs between submissions, and the result's notes state it."""
        return self in (GradeStatus.HELD, GradeStatus.UNREADABLE, GradeStatus.ERROR)

    @property
    def requires_manual_grading(self) -> bool:
        return self in (GradeStatus.UNMARKED, GradeStatus.HELD)

    @property
    def requires_regrading(self) -> bool:
        return self in (GradeStatus.OUTDATED, GradeStatus.ERROR)


_DESCRIPTIONS = {
    GradeStatus.FINAL: "final",
    GradeStatus.UNMARKED: "an answer awaits a marker",
    GradeStatus.HELD: "the grader could not judge a part of it, which awaits a person",
    GradeStatus.OUTDATED: "`proxlab grade` has not run since the last change",
    GradeStatus.LATE_UNKNOWN: "a penalty is set, and the due date or the time of submission is not known",
    GradeStatus.MISSING: "nothing was submitted",
    GradeStatus.UNREADABLE: "the submission cannot be read",
    GradeStatus.ERROR: "the grader or a check is at fault",
    GradeStatus.EXCUSED: "the assignment does not count for this student",
}
