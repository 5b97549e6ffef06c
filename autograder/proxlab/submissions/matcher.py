"""Separate the student's cells from the course's, and assign each a cell id. Source takes precedence over labels."""

import re
from collections import Counter
from difflib import SequenceMatcher

from rapidfuzz import fuzz, process

from proxlab.cell_parser import classify_defined_names, find_answered_names
from proxlab.course.history import hash_source
from proxlab.course.release import CourseCell, Release
from proxlab.models import Cell
from proxlab.submissions.reader import SavedCell, UnreadableNotebookError

MIN_SIMILARITY = 75  # percent: above this, an unlabelled cell is an edit of a course cell that is absent
EDITED_NOTE = "Lesson or self-check cells were edited. The course's own were used wherever they gave a better result."
FENCED_CODE = re.compile(r"^```[a-z3]*\n(.*?)^```", re.DOTALL | re.MULTILINE)


def _is_fillable(cell: CourseCell) -> bool:
    """Return whether `cell` is code that a student may replace, although it is not labelled as an answer."""
    return cell.kind == "code" and cell.role != "answer" and not cell.is_locked


class NotebookMatcher:
    """Match `saved_cells` to the cells of `release`. The results are `cells`, `untouched_ids` and `notes`."""

    def __init__(self, saved_cells: list[SavedCell], release: Release) -> None:
        self.release = release
        self.cells_by_label = {
            label: cell for cell in release.cells for label in (cell.raw.get("id"), cell.label, cell.id)
        }
        answer_ids = {cell.id for cell in release.answers}
        released_ids = {digest: cell_id for manifest in release.manifests for digest, cell_id in manifest.items()}
        self.fixed_ids_by_digest = {
            digest: cell_id for digest, cell_id in released_ids.items() if cell_id not in answer_ids
        }
        released_stub_digests = released_ids.keys() - self.fixed_ids_by_digest.keys()
        self.stub_digests = released_stub_digests | {hash_source(cell.source) for cell in release.answers}
        self.indices = {cell.id: index for index, cell in enumerate(release.cells)}
        self.cells_by_digest: dict[str, list[CourseCell]] = {}  # the course's cells other than answers
        for course_cell in release.cells:
            if course_cell.role != "answer":
                self.cells_by_digest.setdefault(hash_source(course_cell.source), []).append(course_cell)
        self.labelled_ids = {cell.id for cell in map(self._find_labelled_cell, saved_cells) if cell}
        present_digests = {hash_source(cell.source) for cell in saved_cells}
        # The release that the student had is the one of which the fewest cells differ.
        manifest = min(reversed(release.manifests), key=lambda manifest: len(manifest.keys() ^ present_digests))
        matched_ids = {self.fixed_ids_by_digest[digest] for digest in present_digests & self.fixed_ids_by_digest.keys()}
        matched_ids |= {
            cell.id for digest in present_digests | {hash_source("")} for cell in self.cells_by_digest.get(digest, [])
        }
        changed_ids = {cell_id for digest, cell_id in manifest.items() if digest not in present_digests}
        missing_ids = changed_ids - answer_ids - matched_ids
        self.absent_cells = {cell.id: cell for cell in release.cells if cell.id in missing_ids}
        self._validate_assignment(saved_cells, present_digests, matched_ids)

        code_sources = [cell.source for cell in saved_cells if cell.kind == "code"]
        self.answered_names = {name for source in code_sources for name in find_answered_names(source)}
        self.function_names = {
            name
            for source in code_sources
            for name, kind in classify_defined_names(source).items()
            if kind == "function"
        }
        self.cells: list[Cell] = []
        self.untouched_ids: set[str] = set()  # the answers whose cell is as it was released, or empty
        self.notes: list[str] = []
        self.last_matched = release.cells[0]
        self.has_started = False
        for cell in saved_cells:
            self._match_cell(cell)
            self.has_started |= bool(cell.source.strip())
        self._add_repair_notes(saved_cells)

    def _validate_assignment(
        self, saved_cells: list[SavedCell], present_digests: set[str], matched_ids: set[str]
    ) -> None:
        """Raise UnreadableNotebookError if `saved_cells` belong to another assignment.

        Assignments may share their lesson, so only the exercises distinguish them.
        """
        release = self.release
        functions = self._find_exercise_functions(saved_cells)
        shared_digests = present_digests & (self.fixed_ids_by_digest.keys() | self.stub_digests)
        for other_release in release.other_releases:
            if len(present_digests & other_release.manifest.keys()) <= len(shared_digests):
                continue
            added_functions = self._find_exercise_functions(
                [cell for cell in saved_cells if hash_source(cell.source) not in other_release.manifest]
            )
            if added_functions <= other_release.functions.keys():
                raise UnreadableNotebookError(
                    f"is another assignment's notebook: that of '{other_release.assignment_id}'"
                )
        first_answer_index = release.cells.index(release.answers[0]) if release.answers else 0
        exercise_ids = {cell.id for cell in release.cells[max(first_answer_index - 1, 0) :] if cell.role != "answer"}
        exercise_ids -= {cell.id for cell in release.cells if not cell.source.strip() or _is_fillable(cell)}
        if not functions and len(exercise_ids - matched_ids) > len(exercise_ids) / 2:
            raise UnreadableNotebookError(
                f"is another assignment's notebook: it holds neither the exercises nor the functions of "
                f"'{release.assignment_id}'"
            )

    def _find_exercise_functions(self, cells: list[SavedCell]) -> set[str]:
        """Return the names of the release's functions that `cells` define."""
        return {name for cell in cells for name in classify_defined_names(cell.source)} & self.release.functions.keys()

    def _find_labelled_cell(self, cell: SavedCell) -> CourseCell | None:
        return next((self.cells_by_label[label] for label in cell.labels if label in self.cells_by_label), None)

    def _find_identical_cell(self, cell: SavedCell, labelled_cell: CourseCell | None) -> CourseCell | None:
        """Return the course cell with the text of `cell`. The label, then the order, decides among several."""
        candidates = self.cells_by_digest.get(hash_source(cell.source), [])
        if labelled_cell in candidates:
            return labelled_cell
        unclaimed = [candidate for candidate in candidates if candidate.id not in self.labelled_ids]
        index = self._get_current_index()
        following = [candidate for candidate in unclaimed if self.indices[candidate.id] > index]
        if not cell.source.strip():  # any notebook may have extra blank cells
            is_next = following and self.indices[following[0].id] == index + 1
            return following[0] if is_next and not labelled_cell else None
        if labelled_cell and labelled_cell.role == "answer" and (not unclaimed or self._is_stub(cell)):
            return None  # an answer that repeats a course cell
        return next(iter(following or unclaimed or candidates), None)

    def _get_current_index(self) -> int:
        """Return the index in the release of the last cell that was matched, or -1 before the first."""
        last_answer = [self.indices.get(cell.cell_id, -1) for cell in self.cells[-1:] if cell.origin == "own"]
        return max([self.indices[self.last_matched.id] if self.has_started else -1, *last_answer])

    def _match_cell(self, cell: SavedCell) -> None:
        """Classify `cell` as unchanged, an answer, an edit or unlabelled, and add it accordingly."""
        labelled_cell = self._find_labelled_cell(cell)
        digest = hash_source(cell.source)
        is_from_earlier_release = digest in self.fixed_ids_by_digest and digest not in self.cells_by_digest
        if identical_cell := self._find_identical_cell(cell, labelled_cell):
            self._add_unchanged_cell(cell, identical_cell)
        elif is_from_earlier_release and cell.source.strip():
            self._add_unchanged_cell(cell, self.cells_by_label.get(self.fixed_ids_by_digest[digest]))
        elif labelled_cell and labelled_cell.role == "answer":
            self._add_answer_cell(cell, labelled_cell)
        elif not self._is_stub(cell) and (original := self._pop_edited_original(cell, labelled_cell)):
            self._add_edited_cell(cell, original)
        elif cell.source.strip() or cell.images:
            self._add_unlabelled_cell(cell)

    def _is_stub(self, cell: SavedCell) -> bool:
        return hash_source(cell.source) in self.stub_digests

    def _add_unchanged_cell(self, cell: SavedCell, original: CourseCell | None) -> None:
        """Add `cell` as a course cell. `original` is None if only an earlier release had it.

        A given cell keeps its outputs, which may show the results of the student's answer.
        """
        self.last_matched = original or self.last_matched
        if cell.kind == "code":
            outputs = cell.outputs if original and original.role == "given" else []
            self.cells.append(Cell("code", cell.source, original.id if original else "", "course", outputs=outputs))

    def _pop_edited_original(self, cell: SavedCell, labelled_cell: CourseCell | None) -> CourseCell | None:
        """Remove and return the absent course cell of which `cell` is an edit, or return None."""
        if self._find_answer_cell(cell.source) and cell.kind == "code":
            return None
        if labelled_cell:
            return self.absent_cells.pop(labelled_cell.id, None)
        candidate_sources = {
            cell_id: candidate.source for cell_id, candidate in self.absent_cells.items() if candidate.kind == cell.kind
        }
        best_match = process.extractOne(cell.source, candidate_sources, scorer=fuzz.ratio, score_cutoff=MIN_SIMILARITY)
        if best_match:
            return self.absent_cells.pop(best_match[2])
        # A cell without metadata that the student filled in may keep none of its text, but keeps its position.
        has_code = cell.kind == "code" and cell.source.strip()
        next_index = self._get_current_index() + 1
        if has_code and next_index < len(self.release.cells):
            candidate = self.release.cells[next_index]
            if _is_fillable(candidate) and candidate.id not in self.labelled_ids:
                return self.absent_cells.pop(candidate.id, None)
        return None

    def _add_edited_cell(self, cell: SavedCell, original: CourseCell) -> None:
        """Add `cell` as an edit of `original`. For Markdown, keep only the changed lines."""
        self.last_matched = original
        if original.is_locked:  # any other is there to be filled in, like a cell for the name
            self.notes.append(EDITED_NOTE)
        if original.kind == cell.kind == "code":
            self.cells.append(Cell("code", cell.source, original.id, "edited", outputs=cell.outputs))
            return
        if cell.kind == "code":
            self._add_unlabelled_cell(cell)
            return
        lines = cell.source.splitlines()
        changes = SequenceMatcher(None, original.source.splitlines(), lines).get_opcodes()
        blocks = ["\n".join(lines[start:end]) for change, _, _, start, end in changes if change != "equal"]
        if added_text := "\n".join(blocks).strip():
            self.cells.append(Cell("markdown", added_text, original.id, images=cell.images))

    def _add_answer_cell(self, cell: SavedCell, answer: CourseCell) -> None:
        """Add `cell` as the response to `answer`, restoring its cell type if necessary."""
        self.last_matched = answer
        if cell.kind == answer.kind or answer.functions or self._find_answer_cell(cell.source):
            self._add_student_cell(cell, cell.kind, answer)
        else:
            name = self.release.get_display_name(answer)
            self.notes.append(f"The answer to '{name}' had been given another type, and was read as {answer.kind}.")
            self._add_student_cell(cell, answer.kind, answer)

    def _add_unlabelled_cell(self, cell: SavedCell) -> None:
        """Add `cell` under the answer whose function it defines, or else under a nearby cell."""
        course_cell = self._find_answer_cell(cell.source) if cell.kind == "code" else None
        if course_cell and not self._is_stub(cell):
            name = self.release.get_display_name(course_cell)
            self.notes.append(f"An answer to '{name}' was found in a cell without the course's label.")
        self._add_student_cell(cell, cell.kind, course_cell or self._find_nearby_answer(cell.kind))

    def _add_student_cell(self, cell: SavedCell, kind: str, course_cell: CourseCell) -> None:
        """Add `cell` with type `kind` under `course_cell`. If it is a stub or blank, record the id as untouched."""
        if self._is_stub(cell) or not cell.source.strip():
            self.untouched_ids.add(course_cell.id)
            return
        code = "\n".join(FENCED_CODE.findall(cell.source)) or cell.source
        if kind == "markdown" and (find_answered_names(code) & self.release.functions.keys()) - self.answered_names:
            self.notes.append("An answer was in a Markdown cell, and was run as code.")
            self.cells.append(Cell("code", code, (self._find_answer_cell(code) or course_cell).id))
        elif kind == "markdown":
            self.cells.append(Cell("markdown", cell.source, course_cell.id, images=cell.images))
        else:
            source = cell.source if cell.kind == "code" else code
            self.cells.append(Cell("code", source, course_cell.id, outputs=cell.outputs))

    def _find_answer_cell(self, source: str) -> CourseCell | None:
        """Return the answer cell with a function that `source` defines, or None.

        A variable named after a function is treated as its result if a `def` elsewhere defines that function.
        """
        names = {
            name
            for name, kind in classify_defined_names(source).items()
            if kind != "value" or name not in self.function_names
        }
        return next((cell for cell in self.release.answers if names & cell.functions.keys()), None)

    def _find_nearby_answer(self, kind: str) -> CourseCell:
        """Return the answer of type `kind` between `last_matched` and the next fixed cell, or else `last_matched`."""
        for cell in self.release.cells[self.release.cells.index(self.last_matched) :]:
            if cell.role == "answer" and cell.kind == kind:
                return cell
            if cell.role != "answer" and cell is not self.last_matched:
                break
        return self.last_matched

    def _add_repair_notes(self, saved_cells: list[SavedCell]) -> None:
        """Add notes on lost labels, on duplicated, moved or missing cells, and on skip tags in `saved_cells`."""
        first_labels = [cell.labels[0] for cell in saved_cells if cell.labels]
        label_counts = Counter(self.cells_by_label[label].id for label in first_labels if label in self.cells_by_label)
        if not label_counts:
            self.notes.append("The cells had lost their labels, and were recognised by their content.")
        for answer in self.release.answers:
            if label_counts[answer.id] > 1:
                message = f"The answer to '{self.release.get_display_name(answer)}' was duplicated or split."
                self.notes.append(f"{message} All parts count, and the last definition wins.")
        answer_order = [cell_id for cell_id in label_counts if self.cells_by_label[cell_id].role == "answer"]
        if answer_order != [answer.id for answer in self.release.answers if answer.id in label_counts]:
            self.notes.append("Answer cells were moved, and were run in the order submitted.")
        if self.absent_cells:
            self.notes.append(
                f"{len(self.absent_cells)} of the course's cells were missing. The course's own were used."
            )
        if any(cell.is_skipped for cell in saved_cells):
            self.notes.append("The tag skip-execution was ignored.")
