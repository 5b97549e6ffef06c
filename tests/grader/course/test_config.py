"""Tests of nbgrader's settings and of notebook layouts that stock nbgrader accepts."""

import json
import sqlite3
from contextlib import closing

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from proxlab.course.compatibility import list_config_warnings
from proxlab.course.directory import Course
from proxlab.course.leaks import INTENDED_TAG, find_leaks
from proxlab.exceptions import UserError
from proxlab.gradebook.inputs import hash_course
from tests.conftest import allow_unconfined
from tests.tools import (
    SCRIPTS,
    create_notebook,
    get_error_line,
    get_feedback,
    get_scores,
    grade_class,
    run_program,
    run_proxlab,
    write_submission,
)
from tests.toy import create_nbgrader_cell

KERNELSPEC = {"name": "python3", "display_name": "Python 3", "language": "python"}
CONFIG = """import quiz_constants
c.NbGrader.course_id = quiz_constants.NAME
c.IncludeHeaderFooter.footer = "footer.ipynb"
c.ClearSolutions.begin_solution_delimeter = "<answer>"
c.ClearSolutions.end_solution_delimeter = "</answer>"
c.ClearSolutions.code_stub = {"python": "# BEGIN SOLUTION\\n...\\n# END SOLUTION"}
c.ClearHiddenTests.begin_test_delimeter = "<secret>"
c.ClearHiddenTests.end_test_delimeter = "</secret>"
c.CourseDirectory.ignore = ["*.key"]
c.Autograde.exclude_overwriting = {"quiz": ["shapes.py"]}
"""
SYSTEM_DATA_TEST = """import mimetypes, zoneinfo, pandas
mimetypes.init()
assert mimetypes.guess_type("a.png")[0] == "image/png"
assert pandas.Timestamp("2021-06-01", tz="Asia/Tokyo").utcoffset().seconds == 9 * 3600
assert "Asia/Tokyo" in zoneinfo.available_timezones()"""
FILES_TEST = """import os, shapes
assert shapes.SIDE_COUNT == 4
assert os.path.exists("late.txt") and not os.path.exists("a.key")"""
MULTILINE_SOLUTION = "lengths = [len(word) \n    for word in words]\nlongest_length = max(lengths, default=0)"


def write_notebook(path, cells):
    """Write `cells` to `path` in notebook format 4.4, which has no cell ids."""
    path.parent.mkdir(parents=True, exist_ok=True)
    cells = [{key: value for key, value in cell.items() if key != "id"} for cell in cells]
    path.write_text(
        json.dumps(new_notebook(metadata={"kernelspec": KERNELSPEC}) | {"cells": cells, "nbformat_minor": 4})
    )


def create_hidden_test(name, source):
    return create_nbgrader_cell(new_code_cell, name, f"# <secret>\n{source}\n# </secret>", points=1)


def load_course(directory, config=""):
    (directory / "nbgrader_config.py").write_text(config)
    return Course(directory)


@pytest.mark.slow
@pytest.mark.parametrize("generator", ["proxlab", "nbgrader"])
def test_configured_course_gets_full_scores(tmp_path, generator):
    directory, data_path = tmp_path / "course", tmp_path / "shared.txt"
    data_path.write_text("shared")
    write_notebook(directory / "footer.ipynb", [create_hidden_test("footer", "assert width == 5")])
    cells = [
        new_code_cell("width = ...  # replace this"),
        create_hidden_test("first", "assert width == 4"),
        new_code_cell("width = ...  # replace this too"),
        create_hidden_test("second", "assert width == 5"),
        create_nbgrader_cell(new_code_cell, "example", "area = 1\r\narea += 1"),
        new_code_cell("area = 20"),
        new_code_cell("area = 0"),
        create_nbgrader_cell(new_code_cell, "answer", "# <answer>\narea = 20\n# </answer>", solution=True),
        create_hidden_test("repeated", "assert area == 20"),
        create_hidden_test("system", SYSTEM_DATA_TEST),
        create_hidden_test("data", f"assert open({str(data_path)!r}).read() == 'shared'"),
        create_hidden_test("files", FILES_TEST),
        create_nbgrader_cell(new_markdown_cell, "answered", "Because.", solution=True, points=1),
        create_nbgrader_cell(new_markdown_cell, "untouched", "Therefore.", solution=True, points=1),
    ]
    write_notebook(directory / "source/quiz/quiz.ipynb", cells)
    nbformat.write(new_notebook(), directory / "source/quiz/Untitled.ipynb")
    (directory / "source/quiz/a.key").touch()
    (directory / "source/quiz/shapes.py").write_text("SIDE_COUNT = None")
    (directory / "quiz_constants.py").write_text("NAME = 'geometry'")
    (directory / "nbgrader_config.py").write_text(f"{CONFIG}c.Proxlab.readable_paths = [{str(data_path)!r}]\n")
    if generator == "nbgrader":
        run_program(directory, "nbgrader", "generate_assignment", "quiz", env={"PATH": str(SCRIPTS)})
    run_proxlab(directory, "init", ".")
    allow_unconfined(directory)
    if generator == "proxlab":
        assert "Built" in run_proxlab(directory / "source", "build")
    (directory / "source/quiz/late.txt").touch()

    released = nbformat.read(directory / "release/quiz/quiz.ipynb", 4)
    for index, source in {0: "width = 4", 2: "width = 5", 7: "area = 20", 12: "It is a rectangle."}.items():
        released.cells[index].source = source
    released.cells.insert(0, new_code_cell(""))
    write_submission(directory, "quiz", "labelled", released)
    write_submission(directory, "quiz", "labelled", b"SIDE_COUNT = 4", "shapes.py")
    entry = grade_class(directory, "quiz")["labelled"]
    assert get_scores(entry) == dict.fromkeys(["first", "second", "repeated", "system", "data", "files", "footer"], 1)
    assert entry["notes"] == []


@pytest.mark.parametrize(
    ("config", "expected_seconds"),
    [
        ("", 30),
        ("c.Execute.timeout = 90", 90),
        ("c.NotebookClient.timeout = 7", 7),
        ("c.Execute.timeout = 9\nc.ExecutePreprocessor.timeout = 8", 9),
        ("c.ExecutePreprocessor.timeout = None", 3600),
        ("c.Execute.timeout = -1", 3600),
        ("c.Execute.timeout = 90\nc.Proxlab.step_seconds = 2", 2),
    ],
)
def test_cell_timeout_sets_step_seconds(tmp_path, config, expected_seconds):
    assert load_course(tmp_path, config).get_test_cell_limits().step_seconds == expected_seconds


def test_only_settings_that_affect_scores_change_the_digest(tmp_path):
    for step in ("source", "release"):
        write_notebook(tmp_path / step / "quiz/quiz.ipynb", [new_code_cell("1")])
    configs = [
        "",
        "c.Autograde.exclude_overwriting = {'other': ['a.py']}",
        "c.Execute.timeout = 30",
        "c.AutogradeApp.exclude_overwriting.update({'quiz': ['./a.py']})",
    ]
    courses = [load_course(tmp_path, config) for config in configs]
    digests = [hash_course(course, course.load_release("quiz")) for course in courses]
    assert [digest == digests[0] for digest in digests] == [True, True, False, False]
    assert courses[-1].get_student_file_names("quiz") == ["a.py"]


def test_unsupported_settings_produce_warnings(tmp_path):
    unsupported = {
        "Autograde.autograde_preprocessors": [],
        "CourseDirectory.root": "/elsewhere",
        "CourseDirectory.student_id_exclude": "tutor",
        "Execute.allow_errors": False,
        "ExecutePreprocessor.kernel_name": "conda-env",
        "LimitOutput.max_lines": 5,
    }
    supported = {"Execute.timeout": 5, "Execute.kernel_name": "python3", "ClearSolutions.text_stub": "Answer:"}
    course = load_course(
        tmp_path, "\n".join(f"c.{key} = {value!r}" for key, value in (unsupported | supported).items())
    )
    warnings = [warning for warning in list_config_warnings(course) if warning.startswith("c.")]
    assert {warning.split()[0] for warning in warnings} == {f"c.{key}" for key in unsupported}
    assert "c.LimitOutput.max_lines is not applied" in run_proxlab(tmp_path, "build")


@pytest.mark.parametrize("path", [".", "..", "source/quiz", "gradebook.db", "missing"])
def test_private_or_missing_readable_path_is_rejected(tmp_path, path):
    (tmp_path / "source/quiz").mkdir(parents=True)
    (tmp_path / "gradebook.db").touch()
    with pytest.raises(UserError, match="readable_paths"):
        load_course(tmp_path, f"c.Proxlab.readable_paths = [{path!r}]").resolve_readable_paths()


@pytest.mark.parametrize(
    ("solution", "tags", "leak_count"),
    [
        (MULTILINE_SOLUTION.rpartition("\n")[0], [], 0),
        (MULTILINE_SOLUTION, [], 1),
        (MULTILINE_SOLUTION, [INTENDED_TAG], 0),
    ],
)
def test_repeated_solution_is_a_leak_unless_short_or_tagged(tmp_path, solution, tags, leak_count):
    example = new_code_cell(MULTILINE_SOLUTION, metadata={"tags": tags})
    answer = create_nbgrader_cell(new_code_cell, "answer", f"# <answer>\n{solution}\n# </answer>", solution=True)
    write_notebook(tmp_path / "source/quiz/quiz.ipynb", [example, answer])
    write_notebook(tmp_path / "release/quiz/quiz.ipynb", [example])
    course = load_course(tmp_path, "\n".join(line for line in CONFIG.splitlines() if "_delimeter" in line))
    assert len(list(find_leaks(course, course.load_release("quiz")))) == leak_count


def test_outdated_gradebook_gets_upgrade_advice(toy):
    with closing(sqlite3.connect(toy / "gradebook.db")) as connection:
        connection.execute("ALTER TABLE notebook DROP COLUMN kernelspec")
    assert "nbgrader db upgrade" in get_error_line(toy, "build")


@pytest.mark.slow
def test_cells_run_as_under_stock_nbgrader(tmp_path):
    setup = "import os, sys\nMODE = os.environ.get('NBGRADER_EXECUTION')\nwords = !echo lesson"
    cells = [
        create_nbgrader_cell(new_code_cell, "setup", setup),
        create_nbgrader_cell(new_code_cell, "demonstration", "[][1]"),
        create_nbgrader_cell(
            new_code_cell, "answer", "### BEGIN SOLUTION\ndef f():\n    return 1\n### END SOLUTION", solution=True
        ),
        create_nbgrader_cell(
            new_code_cell, "lesson_ran", "assert (MODE, words) == ('autograde', ['lesson'])", points=1
        ),
        create_nbgrader_cell(new_code_cell, "warns", "print('harmless', file=sys.stderr)", points=1),
        create_nbgrader_cell(new_code_cell, "value", "print('Count from one.')\nassert f() == 1, 'f is off'", points=1),
    ]
    write_notebook(tmp_path / "source/quiz/quiz.ipynb", cells)
    load_course(tmp_path, "c.IgnorePattern.enabled = True\nc.IgnorePattern.pattern = 'harmless'\n")
    run_proxlab(tmp_path, "init", ".")
    allow_unconfined(tmp_path)
    run_proxlab(tmp_path, "build")
    answers = {
        "right": ("def f():\n    return 1", 1, False),
        "wrong": ("def f():\n    return 0", 0, False),
        "syntax-error": ("def f():\n    return 1\nx = = 2", 0, False),
        "shell": ("lines = !echo 1\ndef f():\n    return len(lines)", 0, True),
        "prompt-loop": ("def f():\n    while input() != 'q': pass\n    return 1", 0, True),
    }
    for student_id, (source, _, _) in answers.items():
        write_submission(tmp_path, "quiz", student_id, create_notebook(tmp_path, "quiz", answer=source))
    entries = grade_class(tmp_path, "quiz")
    for student_id, (_, score, is_held) in answers.items():
        assert get_scores(entries[student_id]) == {"lesson_ran": 1, "warns": 1, "value": score}, student_id
        assert ("held" in entries[student_id]["exercises"]["value"]) == is_held, student_id
    assert "Count from one.\nAssertionError: f is off" in get_feedback(entries["wrong"])
