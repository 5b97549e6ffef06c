"""A student's total for the term: a weighted mean of the assignments, without the lowest ones."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from proxlab.exceptions import UserError
from proxlab.gradebook.grades import StudentGrade
from proxlab.status import GradeStatus


class TermTotal(NamedTuple):
    percent: float | None
    note: str  # why `percent` is None, or which assignments were dropped


class TermPolicy:
    """The weights of the assignments in `max_scores`, and the number that each student drops.

    Without `weights`, an assignment's weight is its maximum score. Invalid values raise UserError.
    """

    def __init__(self, max_scores: dict[str, float], weights: dict[str, float], drop_count: int) -> None:
        for assignment_id, weight in weights.items():
            if not 0 <= weight < math.inf:
                raise UserError(f"The weight of '{assignment_id}' must be finite and at least 0, not {weight:g}.")
            if weight and max_scores.get(assignment_id) == 0:
                raise UserError(f"'{assignment_id}' has no points, so its weight must be 0.")
        if weights and (unweighted_ids := [name for name in max_scores if name not in weights]):
            raise UserError(
                f"--weight is missing for {', '.join(unweighted_ids)}. "
                "Give every assignment that was handed out a weight. A weight of 0 leaves it out of the total."
            )
        weights = weights or max_scores
        self.max_scores, self.drop_count = max_scores, drop_count
        self.weights = {name: Fraction(weights[name]) for name in max_scores if weights[name]}
        if not self.weights and any(max_scores.values()):
            raise UserError("Every assignment that was handed out has a weight of 0, so there is no total.")
        if drop_count and drop_count >= len(self.weights):
            raise UserError(
                f"--drop-lowest {drop_count} would drop every assignment: the total counts {len(self.weights)}."
            )

    def compute_total(self, grades: dict[str, StudentGrade]) -> TermTotal:
        """Return the total of one student's `grades`, by assignment id. An absent entry is missing work."""
        shares, pending_notes = {}, []
        for assignment_id in self.weights:
            grade = grades.get(assignment_id)
            if grade and grade.final_total is not None:
                shares[assignment_id] = Fraction(grade.final_total) / Fraction(self.max_scores[assignment_id])
            elif not (grade and grade.is_excused):
                pending_notes.append(f"{assignment_id} is {grade.status if grade else GradeStatus.MISSING}")
        if pending_notes:
            return TermTotal(None, f"no total: {', '.join(pending_notes)}")
        if not shares:
            return TermTotal(None, "no total: no assignment counts")
        kept_ids = self._select_best(shares, max(len(shares) - self.drop_count, 1))
        dropped_ids = [assignment_id for assignment_id in shares if assignment_id not in kept_ids]
        note = f"dropped: {', '.join(dropped_ids)}" if dropped_ids else ""
        return TermTotal(float(100 * self._compute_mean(shares, kept_ids)), note)

    def _select_best(self, shares: dict[str, Fraction], count: int) -> list[str]:
        """Return the `count` ids in `shares` with the highest weighted mean, by Dinkelbach's iteration.

        With unequal weights, these need not be the highest shares.
        """
        mean = self._compute_mean(shares, list(shares))
        while True:
            gains = {name: self.weights[name] * (share - mean) for name, share in shares.items()}
            kept_ids = sorted(gains, key=gains.__getitem__, reverse=True)[:count]
            if (new_mean := self._compute_mean(shares, kept_ids)) == mean:
                return kept_ids
            mean = new_mean

    def _compute_mean(self, shares: dict[str, Fraction], assignment_ids: Sequence[str]) -> Fraction:
        weighted_sum = sum(self.weights[name] * shares[name] for name in assignment_ids)
        return Fraction(weighted_sum, sum(self.weights[name] for name in assignment_ids))
