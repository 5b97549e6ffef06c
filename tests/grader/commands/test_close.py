"""Tests of closing an assignment, changing its points and exporting all assignments."""

import shutil

import nbformat
import pytest

from proxlab.engine import spec
from tests.tools import (
    configure_course,
    create_notebook,
    create_toy_submission,
    edit_file,
    enter_mark,
    export_totals,
    get_error_line,
    grade_class,
    open_gradebook,
    run_program,
    run_proxlab,
    write_submission,
)


@pytest.fixture
def marked_course(toy):
    write_submission(toy, "toy", "s1", create_notebook(toy, "toy"))
    for student_id in ("s2", "s3"):
        write_submission(toy, "toy", student_id, create_toy_submission(toy, 10).encode())
    grade_class(toy, "toy")
    enter_mark(toy, "toy", "s1", "plot", 2)
    enter_mark(toy, "toy", "s1", "why", 2)
    return toy


def test_closed_assignment_preserves_grades(marked_course, monkeypatch):
    toy = marked_course
    configure_course(toy, late_percent_per_day=10)
    run_proxlab(toy, "due", "toy", "2027-03-01 23:59 UTC")
    for student_id, day in (("s1", 2), ("s2", 1), ("s3", 1)):
        (toy / f"submitted/{student_id}/toy/timestamp.txt").write_text(f"2027-03-0{day} 12:00 UTC")
    write_submission(toy, "toy", "s3", create_toy_submission(toy).encode())
    assert "The work of s3 has not been graded" in run_proxlab(toy, "close", "toy", ok=False)
    write_submission(toy, "toy", "s3", create_toy_submission(toy, 10).encode())
    (toy / "autograder/checks/unused.py").write_text("")
    assert "Kept as last graded" in run_proxlab(toy, "close", "toy")

    edit_file(toy / "autograder/checks/toy/test_twice.py", "[2, 10]", "[2, 11]")
    configure_course(toy, late_percent_per_day=50, seed=3)
    monkeypatch.setattr(spec, "hash_software", lambda: "another version")
    assert "'toy' is closed, so nothing was graded" in run_program(toy, "proxlab", "grade", "toy", "--force").output
    assert "Left 'toy' as it is" in run_proxlab(toy, "build")
    for command in (["build", "toy"], ["due", "toy", "2028-01-01 10:00 UTC"], ["collect", "toy", "submitted"]):
        assert "Run `proxlab reopen toy` first" in run_proxlab(toy, *command, ok=False)
    assert "is closed" in run_program(toy, "nbgrader", "autograde", "toy", "--force", ok=False).output
    assert export_totals(toy) == {"s1": "17.1", "s2": "10", "s3": "10"}
    assert "on 3 submissions" in run_proxlab(toy, "feedback", "toy", "-o", "feedback.zip")
    enter_mark(toy, "toy", "s1", "why", 3)
    assert export_totals(toy)["s1"] == "18"

    run_proxlab(toy, "reopen", "toy")
    assert set(export_totals(toy).values()) == {"outdated"}


def test_resubmission_that_the_grader_failed_on_blocks_closing(marked_course):
    toy = marked_course
    write_submission(toy, "toy", "s2", create_toy_submission(toy).encode())
    edit_file(toy / "autograder/checks/toy/test_twice.py", "[2, 10]", "[2, 11]")
    assert grade_class(toy, "toy", "--student", "s2", ok=False)["s2"]["status"] == "error"
    assert "The work of s2 has not been graded" in get_error_line(toy, "close", "toy")


def test_ungraded_work_blocks_closing_an_assignment_without_exercises(toy):
    for step in ("source", "release"):
        notebook = nbformat.read(toy / step / "toy/toy.ipynb", 4)
        notebook.cells = [cell for cell in notebook.cells if cell.id.startswith("why")]
        (toy / step / "essay").mkdir()
        nbformat.write(notebook, toy / step / "essay/essay.ipynb")
    write_submission(toy, "essay", "s1", create_notebook(toy, "essay"))
    assert "The work of s1 has not been graded" in get_error_line(toy, "close", "essay")


def test_manual_scores_are_rescaled_when_points_change(marked_course):
    toy = marked_course
    shutil.rmtree(toy / "submitted/s3")
    edit_file(toy / "source/toy/toy.ipynb", '"points": 3', '"points": 1.5')
    edit_file(toy / "source/toy/toy.ipynb", '"points": 10', '"points": 4')
    assert "'why' went from 3 to 1.5 points, and its marks (1) were rescaled." in run_proxlab(toy, "build")
    grade_class(toy, "toy")
    assert export_totals(toy) == {"s1": "12", "s2": "4", "s3": "4"}
    enter_mark(toy, "toy", "s1", "why", 2)  # above the maximum, as an earlier proxlab version stored it
    assert export_totals(toy)["s1"] == "unmarked"


def test_term_export_has_row_per_student(marked_course):
    toy = marked_course
    for step in ("source", "release", "solutions", "autograder/checks"):
        shutil.copytree(toy / step / "toy", toy / step / "week2")
    write_submission(toy, "week2", "S2", create_toy_submission(toy).encode())
    write_submission(toy, "week2", "=s4", b"%PDF")
    grade_class(toy, "week2")
    with open_gradebook(toy) as gradebook:
        gradebook.update_or_create_student("s1", first_name="Ann", last_name="Lee")
    run_proxlab(toy, "export", "-o", "term.csv")
    assert (toy / "term.csv").read_text().splitlines() == [
        "student,name,toy_total,toy_status,week2_total,week2_status,term_percent,term_note",
        '\'=s4,,,missing,,unreadable,,"no total: toy is missing, week2 is unreadable"',
        "s1,Ann Lee,19,graded,,missing,,no total: week2 is missing",
        "s2,,10,graded,15,graded,62.5,",
        "s3,,10,graded,,missing,,no total: week2 is missing",
    ]
