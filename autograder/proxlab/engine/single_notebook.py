"""Grade one notebook with pytest's output: `pytest autograder/checks/ASSIGNMENT --submission NOTEBOOK`."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from proxlab.course.answers import read_reference_answers
from proxlab.course.directory import Course
from proxlab.course.graded_cells import require_check_files, require_current_checks
from proxlab.course.release import Release
from proxlab.engine.plugin import GradingPlugin
from proxlab.engine.spec import GradingSpec
from proxlab.exceptions import InfrastructureError, UserError
from proxlab.models import ExerciseResult, Submission, SubmissionResult
from proxlab.sandbox import support
from proxlab.sandbox.launcher import Launcher
from proxlab.submissions.assembler import create_submission
from proxlab.submissions.loader import load_notebook


class SingleNotebookPlugin(GradingPlugin):
    """Grades `submission` in the user's pytest session."""

    shows_outputs = False

    def __init__(self, spec: GradingSpec, submission: Submission) -> None:
        self.scratch_directory = TemporaryDirectory(prefix="proxlab-")
        launcher = Launcher(spec.setup)
        launcher.start_fork_server()  # it runs the lesson while this process does
        super().__init__(spec, launcher, Path(self.scratch_directory.name))
        self.submission = submission
        self.result: SubmissionResult | None = None

    @classmethod
    def from_targets(cls, targets: list[Path], config: pytest.Config) -> SingleNotebookPlugin:
        """Create the plugin for the assignment whose checks contain `targets`, with the options in `config`."""
        try:
            course = Course.find_enclosing(targets[0])
            assignment_ids = [
                name
                for name in course.assignment_ids
                if all(target.is_relative_to(course.checks_directory / name) for target in targets)
            ]
            if not assignment_ids:
                raise UserError(
                    f"Name the checks of one assignment, in {course.checks_directory}: "
                    f"{', '.join(course.assignment_ids)}."
                )
            require_current_checks(course, assignment_ids[0])
            if config.getoption("mistakes") and (
                config.option.keyword or any("::" in argument for argument in config.args)
            ):
                raise UserError("--mistakes needs all the checks of an exercise. Name its file, without -k.")
            if submission_path := config.getoption("submission"):
                release = course.load_release(assignment_ids[0])
                submission = load_notebook(
                    Path(config.invocation_params.dir, submission_path), release, course.settings
                )
                isolation = support.choose_student_isolation(
                    config.getoption("unconfined") or course.settings.unconfined
                )
            else:  # The source serves as the release. The extra line makes each answer differ from its cell there.
                release = Release(assignment_ids[0], course.list_notebooks("source", assignment_ids[0]))
                reference_answers = read_reference_answers(course, assignment_ids[0])
                answers = {
                    name: f"{text}\n#" for name, text in reference_answers.items() if name not in release.questions
                }
                submission, isolation = (
                    create_submission(release, answers, course.settings),
                    support.choose_course_isolation(),
                )
            if course.checks_directory / release.assignment_id in targets:
                require_check_files(course, release)
            if submission.failure_status:
                raise UserError(" ".join(submission.notes))
            return cls(
                GradingSpec.from_course(course, release, isolation, "solution" if submission_path else "source"),
                submission,
            )
        except UserError as error:
            raise pytest.UsageError(str(error)) from None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        """Grade the submission with the items of `session`, and log the reports of the best attempts."""
        if session.testsfailed or session.config.option.collectonly:
            return None
        if self.collection_errors:
            raise pytest.UsageError(*self.collection_errors)
        try:
            self.result = self.grade_submission(self.submission, session.items)
        except InfrastructureError as error:
            raise pytest.UsageError(str(error)) from None
        if self.check_errors:
            raise pytest.UsageError(*self.check_errors)
        exercises = [(self.result.exercises[name], reports) for name, reports in self.reports.items()]
        for report in (report for exercise, reports in exercises for report in _update_reports(reports, exercise)):
            if report.when == "setup":
                if session.shouldfail:
                    break
                session.ihook.pytest_runtest_logstart(nodeid=report.nodeid, location=report.location)
            session.ihook.pytest_runtest_logreport(report=report)
            if report.when == "teardown":
                session.ihook.pytest_runtest_logfinish(nodeid=report.nodeid, location=report.location)
        if session.config.getoption("mistakes") and not session.testsfailed:
            problems = self.verify_mistakes(session.items)
            self.result.notes += problems
            session.testsfailed += len(problems)
        session.testsfailed = session.testsfailed or sum(len(exercise.deductions) for exercise, _ in exercises)
        return True

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if not self.result:
            return
        terminalreporter.section("score" if self.result.is_completed else "no score")
        for exercise_id, exercise in self.result.exercises.items():
            terminalreporter.line(f"{exercise_id}: {exercise.score:g} / {exercise.max_score:g}")
            for deduction in exercise.deductions:
                terminalreporter.line(f"\n{deduction}\n")
        for note in self.result.all_notes:
            terminalreporter.line(note)

    def pytest_unconfigure(self) -> None:
        self.launcher.close()
        self.scratch_directory.cleanup()


def _update_reports(reports: list[pytest.TestReport], exercise: ExerciseResult) -> list[pytest.TestReport]:
    """Return `reports`, with the outcomes of the checks in `exercise`.

    A check only declares expectations, so pytest has reported it as passed.
    """
    calls = [report for report in reports if report.when == "call"]
    for report, check_result in zip(calls, exercise.check_results, strict=True):
        if not check_result.passed:
            report.outcome = "failed"
            report.longrepr = f"{'Not tried' if check_result.blocking_title else 'Not met'}: {check_result.title}"
    return reports
