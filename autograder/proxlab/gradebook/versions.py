"""The version of each answer: the digests that a manual mark refers to."""

from proxlab.course.release import Release
from proxlab.filesystem import compute_digest
from proxlab.models import SubmissionResult

# By key: a cell's id, alone or followed by /figures, /held or /answer. They are stored, so they must stay the same.
Versions = dict[str, str | None]


def compute_versions(release: Release, result: SubmissionResult, files: dict[str, bytes]) -> Versions:
    """Return the version of every graded cell of `release` in `result`. `files` are the attachments."""
    versions = result.manual_versions
    module_digests = sorted(compute_digest(content) for name, content in files.items() if name.endswith(".py"))
    for cell_id in release.points.keys() - result.answer_digests.keys():
        if exercise := result.exercises.get(cell_id):
            cells = [cell for cell in result.cells if cell.origin != "course"] if exercise.review_reason else None
            sources = [
                cell.source.strip()
                for cell in cells or result.select_student_cells(release.get_section_cell_ids(cell_id))
                if cell.kind == "code"
            ]
            versions[f"{cell_id}/answer"] = compute_digest(sources, module_digests, float(exercise.score))
        else:  # a task has no answer cell
            versions[f"{cell_id}/answer"] = result.work_digest
    return versions


def hash_answer_version(versions: Versions, cell_id: str) -> str:
    """Return a digest of the entries in `versions` that a manual score for `cell_id` refers to."""
    return compute_digest([versions.get(key) for key in (cell_id, f"{cell_id}/figures", f"{cell_id}/answer")])
