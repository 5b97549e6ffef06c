"""Data models shared by the submission loader, the grading worker, the gradebook and the reports.

A `field(name=...)` is the key under which the gradebook stores the attribute. Changing a key needs a migration.
"""

from collections.abc import Collection, Iterable, Mapping
from itertools import islice
from typing import Literal

from msgspec import Struct, field

from proxlab.filesystem import compute_digest
from proxlab.outputs import Output
from proxlab.status import RunStatus

MAX_CHART_POINTS = 2000


class Cell(Struct):
    """A cell of a student's notebook."""

    kind: Literal["code", "markdown"] = field(name="kind")
    source: str = field(name="source")
    cell_id: str = field(name="place")  # the id of the course cell that it is, fills or follows
    origin: Literal["own", "edited", "course"] = field(name="origin", default="own")
    # Data URLs, by the name of the attachment or the file.
    images: dict[str, str] = field(name="images", default_factory=dict)
    # The saved outputs. The worker substitutes the rerun's outputs if no information is lost.
    outputs: list[Output] = field(name="outputs", default_factory=list)
    rerun: list[Output] | None = field(name="rerun", default=None)  # the rerun's outputs, if they differ
    notebook_index: int = field(name="notebook", default=0)  # among the assignment's notebooks

    @property
    def figures(self) -> list[Output]:
        return [output for output in self.outputs + (self.rerun or []) if output.is_image]


def hash_student_cells(cells: list[Cell]) -> str:
    """Return a digest of the student's sources and images in `cells`, or an empty string if there are none."""
    contents = [(cell.source.strip(), cell.images) for cell in cells if cell.origin != "course" and cell.cell_id]
    return compute_digest(contents) if contents else ""


class Fingerprint(Struct, frozen=True):
    """The digest of a normalised answer, and its number of tokens."""

    digest: str = field(name="digest")
    size: int = field(name="size")


class Submission(Struct):
    """A student's parsed files. It has no cells if they are missing or unreadable."""

    cells: list[Cell] = []
    notes: list[str] = []
    answer_digests: dict[str, str | None] = {}  # for each manually graded answer; None if it is absent
    review_notes: dict[str, str] = {}  # by the id of each written answer that is blank, and may be somewhere else
    files: dict[str, bytes] = {}  # the notebook's attachments
    failure_status: RunStatus | None = None  # MISSING or UNREADABLE, if it cannot be graded
    fingerprints: dict[str, Fingerprint] = {}  # by the name of a function, or the id of another answer

    @property
    def work_digest(self) -> str:
        """A digest of the content that is stable across reruns, renames and resubmissions."""
        if self.failure_status:
            return ""
        return compute_digest(hash_student_cells(self.cells), sorted(set(map(compute_digest, self.files.values()))))


class Failure(Struct):
    """The description and diagnosis of a failed check."""

    detail: str = field(name="detail")  # the expected and actual values
    mistake: str | None = field(name="mistake", default=None)  # the likely cause, where the behaviour identifies one
    example: str | None = field(name="example", default=None)  # code that the student can paste to see it
    hint: str | None = field(name="hint", default=None)  # where to look, if no cause is known
    # Without a known cause: a digest that answers with the same failure share.
    behaviour_digest: str | None = field(name="behaviour", default=None)
    code: str | None = field(name="code", default=None)  # the answer's source, for the class report


class CheckResult(Struct):
    """The outcome of one check."""

    title: str = field(name="title")
    points: float = field(name="points")
    passed: bool = field(name="passed")
    blocking_title: str | None = field(name="waits_for", default=None)  # of the failed check that left it untried


class Chart(Struct):
    """Positive values against the iteration, for a logarithmic axis."""

    title: str = field(name="title")
    curves: dict[str, list[float]] = field(name="curves")

    @classmethod
    def from_curves(cls, title: str, curves: Mapping[str, Iterable[float]]) -> Chart:
        """Create a chart of `curves`, each truncated to MAX_CHART_POINTS and clamped to the axis range."""

        def clamp_value(value: float) -> float:
            return max(float(value), 1e-16) if value < 1e16 else 1e16

        return cls(
            title, {label: list(map(clamp_value, islice(values, MAX_CHART_POINTS))) for label, values in curves.items()}
        )


class Deduction(Struct):
    """One root cause, the titles of the checks that it made fail, and the points that it costs."""

    failure: Failure = field(name="failure")
    titles: list[str] = field(name="titles")
    cost: float = field(name="cost", default=0)

    def __str__(self) -> str:
        lines = [f"Not met: {self.titles[0]}", self.failure.detail]
        if self.failure.mistake:
            lines.append(f"Likely mistake: {self.failure.mistake}")
        if self.failure.hint:
            lines.append(f"Where to look: {self.failure.hint}")
        if self.failure.example:
            lines.append(f"To see it, run:\n{self.failure.example}")
        if self.titles[1:]:
            lines.append(f"Not met for the same reason: {' '.join(self.titles[1:])}")
        if cost := round(self.cost, 2):
            lines.append(f"Points lost: {cost:g}")
        return "\n".join(lines)


class ExerciseResult(Struct):
    """The check results, deductions and charts of one exercise."""

    max_score: float = field(name="max_score")
    check_results: list[CheckResult] = field(name="verdicts")
    charts: list[Chart] = field(name="charts", default_factory=list)
    review_reason: str | None = field(name="held", default=None)  # why the deductions need manual review
    deductions: list[Deduction] = field(name="deductions", default_factory=list)
    decimals: int = field(name="decimals", default=2)  # of the score

    @property
    def score(self) -> float:
        return round(max(self.max_score - sum(deduction.cost for deduction in self.deductions), 0.0), self.decimals)

    def format_findings(self) -> str:
        """Return the outcome of each check, and then the deductions, as text."""
        checks = [
            f"{'pass' if result.passed else 'wait' if result.blocking_title else 'FAIL'}  {result.title}"
            for result in self.check_results
        ]
        return "\n\n".join(["\n".join(checks), *map(str, self.deductions)])

    def __str__(self) -> str:
        heading = f"{self.score:g} / {self.max_score:g} points from the hidden checks"
        heading += f"\nThis score waits for a person: {self.review_reason}" if self.review_reason else ""
        return f"{heading}\n\n{self.format_findings()}"


class SubmissionResult(Struct):
    """The grading worker's result for one submission."""

    status: RunStatus = field(name="status")
    notes: list[str] = field(name="notes", default_factory=list)
    cells: list[Cell] = field(name="cells", default_factory=list)
    answer_digests: dict[str, str | None] = field(name="written", default_factory=dict)  # as in the submission
    exercises: dict[str, ExerciseResult] = field(name="exercises", default_factory=dict)
    misplaced_ids: list[str] = field(name="misplaced", default_factory=list)  # blank answers to look for
    work_digest: str = field(name="work", default="")  # as in the submission
    fingerprints: dict[str, Fingerprint] = field(name="fingerprints", default_factory=dict)  # as in the submission
    # Reasons for manual review, by cell id. Each note applies only until that cell is marked.
    review_notes: dict[str, str] = field(name="review_notes", default_factory=dict)

    @property
    def is_completed(self) -> bool:
        return self.status is RunStatus.COMPLETED

    @property
    def all_notes(self) -> list[str]:
        return [*self.notes, *self.review_notes.values()]

    @property
    def score(self) -> float:
        return round(sum(exercise.score for exercise in self.exercises.values()), 9)

    def select_student_cells(self, cell_ids: Collection[str]) -> list[Cell]:
        """Return the cells that the student wrote or edited at the course cells `cell_ids`."""
        return [cell for cell in self.cells if cell.origin != "course" and cell.cell_id in cell_ids]

    @property
    def review_ids(self) -> list[str]:
        """The ids of the exercises and questions that need manual review."""
        held_ids = [exercise_id for exercise_id, exercise in self.exercises.items() if exercise.review_reason]
        return held_ids + self.misplaced_ids

    @property
    def manual_versions(self) -> dict[str, str | None]:
        """Digests of all manually graded content. A manual grade is valid while its digests are unchanged."""
        digests = dict(self.answer_digests)
        for cell_id in self.answer_digests:
            figures = [figure for cell in self.cells if cell.cell_id == cell_id for figure in cell.figures]
            digests[f"{cell_id}/figures"] = compute_digest(figures)
        code = [cell.source for cell in self.cells if cell.kind == "code" and cell.origin != "course"]
        for cell_id, exercise in self.exercises.items():
            digests[f"{cell_id}/held"] = compute_digest(code, exercise.score) if exercise.review_reason else None
        return digests
