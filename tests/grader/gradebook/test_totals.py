"""Stateful tests that compare one student's total with a model after random sequences of operations."""

import math
import shutil
from datetime import datetime, timedelta

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from tests.conftest import reset_course
from tests.grader.markers import choose_rubric_items, set_item_points
from tests.tools import (
    configure_course,
    create_notebook,
    enter_mark,
    export_grades,
    open_gradebook,
    run_proxlab,
    write_submission,
)

CORRECT_ANSWER = "def shrink(v, lam):\n    return v / (1 + 2 * lam)"
# Each answer to `shrink`, with its automatic score and whether it is held.
ANSWERS = {
    CORRECT_ANSWER: (10, False),
    CORRECT_ANSWER.replace("2 * ", ""): (7, False),
    f"import absent_package\n@absent_package.jit\n{CORRECT_ANSWER}": (0, True),
    "": (0, False),
}
EXPLANATIONS = ["It pulls entries in.", "It divides by a factor."]
START_TIME = datetime(2027, 3, 1, 12)
PERCENT_PER_DAY = 25
CUTOFF_DAYS = 2
DAYS = st.integers(0, 3)


def format_day(day):
    return f"{START_TIME + timedelta(days=day):%Y-%m-%d %H:%M} UTC"


class TermMachine(RuleBasedStateMachine):
    """Model one student's total from the answer version of each mark, the selected rubric items and the dates."""

    def __init__(self, original_course, directory):
        super().__init__()
        self.course = reset_course(original_course, directory)
        self.submission = self.graded_submission = (CORRECT_ANSWER, EXPLANATIONS[0])
        self.first_days = {self.submission: 0}
        self.due_day, self.extension_day, self.is_closed = 0, None, False
        self.override = self.chosen_items = None  # each with the answer that it was given for
        self.item_points = [1, 2]
        self.is_excused = False

    def is_editable(self):
        return not self.is_closed

    def is_current(self):
        return self.submission == self.graded_submission

    def run_command(self, *arguments):
        run_proxlab(self.course, *arguments)

    @precondition(is_editable)
    @rule(
        answer=st.sampled_from(list(ANSWERS)),
        explanation=st.sampled_from(EXPLANATIONS),
        day=DAYS,
        is_graded=st.booleans(),
    )
    def resubmit(self, answer, explanation, day, is_graded):
        self.submission = answer, explanation
        self.first_days[self.submission] = min(self.first_days.get(self.submission, day), day)
        submit_notebook(self.course, answer, explanation, day)
        if is_graded:
            self.grade()

    @rule()
    def grade(self):
        self.run_command("grade", "toy", "--jobs", 1)
        self.graded_submission = self.submission

    @rule(score=st.sampled_from([0, 4.5, 10]))
    def override_exercise(self, score):
        enter_mark(self.course, "toy", "s1", "shrink", score)
        self.override = score, self.graded_submission[0]

    @precondition(lambda self: not self.is_excused)
    @rule(indexes=st.sets(st.integers(0, 1)))
    def choose_items(self, indexes):
        choose_rubric_items(self.course, "why", "s1", indexes)
        self.chosen_items = indexes, self.graded_submission[1]

    @rule(index=st.integers(0, 1), points=st.sampled_from([0.5, 1, 2, 3]))
    def edit_rubric(self, index, points):
        set_item_points(self.course, "why", index, points)
        self.item_points[index] = points

    @precondition(is_editable)
    @rule(day=DAYS, uses_nbgrader=st.booleans())
    def set_due_date(self, day, uses_nbgrader):
        if uses_nbgrader:
            with open_gradebook(self.course) as gradebook:
                gradebook.update_or_create_assignment("toy", duedate=format_day(day))
        else:
            self.run_command("due", "toy", format_day(day))
        self.due_day = day

    @precondition(is_editable)
    @rule(extra_days=st.integers(1, 2))
    def grant_extension(self, extra_days):
        self.extension_day = self.due_day + extra_days
        self.run_command("due", "toy", format_day(self.extension_day), "--student", "s1")

    @precondition(is_current)
    @rule()
    def close_or_reopen(self):
        self.run_command("reopen" if self.is_closed else "close", "toy")
        self.is_closed = not self.is_closed

    @rule()
    def toggle_excuse(self):
        self.run_command("excuse", "toy", "s1", *["--undo"] * self.is_excused)
        self.is_excused = not self.is_excused

    def compute_total(self):
        """Return the expected total, or else the status."""
        answer, explanation = self.submission
        score, is_held = ANSWERS[answer]
        is_overridden = self.override is not None and self.override[1] == answer
        if self.is_excused:
            return "excused"
        if not self.is_current():
            return "outdated"
        if is_held and not is_overridden:
            return "held"
        if self.override and not is_overridden or not self.chosen_items or self.chosen_items[1] != explanation:
            return "unmarked"
        score = self.override[0] if is_overridden else score
        score += min(sum(self.item_points[index] for index in self.chosen_items[0]), 3)
        days_late = max(self.first_days[self.submission] - max(self.due_day, self.extension_day or 0), 0)
        return 0 if days_late > CUTOFF_DAYS else score * (1 - days_late * PERCENT_PER_DAY / 100)

    @invariant()
    def check_total(self):
        row, expected = export_grades(self.course, "toy")["s1"], self.compute_total()
        if isinstance(expected, str):
            assert (row["status"], row["total"]) == (expected, "")
        else:
            assert row["status"] == "graded"
            assert math.isclose(float(row["total"]), expected, abs_tol=0.011)


def submit_notebook(course, answer, explanation, day):
    notebook = create_notebook(course, "toy", shrink_answer=answer, why=explanation, twice_answer="", plot="print(1)")
    write_submission(course, "toy", "s1", notebook).with_name("timestamp.txt").write_text(format_day(day))


@pytest.fixture
def create_machine(toy, tmp_path):
    configure_course(toy, late_percent_per_day=PERCENT_PER_DAY, late_cutoff_days=CUTOFF_DAYS)
    run_proxlab(toy, "due", "toy", format_day(0))
    submit_notebook(toy, CORRECT_ANSWER, EXPLANATIONS[0], 0)
    run_proxlab(toy, "grade", "toy", "--jobs", 1)
    enter_mark(toy, "toy", "s1", "plot", 0)
    original_course = shutil.copytree(toy, tmp_path / "template")
    return lambda: TermMachine(original_course, toy)


@pytest.mark.slow
def test_total_matches_model_after_random_operations(create_machine):
    options = settings(max_examples=8, stateful_step_count=20, suppress_health_check=list(HealthCheck))
    run_state_machine_as_test(create_machine, settings=options)


_, WRONG_ANSWER, HELD_ANSWER, BLANK_ANSWER = ANSWERS
SEQUENCES = {
    "fixed after a hold": [
        ("choose_items", {0, 1}),
        ("resubmit", HELD_ANSWER, EXPLANATIONS[0], 0, True),
        ("override_exercise", 0),
        ("resubmit", CORRECT_ANSWER, EXPLANATIONS[0], 0, True),
    ],
    "marked after closing": [
        ("resubmit", BLANK_ANSWER, EXPLANATIONS[1], 2, True),
        ("close_or_reopen",),
        ("choose_items", {0, 1}),
    ],
    "due date moved in nbgrader": [
        ("resubmit", WRONG_ANSWER, EXPLANATIONS[1], 3, True),
        ("choose_items", {1}),
        ("set_due_date", 1, False),
        ("grant_extension", 2),
        ("set_due_date", 0, True),
    ],
    "excused past the cut-off": [
        ("resubmit", WRONG_ANSWER, EXPLANATIONS[1], 3, True),
        ("choose_items", {1}),
        ("toggle_excuse",),
        ("close_or_reopen",),
        ("toggle_excuse",),
    ],
    "answer restored": [
        ("choose_items", {0}),
        ("resubmit", CORRECT_ANSWER, EXPLANATIONS[1], 1, True),
        ("edit_rubric", 0, 2),
        ("resubmit", CORRECT_ANSWER, EXPLANATIONS[0], 2, True),
    ],
}


@pytest.mark.parametrize("name", SEQUENCES)
def test_total_matches_model_after_known_sequence(create_machine, name):
    machine = create_machine()
    for operation, *arguments in SEQUENCES[name]:
        getattr(machine, operation)(*arguments)
        machine.check_total()
