"""Tests of release generation and of notebooks submitted from another release."""

import shutil

import pytest

from proxlab.course.directory import Course
from proxlab.filesystem import read_tree
from tests.tools import (
    create_notebook,
    edit_file,
    enter_mark,
    export_statuses,
    get_scores,
    grade_class,
    run_program,
    write_submission,
)
from tests.toy import HIDDEN_TEST_JSON

SOURCE_PATH = "source/toy/toy.ipynb"


@pytest.mark.slow
def test_corrections_after_release_are_not_reported_as_student_edits(toy):
    write_submission(
        toy,
        "toy",
        "blank",
        create_notebook(toy, "toy", why="YOUR ANSWER HERE", plot="", twice_answer=read_stub_source(toy)),
    )
    write_submission(
        toy,
        "toy",
        "marked",
        create_notebook(toy, "toy", twice_answer="def twice(v):\n    return SCALE * np.asarray(v)"),
    )
    grade_class(toy, "toy")
    for name in ("plot", "why"):
        enter_mark(toy, "toy", "marked", name, 2)
    shutil.rmtree(toy / "release-history")  # as in a course that an earlier proxlab built
    for old, new in [("Why is it", "And why is it"), ("Return 2v.", "Return 2 v."), ("SCALE", "FACTOR")]:
        edit_file(toy / SOURCE_PATH, old, new)
    run_program(toy, "proxlab", "build")
    results = grade_class(toy, "toy")
    assert [entry["notes"] for entry in results.values()] == [[], []]
    assert get_scores(results["marked"]) == {"shrink": 10, "twice": 5}
    assert export_statuses(toy, "toy") == {"blank": "graded", "marked": "graded"}


def read_stub_source(toy):
    return next(cell.source for cell in Course(toy).load_release("toy").answers if cell.id == "twice_answer")


@pytest.mark.parametrize("renamed_functions", [["shrink", "twice"], ["twice"]], ids=["all exercises new", "one kept"])
def test_notebook_from_another_assignment_is_unreadable(toy, renamed_functions):
    for step in ("source", "release"):
        (toy / step / "next").mkdir()
        content = (toy / step / "toy/toy.ipynb").read_text().replace("Write the", "Find the").replace("Now", "Next")
        for name in renamed_functions:
            content = content.replace(f"{name}(", f"{name}_again(")
        (toy / step / "next/next.ipynb").write_text(content)
    shutil.copytree(toy / "autograder/checks/toy", toy / "autograder/checks/next")
    write_submission(toy, "next", "s1", create_notebook(toy, "toy"))
    entry = grade_class(toy, "next")["s1"]
    assert (entry["status"], "another assignment's notebook" in entry["notes"][0]) == ("unreadable", True)


@pytest.mark.slow
def test_nbgrader_generate_assignment_releases_only_verified_files(toy):
    for name in (".toy.ipynb.swp", "toy.ipynb~", "#toy.ipynb#", ".vscode/toy.py"):
        (toy / "source/toy" / name).parent.mkdir(exist_ok=True)
        shutil.copy(toy / SOURCE_PATH, toy / "source/toy" / name)
    edit_file(toy / SOURCE_PATH, "Plot something.", "Plot anything.")
    run_program(toy, "nbgrader", "generate_assignment", "toy", "--force")
    assert [path.name for path in (toy / "release/toy").rglob("*")] == ["toy.ipynb"]
    snapshot = read_tree(toy / "release")
    assert b"Plot anything." in snapshot["toy/toy.ipynb"]

    edit_file(toy / SOURCE_PATH, "Now double a vector.", HIDDEN_TEST_JSON)
    assert "gives away" in run_program(toy, "nbgrader", "generate_assignment", "toy", "--force", ok=False).output
    assert read_tree(toy / "release") == snapshot
