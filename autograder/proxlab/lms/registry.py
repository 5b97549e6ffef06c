"""Selects the platform of a download, a sheet or a submission."""

import re
from dataclasses import dataclass
from pathlib import Path

from proxlab.exceptions import UserError
from proxlab.lms.base import Platform
from proxlab.lms.canvas import Canvas
from proxlab.lms.models import KnownIdentifiers, StudentRow, SubmittedFile
from proxlab.lms.moodle import Moodle
from proxlab.lms.plain import PlainFiles
from proxlab.lms.sheet import Sheet

CANVAS, MOODLE, PLAIN_FILES = Canvas(), Moodle(), PlainFiles()
PLATFORMS: tuple[Platform, ...] = (CANVAS, MOODLE, PLAIN_FILES)
BLACKBOARD_FILE_NAME = re.compile(r"_attempt_\d{4}(-\d\d){5}[_.]")


@dataclass
class ParsedSheet:
    sheet: Sheet
    platform: Platform
    rows: list[StudentRow]


def get_platform(name: str) -> Platform:
    """Return the platform that `Origin.platform` calls `name`."""
    return next((platform for platform in PLATFORMS if platform.name == name), PLAIN_FILES)


def parse_sheet(path: Path) -> ParsedSheet:
    """Read the CSV file at `path` with the first platform that recognises it."""
    sheet = Sheet(path)
    for platform in PLATFORMS:
        if (rows := platform.parse_rows(sheet)) is not None:
            return ParsedSheet(sheet, platform, rows)
    raise UserError(
        f"{sheet.name} is not a Canvas gradebook with assignments, a Moodle grading worksheet, or a list with a "
        "column headed student, login, email or name."
    )


def identify_files(files: dict[str, Path], assignment_id: str, known: KnownIdentifiers) -> dict[str, SubmittedFile]:
    """Return those of `files` whose relative path names a submitter."""
    blackboard_names = sorted(filter(BLACKBOARD_FILE_NAME.search, files))
    if 2 * len(blackboard_names) > len(files):
        raise UserError(
            f"File names such as '{blackboard_names[0]}' are in Blackboard's format, which proxlab does not read. "
            "Rename each notebook to STUDENT_ID.ipynb, and collect that directory."
        )
    for platform in (MOODLE, CANVAS, PLAIN_FILES):  # the most distinctive names first
        if (identified := platform.parse_download(files, assignment_id, known)) is not None:
            return identified
    return {}
