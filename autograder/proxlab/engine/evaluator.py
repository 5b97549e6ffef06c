"""Evaluate one notebook. A deduction is final only if it occurs in a run that is equivalent to a kernel's."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace

from proxlab.cell_parser import NameGraph
from proxlab.checking.exercise_checker import ExerciseChecker
from proxlab.checking.student_code import StudentNotebook
from proxlab.engine import nbgrader_tests, plans
from proxlab.engine.checkpoints import find_checkpoints
from proxlab.engine.output_comparison import attach_rerun, matches_saved_outputs
from proxlab.engine.spec import GradingSpec
from proxlab.engine.statelessness import is_stateless
from proxlab.models import Cell, ExerciseResult, Submission, SubmissionResult
from proxlab.outputs import Output, has_error
from proxlab.sandbox.launcher import Launcher
from proxlab.sandbox.session import Checkpoint, PlannedCell, SandboxSession
from proxlab.status import RunStatus

SKIPPED_AFTER_TIMEOUT = "was not run, since an answer had run out of time"


@dataclass
class CheckAttempt:
    """One round of an exercise's checks, at one checkpoint."""

    exercise: ExerciseResult
    notebook: StudentNotebook

    @property
    def is_perfect(self) -> bool:
        return not self.exercise.deductions

    @property
    def rank(self) -> tuple[float, bool, bool]:
        """Sort key of attempts. At equal scores, the attempt with more specific feedback ranks higher."""
        is_diagnosed = any(deduction.failure.mistake for deduction in self.exercise.deductions)
        return self.exercise.score, not self.notebook.unanswered_functions, is_diagnosed


class NotebookEvaluator:
    """Runs the execution plans of one notebook of `submission`, and keeps each exercise's best attempt."""

    def __init__(
        self,
        spec: GradingSpec,
        launcher: Launcher,
        submission: Submission,
        get_checker: Callable[[str], ExerciseChecker],
        shows_outputs: bool,
    ) -> None:
        self.spec, self.launcher, self.submission, self.get_checker = spec, launcher, submission, get_checker
        self.shows_outputs = shows_outputs
        self.best_attempts: dict[str, CheckAttempt] = {}
        self.review_reasons: dict[str, str] = {}
        self.reruns: dict[int, list[Output]] = {}  # by the cell's index in the submission
        self.notes: list[str] = []
        self.has_timed_out = self.was_repaired = False
        self.changes_course = plans.changes_course(spec, submission)
        self.repaired_plan = plans.plan_repaired_run(spec, submission)
        self.graph = plans.create_name_graph(spec, self.repaired_plan)
        replaceable_names = submission.files.keys() - (spec.setup.files.keys() - set(spec.student_file_names))
        self.added_files = {name: submission.files[name] for name in sorted(replaceable_names)}

    def evaluate_notebook(self, exercise_ids: list[str]) -> SubmissionResult:
        """Return the result of the checks of `exercise_ids` and of nbgrader's test cells, with the outputs to show."""
        exercises = self._score_test_cells() if self.spec.test_cells else {}
        if exercise_ids or not self.spec.test_cells:
            self._run_plans(exercise_ids)
        for exercise_id in exercise_ids:
            attempt = self.best_attempts[exercise_id]
            attempt.exercise.review_reason = None if attempt.is_perfect else self.review_reasons.get(exercise_id)
            exercises[exercise_id] = attempt.exercise
        review_notes = {
            exercise_id: f"The score of '{exercise_id}' waits for a person: {exercise.review_reason}"
            for exercise_id, exercise in exercises.items()
            if exercise.review_reason
        }
        cells = self._collect_shown_cells()
        return SubmissionResult(RunStatus.COMPLETED, self.notes, cells, exercises=exercises, review_notes=review_notes)

    def _run_plans(self, exercise_ids: list[str]) -> None:
        """Run each plan only for the `exercise_ids` that still lack full marks. An exercise's best result counts."""
        # 1. Without the trial cells. An answer with state, which they may change, counts only with full marks.
        open_ids = exercise_ids
        if has_trials := any(code.is_trial for code in self.repaired_plan):
            quick_plan = [code for code in self.repaired_plan if not code.is_trial]
            self._run_plan(quick_plan, self.added_files, exercise_ids, omits_trials=True)
            open_ids = [name for name in self._select_imperfect(exercise_ids) if not self._is_context_free(name)]
        # 2. With every cell, and with the repairs that favour the student.
        if open_ids or not has_trials or self._has_new_errors():
            self._run_plan(self.repaired_plan, self.added_files, open_ids)
        # 3. Exactly as saved, if the second plan was something else.
        open_ids = list(filter(self._may_score_better_as_saved, self._select_imperfect(exercise_ids)))
        unconfirmed_indexes = self._find_unconfirmed_cells()
        if open_ids or unconfirmed_indexes:
            plan = plans.plan_saved_run(self.spec, self.submission)
            while not open_ids and plan[-1].submission_index not in unconfirmed_indexes:
                plan.pop()
            self._run_plan(plan, self.submission.files, open_ids)

    def _find_dependencies(self, exercise_id: str, graph: NameGraph) -> set[str]:
        return graph.find_dependencies(self.get_checker(exercise_id).called_functions)

    def _is_stateless(self, exercise_id: str) -> bool:
        sources = [cell.source for cell in self.submission.cells if cell.kind == "code" and cell.origin != "course"]
        sources += [code.source for code in self.repaired_plan if code.is_trial]
        return is_stateless(self.graph, self.get_checker(exercise_id).called_functions, sources)

    def _is_context_free(self, exercise_id: str) -> bool:
        """Return whether the best attempt at `exercise_id` depends only on the definitions that it ran."""
        attempt = self.best_attempts.get(exercise_id)
        return bool(attempt and not attempt.notebook.has_context_error and self._is_stateless(exercise_id))

    def _may_score_better_as_saved(self, exercise_id: str) -> bool:
        """Return whether the best attempt at `exercise_id` may have failed because its run differed from a kernel's.

        Cells that the student inserted into the lesson ran after it. That is ruled out as the cause if the attempt
        depends only on definitions, and those cells were seen to bind none of them.
        """
        if self.was_repaired or not self.changes_course:
            return self.was_repaired
        if not (self._is_context_free(exercise_id) and plans.only_inserts_cells(self.spec, self.submission)):
            return True
        session = self.best_attempts[exercise_id].notebook.session
        names = self._find_dependencies(exercise_id, self.graph)
        return any(session.may_bind(index, names) for index, code in enumerate(session.cells) if code.only_adds_names)

    def _run_plan(
        self, plan: list[PlannedCell], files: dict[str, bytes], exercise_ids: list[str], omits_trials: bool = False
    ) -> None:
        """Run `plan` with `files`, and check `exercise_ids` at its end and then at their checkpoints.

        The end comes first, so that no output can reveal the arguments of a check. With `omits_trials`, a failure that
        may depend on them is left to the next plan.
        """
        if self.has_timed_out:
            plan = [replace(code, skip_reason=SKIPPED_AFTER_TIMEOUT) if code.is_trial else code for code in plan]
        with closing(SandboxSession(self.launcher, plan, files)) as session:
            session.run_cells()
            self._keep_outputs(session)
            self.was_repaired = session.was_repaired
            for exercise_id in exercise_ids:
                requires_full_marks = omits_trials and not self._is_stateless(exercise_id)
                self._attempt_exercise(exercise_id, session, requires_full_marks)
            open_ids = self._select_imperfect(exercise_ids)
            if omits_trials:
                open_ids = list(filter(self._is_context_free, open_ids))
            for checkpoint, exercise_id in self._list_checkpoints(plan, open_ids):
                if not self.best_attempts[exercise_id].is_perfect:
                    session.set_checkpoint(checkpoint)
                    self._attempt_exercise(exercise_id, session)

    def _list_checkpoints(self, plan: list[PlannedCell], exercise_ids: list[str]) -> list[tuple[Checkpoint, str]]:
        """Return the checkpoints of `exercise_ids` in `plan`, in the order of the notebook."""
        graph = plans.create_name_graph(self.spec, plan)
        checkpoints = []
        for exercise_id in exercise_ids:
            names = self._find_dependencies(exercise_id, graph)
            positions = find_checkpoints(plan, exercise_id, names)
            checkpoints += [(position, exercise_id) for position in positions]
        return sorted(checkpoints)

    def _attempt_exercise(self, exercise_id: str, session: SandboxSession, requires_full_marks: bool = False) -> None:
        """Run the checks of `exercise_id` in `session`, and keep the attempt if it is the best so far."""
        notebook = StudentNotebook(session)
        exercise = self.get_checker(exercise_id).score_notebook(notebook, requires_full_marks)
        self.has_timed_out |= notebook.has_timed_out
        if exercise is None or requires_full_marks and exercise.deductions:
            return
        attempt = CheckAttempt(exercise, notebook)
        if attempt.rank > self.best_attempts.setdefault(exercise_id, attempt).rank:
            self.best_attempts[exercise_id] = attempt
        if reason := notebook.get_review_reason(exercise):
            self.review_reasons.setdefault(exercise_id, reason)

    def _score_test_cells(self) -> dict[str, ExerciseResult]:
        """Score nbgrader's test cells with the repairs, and also as nbgrader would if that may score better."""
        spec = self.spec
        if not self.submission.cells and ":" in spec.cell_ids[0]:
            return {
                exercise_id: nbgrader_tests.score_missing_notebook(spec.exercises[exercise_id])
                for exercise_id in spec.test_cells
            }
        exercises = self._run_test_cells(plans.set_repairs(self.repaired_plan, "runtime"))
        if (self.changes_course or self.was_repaired) and any(exercise.deductions for exercise in exercises.values()):
            for exercise_id, exercise in self._run_test_cells(plans.plan_nbgrader_run(spec, self.submission)).items():
                review_reason = exercises[exercise_id].review_reason or exercise.review_reason
                exercises[exercise_id] = max(exercises[exercise_id], exercise, key=lambda candidate: candidate.score)
                exercises[exercise_id].review_reason = review_reason if exercises[exercise_id].deductions else None
        return exercises

    def _run_test_cells(self, plan: list[PlannedCell]) -> dict[str, ExerciseResult]:
        """Run `plan` with the test cells, and return their results by exercise id.

        Student code can read the hidden tests while they run, so all displayed output comes from a run without them.
        """
        spec = self.spec
        visible_tests = {cell_id: spec.given_cells[cell_id] for cell_id in spec.test_cells}
        session = visible_session = nbgrader_tests.run_tests(
            spec, spec.test_cells, self.launcher, plan, self.added_files
        )
        if visible_tests != spec.test_cells:
            visible_session = nbgrader_tests.run_tests(spec, visible_tests, self.launcher, plan, self.added_files)
        self._keep_outputs(visible_session)
        self.was_repaired = session.was_repaired
        return nbgrader_tests.score_tests(spec, session, visible_session)

    def _keep_outputs(self, session: SandboxSession) -> None:
        """Store the outputs of `session`.

        A later run is closer to the student's kernel, so it replaces an earlier run unless only the later one failed.
        """
        for plan_index, outputs in session.outputs.items():
            if (index := session.cells[plan_index].submission_index) is not None:
                previous_outputs = self.reruns.get(index)
                if previous_outputs is None or has_error(previous_outputs) or not has_error(outputs):
                    self.reruns[index] = outputs
        if session.time_budget.halving_count:
            seconds = self.spec.setup.limits.notebook_seconds
            self.notes.append(f"The cells took over {seconds:g} s, so later statements were given less time.")

    def _select_imperfect(self, exercise_ids: list[str]) -> list[str]:
        return [
            exercise_id
            for exercise_id in exercise_ids
            if exercise_id not in self.best_attempts or not self.best_attempts[exercise_id].is_perfect
        ]

    def _has_new_errors(self) -> bool:
        """Return whether a cell's rerun has a NameError that was not saved, which a skipped trial may explain."""
        return self.shows_outputs and any(
            output.kind == "error" and output.text.startswith("NameError")
            for index, outputs in self.reruns.items()
            if not has_error(self.submission.cells[index].outputs)
            for output in outputs
        )

    def _find_unconfirmed_cells(self) -> set[int]:
        """Return the indexes of the cells whose outputs may depend on the student's changes to the course's cells."""
        if not (self.shows_outputs and self.changes_course):
            return set()
        indexes = set()
        for index, outputs in self.reruns.items():
            cell = self.submission.cells[index]
            has_new_figure = not cell.figures and any(output.is_rich for output in outputs)
            if has_new_figure or not matches_saved_outputs(cell, outputs):
                indexes.add(index)
        return indexes

    def _collect_shown_cells(self) -> list[Cell]:
        """Return the student's cells with their reruns attached, then the course's cells that have outputs."""
        not_run = [Output.from_text("error", "Stopped: the grader did not get as far as this cell")]
        return [
            attach_rerun(cell, self.reruns.get(index, not_run)) if cell.kind == "code" else cell
            for index, cell in enumerate(self.submission.cells)
            if cell.origin != "course"
        ] + [cell for cell in self.submission.cells if cell.origin == "course" and cell.outputs]
