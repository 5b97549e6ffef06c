"""Locate manually graded answers. An answer counts as absent only if it cannot be elsewhere in the submission."""

import re

from proxlab.course.release import CourseCell, Release
from proxlab.filesystem import compute_digest
from proxlab.models import Cell

PLOT_CALL = re.compile(r"\b(plt|sns)\.\w+\(|\.plot\(")
PROSE = re.compile(r"""(#|["']).*?[^\W\d]{2,20} [^\W\d]{1,20} [^\W\d]{2}""")  # three words in a comment or a string


def locate_written_answer(
    answer: CourseCell, release: Release, cells: list[Cell], is_blank: bool, documents: list[str]
) -> tuple[str | None, str | None]:
    """Return a digest of the response to `answer`, and a note if the marker must search `cells` or `documents`."""
    answer_cells = [cell for cell in cells if cell.cell_id == answer.id]
    if answer_cells and (not is_blank or any(cell.kind == answer.kind for cell in answer_cells)):
        return _hash_answer(answer_cells), None
    candidate_cells = [cell for cell in cells if _may_contain_answer(cell, answer, release)]
    if is_blank and not (answer_cells or candidate_cells or documents):
        return None, None
    locations = [f"'{name}'" for name in documents[:10]]
    if answer_cells or candidate_cells or not documents:
        locations.insert(0, "the notebook")
    message = f"No answer to '{release.get_display_name(answer)}' is in its place. A marker will look for it in"
    return _hash_answer(answer_cells or candidate_cells, *documents), f"{message} {' and '.join(locations)}."


def _may_contain_answer(cell: Cell, answer: CourseCell, release: Release) -> bool:
    """Return whether `cell` may contain a misplaced response to `answer`."""
    original = next((course_cell for course_cell in release.cells if course_cell.id == cell.cell_id), None)
    if original and not release.has_checks and _fills_other_field(cell, original, release):
        return False
    if cell.kind == "markdown" or original and original.is_manually_graded or PLOT_CALL.search(cell.source):
        return True
    if original and original.functions:
        return False
    question = release.cells[max(release.cells.index(answer) - 1, 0)]
    added_lines = set(cell.source.splitlines()) - set(original.source.splitlines() if original else [])
    return original is question or bool(cell.figures) or any(PROSE.search(line[:300]) for line in added_lines)


def _fills_other_field(cell: Cell, original: CourseCell, release: Release) -> bool:
    """Return whether `cell` fills in `original`: another answer, or a field such as the name above the questions."""
    is_header = release.cells.index(original) < release.cells.index(release.answers[0]) - 1 and not original.is_locked
    return cell.kind == original.kind and (original.role == "answer" or is_header)


def _hash_answer(cells: list[Cell], *documents: str) -> str:
    return compute_digest([(cell.source.strip(), cell.images) for cell in cells], *documents)
