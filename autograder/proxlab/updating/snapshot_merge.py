"""The three-way merge of one assignment's files."""

import ast
import tomllib
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from proxlab.course.upstream import CHECKS_PREFIX, Snapshot
from proxlab.filesystem import compute_digest
from proxlab.updating.names import find_broken_imports, find_undefined_names
from proxlab.updating.notebook_merge import merge_notebooks, parse_notebook
from proxlab.updating.text_merge import Syntax, format_conflict, has_conflict_marker, merge_text

SYNTAX_BY_SUFFIX: dict[str, Syntax] = {".toml": "toml", ".md": "markdown"}


@dataclass
class Conflict:
    """A file that cannot be merged. The instructor resolves the conflict by editing a draft."""

    name: str
    reasons: list[str]
    draft_path: Path
    draft_content: bytes


@dataclass
class MergedSnapshot:
    files: Snapshot = field(default_factory=dict)
    conflicts: list[Conflict] = field(default_factory=list)
    resolved_drafts: dict[str, Path] = field(default_factory=dict)  # by the name of the file


def merge_snapshots(base: Snapshot, local: Snapshot, shipped: Snapshot, drafts_directory: Path) -> MergedSnapshot:
    """Merge each file. For a conflict, take its draft in `drafts_directory` if that has been resolved."""
    merged = MergedSnapshot()

    def store_result(name: str, content: bytes | None, reasons: list[str]) -> None:
        if reasons:
            # A draft resolves exactly these three versions, so it never overwrites a later edit of the file.
            digest = compute_digest(name, base.get(name), local.get(name), shipped.get(name))
            draft_path = drafts_directory / f"{digest[:8]}-{PurePosixPath(name).name}"
            draft = draft_path.read_bytes() if draft_path.exists() else None
            if draft is None or has_conflict_marker(draft):
                merged.conflicts.append(Conflict(name, reasons, draft_path, content or b""))
            elif draft.strip() and (error := find_syntax_error(name, draft)):
                merged.conflicts.append(Conflict(name, [f"its draft is invalid: {error}"], draft_path, draft))
            else:
                merged.resolved_drafts[name] = draft_path
                content = draft if draft.strip() else None  # an empty draft deletes the file
        if content is None:
            merged.files.pop(name, None)
        else:
            merged.files[name] = content

    for name in sorted(local | shipped):
        if name in local or not _is_list_of_dropped_exercise(name, base, local):
            store_result(name, *_merge_file(name, base.get(name), local.get(name), shipped.get(name)))
    conflict_names = {conflict.name for conflict in merged.conflicts}
    modules = {name: data for name, data in merged.files.items() if name.endswith(".py") and name not in conflict_names}
    for name in sorted(modules.keys() - merged.resolved_drafts.keys()):
        if names := _find_newly_undefined_names(name, modules, local, shipped):
            reason = f"it uses {', '.join(sorted(names))}, undefined after the update"
            store_result(name, format_conflict(f"# {reason}", "").encode() + modules[name], [reason])
    return merged


def find_syntax_error(name: str, content: bytes) -> str | None:
    """Return why `content` is not valid for the suffix of `name`, or None if it is."""
    try:
        if name.endswith(".py"):
            ast.parse(content, name)
        elif name.endswith(".toml"):
            tomllib.loads(content.decode())
        elif name.endswith(".ipynb"):
            parse_notebook(content)
    except (SyntaxError, ValueError) as error:
        return str(error)
    return None


def _is_list_of_dropped_exercise(name: str, base: Snapshot, local: Snapshot) -> bool:
    """Return whether `name` is the list of mistakes of a check file that the instructor deleted."""
    path = PurePosixPath(name)
    check_name = str(path.with_name(f"test_{path.stem}.py"))
    return path.suffix == ".toml" and check_name in base and check_name not in local


def _merge_file(
    name: str, base: bytes | None, local: bytes | None, shipped: bytes | None
) -> tuple[bytes | None, list[str]]:
    """Return the merge of `local` and `shipped`, or None if `name` is deleted, and the reason for each conflict."""
    if local == base:
        return shipped, []
    if local is None or shipped in (base, local):
        return local, []
    if name.endswith(".ipynb") and base and shipped:
        return merge_notebooks(base, local, shipped)
    texts = [_decode_text(content or b"") for content in (base, local, shipped)]
    base_text, local_text, shipped_text = texts
    if base_text is None or local_text is None or shipped_text is None or name.endswith(".ipynb"):
        draft = format_conflict("Replace this draft with your file, or with the one from a new course.", "")
        return draft.encode(), ["both sides changed it, and it cannot be merged as text"]
    if shipped is None:
        if local_text == base_text:
            return None, []
        return format_conflict(local_text, "").encode(), ["you edited it, and the update deletes it"]
    text, reasons = merge_text(base_text, local_text, shipped_text, SYNTAX_BY_SUFFIX.get(Path(name).suffix, "code"))
    if not reasons and (error := find_syntax_error(name, text.encode())):
        text = format_conflict(local_text, shipped_text)
        reasons = [f"the merged file would be invalid: {error}"]
    return text.replace("\n", "\r\n" if b"\r\n" in local else "\n").encode(), reasons


def _decode_text(content: bytes) -> str | None:
    """Return `content` with Unix line endings, or None if it is binary."""
    try:
        return None if b"\0" in content else content.decode().replace("\r\n", "\n")
    except UnicodeDecodeError:
        return None


def _find_newly_undefined_names(name: str, merged: Snapshot, local: Snapshot, shipped: Snapshot) -> set[str]:
    """Return the names that the module `name` cannot resolve in `merged`, and could in `local` and `shipped`."""
    names = _find_unresolved_names(name, merged)
    return names and names - _find_unresolved_names(name, local) - _find_unresolved_names(name, shipped)


def _find_unresolved_names(name: str, snapshot: Snapshot) -> set[str]:
    modules = {}
    for key, content in snapshot.items():
        if key.endswith(".py"):
            module_name = key.removeprefix(CHECKS_PREFIX).removesuffix(".py").replace("/", ".")
            modules[f"checks.{module_name}"] = content.decode(errors="replace")
    source = snapshot.get(name, b"").decode(errors="replace")
    return find_undefined_names([source]) | find_broken_imports(source, modules)
