"""Run the commands of docs/instructors.md as written."""

import csv
import json
import re
import subprocess
import zipfile

import pytest

from tests.conftest import allow_unconfined
from tests.tools import ENVIRONMENT, ROOT, SCRIPTS, create_notebook, enter_mark, write_zip

PAGE = (ROOT / "docs/instructors.md").read_text()
SHEET = "Student,ID,Section,Homework 2: ADMM (12)\nPoints Possible,,,100\n1,101,A,\n2,102,A,\n3,103,A,\n"


def find_code_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.slow
def test_instructor_guide_commands_grade_a_term(tmp_path):
    course, env = tmp_path / "my-course", ENVIRONMENT | {"HOME": str(tmp_path), "PATH": f"{SCRIPTS}:/usr/bin:/bin"}
    _install, setup_script, *steps = find_code_blocks("sh")
    # A seed that makes the test repeatable, and two assignments. tests/course verifies the others.
    reduction_script = (
        "echo 'c.Proxlab.seed = 5' >> nbgrader_config.py; rm -r source/{proximal,advanced,losses,splitting}"
    )
    setup_script = setup_script.replace("proxlab build", f"{reduction_script}\nproxlab build")
    subprocess.run(["bash", "-e", "-c", setup_script], env=env, check=True)
    allow_unconfined(course)
    for name, content in zip(["roster.csv", "times.csv", "sheet.csv"], [*find_code_blocks("csv"), SHEET], strict=True):
        (course / name).write_text(content)
    notebook_json = json.dumps(create_notebook(course, "admm"))
    names = ["onestudent_101_9001", "twostudent_LATE_102_9002", "threestudent_LATE_103_9003"]
    write_zip(course / "submissions.zip", {f"{name}_admm.ipynb": notebook_json for name in names})

    for step in steps:
        subprocess.run(["bash", "-e", "-c", step], cwd=course, env=env, check=True)
        for student_id in ("s01", "s02", "s03") if "proxlab grade" in step else ():
            for question_id in ("rho_sweep_plot", "rho_sweep_written", "collinear_written"):
                enter_mark(course, "admm", student_id, question_id, 5)

    assert re.findall(r"A,(.*)", (course / "upload.csv").read_text()) == ["95.00", "95.00", "85.50"]
    assert len(zipfile.ZipFile(course / "feedback.zip").namelist()) == 3
    with (course / "term.csv").open() as csv_file:
        rows = list(csv.DictReader(csv_file))
    assert "projections_status" not in rows[0]  # built, but not handed out
    term_grades = {row["student"]: (row["admm_total"], row["term_percent"]) for row in rows}
    assert term_grades == {"s01": ("95", "95"), "s02": ("95", "95"), "s03": ("85.5", "85.5")}
