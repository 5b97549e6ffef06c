"""Tests of the correction of points in prose, on text that the shipped lessons do not have."""

import pytest
from nbformat.v4 import new_markdown_cell

from proxlab.course.release import CourseCell
from proxlab.course.stated_points import PointsCorrector
from tests.toy import create_nbgrader_cell

TABLE = "| Exercise | Points |\n|---|---|\n| {} | {} |\n\n## Exercise 1"
NORM_TITLE = r"1. The prox of $\|x\|_1$"


def correct_statement(statement, points):
    """Return the corrected `statement` above a question with `points`, and the problems."""
    raw_cells = [
        create_nbgrader_cell(new_markdown_cell, "statement", statement),
        create_nbgrader_cell(new_markdown_cell, "question", "", solution=True, points=points),
    ]
    corrector = PointsCorrector([CourseCell.from_json(raw, index, "") for index, raw in enumerate(raw_cells)], points)
    return corrector.sources.get(0, statement), corrector.contradictions


@pytest.mark.parametrize(
    ("statement", "points"),
    [
        ("## Task (2,5 points)", 2.5),
        ("## Task (3-5 points)", 4),
        (TABLE.format(NORM_TITLE, 5), 5),
        ("| Problem | Markov chain |\n|---|---|\n| Ranking | 3 states |", 5),
        ("1. Why? (3 points)\n2. When? (2 points)\n3. Prove it. (2 points, bonus)", 5),
    ],
)
def test_correct_prose_is_unchanged(statement, points):
    assert correct_statement(statement, points) == (statement, [])


@pytest.mark.parametrize(
    ("statement", "points", "expected"),
    [
        ("## Task (2,5 points)", 4, "## Task (4 points)"),
        ("## Task 1 - 5 points", 4, "## Task 1 - 4 points"),
        ("## TASK (5 POINTS)", 4, "## TASK (4 POINTS)"),
        ("## TASK (5 POINTS)", 1, "## TASK (1 POINT)"),
        (TABLE.format(NORM_TITLE, 5), 4, TABLE.format(NORM_TITLE, 4)),
    ],
)
def test_only_the_points_are_corrected(statement, points, expected):
    assert correct_statement(statement, points) == (expected, [])


def test_unmatched_row_is_reported_and_kept():
    """Without checks, a problem does not stop the build, so the release has this text."""
    statement = TABLE.format("Q1", 5)
    text, [problem] = correct_statement(statement, 5)
    assert text == statement and "matches no exercise" in problem
