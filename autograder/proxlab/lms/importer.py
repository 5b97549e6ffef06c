"""Imports each student's latest complete attempt into submitted/, and archives the earlier ones beside it."""

import os
import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Literal

from msgspec.structs import replace

from proxlab.course.release import Release
from proxlab.exceptions import UserError
from proxlab.filesystem import (
    compute_digest,
    get_relative_name,
    is_ignored_name,
    replace_directory,
    walk_files,
)
from proxlab.gradebook.roster import Roster
from proxlab.gradebook.student_merge import get_next_archive_directory, merge_duplicate_students, move_submission
from proxlab.gradebook.student_names import generate_student_ids, normalize_name
from proxlab.lms.archives import expand_student_archives, extract_archive
from proxlab.lms.models import KnownIdentifiers, SubmittedFile
from proxlab.lms.plain import NOTEBOOK_SUFFIX
from proxlab.lms.registry import identify_files
from proxlab.submissions.attachments import DUPLICATE_SUFFIX
from proxlab.submissions.loader import METADATA_FILES, count_attempted_answers, load_directory, load_files
from proxlab.submissions.origin import ORIGIN_FILE, Origin, read_origin, write_origin

TEMPORARY_PREFIX = "collect-"
type Attempt = list[SubmittedFile]


def import_download(roster: Roster, release: Release, download: Path, known: KnownIdentifiers) -> list[str]:
    """Import the zip or directory `download`, and return the lines of a report. The caller holds the course's lock."""
    course = roster.course
    for stale_directory in (course.root / ".proxlab").glob(f"{TEMPORARY_PREFIX}*"):  # left by a killed process
        shutil.rmtree(stale_directory, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=course.root / ".proxlab") as temporary:
        directory = download if download.is_dir() else Path(temporary, "download")
        skipped = _find_links(directory) if download.is_dir() else extract_archive(download, directory, course.settings)
        extracted_paths = list(walk_files(directory)) if directory.exists() else []
        paths = {get_relative_name(path, directory): path for path in extracted_paths}
        identified = identify_files(paths, release.assignment_id, known)
        if not identified:
            listed = ", ".join(list(paths)[:5]) or "no files"
            raise UserError(f"{download} holds nothing that is named after a student. It has: {listed}.")
        skipped |= dict.fromkeys(paths.keys() - identified.keys(), "its name does not tell whose it is")
        files = list(expand_student_archives(list(identified.values()), Path(temporary, "zips"), course.settings))
        messages = list(SubmissionImporter(roster, release, Path(temporary, "attempt")).import_files(files))
    return messages + [f"Not collected: {name} ({reason})." for name, reason in sorted(skipped.items())]


def _find_links(directory: Path) -> dict[str, str]:
    links = [path.relative_to(directory) for path in directory.rglob("*") if path.is_symlink()]
    return {str(path): "it is a link" for path in links if not any(map(is_ignored_name, path.parts))}


class SubmissionImporter:
    """Groups files into attempts. Each is assembled in `staging_directory`, and then moved into submitted/."""

    def __init__(self, roster: Roster, release: Release, staging_directory: Path) -> None:
        self.roster = roster
        self.course = roster.course
        self.release = release
        self.assignment_id = release.assignment_id
        self.staging_directory = staging_directory
        self.inspection_cache: dict[Path, tuple[int, int]] = {}
        origins = roster.get_origins(self.assignment_id)
        self.student_by_submitter = {get_submitter_key(origin): student_id for student_id, origin in origins.items()}

    def import_files(self, files: list[SubmittedFile]) -> Iterator[str]:
        """Import `files`, and yield the lines of a report."""
        by_submitter = defaultdict(list)
        for file in sorted(files, key=lambda file: file.origin.attempt):
            by_submitter[file.student_id or get_submitter_key(file.origin)].append(file)
        name_counts = Counter(normalize_name(student_files[0].origin.name) for student_files in by_submitter.values())
        changed_count = late_count = 0
        for student_files in by_submitter.values():
            origin, file_name = student_files[-1].origin, student_files[-1].path.name
            has_namesake = name_counts[normalize_name(origin.name)] > 1
            student_id = student_files[-1].student_id or self._resolve_student(origin, has_namesake)
            outcomes = [self._import_attempt(student_id, attempt) for attempt in self._split_attempts(student_files)]
            changed_count += any(outcomes)
            late_count += origin.late
            directory = self._get_directory(student_id)
            self.roster.origins[student_id][self.assignment_id] = read_origin(directory)
            self.roster.reindex_student(student_id)
            submission = load_directory(directory, self.release, self.course.settings)
            if submission.failure_status:
                yield f"{student_id} has no notebook to grade, in {file_name}: {' '.join(submission.notes)}"
            elif outcomes[-1] == "archived":
                archive_directory = self.course.get_archive_directory(self.assignment_id, student_id)
                yield f"{student_id}: {file_name} is older or cannot be graded. It is in {archive_directory}."
            elif self._has_unordered_notebooks(student_files):
                yield f"{student_id} has several notebooks with answers, and only one is graded. Are they all theirs?"
        self._merge_pulled_namesakes()
        yield from merge_duplicate_students(self.roster, reports_ambiguities=False)
        if not any(file.origin.is_anonymous for file in files):
            for student_id, origin in self.roster.get_origins(self.assignment_id).items():
                if origin.is_anonymous:
                    yield f"{student_id} is still anonymous: no named upload is certainly the same."
        yield f"Collected {len(by_submitter)} students: {changed_count} new or changed, {late_count} flagged late."

    def _merge_pulled_namesakes(self) -> None:
        """Merge work that was pulled without Moodle's participant id with its collected copy, which has that id."""
        origins = self.roster.get_origins(self.assignment_id)
        holder_ids = defaultdict(list)
        for student_id, origin in origins.items():
            if origin.platform == "Moodle" and origin.content:
                holder_ids[normalize_name(origin.name), origin.content].append(student_id)
        for student_ids in holder_ids.values():
            if len(student_ids) != 2:
                continue
            pulled_id, collected_id = sorted(student_ids, key=lambda student_id: origins[student_id].id)
            origin = origins[collected_id]
            only_one_has_id = origin.id and not origins[pulled_id].id
            if only_one_has_id and move_submission(self.roster, self.assignment_id, collected_id, pulled_id):
                write_origin(self._get_directory(pulled_id), origin)
                self.roster.origins[pulled_id][self.assignment_id] = origin

    def _has_unordered_notebooks(self, files: list[SubmittedFile]) -> bool:
        """Return whether `files` are from a plain directory, and have several undated versions of a notebook."""
        origin = files[0].origin
        indexes = [self._get_notebook_index(file) for file in filter(self._count_answers, files)]
        return not (origin.platform or origin.attempt) and len(indexes) > len(set(indexes))

    def _resolve_student(self, origin: Origin, has_namesake: bool) -> str:
        """Return the student id for `origin`. Moodle's id varies by assignment, so it only tells namesakes apart."""
        roster = self.roster
        current_id = self.student_by_submitter.get(get_submitter_key(origin))
        if not (current_id or has_namesake):  # `pull` stores no id if Moodle has not yet numbered the participants
            current_id = self.student_by_submitter.get((origin.platform, origin.name))
        previous = roster.origins[current_id].get(self.assignment_id) if current_id else None
        is_renamed = previous and previous.name != origin.name
        is_revealed = is_renamed and origin.platform == "Moodle" and not origin.is_anonymous
        if current_id and previous and (not is_revealed or roster.is_enrolled(current_id)):
            return current_id
        plain_id, numbered_id = generate_student_ids(origin)
        plain_id_origin = roster.origins[plain_id].get(self.assignment_id, Origin())
        is_taken = has_namesake or origin.is_anonymous or plain_id_origin.content
        student_id = roster.find_owner(origin, self.assignment_id, has_namesake=has_namesake and bool(origin.platform))
        student_id = student_id or (numbered_id if origin.platform == "Canvas" or is_taken else plain_id)
        if current_id and previous and student_id != current_id:
            return student_id if move_submission(roster, self.assignment_id, current_id, student_id) else current_id
        return student_id

    def _split_attempts(self, files: list[SubmittedFile]) -> list[Attempt]:
        """Start an attempt at each notebook in `files` that supersedes the one before."""
        attempts: list[Attempt] = [[]]
        first_versions: dict[int, SubmittedFile] = {}  # in this attempt, by the index of the assignment's notebook
        for file in files:
            if file.origin.attempt and self._count_answers(file):
                previous = first_versions.get(self._get_notebook_index(file))
                if previous and self._is_superseded(previous, file):
                    attempts.append(_select_later_attachments(attempts[-1], previous))
                    first_versions.clear()
                first_versions.setdefault(self._get_notebook_index(file), file)
            attempts[-1].append(file)
        return attempts

    def _is_superseded(self, previous: SubmittedFile, file: SubmittedFile) -> bool:
        """Return whether `file` is later than `previous`, and repeats its name or has as many answers."""
        has_same_name = DUPLICATE_SUFFIX.sub("", file.name) == DUPLICATE_SUFFIX.sub("", previous.name)
        is_later = file.origin.attempt > previous.origin.attempt
        return is_later and (has_same_name or self._count_answers(file) >= self._count_answers(previous))

    def _count_answers(self, file: SubmittedFile) -> int:
        return self._inspect_file(file)[0]

    def _get_notebook_index(self, file: SubmittedFile) -> int:
        return self._inspect_file(file)[1]

    def _inspect_file(self, file: SubmittedFile) -> tuple[int, int]:
        if file.path not in self.inspection_cache:
            cells = load_files([file.path], file.path.parent, self.release, self.course.settings).cells
            notebook_index = cells[0].notebook_index if cells else 0
            self.inspection_cache[file.path] = count_attempted_answers(cells, self.release), notebook_index
        return self.inspection_cache[file.path]

    def _import_attempt(self, student_id: str, attempt: Attempt) -> Literal["updated", "archived", "imported"] | None:
        """Store `attempt` for `student_id`. Return None if nothing changed."""
        directory = self._get_directory(student_id)
        staging_directory = self.staging_directory
        previous = read_origin(directory)
        notebooks = list(filter(self._count_answers, attempt))
        content = compute_digest(sorted((file.name, compute_digest(file.path.read_bytes())) for file in attempt))
        main_file = (notebooks or attempt)[-1]
        origin = replace(main_file.origin, content=content, upload=main_file.archive_name or main_file.name)
        if origin.platform == previous.platform and not origin.id:  # a pull may lack Moodle's participant id
            origin.id = previous.id
        if content == previous.content:
            if origin.attempt < previous.attempt or origin.is_anonymous and not previous.is_anonymous:
                return None
            origin.was_on_time = _was_on_time(origin, previous)
            if origin == previous:
                return None
            write_origin(directory, origin)
            return "updated"
        archived_directories = list(self.course.get_archive_directory(self.assignment_id, student_id).glob("*"))
        archived_keys = [(archived.content, archived.attempt) for archived in map(read_origin, archived_directories)]
        if directory.exists() and (content, origin.attempt) in archived_keys:
            return None

        self._stage_attempt(attempt, notebooks)
        current = load_directory(directory, self.release, self.course.settings)
        origin.was_on_time = origin.late and self._repeats_on_time_work(origin, [directory, *archived_directories])
        write_origin(staging_directory, origin)
        archive_directory = get_next_archive_directory(self.course, self.assignment_id, student_id)
        is_inferior = not notebooks or 0 < origin.attempt < previous.attempt
        if is_inferior and count_attempted_answers(current.cells, self.release):
            replace_directory(staging_directory, archive_directory, archive_directory)
            return "archived"
        replace_directory(staging_directory, directory, archive_directory)
        return "imported"

    def _repeats_on_time_work(self, origin: Origin, attempt_directories: list[Path]) -> bool:
        """Return whether the staged attempt has the same work as one of `attempt_directories` that was on time."""

        def load_work_digest(directory: Path) -> str:
            return load_directory(directory, self.release, self.course.settings).work_digest

        on_time_directories = [path for path in attempt_directories if _was_on_time(origin, read_origin(path))]
        return load_work_digest(self.staging_directory) in map(load_work_digest, on_time_directories)

    def _stage_attempt(self, attempt: Attempt, notebooks: list[SubmittedFile]) -> None:
        """Copy `attempt`. If `notebooks` has one element, give it the name that nbgrader expects."""
        parent_prefix = f"{PurePosixPath(notebooks[0].name).parent}/" if len(notebooks) == 1 else ""
        for file in sorted(attempt, key=lambda file: file not in notebooks):
            name = file.name.removeprefix(parent_prefix).lstrip(".")
            if notebooks == [file]:
                name = self.release.notebooks[self._get_notebook_index(file)].path.name
            target = self.staging_directory / name
            reserved_names = METADATA_FILES if file.origin.platform or file.archive_name else [ORIGIN_FILE]
            while os.path.lexists(target) or target.name in reserved_names:
                target = target.with_name(f"other-{target.name}")
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file.path, target)

    def _get_directory(self, student_id: str) -> Path:
        return self.course.get_directory("submitted", self.assignment_id, student_id)


def _select_later_attachments(attempt: Attempt, notebook: SubmittedFile) -> Attempt:
    """Return the modules and images of `attempt` that were uploaded after `notebook`, and so belong to the next."""
    later_files = [file for file in attempt if file.origin.attempt > notebook.origin.attempt]
    return [file for file in later_files if not NOTEBOOK_SUFFIX.search(file.name)]


def _was_on_time(origin: Origin, previous: Origin) -> bool:
    """Return whether late `origin` repeats `previous`, which was on time. A new flag alone means a moved due date."""
    is_resubmitted = previous.platform == "Canvas" and origin.attempt > previous.attempt
    return origin.late and (previous.was_on_time or is_resubmitted and not previous.late)


def get_submitter_key(origin: Origin) -> tuple[str, str]:
    return origin.platform, origin.id or origin.name
