"""A grading run for the terminal, and as JSON."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec

from proxlab.gradebook.grades import StudentGrade
from proxlab.reports.batch_result import BatchResult


def format_json(batch_result: BatchResult) -> bytes:
    document = {
        "assignment": batch_result.assignment_id,
        "submissions": list(map(_serialize_grade, batch_result.grades)),
    }
    return msgspec.json.format(msgspec.json.encode(document)) + b"\n"


def format_summary(batch_result: BatchResult) -> str:
    lines = [
        *_format_table(batch_result),
        "",
        *_format_notes(batch_result),
        *_format_score_changes(batch_result),
        *batch_result.messages,
    ]
    unchanged_count = len(batch_result.grades) - batch_result.graded_count
    pending_count = sum(grade.status.requires_manual_grading for grade in batch_result.grades)
    lines.append(
        f"{batch_result.graded_count} graded now, {unchanged_count} unchanged. "
        f"{pending_count} with answers for a person to mark."
    )
    return "\n".join(lines)


def _serialize_grade(grade: StudentGrade) -> dict[str, object]:
    result = grade.result
    exercises = {
        name: {
            "score": exercise.score,
            "max_score": exercise.max_score,
            "feedback": list(map(str, exercise.deductions)),
        }
        for name, exercise in result.exercises.items()
    }
    for name, exercise in result.exercises.items():
        if exercise.review_reason:
            exercises[name]["held"] = exercise.review_reason
    return {"student": grade.student_id, "status": result.status, "notes": result.all_notes, "exercises": exercises}


def _format_table(batch_result: BatchResult) -> Iterator[str]:
    rows = [["student", "status", *(f"{name} /{max_score:g}" for name, max_score in batch_result.exercises.items())]]
    rows[0].append(f"automatic /{sum(batch_result.exercises.values()):g}")
    for grade in batch_result.grades:
        result = grade.result
        scores = [f"{score:g}" for score in [*(exercise.score for exercise in result.exercises.values()), result.score]]
        status = grade.status if grade.status.is_held or grade.is_excused else result.status
        rows.append([grade.student_id, status, *(scores if result.exercises else ["-"] * (len(rows[0]) - 2))])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(f"{text:{'<' if index < 2 else '>'}{widths[index]}}" for index, text in enumerate(row))


def _format_notes(batch_result: BatchResult) -> Iterator[str]:
    students_by_note = defaultdict(list)
    for grade in batch_result.grades:
        for note in grade.result.all_notes:
            students_by_note[note].append(grade.student_id)
    for note, students in students_by_note.items():
        more = f" and {len(students) - 5} more" if students[5:] else ""
        yield f"{', '.join(students[:5])}{more}: {note}"


def _format_score_changes(batch_result: BatchResult) -> Iterator[str]:
    if batch_result.score_changes:
        yield "Scores that moved:"
    for move in batch_result.score_changes:
        change = f"{move.old_score:g} -> {move.new_score:g} ({move.new_score - move.old_score:+g})"
        hidden = "" if move.manual_score is None else f", hidden by a manual override of {move.manual_score:g}"
        yield f"  {move.student_id}: {move.exercise_id} {change}{hidden}"
