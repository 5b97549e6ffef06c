"""Make the edits that docs/adapting.md describes, and run its commands as written."""

import re
import subprocess
from dataclasses import replace

import nbformat
import pytest
from nbformat.v4 import new_markdown_cell, new_notebook

from proxlab.course.directory import Course
from proxlab.course.mark_scheme import compute_rubric_scale, read_guide
from tests.tools import (
    ENVIRONMENT,
    ROOT,
    SCRIPTS,
    configure_course,
    create_notebook,
    edit_file,
    get_scores,
    grade_class,
    run_program,
    run_proxlab,
    write_submission,
)

BUILD_SCRIPT, NEXT_YEAR_SCRIPT = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/adapting.md").read_text(), re.DOTALL)
TABLE = "| Exercise | Points |\n|---|---|\n| 1. `shrink` | 10 |\n| 2. `twice` | 5 |\n| 3. Discuss | 5 |"
STATEMENTS = {
    "title": f"# A toy lesson\n\nThe exercises are worth 20 points.\n\n{TABLE}",
    "shrink_statement": "## Exercise 1: the prox (10 points)",
    "twice_statement": "## Exercise 2: doubling (5 points)",
    "plot_question": "## Exercise 3: discuss (5 points)",
    "why_question": "1. Where do entries move? (1 point)\n2. By which factor? (2 points)",
}


def run_script(directory, script):
    env = ENVIRONMENT | {"PATH": f"{SCRIPTS}:/usr/bin:/bin"}
    result = subprocess.run(["bash", "-e", "-c", script], cwd=directory, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.slow
def test_adapted_course_builds_grades_and_continues_next_year(toy):
    write_submission(toy, "toy", "s1", create_notebook(toy, "toy"))
    path = toy / "source/toy/toy.ipynb"
    notebook = nbformat.read(path, 4)
    cells = {cell.id: cell for cell in notebook.cells}
    for cell_id, statement in STATEMENTS.items():
        cells[cell_id].source = statement
    cells["twice"].metadata.nbgrader.points, cells["why"].metadata.nbgrader.points = 50, 6
    cells["twice_answer"].source = cells["twice_answer"].source.replace("double(as_floats(v))", "as_floats(v) * 2")
    notebook.cells = [cell for cell in notebook.cells if not cell.id.startswith(("shrink", "trial"))]
    nbformat.write(notebook, path)
    source_text = path.read_text()

    output = run_script(toy, BUILD_SCRIPT)
    assert "test_shrink.py is unused" in output and "'5 points' reads '50 points'" in output
    assert path.read_text() == source_text
    for step in ("release", "solution"):
        texts = {cell.id: cell.source for cell in Course(toy).read_cells(step, "toy")}
        assert texts["title"].endswith(
            "58 points.\n\n| Exercise | Points |\n|---|---|\n| 2. `twice` | 50 |\n| 3. Discuss | 8 |"
        )
        assert texts["twice_statement"] == "## Exercise 2: doubling (50 points)"
        assert texts["why_question"] == "1. Where do entries move? (2 points)\n2. By which factor? (4 points)"
    assert "The rubric of 'why' sums to 3 of 6 points." in output
    written_cell = Course(toy).read_cells("source", "toy")[-1]
    scale = compute_rubric_scale(written_cell, replace(written_cell, source="## Exercise 3 (3 points)"))
    assert [item.points for item in read_guide(written_cell, scale)[0]] == [2, 4]
    assert get_scores(grade_class(toy, "toy")["s1"]) == {"twice": 50}
    assert "twice: 50 / 50" in run_program(toy, "pytest", "autograder/checks/toy").output

    run_script(toy, NEXT_YEAR_SCRIPT)
    next_course = Course(toy.parent / "next-year")
    assert next_course.load_release("toy").points == {"twice": 50, "plot": 2, "why": 6}
    assert next_course.list_students("toy") == []


def test_next_course_has_authored_files_and_shares_no_data(toy, tmp_path):
    write_submission(toy, "toy", "s1", b"{}")
    nbformat.write(new_notebook(cells=[new_markdown_cell("Welcome")]), toy / "header.ipynb")
    (toy / "upstream").mkdir(exist_ok=True)
    (toy / "upstream/toy.zip").write_bytes(b"base")
    configure_course(toy, earlier_courses=["../first"], late_percent_per_day=5)
    settings = (
        f"c.IncludeHeaderFooter.header = 'header.ipynb'\nc.CourseDirectory.db_url = 'sqlite:///{toy}/gradebook.db'"
    )
    edit_file(toy / "nbgrader_config.py", "c.Execute.record_timing", f"{settings}\nc.Execute.record_timing")
    run_proxlab(toy, "init", tmp_path, "--from", ".")

    earlier, course = Course(toy), Course(tmp_path)
    expected_names = {".gitignore", "autograder", "header.ipynb", "nbgrader_config.py", "source", "upstream"}
    assert {path.name for path in tmp_path.iterdir()} == expected_names
    assert course.read_check_files("toy") == earlier.read_check_files("toy")
    assert course.settings.earlier_courses == [str(toy), str(toy.parent / "first")]
    assert course.settings.late_percent_per_day == 5
    assert course.settings.seed not in (None, earlier.settings.seed)
    assert course.db_url == f"sqlite:///{tmp_path}/gradebook.db"
    assert "already holds source" in run_proxlab(toy, "init", tmp_path, "--from", ".", ok=False)
    assert "has no nbgrader_config.py" in run_proxlab(toy, "init", tmp_path / "new", "--from", "typo", ok=False)


def test_next_course_accepts_a_byte_order_mark_and_an_unterminated_gitignore(toy, tmp_path):
    config_path = toy / "nbgrader_config.py"
    config_path.write_text(config_path.read_text(), encoding="utf-8-sig")
    (tmp_path / ".gitignore").write_text(".venv")
    run_proxlab(toy, "init", tmp_path, "--from", ".")
    assert Course(tmp_path).settings.earlier_courses == [str(toy)]
    assert (tmp_path / ".gitignore").read_text().split()[:2] == [".venv", "/submitted/"]
