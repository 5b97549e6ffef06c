"""Find solutions, hidden tests, mark schemes and checks that leaked into a release."""

import io
import re
import tokenize
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from proxlab.course.config import get_setting
from proxlab.course.directory import Course
from proxlab.course.release import CourseCell, Release
from proxlab.filesystem import read_tree

REGIONS = ("SOLUTION", "HIDDEN TESTS", "MARK SCHEME")
MARKER = re.compile(r"\b(BEGIN|END)[ _-]*(SOLUTION|HIDDEN[ _-]*TEST|MARK\w*[ _-]*SCHEME)|marking guide", re.IGNORECASE)
MIN_SECRET_LENGTH = 30  # characters: shorter text can occur by chance
INTENDED_TAG = "intended-disclosure"


class Secret(NamedTuple):
    """A text that must not occur in a release."""

    origin: str  # a cell id, or the name of a check file
    text: str  # without whitespace
    is_allowed_in_files: bool = False  # a file has no tags, so the tag of the origin counts for it


def find_leaks(course: Course, release: Release) -> Iterator[str]:
    """Yield a message for each leak in `release`. Cells with INTENDED_TAG are not searched."""
    return _search_release(course, release.assignment_id, release.cells, release.read_data_files())


def find_source_leaks(course: Course, assignment_id: str) -> Iterator[str]:
    """Yield the leaks that nbgrader's default preprocessors would leave in the release of `assignment_id`."""
    if "preprocessors" in course.config.GenerateAssignment:
        return
    cells = []
    for cell in course.read_cells("source", assignment_id):
        source = cell.source if cell.role != "answer" or "BEGIN SOLUTION" in cell.source else ""
        for region in REGIONS:
            source = re.sub(rf"(?m)^.*BEGIN {region}.*\n(?:.*\n)*?.*END {region}.*", "", source)
        cells.append(replace(cell, source=source, raw={"metadata": cell.raw["metadata"]}))
    is_filtered = bool({"include", "max_file_size", "max_dir_size"} & course.layout.keys())
    files = {} if is_filtered else course.read_source_files(assignment_id)
    yield from _search_release(course, assignment_id, cells, files)


def _search_release(
    course: Course, assignment_id: str, cells: list[CourseCell], files: dict[str, bytes]
) -> Iterator[str]:
    """Yield a message for each leak in the released `cells` and data `files` of `assignment_id`."""
    secrets = sorted(
        {secret for secret in _collect_secrets(course, assignment_id) if len(secret.text) >= MIN_SECRET_LENGTH}
    )
    stubs = _list_custom_stubs(course)
    file_secrets = [secret for secret in secrets if not secret.is_allowed_in_files]
    for name, data in files.items():
        for leak in _search_text(data.decode(errors="replace"), file_secrets, stubs):
            yield f"In the release, the file {name} {leak} To withhold it, add it to c.CourseDirectory.ignore."
    for cell in cells:
        if _is_tagged(cell):
            continue
        for leak in _search_text(cell.source, secrets, stubs):
            yield f"In the release, the cell '{cell.id}' {leak} If that is intended, tag the cell '{INTENDED_TAG}'."
        if cell.raw.get("outputs") or cell.role == "answer" and cell.raw.get("attachments"):
            yield f"In the release, the cell '{cell.id}' has outputs or attachments. Remove them in source/."


def _collect_secrets(course: Course, assignment_id: str) -> Iterator[Secret]:
    """Yield the hidden regions in the source notebooks of `assignment_id`, and the check files of `course`."""
    for cell in course.read_cells("source", assignment_id):
        for region in REGIONS:
            for text in re.findall(rf"BEGIN {region}.*\n((?:.*\n)*?).*END {region}", cell.source):
                # A worked example may share one line of code with a solution.
                if not (region == "SOLUTION" and cell.kind == "code" and _count_code_lines(text) <= 1):
                    yield Secret(cell.id, _remove_whitespace(text), _is_tagged(cell))
    for name, code in (read_tree(course.checks_directory) if course.checks_directory.exists() else {}).items():
        yield Secret(name, _remove_whitespace(code.decode(errors="replace")))


def _search_text(text: str, secrets: list[Secret], stubs: list[str]) -> Iterator[str]:
    """Yield a message for a delimiter and for each of `secrets` in `text`, ignoring `stubs`."""
    for stub in stubs:
        text = re.sub(r"\s+".join(map(re.escape, stub.split())), "", text)
    if marker := MARKER.search(text):
        yield f"holds '{marker[0]}'. Is a marker misspelt or missing?"
    text = _remove_whitespace(text)
    yield from (f"gives away hidden text of '{secret.origin}'." for secret in secrets if secret.text in text)


def _list_custom_stubs(course: Course) -> list[str]:
    """Return the replacements of solutions that `course` configures, which may contain delimiters."""
    code_stubs: dict[str, str] | str = get_setting(course.config, "ClearSolutions", "code_stub", dict[str, str]())
    text_stub = get_setting(course.config, "ClearSolutions", "text_stub", "")
    return [text_stub, *([code_stubs] if isinstance(code_stubs, str) else code_stubs.values())]


def _is_tagged(cell: CourseCell) -> bool:
    return INTENDED_TAG in cell.raw["metadata"].get("tags", [])


def _count_code_lines(source: str) -> int:
    """Count logical lines, so that a wrapped statement is one. Count physical lines if `source` cannot be tokenized."""
    try:
        return sum(token.type == tokenize.NEWLINE for token in tokenize.generate_tokens(io.StringIO(source).readline))
    except tokenize.TokenError, SyntaxError:
        return sum(line.strip()[:1] not in ("", "#") for line in source.splitlines())


def _remove_whitespace(text: str) -> str:
    return "".join(text.split())
