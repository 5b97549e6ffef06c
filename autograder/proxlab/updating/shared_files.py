"""Private copies of the shared check files.

While an assignment that is not updated needs the old shared files, those stay as they are. Each updated assignment
then gets the new ones in a subdirectory of its checks, and its imports and includes are redirected there.
"""

import re
from collections.abc import Collection

from proxlab.course.upstream import CHECKS_PREFIX, Snapshot, is_shared, select_shared_files

PRIVATE_DIRECTORY = "_shared"


def get_private_prefix(assignment_id: str) -> str:
    return f"{CHECKS_PREFIX}{assignment_id}/{PRIVATE_DIRECTORY}/"


def get_private_name(name: str, assignment_id: str) -> str:
    """Return where the file with the snapshot key `name` is if `assignment_id` has private copies."""
    return name.replace(CHECKS_PREFIX, get_private_prefix(assignment_id), 1) if is_shared(name, assignment_id) else name


def add_private_copies(snapshot: Snapshot, assignment_id: str) -> Snapshot:
    """Return `snapshot` with its shared files, and the references to them, moved into `assignment_id`'s checks."""
    pattern = _compile_reference_pattern(select_shared_files(snapshot, assignment_id))

    def redirect_reference(match: re.Match[bytes]) -> bytes:
        if match["package"]:
            return f"checks.{assignment_id}.{PRIVATE_DIRECTORY}".encode()
        return match[0] + f"{assignment_id}/{PRIVATE_DIRECTORY}/".encode()

    files = {}
    for name, content in snapshot.items():
        if _can_hold_references(name):
            content = pattern.sub(redirect_reference, content)
        files[get_private_name(name, assignment_id)] = content
    return files


def remove_private_copies(files: dict[str, bytes], assignment_id: str) -> Snapshot:
    """Return the snapshot for which `add_private_copies` returns `files`."""
    references = re.compile(
        rf"\.{assignment_id}\.{PRIVATE_DIRECTORY}\b|\b{assignment_id}/{PRIVATE_DIRECTORY}/".encode()
    )
    snapshot = {}
    for name, content in files.items():
        if _can_hold_references(name):
            content = references.sub(b"", content)
        snapshot[name.replace(get_private_prefix(assignment_id), CHECKS_PREFIX)] = content
    return snapshot


def has_shared_reference(files: dict[str, bytes], shared_names: Collection[str]) -> bool:
    """Return whether one of `files` may import or include one of `shared_names`."""
    pattern = _compile_reference_pattern(shared_names)
    return any(
        pattern.search(content) or re.search(rb"from \.\.|from checks import", content)
        for name, content in files.items()
        if _can_hold_references(name)
    )


def _can_hold_references(name: str) -> bool:
    return name.startswith(CHECKS_PREFIX) and name.endswith((".py", ".toml"))


def _compile_reference_pattern(shared_names: Collection[str]) -> re.Pattern[bytes]:
    """Match the package name in an import of one of `shared_names`, or the opening quote of an include."""
    paths = [name.removeprefix(CHECKS_PREFIX) for name in shared_names]
    modules = {path.split("/")[0].removesuffix(".py") for path in paths if path.endswith(".py")}
    module = f"(?:{'|'.join(map(re.escape, modules)) or '(?!)'})"
    include = "|".join(re.escape(path) for path in paths if path.endswith(".toml")) or "(?!)"
    imported_modules = rf" import {module}(?: as \w+)?(?:, {module}(?: as \w+)?)*(?![\w,])"
    return re.compile(
        rf"""(?P<package>(?<![\w.])checks(?=\.{module}\b|{imported_modules}))|["'](?=(?:{include})["'])""".encode()
    )
