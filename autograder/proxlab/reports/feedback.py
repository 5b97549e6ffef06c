"""The student's feedback: its sections, and the HTML page, which needs no network and runs no script."""

import textwrap
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from proxlab.course.release import Release
from proxlab.gradebook.grades import Mark, StudentGrade, sum_items
from proxlab.models import Cell, Deduction, ExerciseResult
from proxlab.reports.cells import select_cells
from proxlab.reports.environment import format_points, template_environment

MAX_DETAIL_LENGTH = 200  # characters of a failure's detail in the summary


class ScoreEntry(NamedTuple):
    """An entry in the explanation of a score."""

    points: float | None  # None for a remark that does not change the score
    text: str
    is_markdown: bool = False
    is_missed_item: bool = False


@dataclass
class FeedbackSection:
    """A graded cell, with the student's cells and the marker's comments that are displayed under it."""

    id: str = ""
    title: str = ""  # Markdown
    max_score: float = 0
    mark: Mark = field(default_factory=Mark)
    exercise: ExerciseResult | None = None
    cells: list[Cell] = field(default_factory=list)
    comments: list[str] = field(default_factory=list)

    @property
    def has_student_cells(self) -> bool:
        return any(cell.origin != "course" for cell in self.cells)

    @property
    def has_lost_points(self) -> bool:
        return not self.mark.is_pending and round(self.max_score - self.mark.base_score, 2) > 0

    @property
    def remarks(self) -> list[tuple[str, str]]:
        """The label and Markdown of the marker's reason, unless the mark is pending, and of each comment."""
        reasons = [("reason", self.mark.reason)] if self.mark.reason and not self.mark.is_pending else []
        return reasons + [("comment", comment) for comment in self.comments]

    @property
    def score_entries(self) -> list[ScoreEntry]:
        """Entries that add up to the score. Empty if it is pending, or has no rubric item, override or extra credit."""
        if self.mark.is_pending:
            return []
        overrides, extra_credit = self._list_override_entries(), self._list_extra_credit_entries()
        if entries := self._list_rubric_entries():
            return [*entries, *(entry._replace(points=None) for entry in overrides), *extra_credit]
        if not (overrides or extra_credit):
            return []
        if self.exercise:
            return [ScoreEntry(self.exercise.score, "The checks' score"), *overrides, *extra_credit]
        return [ScoreEntry(self.mark.base_score, self._describe_base_score()), *extra_credit]

    @property
    def summary_entries(self) -> list[ScoreEntry]:
        """Entries for the summary at the top. Those of the checks are deductions from `max_score`."""
        deductions = self.exercise.deductions if self.exercise else []
        if self.mark.is_pending:
            return [ScoreEntry(None, _summarize_finding(deduction)) for deduction in deductions]
        adjustments = [*self._list_override_entries(), *self._list_extra_credit_entries()]
        if not (self.has_lost_points or adjustments or self.mark.reason):
            return []
        entries = self.score_entries
        if self.exercise and not self._list_rubric_entries():
            unclamped_score = self.max_score - sum(deduction.cost for deduction in deductions)
            correction = "The checks' score is at least 0" if unclamped_score < 0 else "Rounding"
            entries = [
                *(
                    ScoreEntry(-round(deduction.cost, 2) or None, _summarize_finding(deduction))
                    for deduction in deductions
                ),
                *_list_if_nonzero(self.exercise.score - unclamped_score, correction),
                *adjustments,
            ]
        entries += [_summarize_remark(label, text) for label, text in self.remarks]
        return entries or [ScoreEntry(None, self._describe_base_score())]

    def _describe_base_score(self) -> str:
        return "No answer was found." if self.mark.manual_score is None else "A marker set this score."

    def _list_rubric_entries(self) -> list[ScoreEntry]:
        """Return the missed items, the given items, and the corrections that make them add up to the base score."""
        mark = self.mark
        if not (mark.items or mark.missed_items):
            return []
        unclamped_score = sum(item.points for item in mark.items)
        clamped_score = sum_items(mark.items, self.max_score)
        entries = [
            ScoreEntry(0, f"**Missed, worth {format_points(item.points)}:** {item.description}", True, True)
            for item in mark.missed_items
        ]
        entries += [ScoreEntry(item.points, item.description, is_markdown=True) for item in mark.items]
        range_description = f"The items together count for 0 to {self.max_score:g} points"
        entries += _list_if_nonzero(clamped_score - unclamped_score, range_description)
        entries += _list_if_nonzero(mark.base_score - clamped_score, "The marker's adjustment")
        return entries

    def _list_override_entries(self) -> list[ScoreEntry]:
        if not self.exercise or self.mark.manual_score is None:
            return []
        old_score, new_score = self.exercise.score, self.mark.manual_score
        text = f"The checks gave {format_points(old_score)}, and a marker set the score to {format_points(new_score)}."
        return _list_if_nonzero(new_score - old_score, text)

    def _list_extra_credit_entries(self) -> list[ScoreEntry]:
        return _list_if_nonzero(self.mark.score - self.mark.base_score, "Extra credit")


def render_feedback_page(release: Release, grade: StudentGrade) -> str:
    """Render the feedback on `grade` as an HTML page."""
    return template_environment.get_template("feedback.html").render(build_feedback_context(release, grade))


def build_feedback_context(release: Release, grade: StudentGrade) -> dict[str, Any]:
    """Return the template variables for `grade` that the page and the notebook share."""
    sections, ungraded_section = _build_sections(release, grade)
    final_sections = [section for section in sections if not section.mark.is_pending]
    score = round(sum(mark.score for mark in grade.marks.values() if not mark.is_pending), 2)
    # `grade.penalty` also covers the pending marks, which `score` excludes.
    penalty = round((grade.penalty or 0) * score / (grade.score or 1), 2)
    lateness = f"Late by {grade.days_late} day{'s' * (grade.days_late != 1)}"
    if grade.is_past_cutoff:
        lateness += ", past the cut-off"
    rounding_error = score - sum(round(section.mark.score, 2) for section in final_sections)
    return {
        "assignment": release.assignment_id,
        "grade": grade,
        "total": score - penalty,
        "max_score": sum(release.points.values()),
        "sections": sections,
        "ungraded_section": ungraded_section,
        "sections_with_losses": [section for section in sections if section.has_lost_points],
        "corrections": _list_if_nonzero(-penalty, lateness) + _list_if_nonzero(rounding_error, "Rounding"),
        "pending_sections": [section for section in sections if section.mark.is_pending],
        "full_score_sections": [section for section in final_sections if not section.has_lost_points],
    }


def _build_sections(release: Release, grade: StudentGrade) -> tuple[list[FeedbackSection], FeedbackSection]:
    """Return a section for each graded cell of `release`, and one for the cells that belong to none of them."""
    result, marks = grade.result, grade.marks
    sections = {
        name: FeedbackSection(name, release.titles[name], points, marks.get(name, Mark()), result.exercises.get(name))
        for name, points in release.points.items()
    }
    ungraded_section = FeedbackSection(cells=select_cells(release, result, None))
    for name, section in sections.items():
        section.cells = select_cells(release, result, name)
    section_by_cell_id = {
        cell_id: section for name, section in sections.items() for cell_id in release.get_section_cell_ids(name)
    }
    for cell in release.cells:
        if comment := marks.get(cell.id, Mark()).comment:
            section_by_cell_id.get(cell.id, ungraded_section).comments.append(comment)
    return list(sections.values()), ungraded_section


def _summarize_finding(deduction: Deduction) -> str:
    failure = deduction.failure
    detail = failure.hint or textwrap.shorten(failure.detail, MAX_DETAIL_LENGTH, placeholder=" …")
    return failure.mistake or f"Not met: “{deduction.titles[0]}” {detail}"


def _summarize_remark(label: str, text: str) -> ScoreEntry:
    """Return the first paragraph of the marker's `text`, after `label`."""
    return ScoreEntry(None, f"**{label.capitalize()}:** " + text.strip().split("\n\n")[0], is_markdown=True)


def _list_if_nonzero(points: float, text: str) -> list[ScoreEntry]:
    return [ScoreEntry(points, text)] if round(points, 2) else []
