"""Searches for mutations of the reference answer that reproduce the behaviour of a student's function."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import chain, combinations, islice

import numpy as np

from proxlab.checking.answer import Check
from proxlab.checking.candidate import Candidate
from proxlab.checking.comparison import has_diverged, is_finite, is_same_outcome, is_zero, to_real_array
from proxlab.checking.expectation import Observation, UnmeasurableValue
from proxlab.checking.mistakes import Mutation
from proxlab.checking.mutant import Mutant, Reference

Mutations = tuple[Mutation, ...]
MAX_MUTATIONS = 4
BEAM_WIDTH = 3  # equally plausible next mutations that are explored
MAX_PAIRS = 1000
MAX_CHEAP_COST = 40  # the highest cost of a call on which every pair of mutations is tried
MIN_EXPENSIVE_COST = 100  # above this cost, a mutation must first reproduce the cheaper calls
MAX_ROUNDS = 12
COUNT_WEIGHT = 0.34  # the weight of a reproduced count, where a distinctive number has 1


class MistakeSearch:
    """A beam search among `mutations` of `reference` for those that reproduce the `observations` of `student`."""

    def __init__(
        self,
        student: Candidate,
        reference: Reference,
        mutations: list[Mutation],
        observations: dict[Check, list[Observation]],
    ) -> None:
        self.student, self.reference = student, reference
        self.mutations = mutations
        self.observations = {
            check: [
                observation
                for observation in observations[check]
                if not (observation.call_error or observation.expectation.rule)
            ]
            for check in observations
        }
        self.evidence = sorted(
            (observation for group in self.observations.values() for observation in group), key=self._measure_cost
        )
        self.failed_dependencies = [
            observation.expectation
            for observation in self.evidence
            if observation.expectation.relation == "differs_from"
            and not observation.holds
            and is_finite(observation.actual)
        ]
        self.get_mutant = cache(lambda mutations: reference.get_mutant(mutations, student))
        self.get_unreproduced = cache(self._find_unreproduced)
        self.remaining_pairs, self.remaining_rounds = MAX_PAIRS, MAX_ROUNDS

    def find_mutations(self) -> Mutations:
        """Return the mutations that reproduce the most observations, without those that may do so by coincidence."""
        mutations = self._search_mutations((), 0)
        while unconvincing := next(
            (mutation for mutation in reversed(mutations) if not self._is_convincing(mutation, mutations)), None
        ):
            mutations = remove_mutation(mutations, unconvincing)
        for mutation in mutations:
            if mutation.entry.read:
                mutations = self._replace_generic_mutation(mutations, mutation)
        return mutations

    def _replace_generic_mutation(self, mutations: Mutations, generic: Mutation) -> Mutations:
        """Replace `generic` in `mutations` with a specific mutation that reproduces as much, if there is one.

        A mutation that reads its constant from the results explains many behaviours, so any other is preferred.
        """
        remaining = remove_mutation(mutations, generic)
        reproduced = [
            observation for observation in self.evidence if observation not in self.get_unreproduced(mutations)
        ]
        reproduced.sort(key=lambda observation: observation not in self.get_unreproduced(remaining))
        others = (
            (*remaining, mutation)
            for mutation in self.mutations
            if mutation.mistake and not mutation.entry.read and mutation not in remaining
        )
        return next((other for other in others if remaining and self._reproduces_all(other, reproduced)), mutations)

    def _search_mutations(self, mutations: Mutations, start: int) -> Mutations:
        """Extend `mutations` to reproduce the first unreproduced observation, trying checks from index `start`."""
        for index, check in list(enumerate(self.observations))[start:]:
            unreproduced = [
                observation
                for observation in self.observations[check]
                if observation in self.get_unreproduced(mutations)
            ]
            if (
                not unreproduced
                or not self._are_prerequisites_explained(check, mutations)
                or len(mutations) == MAX_MUTATIONS
                or not self.remaining_rounds
            ):
                continue
            self.remaining_rounds -= 1
            solutions = []
            for extended in self._find_extensions(
                mutations,
                min(unreproduced, key=lambda observation: not observation.is_distinctive),
                self.observations[check],
            ):
                solutions.append(self._search_mutations(extended, index))
                if not self.get_unreproduced(solutions[-1]):
                    break
            if solutions:
                return min(solutions, key=self._compute_rank)
        return mutations

    def _are_prerequisites_explained(self, check: Check, mutations: Mutations) -> bool:
        """Return whether `mutations` explain every check that `check` needs. Until then it is not evidence."""
        if check.needs is None or check.needs not in self.observations:
            return True
        return not self.get_unreproduced(mutations).intersection(
            self.observations[check.needs]
        ) and self._are_prerequisites_explained(check.needs, mutations)

    def _find_extensions(
        self, mutations: Mutations, target: Observation, check_observations: list[Observation]
    ) -> list[Mutations]:
        """Return the best extensions of `mutations` that reproduce `target`, one of `check_observations`.

        An extension must keep all the strong evidence that is already reproduced.
        """
        reproduced = [
            observation
            for observation in self.evidence
            if _is_strong_evidence(observation) and observation not in self.get_unreproduced(mutations)
        ]
        cheaper = [
            observation
            for observation in reproduced
            if self._measure_cost(observation) < self._measure_cost(target) > MIN_EXPENSIVE_COST
        ]
        cheap_reproduced = [
            observation for observation in reproduced if self._measure_cost(observation) <= MAX_CHEAP_COST
        ]
        ranking_observations = [
            observation
            for observation in self.evidence
            if self._measure_cost(observation) <= MAX_CHEAP_COST or observation in check_observations
        ]
        used = {mutation.entry for mutation in mutations}
        unused = [mutation for mutation in self.mutations if mutation.entry not in used]

        def is_effective(mutation: Mutation) -> bool:
            return self._reproduces_all((*mutations, mutation), cheaper) and self._changes_observation(
                mutations, mutation, target
            )

        def select_best(candidates: Iterable[Mutations]) -> list[Mutations]:
            required = [target, *cheap_reproduced]  # these fail early, and the sort key runs every call
            matching = [extended for extended in candidates if self._reproduces_all(extended, required)]
            matching.sort(
                key=lambda extended: sum(
                    not self._reproduces_all(extended, [observation]) for observation in ranking_observations
                )
            )
            improving = (
                extended
                for extended in matching
                if not self._is_degenerate(extended)
                and self._reproduces_all(extended, reproduced)
                and self._reproduces_more(mutations, extended)
            )
            return list(islice(improving, BEAM_WIDTH))

        effective = [mutation for mutation in unused if not mutation.entry.read and is_effective(mutation)]
        solutions: list[Mutations] = []
        listed = ((*mutations, mutation) for mutation in effective)
        fitted = self._fit_constants(mutations, effective, target)
        read = ((*mutations, mutation) for mutation in unused if mutation.entry.read and is_effective(mutation))
        for candidates in (listed, fitted, read):  # only the first are cached for the class
            if all(map(self.get_unreproduced, solutions)):
                solutions += select_best(candidates)
        if all(self.get_unreproduced(extended).intersection(check_observations) for extended in solutions):
            solutions += select_best(self._generate_pairs(mutations, effective, target, cheap_reproduced))
        return sorted(solutions, key=self._compute_rank)[:BEAM_WIDTH]

    def _fit_constants(
        self, mutations: Mutations, effective: list[Mutation], target: Observation
    ) -> Iterator[Mutations]:
        """Yield `mutations` plus each of `effective` that has a float constant, with it fitted to `target`."""
        from scipy.optimize import least_squares

        student_values = to_real_array(target.actual)
        if student_values is None or not is_finite(student_values) or not student_values.any():
            return
        for mutation in effective:
            if not isinstance(mutation.constant, float):
                continue

            def compute_residual(constant: np.ndarray, mutation: Mutation = mutation) -> np.ndarray:
                mutant = Mutant(
                    self.reference, (*mutations, replace(mutation, constant=float(constant[0]))), self.student
                )
                mutant_values = np.asarray(target.expectation.observe(mutant).actual, float).reshape(
                    student_values.shape
                )
                return np.ravel(mutant_values - student_values) / np.abs(student_values).max()

            with suppress(ValueError, TypeError), np.errstate(all="ignore"):
                fit = least_squares(
                    compute_residual, [mutation.constant], method="lm", xtol=1e-13, ftol=1e-6, max_nfev=30
                )
                yield (*mutations, replace(mutation, constant=float(f"{fit.x[0]:.11g}"), is_fitted=True))

    def _generate_pairs(
        self, mutations: Mutations, effective: list[Mutation], target: Observation, reproduced: list[Observation]
    ) -> Iterator[Mutations]:
        """Yield `mutations` plus two more, of which the first is in `effective` and keeps `reproduced`.

        Two mistakes may both affect every number, or one may show only through the other. Pairs are searched only for a
        cheap and distinctive `target`.
        """
        if (
            not target.is_distinctive
            or self._measure_cost(target) > MAX_CHEAP_COST
            or target.expectation.relation == "differs_from"
        ):
            return
        first_mutations = [
            mutation for mutation in effective if self._reproduces_all((*mutations, mutation), reproduced)
        ]
        others = [
            mutation
            for mutation in self.mutations
            if mutation not in (*effective, *mutations) and not mutation.entry.read
        ]
        others.sort(key=lambda mutation: bool(mutation.mistake))
        for first, second in chain(
            combinations(first_mutations, 2), ((first, other) for other in others for first in first_mutations)
        ):
            if first.entry is not second.entry and self.remaining_pairs:
                self.remaining_pairs -= 1
                yield (*mutations, first, second)

    def _is_convincing(self, mutation: Mutation, mutations: Mutations) -> bool:
        """Return whether `mutations` need `mutation` to reproduce nearly all of some check, beyond coincidence."""
        unreproduced = self.get_unreproduced(mutations)
        newly_reproduced = self.get_unreproduced(remove_mutation(mutations, mutation)) - unreproduced
        if not mutation.mistake or not newly_reproduced:
            return bool(newly_reproduced)
        weights = {observation: self._weigh_evidence(observation) for observation in newly_reproduced}
        if mutation.is_fitted and (sum(weights.values()) < 2 or self._returns_only_zeros()):
            return False
        if not unreproduced:
            return not mutation.entry.read or not all(
                has_diverged(observation.actual) for observation in newly_reproduced
            )
        for check, observations in self.observations.items():
            evidence = sum(weights.get(observation, 0) for observation in observations)
            counterevidence = sum(
                self._weigh_counterevidence(observation, mutations)
                for observation in unreproduced.intersection(observations)
            )
            if (
                evidence >= max(1, counterevidence)
                and not (mutation.is_fitted and counterevidence)
                and self._are_prerequisites_explained(check, mutations)
            ):
                return True
        return False

    def _is_degenerate(self, mutations: Mutations) -> bool:
        """Return whether `mutations` make a result independent of an argument, although none does so as listed.

        An extreme fitted constant, or two edits that cancel, can switch off the whole method. Such a mutant matches any
        answer that skips the method, so the match is no evidence of its mistakes.
        """
        listed = [
            replace(mutation, constant=mutation.entry.C[0], is_fitted=False) if mutation.is_fitted else mutation
            for mutation in mutations
        ]
        return any(
            not expectation.observe(self.get_mutant(mutations)).holds
            and all(expectation.observe(self.get_mutant((mutation,))).holds for mutation in listed)
            for expectation in self.failed_dependencies
        )

    def is_subsumed(self, mutation: Mutation, mutations: Mutations) -> bool:
        """Return whether `mutation` has no effect without another mistake in `mutations`, whose symptom it alters."""
        for other in remove_mutation(mutations, mutation):
            remaining = remove_mutation(mutations, other)
            if other.mistake and len(remaining) > 1:
                mutant, baseline = self.get_mutant(remaining), self.get_mutant(remove_mutation(remaining, mutation))
                if all(
                    observation.expectation.observe(mutant).is_reproduced_by(baseline) for observation in self.evidence
                ):
                    return True
        return False

    def _returns_only_zeros(self) -> bool:
        """Return whether all the student's results are zero, which an extreme fitted constant can often reproduce."""
        return all(is_zero(run.outcome.value) for run in self.student.runs.values())

    def _weigh_counterevidence(self, observation: Observation, mutations: Mutations) -> float:
        """Return the weight of `observation` against `mutations`. Other values weigh less than another outcome."""
        return 2 if observation.holds == observation.expectation.observe(self.get_mutant(mutations)).holds else 4

    def _weigh_evidence(self, observation: Observation) -> float:
        """Return the weight of a reproduced `observation`.

        Many mistakes give the same count. Still more give zeros or NaN in place of a distinctive number.
        """
        if observation.holds or observation.is_distinctive:
            return float(not observation.holds)
        if isinstance(observation.actual, UnmeasurableValue):
            return COUNT_WEIGHT
        return (
            0
            if observation.expectation.observe(self.reference).is_distinctive or has_diverged(observation.actual)
            else COUNT_WEIGHT
        )

    def _find_unreproduced(self, mutations: Mutations) -> frozenset[Observation]:
        return frozenset(
            observation for observation in self.evidence if not observation.is_reproduced_by(self.get_mutant(mutations))
        )

    def _compute_rank(self, mutations: Mutations) -> tuple[int, int, int]:
        """Return the sort key of `mutations`. On a tie, a correct alternative is likelier than a second mistake."""
        mistake_count = sum(bool(mutation.mistake) for mutation in mutations)
        return len(self.get_unreproduced(mutations)), len(mutations), max(mistake_count, 1)

    def _reproduces_more(self, mutations: Mutations, extended: Mutations) -> bool:
        return len(self.get_unreproduced(extended)) < len(self.get_unreproduced(mutations))

    def _reproduces_all(self, mutations: Mutations, observations: list[Observation]) -> bool:
        mutant = self.get_mutant(mutations)
        return all(observation.is_reproduced_by(mutant) for observation in observations)

    def _changes_observation(self, mutations: Mutations, mutation: Mutation, target: Observation) -> bool:
        """Return whether adding `mutation` to `mutations` changes the value or the outcome of `target`."""
        before, after = (
            target.expectation.observe(self.get_mutant(applied)) for applied in (mutations, (*mutations, mutation))
        )
        return not after.call_error and (
            after.holds != before.holds or not is_same_outcome(after.actual, before.actual, 1e-13, 0)
        )

    def _measure_cost(self, observation: Observation) -> float:
        return self.reference.measure_cost(observation.expectation.call)


def remove_mutation(mutations: Mutations, mutation: Mutation) -> Mutations:
    return tuple(other for other in mutations if other is not mutation)


def _is_strong_evidence(observation: Observation) -> bool:
    """Return whether `observation` is unlikely to match by coincidence, as a bound or a count can."""
    return observation.is_distinctive and (not observation.holds or observation.expectation.relation == "equals")
