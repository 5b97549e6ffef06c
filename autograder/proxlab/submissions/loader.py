"""Select the notebook to grade from a student's files, by content. The files are never modified."""

from collections.abc import Sequence
from pathlib import Path

from proxlab.cell_parser import find_answered_names
from proxlab.course.history import hash_source
from proxlab.course.release import Release
from proxlab.course.settings import MB, Settings
from proxlab.filesystem import get_relative_name, walk_files
from proxlab.models import Cell, Submission
from proxlab.status import RunStatus
from proxlab.submissions.assembler import assemble_submission, join_submissions
from proxlab.submissions.attachments import Attachments
from proxlab.submissions.matcher import NotebookMatcher
from proxlab.submissions.origin import ORIGIN_FILE
from proxlab.submissions.reader import UnreadableNotebookError, read_notebook

MAX_FILES = 200
EXCHANGE_FILES = ("timestamp.txt", "submission_secret.txt")
METADATA_FILES = (*EXCHANGE_FILES, ORIGIN_FILE)


def list_student_files(directory: Path, settings: Settings) -> list[Path]:
    """Return the files below `directory`, except METADATA_FILES."""
    return [path for path in walk_files(directory, settings.nesting) if path.name not in METADATA_FILES]


def load_directory(directory: Path, release: Release, settings: Settings) -> Submission:
    """Load the files in `directory` as a submission for `release`."""
    try:
        paths = list_student_files(directory, settings)
    except FileNotFoundError, NotADirectoryError:
        return Submission(failure_status=RunStatus.MISSING, notes=["Nothing was submitted."])
    except OSError as error:
        note = f"The submitted directory could not be read: {error.strerror}."
        return Submission(failure_status=RunStatus.UNREADABLE, notes=[note])
    if not paths:
        note = "The submitted directory is empty, or holds only links and hidden files."
        return Submission(failure_status=RunStatus.MISSING, notes=[note])
    paths.sort(key=lambda path: (path.suffix.lower() != ".ipynb", path.suffix != ".py", len(path.parts)))
    return load_files(paths[:MAX_FILES], directory, release, settings)


def load_notebook(path: Path, release: Release, settings: Settings) -> Submission:
    """Load the notebook at `path`, with the modules in its directory, as a submission for `release`."""
    return load_files([path], path.parent, release, settings, modules=sorted(path.parent.glob("*.py")))


def load_files(
    paths: list[Path], directory: Path, release: Release, settings: Settings, modules: Sequence[Path] = ()
) -> Submission:
    """Load `paths` as a submission for `release`, with `modules` as additional attachments.

    A missing notebook scores zero, unless it may be one of the unreadable files.
    """
    if not release.notebooks[1:]:
        return _load_best_notebook(paths, directory, release, settings, modules)
    notebooks_by_path = {path: _find_similar_notebook(path, release, settings) for path in paths}
    unmatched_paths = [path for path in paths if notebooks_by_path[path] is None]
    has_unmatched_notebook = any(path.suffix.lower() == ".ipynb" for path in unmatched_paths)
    may_be_unreadable = has_unmatched_notebook or not any(notebooks_by_path.values())
    submissions = []
    for notebook in release.notebooks:
        matched_paths = [path for path in paths if notebooks_by_path[path] is notebook]
        if matched_paths or may_be_unreadable:
            candidate_paths = matched_paths + unmatched_paths
            submissions.append(_load_best_notebook(candidate_paths, directory, notebook, settings, modules))
        else:
            note = f"'{notebook.path.name}' was not submitted."
            submissions.append(Submission(notes=[note], answer_digests=dict.fromkeys(notebook.questions)))
    failed_submission = next((submission for submission in submissions if submission.failure_status), None)
    return failed_submission or join_submissions(submissions)


def _find_similar_notebook(path: Path, release: Release, settings: Settings) -> Release | None:
    """Return the notebook of `release` that shares the most cells with the file at `path`, or None."""
    try:
        saved_cells = read_notebook(path.read_bytes()) if path.stat().st_size <= settings.file_mb * MB else []
    except UnreadableNotebookError, OSError:
        return None
    digests = {hash_source(cell.source) for cell in saved_cells}
    labels = {label for cell in saved_cells for label in cell.labels}

    def compute_similarity(notebook: Release) -> tuple[int, bool]:
        shared_count = sum(hash_source(cell.source) in digests for cell in notebook.cells)
        return shared_count + sum(cell.label in labels for cell in notebook.cells), path.name == notebook.path.name

    best_notebook = max(release.notebooks, key=compute_similarity)
    return best_notebook if compute_similarity(best_notebook)[0] else None


def _load_best_notebook(
    paths: list[Path], directory: Path, release: Release, settings: Settings, modules: Sequence[Path]
) -> Submission:
    """Load the notebook in `paths` that has the most answers, with the other files as attachments."""
    matchers: dict[Path, NotebookMatcher] = {}
    error_messages: dict[Path, str] = {}
    for path in paths:
        try:
            if path.stat().st_size > settings.file_mb * MB:
                raise UnreadableNotebookError(f"is larger than the limit of {settings.file_mb} MB")
            matchers[path] = NotebookMatcher(read_notebook(path.read_bytes()), release)
        except UnreadableNotebookError as error:
            error_messages[path] = f"'{get_relative_name(path, directory)}' {error}."
        except OSError as error:
            error_messages[path] = f"'{get_relative_name(path, directory)}' could not be opened: {error.strerror}."
    if not matchers:
        return Submission(failure_status=RunStatus.UNREADABLE, notes=list(error_messages.values())[:10])

    names = {path: get_relative_name(path, directory) for path in matchers}

    def get_rank(path: Path) -> tuple[int, bool, int, str]:
        name = names[path]
        return count_attempted_answers(matchers[path].cells, release), name == release.path.name, len(name), name

    selected_path = max(matchers, key=get_rank)
    notes = [message for path, message in error_messages.items() if path.suffix.lower() == ".ipynb"]
    if len(matchers) > 1:
        notes.append(
            f"'{names[selected_path]}' was chosen from {', '.join(map(repr, names.values()))}: "
            f"the most answers count first, then the name '{release.path.name}', then the longest and last name."
        )
    elif names[selected_path] != release.path.name:
        notes.append(f"Found as '{names[selected_path]}'.")
    draft_paths = [
        path for path, matcher in matchers.items() if not _has_additional_answer(matcher, matchers[selected_path])
    ]
    attachment_paths = [path for path in [*paths, *modules] if path not in draft_paths]
    attachments = Attachments(selected_path, attachment_paths, directory, settings.disk_mb * MB // 2)
    return assemble_submission(matchers[selected_path], attachments, notes, settings)


def count_attempted_answers(cells: list[Cell], release: Release) -> int:
    """Return the number of functions and other answers of `release` that `cells` attempt."""
    student_cells = [cell for cell in cells if cell.origin != "course"]
    defined_names = {name for cell in student_cells if cell.kind == "code" for name in find_answered_names(cell.source)}
    other_answer_ids = {cell.id for cell in release.answers if cell.is_manually_graded or not cell.functions}
    attempted_ids = {cell.cell_id for cell in student_cells} & other_answer_ids
    return len(defined_names & release.functions.keys()) + len(attempted_ids)


def _has_additional_answer(candidate: NotebookMatcher, selected: NotebookMatcher) -> bool:
    """Return whether `candidate` answers a manually graded question that `selected` leaves blank."""
    added_ids = {cell.cell_id for cell in candidate.cells} - {cell.cell_id for cell in selected.cells}
    return bool(added_ids & selected.release.questions.keys())
