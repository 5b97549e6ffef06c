"""Tests of `proxlab update`, on the earlier releases and on a toy course that stands in for the shipped one."""

import json
import shutil
from contextlib import contextmanager

import nbformat
import pytest

from proxlab.commands import update
from proxlab.course.directory import Course
from proxlab.course.upstream import encode_base, get_base_path, read_base, read_snapshots
from proxlab.exceptions import UserError
from proxlab.filesystem import read_tree, write_file, write_tree
from proxlab.updating.releases import read_releases
from tests import toy as toy_course
from tests.conftest import allow_unconfined
from tests.tools import (
    ROOT,
    create_notebook,
    edit_file,
    export_grades,
    find_cell,
    get_error_line,
    grade_class,
    run_proxlab,
    write_submission,
)

RELEASES = read_releases(ROOT)
NOTEBOOK = "source/toy/toy.ipynb"
CHECK_FILE = "autograder/checks/toy/test_twice.py"
OWN_MISTAKE = """
[[prox_l1_2d.mistake]]
says = "The result is transposed twice and tripled."
costs = 0.5
edits = [{ "return " = "return 3 * " }]
"""


def write_release(directory, release_name):
    for snapshot in RELEASES[release_name].values():
        write_tree(directory, snapshot)
    shutil.copy(ROOT / "nbgrader_config.py", directory)
    allow_unconfined(directory)
    return directory


@contextmanager
def edit_notebook(path):
    notebook = nbformat.read(path, 4)
    yield notebook
    nbformat.write(notebook, path)


def read_assignment(directory, assignment_id):
    return read_tree(directory / "source" / assignment_id), read_tree(directory / "autograder/checks" / assignment_id)


def resolve_draft(course, edit):
    [draft_path] = (course / "upstream/conflicts").iterdir()
    draft_path.write_text(edit(draft_path.read_text()))


@pytest.fixture
def shipped(toy, tmp_path, monkeypatch):
    """Return the directory of a shipped course from which `toy` was copied."""
    for part in ("source", "autograder"):
        shutil.copytree(toy / part, tmp_path / part)
    write_file(get_base_path(toy, "toy"), encode_base(read_snapshots(tmp_path)["toy"]))
    monkeypatch.setattr(update, "require_shipped_course", lambda: tmp_path)
    return tmp_path


@pytest.fixture
def edited_course(tmp_path):
    """Return a course of the release 7f84a2f with typical edits of `proximal`, and without `losses`."""
    course = write_release(tmp_path, "7f84a2f")
    checks_directory = course / "autograder/checks/proximal"
    with edit_notebook(course / "source/proximal/proximal.ipynb") as notebook:
        notebook.cells = [cell for cell in notebook.cells if not cell.id.startswith("fista_elastic_net")]
        find_cell(notebook, "prox_l1_2d").metadata.nbgrader.points = 50
        statement = find_cell(notebook, "prox_l1_2d_statement")
        statement.source = statement.source.replace("20 points", "50 points") + "\n\nSee lecture 3."
        notebook.metadata.language_info.version = "3.12.1"
        for cell in notebook.cells:
            cell.metadata["editable"] = True
            if cell.cell_type == "code":
                cell.update(execution_count=1, outputs=[nbformat.v4.new_output("stream", text="saved")])
    for name in ("test_fista_elastic_net.py", "fista_elastic_net.toml"):
        (checks_directory / name).unlink()
    with (checks_directory / "prox_l1_2d.toml").open("a") as mistakes:
        mistakes.write(OWN_MISTAKE)
    check_path = checks_directory / "test_ista_backtracking.py"
    check_path.write_text(check_path.read_text().replace("@points(", "@points(1 + ", 1))
    for part in ("source", "autograder/checks"):
        shutil.rmtree(course / part / "losses")
    return course


@pytest.mark.parametrize("release_name", ["26d6f7a", "7f84a2f", "3a0260b"])
def test_unedited_release_becomes_the_shipped_course(tmp_path, release_name):
    course = write_release(tmp_path, release_name)
    original_files = read_tree(course)
    assert "change source/admm/admm.ipynb" in run_proxlab(course, "update", "--dry-run")
    assert read_tree(course) == original_files
    output = run_proxlab(course, "update", "--yes")
    assert f"admm (base inferred: {release_name})" in output and "proxlab build admm" in output
    expected = {name: snapshot for name, snapshot in read_snapshots(ROOT).items() if name in RELEASES[release_name]}
    assert read_snapshots(course) == expected
    assert {name: read_base(course, name) for name in expected} == expected
    assert "nothing to apply" in run_proxlab(course, "update")


def test_typical_edits_are_kept(edited_course):
    run_proxlab(edited_course, "add", "week-1")
    own_files = read_assignment(edited_course, "week-1")
    run_proxlab(edited_course, "update", "--yes")
    notebook = nbformat.read(edited_course / "source/proximal/proximal.ipynb", 4)
    nbformat.validate(notebook)
    shipped_cells = nbformat.read(ROOT / "source/proximal/proximal.ipynb", 4).cells
    expected_ids = [cell.id for cell in shipped_cells if not cell.id.startswith("fista_elastic_net")]
    assert [cell.id for cell in notebook.cells] == expected_ids
    assert find_cell(notebook, "prox_l1_2d").metadata.nbgrader.points == 50
    statement = find_cell(notebook, "prox_l1_2d_statement").source
    assert "See lecture 3." in statement and "unsigned" not in statement
    checks, expected = read_assignment(edited_course, "proximal")[1], read_assignment(ROOT, "proximal")[1]
    del expected["test_fista_elastic_net.py"], expected["fista_elastic_net.toml"]
    expected["prox_l1_2d.toml"] += OWN_MISTAKE.encode()
    expected["test_ista_backtracking.py"] = expected["test_ista_backtracking.py"].replace(
        b"@points(", b"@points(1 + ", 1
    )
    assert checks == expected
    assert not (edited_course / "source/losses").exists() and not (edited_course / "autograder/checks/losses").exists()
    assert read_assignment(edited_course, "week-1") == own_files


@pytest.mark.slow
def test_edited_course_builds_with_private_copies(edited_course):
    write_file(edited_course / "autograder/checks/mine.py", b"from checks import problems\n")
    assert "proximal/_shared/" in run_proxlab(edited_course, "update", "--yes")
    assert "Built" in run_proxlab(edited_course, "build", "proximal")


def test_skipped_assignment_keeps_its_shared_files_until_it_is_updated(tmp_path):
    course = write_release(tmp_path, "7f84a2f")
    edit_file(course / "autograder/checks/proximal/test_prox_l1_2d.py", "@points(5)", "@points(9)")
    original_checks = Course(course).read_check_files("proximal")
    output = run_proxlab(course, "update", "--yes", ok=False)
    assert "Conflict in autograder/checks/proximal/test_prox_l1_2d.py:\n  line" in output
    assert "proxlab build admm" in output and "proxlab build proximal" not in output
    assert Course(course).read_check_files("proximal") == original_checks
    assert "checks.admm._shared.problems" in (course / "autograder/checks/admm/test_admm_ridge.py").read_text()

    resolve_draft(course, lambda _: (ROOT / "autograder/checks/proximal/test_prox_l1_2d.py").read_text())
    run_proxlab(course, "update", "--yes")
    assert read_snapshots(course) == read_snapshots(ROOT)
    assert not (course / "autograder/checks/admm/_shared").exists()


def test_add_to_old_course_brings_the_shared_files_that_it_needs(tmp_path):
    course = write_release(tmp_path, "7f84a2f")
    for part in ("source", "autograder/checks"):
        shutil.rmtree(course / part / "losses")
    assert "losses/_shared/" in run_proxlab(course, "add", "losses")
    assert read_base(course, "losses") == read_snapshots(ROOT)["losses"]
    run_proxlab(course, "update", "--yes")
    assert read_snapshots(course) == read_snapshots(ROOT)


def test_new_course_and_checkout_have_nothing_to_update(tmp_path):
    run_proxlab(tmp_path, "init", "course")
    output = run_proxlab(tmp_path / "course", "update")
    assert "admm: up to date" in output and "nothing to apply" in output
    assert "own checkout" in run_proxlab(ROOT, "update")


def test_notebook_conflict_holds_back_the_checks_and_is_resolved_once(toy, shipped):
    edit_file(toy / NOTEBOOK, "Plot something.", "Plot a line.")
    edit_file(shipped / NOTEBOOK, "Plot something.", "Plot a curve.")
    edit_file(shipped / NOTEBOOK, "It doubles", "It scales")
    edit_file(shipped / CHECK_FILE, "@points(1)", "@points(2)")
    original_files = read_assignment(toy, "toy")
    for _ in range(2):
        assert "cell 'plot_question', line 1" in run_proxlab(toy, "update", "--yes", ok=False)
        assert read_assignment(toy, "toy") == original_files

    [draft_path] = (toy / "upstream/conflicts").iterdir()
    with edit_notebook(draft_path) as draft:
        find_cell(draft, "plot_question").source = "Plot a line or a curve."
    run_proxlab(toy, "update", "--yes")
    assert all(text in (toy / NOTEBOOK).read_text() for text in ("a line or a curve", "It scales"))
    assert "@points(2)" in (toy / CHECK_FILE).read_text()
    assert "nothing to apply" in run_proxlab(toy, "update")


def test_invalid_or_outdated_draft_is_not_applied(toy, shipped):
    edit_file(toy / CHECK_FILE, "@points(1)", "@points(2)")
    edit_file(shipped / CHECK_FILE, "@points(1)", "@points(3)")
    run_proxlab(toy, "update", "--yes", ok=False)
    resolve_draft(toy, lambda _: "def (")
    assert "its draft is invalid" in run_proxlab(toy, "update", "--yes", ok=False)
    resolve_draft(toy, lambda _: toy_course.TWICE_CHECKS)
    edit_file(toy / CHECK_FILE, "is 2v", "is twice v")
    run_proxlab(toy, "update", "--yes", ok=False)
    assert "is twice v" in (toy / CHECK_FILE).read_text()


def test_own_code_that_uses_a_removed_name_is_a_conflict(toy, shipped):
    with edit_notebook(toy / NOTEBOOK) as notebook:
        notebook.cells.append(nbformat.v4.new_code_cell("print(SCALE)", id="mine"))
    edit_file(shipped / NOTEBOOK, "SCALE", "FACTOR")
    edit_file(toy / CHECK_FILE, "[2, 10])\n", "[2, 10])\n\n\nZERO = np.zeros(1)\n")
    edit_file(shipped / CHECK_FILE, "import numpy as np", "import numpy")
    edit_file(shipped / CHECK_FILE, "np.array", "numpy.array")
    output = run_proxlab(toy, "update", "--dry-run", ok=False)
    assert "cell 'mine', which uses SCALE" in output and "it uses np, undefined" in output


def test_data_files_line_endings_and_renamed_notebook(toy, shipped):
    (toy / NOTEBOOK).rename(toy / "source/toy/homework.ipynb")
    (toy / CHECK_FILE).write_bytes((toy / CHECK_FILE).read_bytes().replace(b"\n", b"\r\n"))
    edit_file(shipped / NOTEBOOK, "It doubles", "It scales")
    edit_file(shipped / CHECK_FILE, "@points(1)", "@points(2)")
    write_tree(shipped / "source/toy", {"new.bin": b"\0new", "both.bin": b"\0shipped"})
    write_file(toy / "source/toy/both.bin", b"\0mine")
    assert "cannot be merged as text" in run_proxlab(toy, "update", "--yes", ok=False)
    resolve_draft(toy, lambda _: "\0mine")
    run_proxlab(toy, "update", "--yes")
    files = read_tree(toy / "source/toy")
    assert b"It scales" in files.pop("homework.ipynb")
    assert files == {"new.bin": b"\0new", "both.bin": b"\0mine"}
    assert b"@points(2)\r\n" in (toy / CHECK_FILE).read_bytes()


def test_closed_assignment_is_skipped_until_it_is_reopened(toy, shipped):
    write_submission(toy, "toy", "ann", create_notebook(toy, "toy"))
    grade_class(toy, "toy")
    run_proxlab(toy, "close", "toy")
    edit_file(shipped / CHECK_FILE, "[2, 10]", "[2.0, 10.0]")
    original = read_assignment(toy, "toy"), export_grades(toy, "toy")
    assert "toy: skipped, since it is closed" in run_proxlab(toy, "update", "--yes")
    assert (read_assignment(toy, "toy"), export_grades(toy, "toy")) == original
    run_proxlab(toy, "reopen", "toy")
    assert "proxlab build toy\n  proxlab grade toy" in run_proxlab(toy, "update", "--yes")
    assert read_assignment(toy, "toy") == read_assignment(shipped, "toy")


def test_own_assignment_with_a_shipped_name_is_untouched(toy):
    (toy / "source/toy").rename(toy / "source/admm")
    original_files = read_tree(toy)
    assert "admm: skipped" in run_proxlab(toy, "update", "--yes")
    assert read_tree(toy) == original_files


def test_edit_during_the_prompt_is_not_overwritten(toy, shipped):
    edit_file(shipped / CHECK_FILE, "@points(1)", "@points(2)")
    with pytest.raises(UserError, match="changed after the preview"):
        update.update_course(Course(toy), print, lambda: bool((toy / CHECK_FILE).write_text("# mine")))
    assert (toy / CHECK_FILE).read_text() == "# mine"


def test_lock_and_damaged_files_give_one_error_line(toy, shipped):
    with Course(toy).acquire_lock():
        assert "already running" in get_error_line(toy, "update")
    (toy / NOTEBOOK).write_text(json.dumps({"cells": [1]}))
    assert "toy.ipynb is not a valid notebook" in get_error_line(toy, "update")
    get_base_path(toy, "toy").write_bytes(b"damaged")
    assert "toy.zip is damaged" in get_error_line(toy, "update")
