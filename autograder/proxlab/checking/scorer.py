"""Scores one function. A listed mistake has its listed cost, and any other fault costs the checks that fail."""

import numpy as np

from proxlab.checking.answer import Check
from proxlab.checking.candidate import CallOutcome, Candidate
from proxlab.checking.comparison import is_same_outcome, to_real_array
from proxlab.checking.diagnosis import MistakeSearch, remove_mutation
from proxlab.checking.divergence import find_divergence
from proxlab.checking.expectation import Observation
from proxlab.checking.failure_messages import format_divergence, format_failure, format_shape_failure
from proxlab.checking.mistakes import Mistake, Mutation
from proxlab.checking.mutant import Reference
from proxlab.checking.result_parser import NO_RETURN_MESSAGE
from proxlab.checking.student_code import ENDLESS_LOOP_MESSAGE
from proxlab.exceptions import UserError
from proxlab.filesystem import compute_digest
from proxlab.models import CheckResult, Deduction, Failure

# Shares of the exercise's points.
MINOR_MISTAKE_SHARE = 0.2  # the maximum for a fault that shows only in some cases, or for a missing part of the result
WRONG_SHAPE_SHARE = 0.1

FORM_TITLE = "The result has the form that the statement gives."
ALLOWED_TITLE = "The answer uses only what the notebook allows."
CORNER_MESSAGE = "The result is right in the ordinary case, and wrong when {}."
ADDITIONAL_CORNER_MESSAGE = "The result is also wrong when {}."
NONDETERMINISTIC_MESSAGE = (
    "The same call does not always give the same result. Look for random numbers that do not come from the seed, or "
    "for something that is kept from earlier calls: a cache, a global variable or a mutable default."
)


class FunctionScorer:
    """Evaluates one function's `checks` on `student`, and turns the failures into deductions."""

    def __init__(self, checks: list[Check], student: Candidate, max_score: float) -> None:
        self.student, self.max_score = student, max_score
        self.observations = {check: _observe_check(check, student) for check in checks}
        self.failed_observations = [
            observation
            for observations in self.observations.values()
            for observation in observations
            if not observation.holds
        ]
        self.deductions: list[Deduction] = []
        self.lost_checks: dict[Check, Deduction] = {}  # the checks whose points are deducted, and why
        self.crash_deduction: Deduction | None = None
        self.untried_checks: set[Check] = set()  # the crash fails one check, and leaves these untried
        self.undiagnosed: list[tuple[Failure, list[Observation]]] = []  # failures without a cause, and their evidence

    def compute_deductions(
        self, reference: Reference, mutations: list[Mutation], usage_mistakes: list[Mistake]
    ) -> None:
        """Fill `deductions`, whose total is at most the points of the function's checks.

        `mutations` are searched for an explanation, and `usage_mistakes` are those with `calls` or `forbids`. Raise
        `UserError` if `reference` fails an expectation that the student fails.
        """
        for observation in self.failed_observations:
            if not (reference_observation := observation.expectation.observe(reference)).holds:
                detail = format_failure(reference_observation, reference).detail
                raise UserError(f"The reference answer fails a check of {reference.function}. {detail}")
        for mistake in usage_mistakes:
            if name := next(filter(self.student.uses_name, mistake.forbids), None):
                failure = Failure(f"{reference.function} uses {name}.", mistake.says)
                self.deductions.append(Deduction(failure, [ALLOWED_TITLE], mistake.costs * self.max_score))
        mismatches = [
            observation
            for observation in self.failed_observations
            if not (observation.error_kind or observation.expectation.rule)
        ]
        wrapper_mistakes = (mistake for mistake in usage_mistakes if any(map(self.student.only_wraps, mistake.calls)))
        if mismatches and (wrapper_mistake := next(wrapper_mistakes, None)):
            self._deduct_for_mistake(wrapper_mistake, self.failed_observations, _select_clearest(mismatches))
        else:
            self._deduct_for_failures(MistakeSearch(self.student, reference, mutations, self.observations))
        remaining_points = sum(check.points for check in self.observations)
        for deduction in self.deductions:
            deduction.cost = min(deduction.cost, remaining_points)
            remaining_points -= deduction.cost

    def locate_divergences(self) -> None:
        """Show the first wrong iteration in each failure without a cause, where the recurrence is fixed.

        This makes further calls, so it must follow all scoring. It changes no cost.
        """
        expectations = [expectation for check in self.observations for expectation in check.expectations]
        for failure, mismatches in self.undiagnosed:
            if divergence := find_divergence(mismatches, expectations, self.student):
                located = format_divergence(divergence, self.student)
                failure.detail, failure.example = located.detail, located.example

    def get_check_result(self, check: Check) -> CheckResult:
        """Return the result of `check`. If it was not tried, the result names the check that blocks it."""
        failed = [observation for observation in self.observations[check] if not observation.holds]
        if not failed and check not in self.lost_checks:
            return CheckResult(check.title, check.points, True)
        is_untried = check in self.untried_checks or all(
            observation.error_kind in ("untried", "incomplete") for observation in failed
        )
        blocking_title = self.lost_checks.get(check, self.deductions[0]).titles[0] if is_untried else None
        return CheckResult(check.title, check.points, False, blocking_title=blocking_title)

    def _deduct_for_failures(self, search: MistakeSearch) -> None:
        """Deduct for the mistakes that `search` finds, then for the result's shape, then for unexplained failures."""
        mutations = search.find_mutations() if self.failed_observations else ()
        explained = (
            self._find_explained_failures(search.get_mutant(mutations))
            if any(mutation.mistake for mutation in mutations)
            else []
        )
        masked_checks = self._find_masked_checks(explained, search.get_mutant(mutations))
        masked = {observation for check in masked_checks for observation in self.observations[check]}
        explained = [observation for observation in explained if observation not in masked]
        for mutation in mutations:
            # Its example is, if possible, a failure that the other mutations do not have.
            isolated_mutant = search.get_mutant(
                tuple(other for other in mutations if other is mutation or not other.mistake)
            )
            remaining_mutant = search.get_mutant(remove_mutation(mutations, mutation))
            attributed = [
                observation for observation in explained if not observation.is_reproduced_by(remaining_mutant)
            ]
            attributed = [
                observation for observation in attributed if not observation.expectation.observe(isolated_mutant).holds
            ] or attributed
            if mutation.mistake and attributed and not search.is_subsumed(mutation, mutations):
                example = _select_clearest(
                    [
                        observation
                        for observation in attributed
                        if observation.expectation.observe(remaining_mutant).holds
                    ]
                    or attributed
                )
                self._deduct_for_mistake(mutation.mistake, attributed, example)
        self._deduct_for_shape(search.get_mutant(mutations))
        side_effects = self._find_side_effects()
        for check, observations in self.observations.items():
            failed = [
                observation for observation in observations if not (observation.holds or observation in side_effects)
            ]
            unexplained = [observation for observation in failed if observation not in explained]
            is_partly_explained = check in masked_checks or len(unexplained) < len(failed)
            self._deduct_for_check(check, unexplained, is_partly_explained)
        self._list_side_effects(side_effects)
        # The first wrong iteration of a masked failure would show the listed mistake again.
        self.undiagnosed = [(failure, group) for failure, group in self.undiagnosed if masked.isdisjoint(group)]
        shortfall = sum(check.points for check in masked_checks) - sum(deduction.cost for deduction in self.deductions)
        if masked_checks and shortfall > 0:  # a named mistake must not make a worse fault cheaper
            self._find_deduction(masked_checks[0]).cost += shortfall

    def _find_masked_checks(self, explained: list[Observation], mutant: Candidate) -> list[Check]:
        """Return the checks that `mutant` fails too, but only with other numbers, which shows a further fault."""
        masked_checks = []
        for check, observations in self.observations.items():
            shared = [observation for observation in observations if observation in explained]
            if any(
                observation.is_distinctive and observation.expectation.targets_reference for observation in shared
            ) and not any(observation.is_reproduced_by(mutant) for observation in shared):
                masked_checks.append(check)
        return masked_checks

    def _find_side_effects(self) -> dict[Observation, Observation]:
        """Map each mismatch that a modified argument explains to the violation of the rule on arguments.

        In a call that uses the answer more than once, a later use receives what an earlier one has modified.
        """
        violations = {
            name: observation
            for observation in self.failed_observations
            if observation.expectation.rule == "arguments" and isinstance(observation.actual, list)
            for name in observation.actual
        }
        return {
            observation: violations[name]
            for observation in self.failed_observations
            if not (observation.expectation.rule or observation.error_kind)
            for name in observation.expectation.call.shared_names & violations.keys()
        }

    def _list_side_effects(self, side_effects: dict[Observation, Observation]) -> None:
        """List each check that fails only by `side_effects` under the deduction for the modified argument."""
        checks = {observation: check for check, group in self.observations.items() for observation in group}
        for mismatch, violation in side_effects.items():
            title = checks[mismatch].title
            if not any(title in deduction.titles for deduction in self.deductions):
                self._find_deduction(checks[violation]).titles.append(title)

    def _find_deduction(self, check: Check) -> Deduction:
        """Return the last deduction that lists the failed `check`."""
        return next(deduction for deduction in reversed(self.deductions) if check.title in deduction.titles)

    def _find_explained_failures(self, mutant: Candidate) -> list[Observation]:
        """Return the failures that `mutant` has too. For a crash, any failure on the same call suffices."""
        mutant_observations = [
            observation.expectation.observe(mutant)
            for observations in self.observations.values()
            for observation in observations
        ]
        failing = {observation.expectation for observation in mutant_observations if not observation.holds}
        calls = {expectation.call for expectation in failing}
        explained = [
            observation
            for observation in self.failed_observations
            if observation.expectation in failing or observation.error_kind and observation.expectation.call in calls
        ]
        is_endless = any(observation.error_kind == "endless" for observation in explained)
        return explained + [
            observation
            for observation in self.failed_observations
            if is_endless and observation.error_kind == "untried"
        ]

    def _deduct_for_mistake(self, mistake: Mistake, failures: list[Observation], example: Observation) -> None:
        """Deduct the cost of `mistake`, which explains `failures` and is illustrated by `example`."""
        failed_checks = [
            check for check, observations in self.observations.items() if set(observations).intersection(failures)
        ]
        failed_checks.sort(key=lambda check: example not in self.observations[check])
        failure = format_failure(example, self.student)
        failure.mistake = mistake.says
        self.deductions.append(
            Deduction(failure, [check.title for check in failed_checks], mistake.costs * self.max_score)
        )

    def _deduct_for_shape(self, mutant: Candidate) -> None:
        """Deduct for a shape mismatch in the student's results, unless `mutant` has one on the same call."""
        mutant_mismatch_calls = {call for call, run in mutant.runs.items() if run.parsed_result.shape_mismatch}
        if runs := [
            run
            for run in self.student.runs.values()
            if run.parsed_result.shape_mismatch and run.call not in mutant_mismatch_calls
        ]:
            run = min(runs, key=lambda run: not run.call.is_tiny)
            share = WRONG_SHAPE_SHARE if len(run.parsed_result.parts) == len(run.call.results) else MINOR_MISTAKE_SHARE
            self.deductions.append(Deduction(format_shape_failure(run), [FORM_TITLE], share * self.max_score))

    def _deduct_for_check(self, check: Check, failures: list[Observation], is_partly_explained: bool) -> None:
        """Deduct for the `failures` of `check` that no listed mistake explains."""
        mismatches = [observation for observation in failures if not observation.error_kind]
        crashed = [observation for observation in failures if observation.error_kind not in (None, "incomplete")]
        if check.needs in self.lost_checks:
            self._deduct_full_points(check, self.lost_checks[check.needs], has_failed=bool(mismatches or crashed))
            return
        if mismatches:
            failure, is_minor = self._diagnose_failure(check, mismatches)
            deduct_points = self._deduct_capped_points if is_minor or is_partly_explained else self._deduct_full_points
            deduct_points(check, self._get_or_create_deduction(failure))
        if crashed and check not in self.lost_checks:
            self.crash_deduction = self.crash_deduction or self._get_or_create_deduction(self._format_crash(crashed))
            (self._deduct_full_points if len(crashed) == len(self.observations[check]) else self._deduct_capped_points)(
                check, self.crash_deduction
            )

    def _diagnose_failure(self, check: Check, mismatches: list[Observation]) -> tuple[Failure, bool]:
        """Return a `Failure` for the unexplained `mismatches` of `check`, and whether it occurs only in some cases."""
        first = mismatches[0]
        similar = [observation for observation in mismatches if self._get_hint(observation) == self._get_hint(first)]
        failure = format_failure(_select_clearest(similar), self.student)
        earlier_failures = [deduction.failure for deduction in self.deductions if deduction.failure.behaviour_digest]
        if all(
            observation.value is None
            for observation in self.student.outcomes.values()
            if isinstance(observation, CallOutcome)
        ):
            failure.mistake = NO_RETURN_MESSAGE.format(check.function)
        elif first.expectation.rule != "arguments" and (repeats := self._detect_nondeterminism(first)):
            failure.mistake = NONDETERMINISTIC_MESSAGE
            return failure, repeats[-1].holds
        elif not failure.mistake and earlier_failures and not self._get_hint(first):
            failure = earlier_failures[-1]
        elif not failure.mistake:
            failure.hint, failure.behaviour_digest = self._get_hint(first), _compute_behaviour_digest(mismatches)
            self.undiagnosed.append((failure, similar))
        return failure, all(observation.expectation.call.corner for observation in mismatches)

    def _format_crash(self, crashed: list[Observation]) -> Failure:
        """Return the `Failure` for the first call in `crashed` that was tried."""
        first = min(crashed, key=lambda observation: observation.error_kind == "untried")
        failure = format_failure(first, self.student)
        if first.error_kind == "endless" and first.expectation.call.is_tiny:
            failure.mistake = ENDLESS_LOOP_MESSAGE
        if first.expectation.call.corner and first is self.failed_observations[0]:
            failure.hint = self._get_hint(first)
        return failure

    def _get_hint(self, observation: Observation) -> str | None:
        """Return the hint for `observation`. It calls the ordinary case right only if no ordinary call fails."""
        if not (corner := observation.expectation.call.corner):
            return observation.expectation.hint
        fails_ordinary_case = any(
            not (other.expectation.call.corner or other.expectation.rule or other.error_kind == "untried")
            for other in self.failed_observations
        )
        return (ADDITIONAL_CORNER_MESSAGE if fails_ordinary_case else CORNER_MESSAGE).format(corner)

    def _detect_nondeterminism(self, original: Observation) -> list[Observation]:
        """Repeat the call of `original` in the same and in a new process. Return both observations if either differs.

        The tolerance is wide, because a correct random estimate may vary a little.
        """
        expectation = original.expectation
        repeats = [expectation.observe(self.student.clone(restart)) for restart in (False, True)]
        rtol = max(1e-2, 2 * expectation.rtol)
        differing = [
            observation
            for observation in repeats
            if observation.holds
            or not observation.error_kind
            and not is_same_outcome(observation.actual, original.actual, rtol, expectation.atol)
        ]
        return repeats if differing else []

    def _get_or_create_deduction(self, failure: Failure) -> Deduction:
        """Return the deduction with the same cause or hint as `failure`, creating it if there is none."""
        message = failure.mistake or failure.hint
        for deduction in self.deductions:
            if (
                deduction.failure is failure
                or message
                and message in (deduction.failure.mistake, deduction.failure.hint)
            ):
                return deduction
        self.deductions.append(Deduction(failure, []))
        return self.deductions[-1]

    def _deduct_full_points(self, check: Check, deduction: Deduction, has_failed: bool = True) -> None:
        """Add all the points of `check` to `deduction`, and list its title if it was tried and `has_failed`."""
        self.lost_checks[check] = deduction
        deduction.cost += check.points
        if (
            deduction is self.crash_deduction
            and deduction.titles
            and all(observation.error_kind for observation in self.observations[check])
        ):
            self.untried_checks.add(check)
        elif has_failed:
            deduction.titles.append(check.title)

    def _deduct_capped_points(self, check: Check, deduction: Deduction) -> None:
        """Add the points of `check` to `deduction`, up to `MINOR_MISTAKE_SHARE` of the exercise's points."""
        deduction.cost = max(deduction.cost, min(deduction.cost + check.points, MINOR_MISTAKE_SHARE * self.max_score))
        deduction.titles.append(check.title)


def _observe_check(check: Check, student: Candidate) -> list[Observation]:
    """Return the observations of `check` on `student`.

    An earlier call without a result is omitted from the rule on arguments: it reveals nothing about them, and an
    earlier check deducts for it.
    """
    earlier_calls = set(student.outcomes)
    observations = [expectation.observe(student) for expectation in check.expectations]
    return [
        observation
        for observation in observations
        if not (
            observation.error_kind
            and observation.expectation.rule == "arguments"
            and observation.expectation.call in earlier_calls
        )
    ] or observations


def _select_clearest(failures: list[Observation]) -> Observation:
    """Return the best example among `failures`, preferring one with a result and then one with a tiny input."""
    return min(
        failures, key=lambda observation: (bool(observation.error_kind), not observation.expectation.call.is_tiny)
    )


def _compute_behaviour_digest(mismatches: list[Observation]) -> str:
    """Return a digest of `mismatches` that is equal for answers that fail alike, regardless of rounding errors."""
    values = []
    for observation in mismatches:
        numbers = to_real_array(observation.actual)
        values.append([observation.expectation.quantity, None if numbers is None else f"{np.abs(numbers).sum():.5g}"])
    return compute_digest(values)[:12]
