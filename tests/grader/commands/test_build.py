import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxlab.commands.build_record import is_up_to_date
from proxlab.course.directory import Course
from proxlab.course.release import CourseCell
from proxlab.course.stated_points import PointsCorrector
from proxlab.filesystem import read_tree
from tests.tools import (
    ROOT,
    create_notebook,
    edit_file,
    enter_mark,
    find_cell,
    get_error_line,
    get_scores,
    grade_class,
    open_gradebook,
    read_auto_scores,
    run_program,
    run_proxlab,
    write_submission,
)
from tests.toy import HIDDEN_TEST_JSON

SOURCE_PATH, CHECKS_PATH = "source/toy/toy.ipynb", "autograder/checks/toy/test_twice.py"
MISTAKES_PATH = "autograder/checks/toy/shrink.toml"
FAULTS = {
    "wrong reference": (
        SOURCE_PATH,
        "(1 + 2 * lam)",
        "(1 + 2 * lam) / 2",
        "The reference answer fails a check of shrink",
    ),
    "reworded reference": (
        SOURCE_PATH,
        "1 + 2 * lam",
        "2 * lam + 1",
        "this edit does not apply to the reference answer",
    ),
    "harmless mistake": (MISTAKES_PATH, '"1 + lam"', '"2 * lam + 1"', "earns every point"),
    "mistakes that look alike": (
        MISTAKES_PATH,
        '"return C * v"',
        '"return v * (1 + 2 * lam) / (1 + lam)"',
        "is told: The gradient",
    ),
    "mistake without a cost": (MISTAKES_PATH, "costs = 0.3", "", "missing required field `costs`"),
    "edit that is not Python": (MISTAKES_PATH, '"1 + lam"', '"1 + * lam"', "shrink with the edit"),
    "mistake of another function": (MISTAKES_PATH, "shrink.mistake", "shrunk.mistake", "lists mistakes of 'shrunk'"),
    "free points": (
        SOURCE_PATH,
        "SCALE = 2",
        "SCALE = 2; twice = lambda v: np.add(v, v)",
        "untouched release earns 5 of 5",
    ),
    "broken check": (CHECKS_PATH, "[2, 10]", "1 / 0", "ZeroDivisionError"),
    "misspelt marker": (SOURCE_PATH, "HIDDEN TESTS", "hidden tests", "Is a marker misspelt"),
    "copied hidden test": (
        SOURCE_PATH,
        "Now double a vector.",
        HIDDEN_TEST_JSON,
        "gives away",
    ),
    "unclosed region": (SOURCE_PATH, "<!-- END SOLUTION -->", "", "exactly one with END SOLUTION"),
    "answer that needs a self-check": (
        SOURCE_PATH,
        "plt.plot(twice([1, 2]))",
        "os.getcwd()",
        "answer 'plot' fails with",
    ),
    "failing self-check": (SOURCE_PATH, "twice(1) == 2", "twice(1) == 3", "raises AssertionError"),
}
STATIC_FAULTS = {
    "merge conflict": (SOURCE_PATH, ' "cells": [', '<<<<<<< HEAD\n "cells": [', "not a valid nbgrader notebook"),
    "points in words": (SOURCE_PATH, '"points": 5', '"points": "five"', "invalid nbgrader metadata"),
    "null points": (SOURCE_PATH, '"points": 5', '"points": null', "('twice') has no points"),
    "negative points": (SOURCE_PATH, '"points": 5', '"points": -5', "invalid nbgrader metadata"),
    "id with a space": (SOURCE_PATH, '"grade_id": "why"', '"grade_id": "why not"', "invalid nbgrader metadata"),
    "duplicate id": (SOURCE_PATH, '"grade_id": "trial"', '"grade_id": "given"', "2 cells have the id 'given'"),
    "old metadata": (SOURCE_PATH, '"schema_version": 3', '"schema_version": 1', "nbgrader update"),
    "syntax of an answer": (SOURCE_PATH, "def twice(v):", "def twice(v)", "'twice_answer' has a syntax error"),
    "syntax of a check": (CHECKS_PATH, "(answer):", "(answer)", "test_twice.py has a syntax error"),
    "check without points": (CHECKS_PATH, "@points(1)", "", "has no @points"),
    "misnamed check": (CHECKS_PATH, "test_doubles", "check_doubles", "would never run"),
    "invalid TOML": (MISTAKES_PATH, "costs = 0.3", "costs = 0,3", "shrink.toml could not be read"),
    "renamed exercise": (SOURCE_PATH, '"grade_id": "shrink"', '"grade_id": "prox"', "no checks in test_prox.py"),
    "heading without a cell": (SOURCE_PATH, "# A toy lesson", "# Extra (4 points)\\n# Lesson", "has no graded cell"),
    "wrong worth": (SOURCE_PATH, "Plot something.", "A plot is worth 9 points.", "matches no cell or total"),
}


def read_build_outputs(directory):
    return read_tree(directory / "release"), read_tree(directory / "solutions")


@pytest.mark.parametrize("fault", FAULTS)
def test_invalid_course_fails_build_and_preserves_outputs(toy, fault):
    path, old, new, message = FAULTS[fault]
    snapshot = read_build_outputs(toy)
    edit_file(toy / path, old, new)
    output = run_proxlab(toy, "build", ok=False)
    assert message in output
    assert "Traceback" not in output
    assert read_build_outputs(toy) == snapshot


def test_check_copied_into_source_is_reported_as_leak(toy):
    (toy / "source/toy/helpers.py").write_text((toy / CHECKS_PATH).read_text())
    assert "helpers.py gives away" in run_proxlab(toy, "build", ok=False)


def test_secrets_are_stripped(toy):
    release, solutions = (files["toy/toy.ipynb"].decode() for files in read_build_outputs(toy))
    for secret in ("v / (1 + 2", "pulls every entry"):
        assert secret in solutions
        assert secret not in release
    for secret in ("Give all the points", "NBGRADER_EXECUTION"):
        assert secret not in release + solutions


@pytest.mark.slow
def test_rebuild_allows_cell_changes_unless_manual_scores_would_be_lost(toy):
    write_submission(toy, "toy", "s1", create_notebook(toy, "toy"))
    grade_class(toy, "toy")
    enter_mark(toy, "toy", "s1", "why", 3)
    edit_file(toy / SOURCE_PATH, '"plot"', '"figure"')
    edit_file(toy / SOURCE_PATH, '"points": 5', '"points": 7')
    run_program(toy, "proxlab", "build", "toy")
    assert get_scores(grade_class(toy, "toy")["s1"]) == {"shrink": 10, "twice": 7}
    assert read_auto_scores(toy, "toy")["s1"].keys() == {"shrink", "twice", "figure", "why"}

    snapshot = read_build_outputs(toy)
    edit_file(toy / SOURCE_PATH, '"why"', '"how"')
    assert "'why' has marks" in get_error_line(toy, "build")
    assert read_build_outputs(toy) == snapshot
    with open_gradebook(toy) as gradebook:
        assert gradebook.find_submission("toy", "s1").score == 20


@pytest.mark.parametrize(
    "path", ["source/toy/data.txt", "autograder/checks/toy/shrink.toml", "nbgrader_config.py", "release/toy/toy.ipynb"]
)
def test_build_is_skipped_only_until_an_input_or_output_changes(toy, path):
    assert "'toy' is up to date" in run_proxlab(toy, "build")
    with (toy / path).open("a") as file:
        file.write("\n")
    assert not is_up_to_date(Course(toy), "toy")


def test_data_files_are_available_to_lesson_and_student_code(toy):
    (toy / "source/toy/scale.txt").write_text("2")
    edit_file(toy / SOURCE_PATH, "SCALE = 2", "SCALE = np.loadtxt('scale.txt')")
    run_program(toy, "proxlab", "build")
    write_submission(
        toy, "toy", "s1", create_notebook(toy, "toy", twice_answer="def twice(v):\n return v * np.loadtxt('scale.txt')")
    )
    assert get_scores(grade_class(toy, "toy")["s1"])["twice"] == 5


@pytest.mark.parametrize("fault", STATIC_FAULTS)
def test_static_error_is_reported_with_its_cause(toy, fault):
    path, old, new, message = STATIC_FAULTS[fault]
    edit_file(toy / path, old, new)
    assert message in run_proxlab(toy, "build", "toy", ok=False)


def test_errors_of_all_assignments_are_printed_before_nbgrader_is_imported(toy):
    for directory in ("source", "autograder/checks"):
        shutil.copytree(toy / directory / "toy", toy / directory / "week2")
    (toy / "source/week2/toy.ipynb").write_text("[]")
    messages = ["week2/toy.ipynb is not a valid"]
    for fault in ("duplicate id", "syntax of an answer", "check without points", "invalid TOML"):
        path, old, new, message = STATIC_FAULTS[fault]
        edit_file(toy / path, old, new)
        messages.append(message)
    script = "import sys; sys.modules['nbgrader'] = None; from proxlab.cli import main; main(['build'])"
    output = run_program(toy, "python", "-c", script, ok=False).stdout
    assert [message for message in messages if message not in output] == []


@pytest.mark.parametrize("name", ["test_twise.py", "twice_checks.py"])
def test_misnamed_check_file_does_not_leave_cell_to_its_visible_tests(toy, name):
    notebook = json.loads((toy / SOURCE_PATH).read_text())
    find_cell(notebook, "twice")["source"] = "assert twice(1) == 2"
    (toy / SOURCE_PATH).write_text(json.dumps(notebook))
    (toy / CHECKS_PATH).rename((toy / CHECKS_PATH).with_name(name))
    assert "Rename it to test_twice.py" in run_proxlab(toy, "build", ok=False)


def test_remains_of_dropped_exercise_are_reported(toy):
    notebook = json.loads((toy / SOURCE_PATH).read_text())
    for cell_id, message in (("shrink", "'shrink_answer' remains"), ("shrink_answer", "'trial' uses `shrink`")):
        notebook["cells"].remove(find_cell(notebook, cell_id))
        (toy / SOURCE_PATH).write_text(json.dumps(notebook))
        assert message in run_proxlab(toy, "build", ok=False)


def correct_points(raw_cells):
    """Return the corrector of `raw_cells`, after writing its corrections into them."""
    cells = [CourseCell.from_json(raw, index, "") for index, raw in enumerate(raw_cells)]
    corrector = PointsCorrector(cells, sum(cell.points or 0 for cell in cells))
    for index, source in corrector.sources.items():
        raw_cells[index]["source"] = source
    return corrector


@settings(max_examples=25)
@given(st.sampled_from(sorted(ROOT.glob("source/*/*.ipynb"))), st.data())
def test_shipped_prose_follows_any_points(path, data):
    notebook = json.loads(path.read_text())
    graded_cells = [cell for cell in notebook["cells"] if cell["metadata"]["nbgrader"]["grade"]]
    metadata = data.draw(st.sampled_from(graded_cells))["metadata"]["nbgrader"]
    points = data.draw(st.integers(1, 60)) + 0.5
    total, metadata["points"] = 100 - metadata["points"] + points, points
    assert correct_points(notebook["cells"]).contradictions == []
    assert f"{total} points" in find_cell(notebook, "title")["source"]
    assert f" {points} " in find_cell(notebook, "rules")["source"]
    assert sum(f"({points} points" in "".join(cell["source"]).partition("\n")[0] for cell in notebook["cells"]) == 1
    assert correct_points(notebook["cells"]).changes == []


def test_table_follows_dropped_and_renumbered_exercises():
    notebook = json.loads((ROOT / "source/admm/admm.ipynb").read_text())
    notebook["cells"] = [cell for cell in notebook["cells"] if not cell["id"].startswith("collinear_")]
    statement = find_cell(notebook, "admm_ridge_statement")
    statement["source"] = "".join(statement["source"]).replace("Exercise 3", "Exercise 2")
    assert correct_points(notebook["cells"]).contradictions == []
    assert "written answer |\n| 2. ADMM for ridge regression | 30 | |\n\n" in find_cell(notebook, "rules")["source"]
    assert "collinear" not in find_cell(notebook, "rules")["source"]
