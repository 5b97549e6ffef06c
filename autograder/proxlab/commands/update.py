"""`proxlab update`: merges the shipped corrections into an edited course."""

from collections.abc import Callable

from proxlab.course.directory import Course
from proxlab.course.scaffold import require_shipped_course
from proxlab.exceptions import UserError
from proxlab.transaction import write_transaction
from proxlab.updating.course_files import CourseFiles
from proxlab.updating.planner import UpdatePlan, plan_update
from proxlab.updating.summary import format_plan


def update_course(course: Course, print_lines: Callable[..., None], confirm: Callable[[], bool]) -> None:
    """Pass the changes to `print_lines`, and apply them if `confirm()` is true. Raise UserError if conflicts remain."""
    if course.root == (shipped_directory := require_shipped_course()):
        print_lines("This course is proxlab's own checkout, so there is nothing to merge. `git pull` updates it.")
        return
    with course.acquire_lock():
        closed_ids = _list_closed_assignments(course)
        course_files = CourseFiles(course, shipped_directory)
        plan = plan_update(course_files, closed_ids)
        print_lines(*format_plan(plan, course_files))
        if not plan.writes:
            print_lines("There is nothing to apply.")
        elif confirm():
            current_files = CourseFiles(course, shipped_directory)
            if current_files.files != course_files.files or plan_update(current_files, closed_ids) != plan:
                raise UserError("The course's files changed after the preview. Run `proxlab update` again.")
            write_transaction(course.root, plan.writes)
            print_lines(*_list_next_steps(course, plan))
        else:
            print_lines("Nothing was changed.")
    if plan.conflicts:
        has_drafts = all(conflict.draft_path.exists() for conflict in plan.conflicts)
        raise UserError(
            f"Files with conflicts: {len(plan.conflicts)}. They and their assignments are unchanged. "
            + ("" if has_drafts else "Apply the update to have the drafts written. ")
            + "In each draft, keep the right text between <<<<<<< and >>>>>>>, and delete the markers. "
            "Then run `proxlab update` again."
        )


def _list_closed_assignments(course: Course) -> list[str]:
    """Return the ids of the closed assignments of `course`, without creating a gradebook."""
    if course.database_path and not course.database_path.exists():
        return []
    from proxlab.gradebook.cells import open_gradebook  # imports nbgrader, which takes over a second
    from proxlab.gradebook.closed_assignments import get_closed_points

    with open_gradebook(course) as gradebook:
        return [name for name in course.assignment_ids if get_closed_points(gradebook.db, name) is not None]


def _list_next_steps(course: Course, plan: UpdatePlan) -> list[str]:
    """Return the messages after `plan` has been applied."""
    build_ids = [update.assignment_id for update in plan.updates if update.needs_build]
    changed_ids = {update.assignment_id for update in plan.updates if update.changes}
    if plan.shared_changes:  # they are part of the digest of every assignment's checks
        changed_ids |= {name for name in course.assignment_ids if (course.checks_directory / name).is_dir()}
    submitted_ids = {name for names in course.list_submitted_assignments().values() for name in names}
    grade_ids = sorted(changed_ids & submitted_ids - set(_list_closed_assignments(course)))
    commands = [f"  proxlab build {name}" for name in build_ids] + [f"  proxlab grade {name}" for name in grade_ids]
    return ["Applied. Next, run:", *commands] if commands else ["Applied. Nothing needs to be built."]
