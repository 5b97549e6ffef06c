"""Applies an exercise's checks and mistakes to a student's notebook, or to the listed mistakes themselves."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from proxlab.checking.answer import Check
from proxlab.checking.candidate import Candidate
from proxlab.checking.mistakes import (
    MistakeList,
    Mutation,
    list_ignored_argument_mutations,
    list_mutations,
    read_mistake_lists,
)
from proxlab.checking.mutant import Reference
from proxlab.checking.proof_failures import explain_proof_failure
from proxlab.checking.scorer import FunctionScorer
from proxlab.checking.student_code import StudentFunction, StudentNotebook
from proxlab.exceptions import UserError
from proxlab.models import Chart, Deduction, ExerciseResult


class ExerciseChecker:
    """Scores one exercise, and verifies its list of mistakes."""

    def __init__(
        self, path: Path, max_score: float, functions: list[str], reference: Callable[[str], Reference]
    ) -> None:
        """Read the mistakes at `path`. `functions` names all the assignment's answers, in notebook order."""
        self.mistakes_path, self.function_names, self.get_reference = path, functions, reference
        self.max_score = max_score
        self.checks: list[Check] = []
        self.mistake_lists = read_mistake_lists(path)
        self.get_mutations = cache(self._list_mutations)

    def score_notebook(self, notebook: StudentNotebook, requires_full_marks: bool = False) -> ExerciseResult | None:
        """Score the answers in `notebook`. With `requires_full_marks`, return None at the first failed expectation."""
        scorers: dict[str, FunctionScorer] = {}
        deductions: list[Deduction] = []
        charts: list[Chart] = []
        injected_names: dict[str, list[str]] = {}
        for function, checks in self.group_checks_by_function().items():
            student = self._create_student(notebook, function, ())
            if requires_full_marks and not all(
                expectation.observe(student).holds for check in checks for expectation in check.expectations
            ):
                return None
            scorer, injected_names[function] = self._select_best_scorer(student, checks, scorers)
            self._compute_deductions(scorer, function)
            scorers[function] = scorer
            charts += self._create_charts(checks, scorer.student)
        check_results = [scorers[check.function].get_check_result(check) for check in self.checks]
        for function, scorer in scorers.items():
            with notebook.preserve_status():
                scorer.locate_divergences()
            for deduction in scorer.deductions:
                if injected := injected_names[function]:
                    deduction.failure.detail = f"Given a right {' and '.join(injected)}. {deduction.failure.detail}"
                if deduction.failure.behaviour_digest:
                    deduction.failure.code = notebook.find_defining_source(function)
                _merge_deduction(deductions, deduction)
        return ExerciseResult(self.max_score, check_results, charts, deductions=deductions)

    def verify_mistakes(self) -> Iterator[str]:
        """Yield a message for each problem in the list of mistakes.

        Each mistake must lose points and be diagnosed as itself, and each correct alternative must lose none.
        """
        checks_by_function = self.group_checks_by_function()
        for function in self.mistake_lists.keys() - checks_by_function.keys():
            yield f"{self.mistakes_path.name} lists mistakes of '{function}', which none of its checks calls."
        for function, checks in checks_by_function.items():
            for name in (name for mistake in self.get_mistake_list(function).mistake for name in mistake.calls):
                if name not in self.get_reference(function).namespace.scope:
                    yield f"In {self.mistakes_path.name}, a mistake calls '{name}', which the lesson does not have."
            for mutation in self.get_mutations(function):
                if mutation.entry.C and mutation.constant != mutation.entry.C[0]:
                    continue
                mutant = self.get_reference(function).get_mutant((mutation,))
                scorer = FunctionScorer(checks, mutant, self.max_score)
                self._compute_deductions(scorer, function)
                if outcome := explain_proof_failure(mutation, mutant, scorer):
                    yield f"In {self.mistakes_path.name}, {function} with the edit {mutation} {outcome}"

    def _select_best_scorer(
        self, student: StudentFunction, checks: list[Check], earlier_scorers: dict[str, FunctionScorer]
    ) -> tuple[FunctionScorer, list[str]]:
        """Return the better scorer of `student` on `checks`, and the names of the references injected for it.

        The function is tried alone, and with the reference answers to the earlier functions that it calls. Only earlier
        ones are injected, or two functions could earn their points by calling each other.
        """
        notebook, function = student.notebook, student.reference.function

        @cache
        def get_scorer(*injected: str) -> FunctionScorer:
            return FunctionScorer(
                checks, self._create_student(notebook, function, injected) if injected else student, self.max_score
            )

        correct_functions = [name for name, scorer in earlier_scorers.items() if not scorer.deductions]
        if len(correct_functions) == len(earlier_scorers) and not get_scorer().failed_observations:
            return get_scorer(), []
        preceding_functions = self.function_names[: self.function_names.index(function)]
        injected = [
            name for name in preceding_functions if name not in correct_functions and notebook.may_use(function, name)
        ]
        injected = [name for name in injected if self.get_reference(name).is_function]
        injected_scorer = get_scorer(*injected)
        if injected_scorer.failed_observations and (
            len(injected_scorer.failed_observations) > len(get_scorer().failed_observations)
            or _has_same_failures(get_scorer(), injected_scorer)
        ):
            return get_scorer(), []
        return injected_scorer, injected

    def _create_student(self, notebook: StudentNotebook, function: str, injected: tuple[str, ...]) -> StudentFunction:
        """Return the student's `function`, which calls the reference answers in place of the functions `injected`."""
        watched_names = [
            name for mistake in self.get_mistake_list(function).mistake for name in mistake.calls + mistake.forbids
        ]
        return StudentFunction(
            notebook, self.get_reference(function), [*map(self.get_reference, injected)], watched_names
        )

    def _compute_deductions(self, scorer: FunctionScorer, function: str) -> None:
        reference = self.get_reference(function)
        usage_mistakes = [mistake for mistake in self.get_mistake_list(function).mistake if not mistake.edits]
        scorer.compute_deductions(reference, self.list_all_mutations(function), usage_mistakes)

    def list_all_mutations(self, function: str) -> list[Mutation]:
        """Return the listed mutations of `function`, and those that need no listing."""
        return self.get_mutations(function) + _list_generic_mutations(self.get_reference(function))

    def get_mistake_list(self, function: str) -> MistakeList:
        return self.mistake_lists.get(function, MistakeList())

    def _list_mutations(self, function: str) -> list[Mutation]:
        return list_mutations(
            self.get_mistake_list(function),
            self.get_reference(function).namespace.sources[function],
            self.mistakes_path,
        )

    @cached_property
    def called_functions(self) -> set[str]:
        """The answers that the calls of the checks name."""
        calls = [expectation.call for check in self.checks for expectation in check.expectations]
        return {name for call in calls for name in call.read_names if name in self.function_names}

    def group_checks_by_function(self) -> dict[str, list[Check]]:
        functions = dict.fromkeys(check.function for check in self.checks)
        return {function: [check for check in self.checks if check.function == function] for function in functions}

    def _create_charts(self, checks: list[Check], student: Candidate) -> Iterator[Chart]:
        """Yield a chart of `student` and the reference answer for each plot in `checks`."""
        for plot in (plot for check in checks for plot in check.plots):
            try:
                expected = plot.values(student.reference.get_run(plot.call))
            except Exception as error:
                raise UserError(f"The plot {plot.title!r} fails on the reference answer with {error!r}.") from None
            with suppress(Exception), np.errstate(all="ignore"):  # a result that cannot be plotted fails its checks
                yield Chart.from_curves(
                    plot.title, {"yours": plot.values(student.get_run(plot.call)), "reference": expected}
                )


@cache
def _list_generic_mutations(reference: Reference) -> list[Mutation]:
    """Return the mutations of `reference` that need no listing: those that ignore an argument."""
    return (
        list_ignored_argument_mutations(list(reference.parameters), reference.defaults) if reference.is_function else []
    )


def _has_same_failures(standalone_scorer: FunctionScorer, injected_scorer: FunctionScorer) -> bool:
    """Return whether `injected_scorer` fails the same expectations as `standalone_scorer`, with the same values."""
    return len(standalone_scorer.failed_observations) == len(injected_scorer.failed_observations) and all(
        observation.is_reproduced_by(injected_scorer.student) for observation in standalone_scorer.failed_observations
    )


def _merge_deduction(deductions: list[Deduction], new_deduction: Deduction) -> None:
    """Add `new_deduction` to `deductions`. The same mistake in two functions is charged once, at the higher cost."""
    duplicates = [
        deduction
        for deduction in deductions
        if new_deduction.failure.mistake and deduction.failure.mistake == new_deduction.failure.mistake
    ]
    if duplicates:
        duplicates[0].titles += new_deduction.titles
        duplicates[0].cost = max(duplicates[0].cost, new_deduction.cost)
    else:
        deductions.append(new_deduction)
