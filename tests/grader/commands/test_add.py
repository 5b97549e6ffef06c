"""Tests of `proxlab add` and of courses that contain draft assignments."""

import pytest

from proxlab.filesystem import read_tree
from tests.tools import (
    ROOT,
    create_notebook,
    edit_file,
    export_grades,
    get_error_line,
    get_feedback,
    get_scores,
    grade_class,
    run_program,
    run_proxlab,
    write_submission,
)


@pytest.mark.slow
def test_example_assignment_runs_as_draft_and_grades_after_build(toy):
    run_proxlab(toy, "add", "week-1")
    assert "shrink: 7 / 7" in run_program(toy, "pytest", "autograder/checks/week-1").output
    edit_file(mistakes_path := toy / "autograder/checks/week-1/shrink.toml", '"1 + lam"', '"1 + lam * 2"')
    assert "earns every point" in run_program(toy, "pytest", "autograder/checks/week-1", "--mistakes", ok=False).output
    edit_file(mistakes_path, '"1 + lam * 2"', '"1 + lam"')
    run_proxlab(toy, "build", "week-1")
    write_submission(
        toy,
        "week-1",
        "ann",
        create_notebook(toy, "week-1", shrink_answer="def shrink(v, lam):\n    return v / (1 + lam)"),
    )
    entry = grade_class(toy, "week-1")["ann"]
    assert get_scores(entry) == {"shrink": 4.9}
    assert "factor 2" in get_feedback(entry)


def test_add_shipped_assignment_copies_shared_code_without_overwriting(toy):
    (toy / "autograder/checks/fista.toml").write_text("# mine")
    assert "Kept your own" in run_proxlab(toy, "add", "admm")
    assert (toy / "autograder/checks/fista.toml").read_text() == "# mine"
    for part in ("source/admm", "autograder/checks/admm"):
        assert read_tree(toy / part) == read_tree(ROOT / part)
    assert (toy / "autograder/checks/problems.py").exists()
    snapshot = read_tree(toy)
    assert "nothing is overwritten" in get_error_line(toy, "add", "admm")
    assert "only letters" in get_error_line(toy, "add", "../elsewhere")
    assert read_tree(toy) == snapshot


@pytest.mark.slow
def test_invalid_and_empty_assignments_do_not_block_other_assignments(toy):
    (toy / "source/empty").mkdir()
    (toy / "release/toy/toy.ipynb").unlink()  # so that `toy` needs a build
    run_proxlab(toy, "add", "broken")
    edit_file(toy / "source/broken/broken.ipynb", '"cells"', "cells")
    output = run_proxlab(toy, "build", ok=False)
    assert "has no notebook yet" in output and "not a valid nbgrader notebook" in output and "release/toy" in output
    write_submission(toy, "toy", "ann", create_notebook(toy, "toy"))
    assert sum(get_scores(grade_class(toy, "toy")["ann"]).values()) == 15
    assert list(export_grades(toy, "toy")) == ["ann"]
    run_proxlab(toy, "export", "-o", "term.csv")
    run_program(toy, "nbgrader", "export", "--to", "stock.csv")
    assert all("ann" in (toy / name).read_text() for name in ("term.csv", "stock.csv"))
    edit_file(toy / "release/toy/toy.ipynb", '"cells"', "cells")
    assert "need the grades of 'toy'" in get_error_line(toy, "export", "-o", "term.csv")
