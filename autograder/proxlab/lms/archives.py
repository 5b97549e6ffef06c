"""Extracts downloads and students' zips within the limits on size and paths."""

import stat
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from shutil import copyfileobj

from msgspec.structs import replace

from proxlab.course.settings import MB, Settings
from proxlab.exceptions import UserError, replace_control_characters
from proxlab.filesystem import get_relative_name, walk_files
from proxlab.lms.models import SubmittedFile

MAX_ENTRIES = 100_000
MAX_NAME_BYTES = 240  # allows for the prefixes that proxlab adds
MAX_COMPRESSION_RATIO = 200  # notebooks compress about 2 to 20 times


def extract_archive(path: Path, output_directory: Path, settings: Settings) -> dict[str, str]:
    """Validate the zip at `path`, extract it to `output_directory`, and return the reason for each skipped entry."""
    try:
        with zipfile.ZipFile(path) as archive:
            _validate_entries(path, archive.infolist(), settings)
            skipped = {}
            for entry in archive.infolist():
                target = output_directory.joinpath(*map(_shorten_name, PureWindowsPath(entry.filename).parts))
                if stat.S_ISLNK(entry.external_attr >> 16):
                    skipped[entry.filename] = "it is a link"
                elif any(part.is_file() for part in (target, *target.parents)) or target.is_dir() and entry.file_size:
                    skipped[entry.filename] = "the archive has two files of this name"
                elif not entry.filename.endswith(("/", "\\")) and not target.is_dir():
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with archive.open(entry) as source, target.open("wb") as destination:
                        copyfileobj(source, destination)
            return skipped
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        raise UserError(f"{path} is neither a directory nor a complete, unencrypted zip archive: {error}") from None


def sanitize_file_name(name: str, max_depth: int) -> str:
    """Return `name` as a relative path that stays inside its directory, with at most `max_depth` parts."""
    path = PureWindowsPath(replace_control_characters(name.encode(errors="replace").decode()))
    parts = [part for part in path.parts[bool(path.anchor) :] if part.strip(". ")]
    return "/".join(map(_shorten_name, parts[-max_depth:])) or "file"


def _shorten_name(name: str) -> str:
    """Fit `name` to the file system. Keep its start, which names the student, and its suffix."""
    encoded = name.encode()
    if len(encoded) <= MAX_NAME_BYTES:
        return name
    start = encoded[: MAX_NAME_BYTES - 40].decode(errors="ignore")
    end = encoded[-30:].decode(errors="ignore")
    return f"{start}~{zlib.crc32(encoded):08x}{end}"


def _validate_entries(archive: Path, entries: list[zipfile.ZipInfo], settings: Settings) -> None:
    size = sum(entry.file_size for entry in entries)
    too_large = f"{archive} is too large: it unpacks to {len(entries):,} files of {size / MB:,.0f} MB"
    if size > settings.download_mb * MB or len(entries) > MAX_ENTRIES:
        raise UserError(f"{too_large}. The limits are {MAX_ENTRIES:,} files and {settings.download_mb:,} MB.")
    if size > max(settings.file_mb * MB, MAX_COMPRESSION_RATIO * archive.stat().st_size):
        raise UserError(f"{too_large}, over {MAX_COMPRESSION_RATIO} times its own size.")
    for entry in entries:
        path = PureWindowsPath(entry.filename)  # parses both kinds of slash, and drives
        if path.anchor or ".." in path.parts:
            raise UserError(f"{archive} has a path that leads outside it: {entry.filename!r}. Nothing was collected.")
        if len(path.parts) > settings.nesting:
            raise UserError(f"{archive} has directories nested more than {settings.nesting} deep.")


def expand_student_archives(
    files: list[SubmittedFile], output_directory: Path, settings: Settings
) -> Iterator[SubmittedFile]:
    """Yield `files`, with each zip replaced by its contents. A damaged or oversized zip stays a file."""
    remaining_bytes = settings.download_mb * MB
    for index, file in enumerate(files):
        directory = output_directory / str(index)
        paths = []
        if file.name.lower().endswith(".zip") and remaining_bytes > 0:
            with suppress(UserError, FileNotFoundError):
                extract_archive(file.path, directory, replace(settings, download_mb=settings.file_mb))
                paths = list(walk_files(directory))
        remaining_bytes -= sum(path.stat().st_size for path in paths)
        contents = [
            SubmittedFile(path, get_relative_name(path, directory), file.origin, file.name, file.student_id)
            for path in paths
        ]
        yield from contents or [file]
