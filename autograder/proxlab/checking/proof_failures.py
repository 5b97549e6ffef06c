"""Explains why a listed edit fails the verification of its list of mistakes, and what the author should change."""

from proxlab.checking.comparison import has_diverged, is_same_outcome, is_zero
from proxlab.checking.expectation import Observation, UnmeasurableValue
from proxlab.checking.mistakes import Mutation
from proxlab.checking.mutant import Mutant
from proxlab.checking.scorer import FunctionScorer


def explain_proof_failure(mutation: Mutation, mutant: Mutant, scorer: FunctionScorer) -> str | None:
    """Return what is wrong with the deductions of `scorer` for `mutant`, or None if they are those of `mutation`."""
    failures = [deduction.failure for deduction in scorer.deductions]
    messages = [failure.mistake or failure.detail for failure in failures]
    if mutation.mistake and not _is_reproducible(mutant, scorer.failed_observations):
        return (
            "gives other values each time it runs, so no student's answer can match it. Delete the edit: an answer "
            "that draws from an unseeded generator is told so without a list."
        )
    if messages == ([mutation.mistake.says] if mutation.mistake else []):
        return None
    if not messages:
        return (
            "earns every point. No call of the checks shows this mistake: add a call on which it changes the result, "
            "or delete the edit."
        )
    causes = [failure.mistake for failure in failures if failure.mistake]
    return f"is told: {' And: '.join(messages)}\n  {_find_reason(mutation, scorer.failed_observations, causes)}"


def _is_reproducible(mutant: Mutant, failed: list[Observation]) -> bool:
    """Return whether an independent run of `mutant` gives the same value in the cheapest of `failed`."""
    distinctive = [observation for observation in failed if observation.is_distinctive]
    if not distinctive:
        return True
    first = min(distinctive, key=lambda observation: mutant.reference.measure_cost(observation.expectation.call))
    repeated = first.expectation.observe(Mutant(mutant.reference, mutant.mutations))
    return is_same_outcome(repeated.actual, first.actual, first.expectation.rtol, first.expectation.atol)


def _find_reason(mutation: Mutation, failed: list[Observation], causes: list[str]) -> str:
    """Return why the `failed` observations were diagnosed as `causes` and not as `mutation`, with the remedy."""
    errors = [observation.call_error for observation in failed if observation.call_error]
    mismatches = [observation for observation in failed if not (observation.call_error or observation.expectation.rule)]
    values = [observation.actual for observation in mismatches]
    if errors and (not mismatches or "NameError" in errors[0].class_names):
        if "SyntaxError" in errors[0].class_names:
            return "The edited answer is not valid Python. Check the brackets and the indentation of the new text."
        if "NameError" in errors[0].class_names:
            return "The edit uses an undefined name. If you renamed that variable, write its present name in the edit."
        return (
            "The edited answer raises an exception or does not finish, and a mistake is recognised only by its "
            "results. Correct the edit, or delete it: students are shown their own exceptions."
        )
    if not mutation.mistake:
        return "An `also_right` entry must pass every check. Make the checks accept it, or list it as a mistake."
    if mutation.mistake.says in causes:
        return "It is recognised, but loses points for a further cause. Change the edit so that it has only one fault."
    if causes:
        return (
            "On every call it has the same values as that other cause. Add a call with fixed arguments on which they "
            "differ, or move this edit to the other entry, or delete it."
        )
    if not mismatches or all(isinstance(value, UnmeasurableValue) for value in values):
        return "No quantity has a wrong value by which to recognise it. Expect one that shows it, or delete the edit."
    if all(is_zero(value) or has_diverged(value) for value in values):
        return (
            "Its wrong values are all zeros or diverge, as those of many mistakes do. Add a call with fixed arguments "
            "on which its result is finite and not zero, for example with a smaller threshold or step."
        )
    if not any(observation.is_distinctive for observation in mismatches):
        return (
            "Its wrong values have too few digits to rule out a coincidence. Add a call with fixed arguments on which "
            "they have more than 6 significant digits, and compare them with an rtol of at most 1e-4."
        )
    return (
        "Its values are not enough evidence in the checks that it fails first. Add a call with fixed arguments to the "
        "first of them, on which its result is finite, not zero and has more than 6 significant digits."
    )
