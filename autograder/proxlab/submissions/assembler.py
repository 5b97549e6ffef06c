"""Combine a matched notebook and its attachments into a submission."""

import os
from urllib.parse import quote

from msgspec.structs import replace

from proxlab.course.answers import fill_notebook
from proxlab.course.release import Release
from proxlab.course.settings import MB, Settings
from proxlab.models import Cell, Submission
from proxlab.outputs import OutputBudget
from proxlab.submissions.attachments import Attachments
from proxlab.submissions.fingerprints import compute_fingerprints
from proxlab.submissions.matcher import NotebookMatcher
from proxlab.submissions.reader import read_notebook
from proxlab.submissions.written_answers import locate_written_answer

UNATTACHED_CELL_ID = ""  # the cell id for images that no cell references


def create_submission(release: Release, answers: dict[str, str], settings: Settings) -> Submission:
    """Create a submission from `release` with `answers`, keyed by cell id, in its cells."""
    submissions = []
    for notebook in release.notebooks:
        matcher = NotebookMatcher(read_notebook(fill_notebook(notebook, answers)), notebook)
        no_attachments = Attachments(notebook.path, [], notebook.path.parent, 0)
        submissions.append(assemble_submission(matcher, no_attachments, [], settings))
    return join_submissions(submissions)


def join_submissions(submissions: list[Submission]) -> Submission:
    """Merge `submissions`, one for each notebook of the assignment. Keep unreferenced images only once."""
    joined = Submission()
    for index, submission in enumerate(submissions):
        unattached_sources = [
            cell.source for cell in joined.cells if cell.cell_id == UNATTACHED_CELL_ID and cell.images
        ]
        new_cells = [cell for cell in submission.cells if cell.source not in unattached_sources]
        joined.cells += [replace(cell, notebook_index=index) for cell in new_cells]
        joined.notes += [note for note in submission.notes if note not in joined.notes]
        joined.answer_digests |= submission.answer_digests
        joined.review_notes |= submission.review_notes
        joined.files |= submission.files
        joined.fingerprints |= submission.fingerprints
    return joined


def assemble_submission(
    matcher: NotebookMatcher, attachments: Attachments, notes: list[str], settings: Settings
) -> Submission:
    """Build a submission from the cells of `matcher` and from `attachments`. Its notes start with `notes`."""
    release = matcher.release
    output_budget = OutputBudget(settings.output_mb * MB)
    cells = []
    for cell in matcher.cells:
        images = attachments.find_referenced_images(cell.source) | cell.images if cell.kind == "markdown" else {}
        question_id = cell.cell_id if cell.cell_id in release.questions else None
        outputs = output_budget.truncate_outputs(cell.outputs, question_id)
        cells.append(replace(cell, images=images, outputs=outputs))

    provided_names = [
        name for name in attachments.names if os.path.isfile(release.path.parent / name) and name != release.path.name
    ]
    documents = [
        name
        for name in attachments.names
        if name not in [*provided_names, *attachments.shown_names] and not name.endswith(".py")
    ]
    notes = [*notes, *matcher.notes]
    if documents:
        notes.append(f"Also submitted: {', '.join(map(repr, documents[:10]))}{' and more' * (len(documents) > 10)}.")

    student_cells = [cell for cell in cells if cell.origin != "course"]
    answer_digests, review_notes = {}, {}
    for answer_id, answer in release.questions.items():
        is_blank = answer_id in matcher.untouched_ids
        answer_digests[answer_id], note = locate_written_answer(answer, release, student_cells, is_blank, documents)
        if note:
            review_notes[answer_id] = note

    if unattached_images := attachments.select_images(documents):
        text = "\n\n".join(f"![](<{quote(key)}>)" for key in unattached_images)
        cells.append(Cell("markdown", text, UNATTACHED_CELL_ID, images=unattached_images))
    files = {
        name: content
        for name, content in attachments.get_runtime_files().items()
        if not _is_provided_file(release, name, content)
    }
    return Submission(
        cells,
        list(dict.fromkeys(notes)),
        answer_digests,
        review_notes,
        files,
        fingerprints=compute_fingerprints(cells, release),
    )


def _is_provided_file(release: Release, name: str, content: bytes) -> bool:
    """Return whether `release` has a file called `name` with the same `content`."""
    path = release.path.parent / name
    return os.path.isfile(path) and path.read_bytes() == content
