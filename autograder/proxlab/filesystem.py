"""Directory traversal, digests and atomic file operations."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

import msgspec

IGNORED_NAMES = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini"}


def compute_digest(*values: object) -> str:
    """Return the SHA-256 hex digest of a deterministic encoding of `values`."""
    return sha256(msgspec.msgpack.encode(values, order="deterministic")).hexdigest()


def is_ignored_name(name: str) -> bool:
    """Return whether `name` is that of a file or directory that an operating system or a tool generates."""
    is_backup = name.endswith("~") or name.startswith("#") and name.endswith("#")
    return is_backup or name.startswith((".", "~$")) or name.lower() in IGNORED_NAMES


def walk_files(directory: Path, depth: int = 30) -> Iterator[Path]:
    """Yield the regular files up to `depth` levels below `directory`, sorted. Skip ignored names and symlinks."""
    for entry in sorted(os.scandir(directory), key=lambda entry: entry.name):
        if is_ignored_name(entry.name):
            continue
        if entry.is_file(follow_symlinks=False):
            yield Path(entry.path)
        elif entry.is_dir(follow_symlinks=False) and depth > 0:
            yield from walk_files(Path(entry.path), depth - 1)


def collect_file_stats(directory: Path, depth: int) -> list[object]:
    """Return metadata that changes when any file in `directory` does. It includes ctime, which cannot be reset."""
    stats = [(bytes(path), path.stat()) for path in walk_files(directory, depth)]
    return [(name, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]


def get_relative_name(path: Path, directory: Path) -> str:
    """Return `path` relative to `directory`, with question marks for bytes that are not UTF-8."""
    return path.relative_to(directory).as_posix().encode(errors="replace").decode()


def read_tree(directory: Path) -> dict[str, bytes]:
    """Return the content of each file below `directory`, by relative path."""
    return {get_relative_name(path, directory): path.read_bytes() for path in walk_files(directory)}


def write_tree(directory: Path, files: dict[str, bytes]) -> None:
    """Write `files`, a mapping from relative path to content, into `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        write_file(directory / name, content)


def write_file(path: Path, content: bytes) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, then rename it to `path`. The next write reuses one that a killed process left."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.draft")
    try:
        yield temporary_path
        temporary_path.replace(path)
    except Exception:
        temporary_path.unlink(missing_ok=True)
        raise


def replace_directory(source: Path, target: Path, backup: Path) -> None:
    """Move `source` to `target`, after moving any existing `target` to `backup`."""
    if target.exists():
        backup.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(target, backup)
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(source, target)
