"""Fill in release notebooks with reference answers, to simulate a submission."""

import json

from proxlab.course.directory import Course
from proxlab.course.mark_scheme import extract_model_answer
from proxlab.course.release import Release
from proxlab.exceptions import UserError


def read_reference_answers(course: Course, assignment_id: str, step: str = "source") -> dict[str, str]:
    """Return the source of each answer cell in the directory of `step`, without delimiters and mark schemes."""
    answers = [cell for cell in course.read_cells(step, assignment_id) if cell.role == "answer"]
    return {cell.id: extract_model_answer(cell).strip() for cell in answers}


def fill_notebook(release: Release, answers: dict[str, str]) -> bytes:
    """Return the notebook JSON of `release` with `answers`, keyed by cell id, as the cell sources."""
    cells = [cell.raw | {"source": answers.get(cell.id, cell.source)} for cell in release.cells]
    return json.dumps(json.loads(release.path.read_bytes()) | {"cells": cells}, indent=1).encode()


def apply_edits(text: str, edits: list[list[str]]) -> str:
    """Return `text` after applying `edits`, which are pairs of old and new text."""
    for old_text, new_text in edits:
        if old_text not in text:
            raise UserError(f"An edit of an answer looks for {old_text!r}, which is not in it.")
        text = text.replace(old_text, new_text)
    return text
