"""The `proxlab` command. Each subcommand imports what it needs, so that `--help` is instant."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from proxlab.exceptions import DISK_FULL_ERRNOS, InfrastructureError, UserError, replace_control_characters
from proxlab.garbage_collection import reduce_garbage_collection

if TYPE_CHECKING:
    from proxlab.course.directory import Course
    from proxlab.reports.batch_result import BatchResult

FILE_PATH = click.Path(dir_okay=False, path_type=Path)
DIRECTORY_PATH = click.Path(file_okay=False, path_type=Path)


class ErrorReportingGroup(click.Group):
    """A command group that prints expected errors as messages, without a traceback."""

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except OSError as error:
            advice = ". Free some space, and run the command again." if error.errno in DISK_FULL_ERRNOS else ""
            raise click.ClickException(f"{error}{advice}") from None
        except (UserError, InfrastructureError) as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=ErrorReportingGroup)
@click.version_option(package_name="proxlab")
def main() -> None:
    """An auto-graded course on proximal methods. Run the commands inside a course directory."""
    # jsonschema would spend over a second on this optional parser of IRIs, which notebooks do not need.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    reduce_garbage_collection()


@main.command("demo")
@click.argument("directory", type=DIRECTORY_PATH, default="proxlab-demo")
def run_demo(directory: Path) -> None:
    """Build a scratch course and grade a sample class on its first two assignments."""
    from proxlab.commands.demo import grade_demo_course

    grade_demo_course(directory, _print_lines, _print_batch_result)


@main.command("init")
@click.argument("directory", metavar="DIR", type=DIRECTORY_PATH)
@click.option("--from", "earlier_directory", type=DIRECTORY_PATH, help="Start from this course, such as last year's.")
def run_init(directory: Path, earlier_directory: Path | None) -> None:
    """Make a course directory, or set an nbgrader course up for proxlab."""
    from proxlab.commands.init import initialize_course

    _print_lines(initialize_course(directory, earlier_directory))


@main.command("add")
@click.argument("name")
def run_add(name: str) -> None:
    """Add the shipped assignment of this name, or else a small example to edit."""
    course = _find_course()
    from proxlab.commands.add import add_assignment

    _print_lines(*add_assignment(course, name))


@main.command("update")
@click.option("-y", "--yes", "is_confirmed", is_flag=True, help="Apply the changes without asking.")
@click.option("--dry-run", "is_dry_run", is_flag=True, help="Only show what would change.")
def run_update(is_confirmed: bool, is_dry_run: bool) -> None:
    """Merge the shipped corrections into this course, keeping your edits."""
    course = _find_course()
    from proxlab.commands.update import update_course

    update_course(course, _print_lines, lambda: not is_dry_run and (is_confirmed or click.confirm("Apply them?")))


@main.command("build")
@click.argument("assignment", required=False)
@click.option("-f", "--force", is_flag=True, help="Build again what has not changed.")
def run_build(assignment: str | None, force: bool) -> None:
    """Make release/ and solutions/ with nbgrader, and prove them."""
    course = _find_course()
    _print_config_warnings(course)

    from proxlab.commands.build import build_assignments

    build_assignments(course, assignment, _print_lines, force)


@main.command("roster")
@click.argument("sheet", type=FILE_PATH)
def run_roster(sheet: Path) -> None:
    """Enter the class from a CSV: a list, or Canvas's gradebook."""
    course = _find_course()
    from proxlab.commands.roster import import_roster

    _print_lines(*import_roster(course, sheet))


@main.command("due", context_settings={"ignore_unknown_options": True})  # an offset may look like an option
@click.argument("assignment")
@click.argument("date", nargs=-1)
@click.option("--student", metavar="ID", help="Grant this student an extension until then.")
def run_due(assignment: str, date: tuple[str, ...], student: str | None) -> None:
    """Set a due date, such as "2027-03-01 23:59 Europe/Zurich", or show it."""
    course = _find_course()

    from proxlab.commands.due import set_or_show_due_date

    _print_lines(*set_or_show_due_date(course, assignment, " ".join(date), student))


@main.command("excuse")
@click.argument("assignment")
@click.argument("student", required=False)
@click.option("--undo", "is_withdrawn", is_flag=True, help="Withdraw the student's excuse.")
def run_excuse(assignment: str, student: str | None, is_withdrawn: bool) -> None:
    """Excuse a student from an assignment, or list who is excused."""
    course = _find_course()
    from proxlab.commands.excuse import change_excuse, list_excuses

    if student is not None:
        _print_lines(*change_excuse(course, assignment, student, not is_withdrawn))
    elif is_withdrawn:
        raise UserError("--undo needs a student.")
    else:
        _print_lines(*list_excuses(course, assignment))


@main.command("collect")
@click.argument("assignment")
@click.argument("downloads", metavar="DOWNLOAD...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--zone", help="The time zone of a sheet's times, such as Europe/Zurich.")
@click.option("--column", help="The sheet's column for the time of submission, where that is not clear.")
@click.option("--replace-times", is_flag=True, help="Forget earlier times of the same work, which were wrong.")
def run_collect(assignment: str, downloads: tuple[Path, ...], **options: Any) -> None:
    """Copy a zip file or a directory into submitted/, and take times and teams from a CSV."""
    course = _find_course()
    from proxlab.commands.collect import collect_downloads

    _print_lines(*collect_downloads(course, assignment, downloads, **options))


@main.command("connect")
@click.argument("assignment")
@click.argument("url")
def run_connect(assignment: str, url: str) -> None:
    """Tie an assignment to its page on Moodle or Canvas, for `pull` and `push`."""
    course = _find_course()
    from proxlab.commands.connect import connect_assignment

    _print_lines(*connect_assignment(course, assignment, url))


@main.command("pull")
@click.argument("assignment")
def run_pull(assignment: str) -> None:
    """Fetch people, teams, due dates, extensions, times and new work from the platform."""
    course = _find_course()
    from proxlab.commands.pull import pull_assignment

    pull_assignment(course, assignment, _print_lines)


@main.command("push")
@click.argument("assignment")
@click.option("-y", "--yes", "is_confirmed", is_flag=True, help="Send without asking.")
@click.option("--practice", "is_practice", is_flag=True, help="Send automatic feedback before the deadline, ungraded.")
def run_push(assignment: str, is_confirmed: bool, is_practice: bool) -> None:
    """Send the final grades and feedback to the platform."""
    course = _find_course()
    from proxlab.commands.push import push_assignment

    push_assignment(course, assignment, is_practice, _print_lines, lambda: is_confirmed or click.confirm("Send them?"))


@main.command("grade")
@click.argument("assignment")
@click.option("--json", "json_file", type=FILE_PATH, help="Also write the results to this file.")
@click.option("--student", default="*", help="Grade only this student. Wildcards work.")
@click.option("-f", "--force", is_flag=True, help="Grade again what has not changed.")
@click.option("-j", "--jobs", type=click.IntRange(1), help="Submissions graded at once.  [default: one per core]")
@click.option("--scheduler", metavar="ADDRESS", help="Grade on this Dask cluster.")
@click.option("--unconfined", is_flag=True, help="Let student code run with your access to files and the network.")
def run_grade(assignment: str, json_file: Path | None, unconfined: bool, **options: Any) -> None:
    """Grade submitted/ into the gradebook, autograded/ and feedback/."""
    from proxlab.commands.grade import grade_assignment
    from proxlab.filesystem import write_file
    from proxlab.reports.summary import format_json
    from proxlab.sandbox import support

    course = _find_course()
    _print_config_warnings(course)
    if json_file:
        course.require_safe_output(json_file)
    unconfined = unconfined or course.settings.unconfined
    isolation = "confined" if options["scheduler"] and not unconfined else support.choose_student_isolation(unconfined)
    batch_result = grade_assignment(course, assignment, isolation, **options)
    if json_file:
        write_file(json_file, format_json(batch_result))
    _print_batch_result(course, batch_result)


@main.command("mark")
@click.argument("assignment")
@click.option("--port", type=click.IntRange(0, 65535), help="[default: the first free one from 8877]")
@click.option("--ip", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--browser/--no-browser", default=True, help="Open the page in a browser.")
def run_mark(assignment: str, port: int | None, ip: str, browser: bool) -> None:
    """Mark written answers and plots on a local web page, question by question, and override any score."""
    course = _find_course()
    from proxlab.commands.mark import serve_marking_page

    serve_marking_page(course, assignment, ip, port, browser, _print_lines)


@main.command("export")
@click.argument("assignment", required=False)
@click.option("-o", "--output", type=FILE_PATH, required=True, help="The CSV file to write.")
@click.option("--into", metavar="SHEET", type=FILE_PATH, help="Fill in this sheet, downloaded from Canvas or Moodle.")
@click.option("--column", help="The sheet's column for the grade, where that is not clear.")
@click.option(
    "--weight",
    "weight_options",
    metavar="NAME=NUMBER",
    multiple=True,
    help="An assignment's weight in the term's total.  [default: its points]",
)
@click.option(
    "--drop-lowest",
    "drop_count",
    metavar="N",
    type=click.IntRange(0),
    default=0,
    help="Leave each student's N lowest assignments out of the term's total.",
)
def run_export(
    assignment: str | None,
    output: Path,
    into: Path | None,
    column: str | None,
    weight_options: tuple[str, ...],
    drop_count: int,
) -> None:
    """Write one assignment's or the whole term's grades, or fill in the platform's sheet."""
    course = _find_course()
    from proxlab.commands.export import export_table, export_term, export_upload

    if assignment and (weight_options or drop_count):
        raise UserError("--weight and --drop-lowest apply to the term's total, so name no assignment.")
    if assignment and into:
        _print_lines(*export_upload(course, assignment, output, into, column))
    elif into or column:
        raise UserError("--into needs an assignment, and --column chooses a column of the sheet given with --into.")
    elif assignment:
        _print_lines(*export_table(course, assignment, output))
    else:
        _print_lines(*export_term(course, output, _parse_weights(weight_options), drop_count))


@main.command("feedback")
@click.argument("assignment")
@click.option("-o", "--output", type=FILE_PATH, required=True, help="The zip to write.")
@click.option("--practice", is_flag=True, help="Pack practice feedback on new work instead, without a grade.")
def run_feedback(assignment: str, output: Path, practice: bool) -> None:
    """Pack the final feedback for Canvas, for Moodle, or as a page per student."""
    course = _find_course()
    from proxlab.commands.feedback import write_feedback_zip, write_practice_zip

    write_zip = write_practice_zip if practice else write_feedback_zip
    _print_lines(*write_zip(course, assignment, output))


@main.command("close")
@click.argument("assignment")
def run_close(assignment: str) -> None:
    """Keep an assignment's grades through later changes to checks, settings and proxlab. Missing work counts as 0."""
    course = _find_course()

    from proxlab.commands.close import close_assignment

    _print_lines(*close_assignment(course, assignment))


@main.command("reopen")
@click.argument("assignment")
def run_reopen(assignment: str) -> None:
    """Let a closed assignment be graded again."""
    course = _find_course()

    from proxlab.commands.reopen import reopen_assignment

    _print_lines(*reopen_assignment(course, assignment))


@main.command("gradescope")
@click.argument("assignment")
@click.option("-o", "--output", type=FILE_PATH, help="The zip to write.  [default: ASSIGNMENT-autograder.zip]")
@click.option(
    "--visibility",
    type=click.Choice(["after_published", "after_due_date", "visible", "hidden"]),
    default="after_published",
    show_default=True,
    help="When students see scores and feedback.",
)
@click.option("--practice", is_flag=True, help="Also show practice feedback on each upload before the due date.")
def run_gradescope(assignment: str, output: Path | None, visibility: str, practice: bool) -> None:
    """Write an autograder zip for Gradescope."""
    from proxlab.commands.gradescope import build_autograder_zip
    from proxlab.filesystem import write_file

    course, output = _find_course(), output or Path(f"{assignment}-autograder.zip")
    course.require_safe_output(output)
    write_file(output, build_autograder_zip(course, assignment, visibility, practice))
    _print_lines(
        f"Wrote {output}. Set its autograder points to {sum(course.load_release(assignment).exercises.values()):g}."
    )


def _parse_weights(weight_options: tuple[str, ...]) -> dict[str, float]:
    """Return the weights by assignment id from `weight_options`, each of the form NAME=NUMBER."""
    weights = {}
    for option in weight_options:
        assignment_id, _, number = option.rpartition("=")
        if assignment_id in weights:
            raise UserError(f"--weight names '{assignment_id}' more than once.")
        try:
            weights[assignment_id] = float(number if assignment_id else "")
        except ValueError:
            raise UserError(f"--weight takes NAME=NUMBER, such as admm=2, not '{option}'.") from None
    return weights


def _print_lines(*lines: str) -> None:
    """Print `lines` with their control characters replaced."""
    click.echo(replace_control_characters("\n".join(lines)))


def _find_course() -> Course:
    """Return the course that contains the working directory."""
    from proxlab.course.directory import Course

    return Course.find_enclosing(Path.cwd())


def _print_config_warnings(course: Course) -> None:
    from proxlab.course.compatibility import list_config_warnings

    for warning in list_config_warnings(course):
        click.echo(f"Warning: {replace_control_characters(warning)}", err=True)


def _print_batch_result(course: Course, batch_result: BatchResult) -> None:
    """Print the summary of `batch_result`, and raise `UserError` if a grade or a write failed."""
    from proxlab.reports.summary import format_summary

    _print_lines(format_summary(batch_result))
    click.echo(f"Feedback:     {course.get_directory('feedback', batch_result.assignment_id, '<student>')}")
    click.echo(f"Class report: {course.get_report_path(batch_result.assignment_id)}")
    if batch_result.failed_grades:
        raise UserError(
            f"{len(batch_result.failed_grades)} of the submissions got no score, "
            "through a fault of the grader or a check."
        )
    if batch_result.write_errors:
        advice = "The grades are recorded. Fix the write errors, and grade again."
        raise UserError(" ".join([*batch_result.write_errors[:5], advice]))
