"""Plan an update without writing anything. An assignment is updated whole or not at all."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from proxlab.course.upstream import (
    CHECKS_PREFIX,
    UPSTREAM_DIRECTORY,
    Snapshot,
    encode_base,
    get_base_path,
    is_shared,
    select_shared_files,
)
from proxlab.updating.course_files import CourseFiles
from proxlab.updating.shared_files import add_private_copies, get_private_name, has_shared_reference
from proxlab.updating.snapshot_merge import Conflict, MergedSnapshot, merge_snapshots

DRAFTS_DIRECTORY = Path(UPSTREAM_DIRECTORY, "conflicts")

Changes = dict[str, bytes | None]  # the new content by snapshot key, or None for a deletion


@dataclass
class AssignmentUpdate:
    assignment_id: str
    inferred_release: str | None = None
    skip_reason: str | None = None
    base: Snapshot = field(default_factory=dict)
    local: Snapshot = field(default_factory=dict)
    merged: MergedSnapshot = field(default_factory=MergedSnapshot)
    changes: Changes = field(default_factory=dict)
    has_private_copies: bool = False

    @property
    def is_applicable(self) -> bool:
        return not self.skip_reason and not self.merged.conflicts

    @property
    def needs_build(self) -> bool:
        return self.is_applicable and self.merged.files != self.local


@dataclass
class UpdatePlan:
    updates: list[AssignmentUpdate]
    shared_changes: Changes
    conflicts: list[Conflict]
    writes: dict[Path, bytes | None]  # the changes, the bases and the drafts


def plan_update(course_files: CourseFiles, closed_ids: Collection[str]) -> UpdatePlan:
    """Return the plan that merges the shipped course into `course_files`, except into `closed_ids`."""
    updates = []
    for assignment_id in course_files.assignment_ids:
        if assignment_id in closed_ids:
            updates.append(AssignmentUpdate(assignment_id, skip_reason="it is closed"))
        else:
            updates.append(_merge_assignment(course_files, assignment_id))
    applicable_updates = [update for update in updates if update.is_applicable]
    shared_changes = _plan_shared_changes(course_files, applicable_updates)
    final_files = course_files.files | shared_changes
    writes = {course_files.get_path(name): content for name, content in shared_changes.items()}
    for update in applicable_updates:
        assignment_id, files = update.assignment_id, update.merged.files
        shared_files = select_shared_files(files, assignment_id)
        update.has_private_copies = any(final_files.get(name) != content for name, content in shared_files.items())
        if update.has_private_copies:
            files = add_private_copies(files, assignment_id)
        own_files = {name: content for name, content in files.items() if not is_shared(name, assignment_id)}
        update.changes = _compare_files(course_files.select_own_files(assignment_id), own_files)
        writes |= {course_files.get_path(name): content for name, content in update.changes.items()}
        shipped = course_files.shipped[assignment_id]
        if update.inferred_release or update.base != shipped:
            writes[get_base_path(course_files.course.root, assignment_id)] = encode_base(shipped)
    conflicts = {conflict.draft_path: conflict for update in updates for conflict in update.merged.conflicts}
    writes |= {path: conflict.draft_content for path, conflict in conflicts.items() if not path.exists()}
    pending_drafts = {
        path for update in updates if not update.is_applicable for path in update.merged.resolved_drafts.values()
    }
    for update in applicable_updates:
        writes |= dict.fromkeys({*update.merged.resolved_drafts.values()} - pending_drafts)
    return UpdatePlan(updates, shared_changes, list(conflicts.values()), writes)


def _merge_assignment(course_files: CourseFiles, assignment_id: str) -> AssignmentUpdate:
    base, inferred_release = course_files.find_base(assignment_id)
    shipped = course_files.shipped[assignment_id]
    local = course_files.get_snapshot(assignment_id, base | shipped)
    local_keys = course_files.parse_cell_keys(local)
    local_names = {}
    for name, base_keys in course_files.parse_cell_keys(base).items():
        # A notebook derives from the base's if most cells of the shorter one are in both. It may have been renamed.
        matches = [
            other for other, keys in local_keys.items() if 2 * len(keys & base_keys) > min(len(keys), len(base_keys))
        ]
        if name not in matches and len(matches) != 1:
            skip_reason = f"no single notebook has the cells of the shipped {name}"
            return AssignmentUpdate(assignment_id, skip_reason=skip_reason)
        local_names[name] = name if name in matches else matches[0]
    renamed_base = {local_names.get(name, name): content for name, content in base.items()}
    renamed_shipped = {local_names.get(name, name): content for name, content in shipped.items()}
    merged = merge_snapshots(renamed_base, local, renamed_shipped, course_files.course.root / DRAFTS_DIRECTORY)
    if course_files.has_private_copies(assignment_id):
        for conflict in merged.conflicts:
            conflict.name = get_private_name(conflict.name, assignment_id)
    return AssignmentUpdate(assignment_id, inferred_release, base=base, local=local, merged=merged)


def _plan_shared_changes(course_files: CourseFiles, updates: list[AssignmentUpdate]) -> Changes:
    """Return the changes of the shared check files. There are none while a file outside `updates` uses them."""
    sharing_updates = [update for update in updates if not course_files.has_private_copies(update.assignment_id)]
    if not sharing_updates:
        return {}
    first_update = sharing_updates[0]
    old_files = select_shared_files(first_update.local, first_update.assignment_id)
    new_files = select_shared_files(first_update.merged.files, first_update.assignment_id)
    deleted_ids = course_files.shipped.keys() - set(course_files.assignment_ids)
    ignored_ids = deleted_ids | {update.assignment_id for update in updates}
    ignored_prefixes = tuple(f"{CHECKS_PREFIX}{assignment_id}/" for assignment_id in ignored_ids)
    other_files = {
        name: content
        for name, content in course_files.files.items()
        if name not in old_files and not name.startswith(ignored_prefixes)
    }
    if old_files and has_shared_reference(other_files, old_files):
        return {}
    return _compare_files(old_files, new_files)


def _compare_files(old: dict[str, bytes], new: dict[str, bytes]) -> Changes:
    return {name: new.get(name) for name in sorted(old | new) if old.get(name) != new.get(name)}
