"""Tests of proxlab and library upgrades. stored/generate.py wrote the version 1 and 2 courses on Python 3.11."""

import csv
import io
import json
import os
import re
import shutil
import sqlite3
import subprocess
import tarfile
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from proxlab.course.mark_scheme import RubricItem
from proxlab.gradebook import migrations
from proxlab.models import SubmissionResult
from proxlab.submissions.origin import Origin
from tests import toy as toy_course
from tests.conftest import allow_unconfined, require_capability
from tests.tools import (
    ENVIRONMENT,
    ROOT,
    SCRIPTS,
    create_notebook,
    enter_mark,
    export_grades,
    export_totals,
    get_error_line,
    get_scores,
    grade_class,
    read_feedback_page,
    run_program,
    run_proxlab,
    write_submission,
)

STORED_DIRECTORY = Path(__file__).with_name("stored")


def extract_course(version, directory):
    with tarfile.open(STORED_DIRECTORY / f"version_{version}.tar.xz") as archive:
        archive.extractall(directory)
    allow_unconfined(directory)
    return directory


def replace_old_checks(course):
    shutil.rmtree(course / "autograder/checks/toy")
    toy_course.write_checks(course)


def read_expected_export(course, assignment_id):
    with (course / "expected" / f"{assignment_id}.csv").open() as table:
        return {row["student"]: row for row in csv.DictReader(table)}


def execute_sql(course, statement):
    with closing(sqlite3.connect(course / "gradebook.db")) as connection, connection:
        return connection.execute(statement).fetchall()


def collect_stored_keys(stored_type):
    _, definitions = msgspec.json.schema_components([stored_type])
    return {key for definition in definitions.values() for key in definition.get("properties", [])}


@pytest.mark.parametrize("version", [1, 2])
def test_stored_course_exports_unchanged_and_regrades_without_reopening_marks(version, tmp_path):
    course = extract_course(version, tmp_path)
    expected = read_expected_export(course, "toy")
    assert {student_id: row["total"] or row["status"] for student_id, row in expected.items()} == {
        "held": "15.5",
        "late": "17.55",
        "reopened": "unmarked",
        "resubmitted": "outdated",
        "right": "19.5",
        "unmarked": "unmarked",
        "unreadable": "unreadable",
        "wrong": "9.5" if version == 1 else "16.5",
    }
    assert export_grades(course, "toy") == expected
    assert "Grades from before an upgrade, exported as they stood: 7." in run_proxlab(
        course, "export", "toy", "-o", "g.csv"
    )
    assert "Name the factor." in read_feedback_page(course, "toy", "late")
    assert execute_sql(course, "SELECT version FROM proxlab_schema") == [(migrations.SCHEMA_VERSION,)]

    assert "Replace checks that take `student`" in get_error_line(course, "grade", "toy")
    assert export_grades(course, "toy") == expected
    replace_old_checks(course)
    output = run_proxlab(course, "grade", "toy", "--jobs", 1)
    assert "8 graded now" in output
    assert "  resubmitted: shrink 10 -> 7 (-3)" in output
    regraded = export_grades(course, "toy")
    assert regraded.pop("resubmitted")["shrink"] == "7"
    assert regraded.pop("wrong")["total"] == "16.5"  # version 1 gave no partial credit for this mistake
    assert regraded == {student_id: expected[student_id] for student_id in regraded}


def test_version_2_closed_assignment_keeps_grades_and_rubric_items(tmp_path):
    course = extract_course(2, tmp_path)
    assert export_grades(course, "closed") == read_expected_export(course, "closed")
    assert "Names the factor." in read_feedback_page(course, "closed", "right")
    assert "Name the direction." in read_feedback_page(course, "closed", "right")


def test_version_1_duplicate_student_is_merged_with_marks(tmp_path):
    """Version 1 stored a Canvas submission under a generated id, even if the student was on the roster."""
    course = extract_course(1, tmp_path)
    (course / "submitted/right").rename(course / "submitted/studentone_101")
    origin = {"platform": "Canvas", "id": "101", "name": "studentone", "attempt": 9001}
    (course / "submitted/studentone_101/toy/collected.json").write_text(json.dumps(origin))
    for table, column in (("student", "id"), ("submitted_assignment", "student_id"), ("proxlab_result", "student")):
        execute_sql(course, f"UPDATE {table} SET {column} = 'studentone_101' WHERE {column} = 'right'")
    run_program(course, "nbgrader", "db", "student", "add", "s01", "--first-name=Student", "--lms-user-id=101")
    assert export_totals(course)["s01"] == "19.5"
    replace_old_checks(course)
    grade_class(course, "toy")
    assert export_totals(course)["s01"] == "19.5"
    assert "studentone_101" not in export_totals(course)


@pytest.mark.slow
def test_changelog_step_upgrades_a_version_1_course(tmp_path):
    paths = ["source", "release", "solutions", "autograder/checks", "nbgrader_config.py"]
    archive = subprocess.run(["git", "archive", "26d6f7a", *paths], cwd=ROOT, capture_output=True)
    require_capability(archive.returncode == 0, "the repository's history")
    course = tmp_path / "course"
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(course)
    allow_unconfined(course)
    write_submission(course, "admm", "s1", create_notebook(course, "admm"))
    config = (course / "nbgrader_config.py").read_text()
    assert "Replace checks that take `student`" in get_error_line(course, "grade", "admm")
    assert (course / "nbgrader_config.py").read_text() == config

    steps = re.search(r"## Replace checks that.*?```sh\n(.*?)```", (ROOT / "CHANGELOG.md").read_text(), re.DOTALL)[1]
    environment = ENVIRONMENT | {"PATH": f"{SCRIPTS}:/usr/bin:/bin"}
    subprocess.run(["bash", "-e", "-c", steps], cwd=course, env=environment, check=True)
    assert get_scores(grade_class(course, "admm")["s1"]) == {"rho_sweep": 25, "collinear_design": 25, "admm_ridge": 30}
    assert (course / "nbgrader_config.py").read_text().count("proxlab.platforms.nbgrader.Releasing") == 1


@pytest.mark.slow
def test_library_upgrade_keeps_totals_and_marks_of_redrawn_figures(toy, tmp_path):
    write_submission(toy, "toy", "s1", create_notebook(toy, "toy"))
    grade_class(toy, "toy")
    enter_mark(toy, "toy", "s1", "plot", 2)
    enter_mark(toy, "toy", "s1", "why", 3)
    [(figure_digests,)] = execute_sql(toy, "SELECT written FROM proxlab_result")

    # Another version of Matplotlib, which renders different pixels.
    metadata = tmp_path / "upgrade/matplotlib-99.0.dist-info/METADATA"
    metadata.parent.mkdir(parents=True)
    metadata.write_text("Metadata-Version: 2.1\nName: matplotlib\nVersion: 99.0\n")
    (tmp_path / "upgrade/sitecustomize.py").write_text(
        "import matplotlib\nmatplotlib.rcParams['lines.linewidth'] = 4\n"
    )
    upgrade_options = {"env": {"PYTHONPATH": os.pathsep.join([str(tmp_path / "upgrade"), os.environ["PYTHONPATH"]])}}
    run_proxlab(toy, "export", "toy", "-o", "upgraded.csv", **upgrade_options)
    assert "s1,,,graded,10,5,2,3,0,0,20,20" in (toy / "upgraded.csv").read_text()
    assert "1 graded now" in run_proxlab(toy, "grade", "toy", **upgrade_options)
    assert execute_sql(toy, "SELECT written FROM proxlab_result") != [(figure_digests,)]
    assert export_totals(toy) == {"s1": "20"}


def test_newer_schema_is_rejected(toy):
    execute_sql(toy, "UPDATE proxlab_schema SET version = 999")
    assert "has schema version 999" in get_error_line(toy, "due", "toy")


def test_failed_migration_changes_nothing(tmp_path, monkeypatch):
    course = extract_course(2, tmp_path)
    schema = execute_sql(course, "SELECT sql FROM sqlite_master")
    with monkeypatch.context() as patched:
        patched.setattr(migrations, "hash_submission", lambda *arguments: open(tmp_path / "missing"))  # noqa: SIM115
        assert "No such file" in get_error_line(course, "due", "toy")
    assert execute_sql(course, "SELECT sql FROM sqlite_master") == schema
    assert export_grades(course, "toy") == read_expected_export(course, "toy")


@pytest.mark.parametrize(
    ("stored_type", "stored_name"), [(SubmissionResult, "Result"), (RubricItem, "Item"), (Origin, "Origin")]
)
def test_stored_keys_are_unchanged(stored_type, stored_name):
    """A key may be added. To rename or remove one, add a migration."""
    keys = json.loads((STORED_DIRECTORY / "keys.json").read_text())
    assert collect_stored_keys(stored_type) >= set(keys[stored_name])
