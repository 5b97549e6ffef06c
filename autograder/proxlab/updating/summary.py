"""Describe an update plan for the terminal."""

import os
from difflib import SequenceMatcher
from pathlib import Path

from proxlab.course.upstream import CHECKS_PREFIX
from proxlab.updating.course_files import CourseFiles
from proxlab.updating.notebook_merge import index_cells, parse_notebook
from proxlab.updating.planner import Changes, UpdatePlan
from proxlab.updating.shared_files import get_private_prefix


def format_plan(plan: UpdatePlan, course_files: CourseFiles) -> list[str]:
    """Return the lines that say what `plan` changes, what it skips, and where it conflicts."""
    lines = []
    for update in plan.updates:
        origin = f" (base inferred: {update.inferred_release})" if update.inferred_release else ""
        if update.skip_reason:
            lines.append(f"{update.assignment_id}: skipped, since {update.skip_reason}")
        elif update.merged.conflicts:
            lines.append(f"{update.assignment_id}{origin}: left as it is until its conflicts are resolved")
        else:
            suffix = "" if update.changes or update.needs_build else " up to date"
            lines.append(f"{update.assignment_id}{origin}:{suffix}")
            lines += _format_changes(update.changes, course_files)
            lines += [f"  take the resolved {_format_path(path)}" for path in update.merged.resolved_drafts.values()]
            if update.changes and update.has_private_copies:
                lines.append(
                    f"  It uses its own shared files in {get_private_prefix(update.assignment_id)}, "
                    f"since other checks need those in {CHECKS_PREFIX} as they are."
                )
    if plan.shared_changes:
        lines += ["Shared check files:", *_format_changes(plan.shared_changes, course_files)]
    if absent_ids := [name for name in course_files.shipped if name not in course_files.assignment_ids]:
        lines.append(f"Not in this course: {', '.join(absent_ids)}. `proxlab add NAME` adds one.")
    for conflict in plan.conflicts:
        lines.append(f"Conflict in {_format_path(course_files.get_path(conflict.name))}:")
        lines += [f"  {reason}" for reason in conflict.reasons]
        lines.append(f"  Draft: {_format_path(conflict.draft_path)}")
    return lines


def _format_path(path: Path) -> str:
    return os.path.relpath(path)


def _format_changes(changes: Changes, course_files: CourseFiles) -> list[str]:
    lines = []
    for name, content in changes.items():
        path = _format_path(course_files.get_path(name))
        old_content = course_files.files.get(name)
        if content is None or old_content is None:
            lines.append(f"  {'delete' if content is None else 'add'} {path}")
        elif name.endswith(".ipynb"):
            lines += [f"  change {path}", *_format_cell_changes(old_content, content)]
        else:
            old_lines, new_lines = old_content.splitlines(), content.splitlines()
            kept_count = sum(block.size for block in SequenceMatcher(None, old_lines, new_lines).get_matching_blocks())
            lines.append(f"  change {path} (+{len(new_lines) - kept_count} -{len(old_lines) - kept_count} lines)")
    return lines


def _format_cell_changes(old_content: bytes, new_content: bytes) -> list[str]:
    old, new = (index_cells(parse_notebook(content)) for content in (old_content, new_content))
    keys_by_action = {
        "changed": [key for key in new if key in old and old[key] != new[key]],
        "added": [key for key in new if key not in old],
        "deleted": [key for key in old if key not in new],
    }
    return [f"    cells {action}: {', '.join(keys)}" for action, keys in keys_by_action.items() if keys]
