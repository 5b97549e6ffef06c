"""`proxlab build`: validates the assignments, and only then imports nbgrader to generate them."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from proxlab.commands.build_record import hash_inputs, is_up_to_date
from proxlab.course.directory import Course
from proxlab.engine.validation import Validation, create_build_error, validate_assignment
from proxlab.exceptions import UserError


def build_assignments(
    course: Course, requested_id: str | None, print_lines: Callable[..., None], force: bool = False
) -> None:
    """Build `requested_id`, or else every open assignment, and pass the messages to `print_lines`.

    Unless `force` is true, an assignment in which nothing has changed is only entered in the gradebook. The validation
    errors of all assignments are printed before the first build. A failure does not stop the remaining builds, and is
    raised at the end.
    """
    if unknown_ids := sorted({*course.settings.assignments_without_hints} - {*course.assignment_ids}):
        raise UserError(f"c.Proxlab.assignments_without_hints names '{unknown_ids[0]}', which is not in source/.")
    if requested_id:
        print_lines(*build_named_assignments(course, [requested_id], force))
        return
    validations = {}
    for assignment_id in course.assignment_ids:
        if not any(course.get_directory("source", assignment_id).glob("*.ipynb")):
            print_lines(
                f"Left '{assignment_id}' out, since it has no notebook yet. "
                f"`proxlab add {assignment_id}` puts an example there."
            )
            continue
        validations[assignment_id] = validation = _validate_if_changed(course, assignment_id, force)
        if validation and validation.problems:
            print_lines(str(create_build_error(assignment_id, validation.problems)))

    from proxlab.commands.installation import install_assignments, list_closed_assignments

    errors = []
    closed_ids = list_closed_assignments(course)
    valid_assignments = {}
    for assignment_id, validation in validations.items():
        if assignment_id in closed_ids:
            print_lines(f"Left '{assignment_id}' as it is, since it is closed.")
        elif validation and validation.problems:
            errors.append(f"Correct the errors above in '{assignment_id}', and build again.")
        else:
            valid_assignments[assignment_id] = validation
    errors += install_assignments(course, valid_assignments, print_lines)
    if errors:
        raise UserError("\n".join(dict.fromkeys(errors)))


def build_named_assignments(course: Course, assignment_ids: Iterable[str], force: bool = True) -> list[str]:
    """Validate, generate, verify and install the open assignments `assignment_ids`. Return the messages."""
    validations = {}
    for assignment_id in assignment_ids:
        course.list_notebooks("source", assignment_id)  # raises if there is no such assignment
        validations[assignment_id] = validation = _validate_if_changed(course, assignment_id, force)
        if validation and validation.problems:
            raise create_build_error(assignment_id, validation.problems)

    from proxlab.commands.installation import install_assignments

    messages: list[str] = []
    if errors := install_assignments(course, validations, lambda *lines: messages.extend(lines)):
        raise UserError("\n".join(errors))
    return messages


def _validate_if_changed(course: Course, assignment_id: str, force: bool) -> Validation | None:
    """Return the validation of `assignment_id`, or None if its last build is up to date and `force` is false."""
    if not force and is_up_to_date(course, assignment_id):
        return None
    input_digest = hash_inputs(course, assignment_id)
    return replace(validate_assignment(course, assignment_id), input_digest=input_digest)
