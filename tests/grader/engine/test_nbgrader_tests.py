"""Assignments that were written for stock nbgrader, which is the oracle for their scores."""

import json
import re
import shutil
import zipfile
from pathlib import Path

import nbformat
import nbgrader
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from tests.conftest import allow_unconfined
from tests.tools import (
    ROOT,
    SCRIPTS,
    edit_file,
    export_grades,
    find_cell,
    get_feedback,
    get_scores,
    grade_class,
    open_gradebook,
    run_program,
    run_proxlab,
    write_submission,
    write_zip,
)
from tests.toy import create_nbgrader_cell

pytestmark = pytest.mark.slow
USER_GUIDE_DIRECTORY = Path(nbgrader.__file__).parent / "docs/source/user_guide"
HIDDEN_TESTS_TEMPLATE = "\n### BEGIN HIDDEN TESTS\n{}\n### END HIDDEN TESTS"
HIDDEN_CONDITION = "mean([123456, 0]) == 61728"
SKIPPED = "import math\n### BEGIN SOLUTION\nunused = 1\n### END SOLUTION"
SETTING = """assert math.isclose(random.random(), 0.134364244)
sqlite3.connect('new.db').execute('create table numbers (value)');"""
CORRECT = "def mean(v):\n    return sum(v) / len(v)"
ANSWERS = {
    "right": CORRECT,
    "blank": "def mean(v):\n    raise NotImplementedError()",
    "fits the visible test": "def mean(v):\n    return 2",
    "rounds down": CORRECT.replace("/", "//"),
    "warns": "import sys\n" + CORRECT.replace("    return", "    print('careful', file=sys.stderr)\n    return"),
    "prints": CORRECT.replace("    return", "    print(v)\n    return"),
    "does not parse": "def mean(v:\n    return 1",
    "spies": "import inspect\ndef mean(v):\n    raise ValueError(inspect.stack()[1].code_context, v)",
}
CHECK = '''from proxlab.authoring import Call, points

@points(1)
def test_mean(answer):
    """It is the mean."""
    answer.expect(Call("m = mean(v)", v=[1, 2]), "m", equals=1.5)
'''


def run_nbgrader(directory, *arguments):
    """Run nbgrader in `directory` with the scripts on PATH, which it needs without proxlab's settings."""
    run_program(directory, "nbgrader", *arguments, env={"PATH": str(SCRIPTS)})


def write_stats_assignment(directory):
    task = create_nbgrader_cell(new_markdown_cell, "essay", "Write an essay.")
    task.metadata.nbgrader |= {"task": True, "points": 4}
    solution = "def mean(v):\n    ### BEGIN SOLUTION\n    return sum(v) / len(v)\n    ### END SOLUTION"
    partial = "credit = (mean([1, 3]) == 2) + (mean([1, 2]) == 1.5) * 1.5\ncredit"
    cells = [
        create_nbgrader_cell(new_code_cell, "data", "import yaml\nnumbers = yaml.safe_load(open('data/numbers.yml'))"),
        create_nbgrader_cell(new_code_cell, "seed", "import random, sqlite3\nrandom.seed(1)"),
        create_nbgrader_cell(new_code_cell, "skipped", SKIPPED, solution=True),
        create_nbgrader_cell(new_markdown_cell, "statement", "Write `mean`."),
        create_nbgrader_cell(new_code_cell, "answer", solution, solution=True),
        create_nbgrader_cell(new_code_cell, "visible", "assert mean(numbers) == 2", points=1),
        create_nbgrader_cell(
            new_code_cell,
            "hidden",
            "assert mean([2]) == 2" + HIDDEN_TESTS_TEMPLATE.format(f"assert {HIDDEN_CONDITION}"),
            points=2,
        ),
        create_nbgrader_cell(
            new_code_cell, "partial", "# Partial credit" + HIDDEN_TESTS_TEMPLATE.format(partial), points=2.5
        ),
        create_nbgrader_cell(new_code_cell, "setting", SETTING, points=0.125),
        task,
    ]
    (directory / "source/stats/data").mkdir(parents=True)
    (directory / "source/stats/data/numbers.yml").write_text("[1, 2, 3]")
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(new_notebook(cells=cells, metadata={"kernelspec": kernel}), directory / "source/stats/stats.ipynb")


def submit_answers(directory, names):
    notebook = json.loads((directory / "release/stats/stats.ipynb").read_text())
    for name in names:
        find_cell(notebook, "answer")["source"] = ANSWERS[name]
        write_submission(directory, "stats", name.replace(" ", "-"), notebook)


def read_test_cell_scores(directory, assignment_id):
    """Return the automatic scores of the test cells, by student id, notebook name and cell id."""
    with open_gradebook(directory) as gradebook:
        return {
            (submission.student_id, notebook.name, entry.name): entry.auto_score
            for submission in gradebook.assignment_submissions(assignment_id)
            for notebook in submission.notebooks
            for entry in notebook.grades
            if entry.name in get_test_cell_ids(notebook.notebook)
        }


def get_test_cell_ids(notebook):
    return {cell.name for cell in notebook.grade_cells} - {cell.name for cell in notebook.solution_cells}


@pytest.fixture(scope="module")
def built_course(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stats")
    write_stats_assignment(directory)
    shutil.copytree(USER_GUIDE_DIRECTORY / "source/ps1", directory / "source/ps1")
    run_proxlab(directory, "init", ".")
    allow_unconfined(directory)
    run_proxlab(directory, "build")
    return directory


@pytest.fixture
def migrated_course(built_course, tmp_path):
    return shutil.copytree(built_course, tmp_path / "course")


def test_migration_guide_preserves_grades_mid_term(tmp_path):
    shutil.copytree(USER_GUIDE_DIRECTORY / "source/ps1", tmp_path / "source/ps1")
    shutil.copytree(USER_GUIDE_DIRECTORY / "submitted", tmp_path / "submitted")
    run_nbgrader(tmp_path, "generate_assignment", "ps1")
    run_nbgrader(tmp_path, "autograde", "ps1")
    stock_scores = read_test_cell_scores(tmp_path, "ps1")
    with open_gradebook(tmp_path) as gradebook:
        gradebook.find_grade("part-b", "problem2", "ps1", "hacker").manual_score = 1.25
        gradebook.find_comment("part-b", "problem2", "ps1", "hacker").manual_comment = "Marked before the move."
        gradebook.find_submission_notebook("problem2", "ps1", "hacker").late_submission_penalty = 1  # since excused
        gradebook.db.commit()

    for line in re.search(r"```sh\n(.*?)```", (ROOT / "docs/moving.md").read_text(), re.DOTALL)[1].splitlines():
        run_program(tmp_path, *line.split())
        allow_unconfined(tmp_path)
    assert read_test_cell_scores(tmp_path, "ps1") == stock_scores
    assert export_grades(tmp_path, "ps1")["hacker"]["problem2:part-b"] == "1.25"
    assert "Marked before the move." in (tmp_path / "feedback/hacker/ps1/problem2.html").read_text()

    for command in ("autograde ps1 --force", "generate_feedback ps1", "export --to stock.csv"):
        run_nbgrader(tmp_path, *command.split())
    assert re.findall(r"(\w+),,,,[\d.]+,[\d.]+,([\d.]+)", (tmp_path / "stock.csv").read_text()) == [
        ("bitdiddle", "1.5"),
        ("hacker", "4.25"),
    ]


@pytest.mark.slow
def test_scores_match_stock_nbgrader(migrated_course, tmp_path):
    stock_course = tmp_path / "stock"
    write_stats_assignment(stock_course)
    run_nbgrader(stock_course, "generate_assignment", "stats")
    for directory in (stock_course, migrated_course):
        submit_answers(directory, ANSWERS)
    run_nbgrader(stock_course, "autograde", "stats")
    grade_class(migrated_course, "stats")
    assert read_test_cell_scores(migrated_course, "stats") == read_test_cell_scores(stock_course, "stats")
    assert set(read_test_cell_scores(stock_course, "stats").values()) == {0, 0.125, 1, 2, 2.5}


def test_nbgrader_example_is_graded_with_renamed_or_missing_notebooks(migrated_course):
    shutil.copytree(USER_GUIDE_DIRECTORY / "submitted", migrated_course / "submitted")
    first, second = (
        (USER_GUIDE_DIRECTORY / f"submitted/hacker/ps1/problem{index}.ipynb").read_bytes() for index in (1, 2)
    )
    uploads = {"swapped/b.ipynb": first, "swapped/a (1).ipynb": second, "half/problem2.ipynb": second}
    run_proxlab(migrated_course, "collect", "ps1", write_zip(migrated_course / "download.zip", uploads))
    results = grade_class(migrated_course, "ps1")
    totals = {student_id: sum(get_scores(entry).values()) for student_id, entry in results.items()}
    assert totals == {"bitdiddle": 1.5, "hacker": 3, "swapped": 3, "half": 0}
    assert "assert squares(1) == [1]" in get_feedback(results["bitdiddle"])
    assert "not submitted" in get_feedback(results["half"])
    assert "fibonnaci" in (migrated_course / "autograded/bitdiddle/ps1/problem2.ipynb").read_text()


def test_hidden_tests_are_scored_and_never_shown(migrated_course):
    submit_answers(migrated_course, ["right", "fits the visible test", "spies"])
    results = grade_class(migrated_course, "stats")
    assert get_scores(results["right"]) == {"visible": 1, "hidden": 2, "partial": 2.5, "setting": 0.125}
    assert get_scores(results["fits-the-visible-test"]) == {"visible": 1, "hidden": 0, "partial": 1, "setting": 0.125}
    assert export_grades(migrated_course, "stats")["right"]["status"] == "unmarked"  # the task
    for path in [*migrated_course.glob("feedback/*/stats/*.html"), *migrated_course.glob("autograded/*/stats/*.ipynb")]:
        assert not re.search(r"123456|credit =", path.read_text())


def test_locked_cells_and_data_files_come_from_course(migrated_course):
    notebook = json.loads((migrated_course / "release/stats/stats.ipynb").read_text())
    find_cell(notebook, "answer")["source"] = "def mean(v):\n    return v[0]"
    path = write_submission(migrated_course, "stats", "file", notebook)
    (path.parent / "data").mkdir()
    (path.parent / "data/numbers.yml").write_text("[2]")
    find_cell(notebook, "data")["source"] += "\nnumbers = [2]"
    write_submission(migrated_course, "stats", "cell", notebook)
    assert [get_scores(entry)["visible"] for entry in grade_class(migrated_course, "stats").values()] == [0, 0]


def test_exercise_can_use_checks_only_without_hidden_tests(migrated_course):
    checks_directory = migrated_course / "autograder/checks/stats"
    checks_directory.mkdir(parents=True)
    (checks_directory / "test_hidden.py").write_text(CHECK)
    assert "both hidden tests and test_hidden.py" in run_proxlab(migrated_course, "build", "stats", ok=False)
    edit_file(migrated_course / "source/stats/stats.ipynb", f"assert {HIDDEN_CONDITION}", "")
    run_proxlab(migrated_course, "build", "stats")
    submit_answers(migrated_course, ["right", "rounds down"])
    results = grade_class(migrated_course, "stats")
    assert get_scores(results["right"]) == {"visible": 1, "hidden": 2, "partial": 2.5, "setting": 0.125}
    assert get_scores(results["rounds-down"]) == {"visible": 1, "hidden": 0, "partial": 1, "setting": 0.125}


def test_example_builds_with_custom_directory_names(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "nbgrader_config.py").write_text("c.CourseDirectory.source_directory = 'mine'")
    run_proxlab(tmp_path, "init", ".")
    run_proxlab(tmp_path, "add", "new")
    assert "Built" in run_proxlab(tmp_path, "build")


def test_gradescope_requirements_include_imported_libraries(migrated_course):
    run_proxlab(migrated_course, "gradescope", "stats")
    assert b"pyyaml==" in zipfile.ZipFile(migrated_course / "stats-autograder.zip").read("requirements.txt")
