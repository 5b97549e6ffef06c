"""Property tests of the term's total, against a search of every choice of dropped assignments."""

from itertools import combinations

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from proxlab.gradebook.grades import Mark, StudentGrade
from proxlab.gradebook.term_totals import TermPolicy
from proxlab.models import SubmissionResult
from proxlab.status import RunStatus
from proxlab.submissions.origin import Origin

# The maximum score, the weight, and the score or status of an assignment.
ASSIGNMENTS = st.tuples(
    st.sampled_from([10, 37.5, 100]),
    st.sampled_from([0.1, 1, 2, 50]),
    st.integers(0, 110) | st.sampled_from(["excused", "missing at close"]),
)


def create_grade(outcome):
    if isinstance(outcome, int):
        return StudentGrade("s1", SubmissionResult(RunStatus.COMPLETED), Origin(), {"cell": Mark(outcome)})
    flags = {"is_excused": outcome == "excused", "counts_as_zero": outcome == "missing at close"}
    return StudentGrade("s1", SubmissionResult(RunStatus.MISSING), Origin(), **flags)


def compute_total(assignments, drop_count):
    max_scores, weights, outcomes = (
        {f"a{index}": value for index, value in enumerate(column)} for column in zip(*assignments, strict=True)
    )
    grades = {name: create_grade(outcome) for name, outcome in outcomes.items()}
    return TermPolicy(max_scores, weights, drop_count).compute_total(grades)


@given(st.lists(ASSIGNMENTS, min_size=1, max_size=7))
@example([(100, 50, 100), (100, 50, 50), (100, 1, 0)])  # dropping 50% gains more than dropping 0%
def test_total_is_best_weighted_mean_and_dropping_never_lowers_it(assignments):
    counted = [
        (weight, 100 * outcome / max_score if isinstance(outcome, int) else 0)
        for max_score, weight, outcome in assignments
        if outcome != "excused"
    ]
    totals = [compute_total(assignments, drop_count).percent for drop_count in range(len(assignments))]
    if not counted:
        assert set(totals) == {None}
        return
    assert totals == sorted(totals)
    for drop_count, total in enumerate(totals):
        means = [
            sum(weight * percent for weight, percent in kept) / sum(weight for weight, _ in kept)
            for kept in combinations(counted, max(len(counted) - drop_count, 1))
        ]
        assert total == pytest.approx(max(means))


@given(st.lists(ASSIGNMENTS, min_size=1, max_size=4))
def test_pending_assignment_is_never_dropped(assignments):
    assert compute_total([(10, 1, "missing"), *assignments], 1) == (None, "no total: a0 is missing")
