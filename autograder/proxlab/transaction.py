"""Write several files of a course so that either all or none of them change. The caller holds the course's lock.

A journal is written first, and the new files are staged beside their targets. Each target is then renamed to a backup
and replaced. Renaming the journal commits. Recovery only renames and deletes, so it also works on a full disk.
"""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import msgspec
from filelock import FileLock

from proxlab.filesystem import compute_digest, write_atomically

JOURNAL_PATH = Path(".proxlab", "journal.json")
COMMITTED_JOURNAL_PATH = Path(".proxlab", "journal-committed.json")
LOCK_PATH = Path(".proxlab", "lock")


class JournalEntry(msgspec.Struct):
    path: str = msgspec.field(name="path")  # relative to the course directory
    existed: bool = msgspec.field(name="existed")
    new_digest: str = msgspec.field(name="new_digest")
    new_directories: list[str] = msgspec.field(name="new_directories")  # the deepest first


def write_transaction(root: Path, writes: dict[Path, bytes | None]) -> None:
    """Write each content in `writes` to its path, or delete the path if it is None, in the course directory `root`."""
    # The watchdog has its own session, so it survives a kill of this process or its group, and then rolls back.
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, root], stdin=subprocess.PIPE, start_new_session=True
    ) as watchdog:
        try:
            _replace_files(root, {path.resolve() if data is not None else path: data for path, data in writes.items()})
        finally:
            try:
                recover_transaction(root)
            finally:
                watchdog.kill()


def recover_transaction(root: Path) -> bool:
    """Roll back an uncommitted transaction in `root`, or clean up a committed one. Return whether it rolled back."""
    for entry in _read_journal(root / COMMITTED_JOURNAL_PATH):
        _get_sibling(path := root / entry.path, "old").unlink(missing_ok=True)
        if not path.exists():
            _remove_emptied_directory(path.parent)
    (root / COMMITTED_JOURNAL_PATH).unlink(missing_ok=True)
    entries = _read_journal(root / JOURNAL_PATH)
    for entry in entries:
        path = root / entry.path
        backup_path = _get_sibling(path, "old")
        # After a power failure, the instructor may have edited the file before this recovery.
        if not path.is_file() or compute_digest(path.read_bytes()) == entry.new_digest:
            if os.path.lexists(backup_path):
                backup_path.replace(path)
            elif not entry.existed and path.is_file():
                path.unlink()
        with suppress(NotADirectoryError):
            backup_path.unlink(missing_ok=True)
            _get_sibling(path, "new").unlink(missing_ok=True)
        for directory in entry.new_directories:
            with suppress(OSError):  # it still holds a file of a later entry
                (root / directory).rmdir()
    (root / JOURNAL_PATH).unlink(missing_ok=True)
    return bool(entries)


def _replace_files(root: Path, writes: dict[Path, bytes | None]) -> None:
    entries = [
        JournalEntry(
            os.path.relpath(path, root),
            path.exists(),
            compute_digest(content),
            [os.path.relpath(parent, root) for parent in path.parents if not parent.exists()],
        )
        for path, content in writes.items()
    ]
    with write_atomically(root / JOURNAL_PATH) as temporary_path:
        _write_durably(temporary_path, msgspec.json.encode(entries))
    for path, content in writes.items():
        if path.is_dir():
            raise IsADirectoryError(f"{path} must be a file, and is a directory")
        if content is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            _write_durably(_get_sibling(path, "new"), content)
            if path.exists():
                shutil.copymode(path, _get_sibling(path, "new"))
    for path, content in writes.items():
        if path.exists():
            path.replace(_get_sibling(path, "old"))
        if content is not None:
            _get_sibling(path, "new").replace(path)
    (root / JOURNAL_PATH).replace(root / COMMITTED_JOURNAL_PATH)


def _write_durably(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _read_journal(path: Path) -> list[JournalEntry]:
    return msgspec.json.decode(path.read_bytes(), type=list[JournalEntry]) if path.exists() else []


def _get_sibling(path: Path, version: str) -> Path:
    return path.with_name(f".{path.name}.proxlab-{version}")


def _remove_emptied_directory(directory: Path) -> None:
    """Remove `directory` if it holds nothing but Python's bytecode cache."""
    if directory.is_dir() and {path.name for path in directory.iterdir()} <= {"__pycache__"}:
        shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.buffer.read()  # returns when the parent process dies
    with FileLock(Path(sys.argv[1]) / LOCK_PATH):
        recover_transaction(Path(sys.argv[1]))
