"""Tests of the grace period, the cut-off, excuses, missing work at closing, and the term's total."""

import csv
import json
import re
import shutil

import pytest

from proxlab.manual_grading.protocol import ProgressRequest, StudentRequest
from tests.conftest import reset_course
from tests.grader.gradebook.test_migrations import execute_sql
from tests.grader.markers import SENDER, open_service
from tests.tools import (
    configure_course,
    create_notebook,
    create_toy_submission,
    edit_file,
    export_grades,
    export_totals,
    get_error_line,
    grade_class,
    open_gradebook,
    read_feedback_page,
    run_proxlab,
    write_submission,
)

CANVAS_SHEET = "Student,ID,Section,toy (8)\nPoints Possible,,,20\n" + "".join(f"S{n},10{n},A,\n" for n in range(1, 5))
PLUGIN_SOURCE = """from nbgrader.plugins import BasePlugin

class Penalty(BasePlugin):
    def late_submission_penalty(self, student_id, score, total_seconds_late):
        return score / 2
"""


@pytest.fixture(scope="module")
def original_course(built_toy, tmp_path_factory):
    """Return a course where s1 has 15 points, s2 has 10, s3 is unmarked and s4 has submitted nothing."""
    toy = reset_course(built_toy, tmp_path_factory.getbasetemp() / "course")
    rows = "".join(f"s{n},Student,Number{n},s{n}@example.org,10{n}\n" for n in range(1, 5))
    (toy / "roster.csv").write_text(f"id,first_name,last_name,email,lms_user_id\n{rows}")
    run_proxlab(toy, "roster", "roster.csv")
    write_submission(toy, "toy", "s1", create_toy_submission(toy).encode())
    write_submission(toy, "toy", "s2", create_toy_submission(toy, 10).encode())
    write_submission(toy, "toy", "s3", create_notebook(toy, "toy"))
    grade_class(toy, "toy")
    return shutil.copytree(toy, tmp_path_factory.mktemp("term") / "course")


@pytest.fixture
def toy(original_course, tmp_path_factory):
    return reset_course(original_course, tmp_path_factory.getbasetemp() / "course")


def set_time(toy, student_id, time):
    (toy / f"submitted/{student_id}/toy/timestamp.txt").write_text(f"2027-03-{time} UTC")


def export_upload(toy, sheet):
    """Return the value in the column of grades of each uploaded row, by the row's name."""
    (toy / "sheet.csv").write_text(sheet)
    run_proxlab(toy, "export", "toy", "--into", "sheet.csv", "-o", "upload.csv")
    rows = csv.DictReader((toy / "upload.csv").read_text().splitlines())
    return {row.get("Student") or row["Full name"]: row.get("toy (8)", row.get("Grade")) for row in rows}


def export_term(toy, *options):
    run_proxlab(toy, "export", "-o", "term.csv", *options)
    return {row["student"]: row for row in csv.DictReader((toy / "term.csv").read_text().splitlines())}


def add_assignment(toy, name):
    for step in ("source", "release", "solutions", "autograder/checks"):
        shutil.copytree(toy / step / "toy", toy / step / name)


def test_grace_period_and_cutoff_follow_extension_and_survive_closing(toy):
    configure_course(toy, late_percent_per_day=10, late_grace_minutes=15, late_cutoff_days=2)
    run_proxlab(toy, "due", "toy", "2027-03-01 12:00 UTC")
    run_proxlab(toy, "due", "toy", "2027-03-02 12:00 UTC", "--student", "s1")
    # Each time is earlier than the previous one, since the earliest time of the same work counts.
    for time, total in {"04 12:00:01": "0", "04 12:00": "12", "03 12:05": "12", "02 12:15:01": "13.5"}.items():
        set_time(toy, "s1", time)
        assert export_totals(toy)["s1"] == total
    set_time(toy, "s1", "02 12:15")
    set_time(toy, "s2", "03 12:01")
    run_proxlab(toy, "close", "toy")
    configure_course(toy, late_grace_minutes=0, late_cutoff_days=30)
    assert export_totals(toy) == {"s1": "15", "s2": "0", "s3": "unmarked", "s4": "0"}
    assert "Late by 3 days, past the cut-off" in read_feedback_page(toy, "toy", "s2")
    with open_gradebook(toy) as gradebook:
        assert gradebook.find_submission("toy", "s2").late_submission_penalty == 10


def test_cutoff_reports_replaced_timely_attempt(toy):
    configure_course(toy, late_cutoff_days=0)
    run_proxlab(toy, "due", "toy", "2027-03-01 12:00 UTC")
    set_time(toy, "s2", "01 11:00")
    assert export_totals(toy) == {"s1": "late-unknown", "s2": "10", "s3": "unmarked", "s4": "missing"}
    write_submission(toy, "toy", "s2", create_toy_submission(toy).encode())
    for student_id in ("s1", "s2"):
        set_time(toy, student_id, "01 12:01")
    assert "s2: This work is past the cut-off" in run_proxlab(toy, "grade", "toy", "--jobs", 1)
    for command in (["close", "toy"], ["export", "toy", "-o", "g.csv"], ["export", "-o", "term.csv"]):
        assert "may have been in time: s2. They get 0" in run_proxlab(toy, *command)
    assert "an earlier attempt may have been in time" in read_feedback_page(toy, "toy", "s2")


def test_excuse_removes_total_and_marking_and_blocks_nothing(toy):
    with open_service(toy) as service:
        request = ProgressRequest(question_id="why", **SENDER)
        assert service.handle_request(request)["progress"]["why"]["total_count"] == 3
        run_proxlab(toy, "excuse", "toy", "s3@example.org")
        assert service.handle_request(request)["progress"]["why"]["total_count"] == 2
        assert "<strong>excused</strong>" in service.handle_request(StudentRequest("s3", **SENDER))["html"]
    write_submission(toy, "toy", "s2", create_toy_submission(toy).encode())  # not graded
    run_proxlab(toy, "excuse", "toy", "s2")
    assert "Excused from 'toy': s2, s3." in run_proxlab(toy, "excuse", "toy")
    assert export_totals(toy) == {"s1": "15", "s2": "excused", "s3": "excused", "s4": "missing"}
    assert "You are excused" in read_feedback_page(toy, "toy", "s3")
    assert "Not final" not in run_proxlab(toy, "close", "toy")
    assert export_upload(toy, CANVAS_SHEET) == {"S1": "15.00", "S2": "EX", "S3": "EX", "S4": "0.00"}
    run_proxlab(toy, "export", "--to", "stock.csv", program="nbgrader")
    stock_rows = csv.DictReader((toy / "stock.csv").read_text().splitlines())
    assert {row["student_id"]: row["score"] for row in stock_rows} == {"s1": "15.0", "s2": "", "s3": "", "s4": "0.0"}
    assert "on 1 submissions" in run_proxlab(toy, "feedback", "toy", "-o", "feedback.zip")
    assert "proxlab reopen toy" in get_error_line(toy, "excuse", "toy", "s2", "--undo")
    assert "has no excuse" in get_error_line(toy, "excuse", "toy", "s1", "--undo")
    assert "Nobody is called" in get_error_line(toy, "excuse", "toy", "s9")
    run_proxlab(toy, "excuse", "toy", "s3", "--undo")
    run_proxlab(toy, "excuse", "toy", "s4")
    assert export_totals(toy) == {"s1": "15", "s2": "excused", "s3": "unmarked", "s4": "excused"}


def test_moodle_upload_has_blank_for_excuse_and_zero_for_missing_work(toy):
    sheet = "Identifier,Full name,Email address,Grade,Maximum Grade,Last modified (grade)\n"
    sheet += "".join(f"Participant {n},Student Number{n},s{n}@example.org,,20.00,-\n" for n in range(1, 6))
    for number in (1, 2):
        origin = {"platform": "Moodle", "id": str(number), "name": f"Student Number{number}"}
        (toy / f"submitted/s{number}/toy/collected.json").write_text(json.dumps(origin))
    run_proxlab(toy, "excuse", "toy", "s2")
    run_proxlab(toy, "close", "toy")
    assert export_upload(toy, sheet) == {"Student Number1": "15.00", "Student Number2": "", "Student Number4": "0.00"}


@pytest.mark.parametrize("excused_id", ["s1", "s4"])
def test_excuse_applies_to_one_member_of_team(toy, excused_id):
    execute_sql(toy, "INSERT INTO proxlab_member VALUES ('toy', 's1', 's1'), ('toy', 's4', 's1')")
    run_proxlab(toy, "excuse", "toy", excused_id)
    assert export_totals(toy) == {"s1": "15", "s2": "10", "s3": "unmarked", "s4": "15"} | {excused_id: "excused"}
    assert export_upload(toy, CANVAS_SHEET) == {"S1": "15.00", "S2": "10.00", "S4": "15.00"} | {
        excused_id.upper(): "EX"
    }


def test_excuses_and_zeros_follow_merged_student(toy):
    path = write_submission(toy, "toy", "fivestudent_105", create_toy_submission(toy).encode())
    path.with_name("collected.json").write_text(json.dumps({"platform": "Canvas", "id": "105", "name": "fivestudent"}))
    add_assignment(toy, "week2")
    add_assignment(toy, "week3")
    for assignment_id in ("toy", "week2"):
        run_proxlab(toy, "excuse", assignment_id, "fivestudent_105")
    run_proxlab(toy, "close", "week2")
    run_proxlab(toy, "close", "week3")
    (toy / "roster.csv").write_text("id,first_name,last_name,lms_user_id\ns5,Student,Five,105\n")
    assert "fivestudent_105 is s5" in run_proxlab(toy, "roster", "roster.csv")
    row = export_term(toy)["s5"]
    assert (row["toy_status"], row["week2_status"], row["week3_total"]) == ("excused", "excused", "0")


def test_missing_work_counts_as_zero_only_for_students_present_at_closing(toy):
    assert "Missing, and counted as 0: s4." in run_proxlab(toy, "close", "toy")
    with open_gradebook(toy) as gradebook:
        gradebook.add_student("s5", first_name="Student")
    grades = export_grades(toy, "toy")
    assert [(grades[name]["status"], grades[name]["total"]) for name in ("s4", "s5")] == [
        ("missing", "0"),
        ("missing", ""),
    ]
    assert export_term(toy)["s5"]["term_note"] == "no total: toy is missing"
    assert "Missing, and counted as 0: s5." in run_proxlab(toy, "close", "toy")
    assert export_totals(toy)["s5"] == "0"
    run_proxlab(toy, "reopen", "toy")
    assert export_totals(toy) == {"s1": "15", "s2": "10", "s3": "unmarked", "s4": "missing", "s5": "missing"}


def test_version_3_closed_assignment_keeps_missing_work_blank_until_closed_again(toy):
    run_proxlab(toy, "close", "toy")
    execute_sql(toy, "DROP TABLE proxlab_excuse")
    for column in ("past_cutoff", "earlier_attempt", "counts_as_zero"):
        execute_sql(toy, f"ALTER TABLE proxlab_kept DROP COLUMN {column}")
    execute_sql(toy, "UPDATE proxlab_schema SET version = 3")
    assert export_totals(toy) == {"s1": "15", "s2": "10", "s3": "unmarked", "s4": "missing"}
    run_proxlab(toy, "excuse", "toy", "s2")
    run_proxlab(toy, "close", "toy")
    assert export_totals(toy) == {"s1": "15", "s2": "excused", "s3": "unmarked", "s4": "0"}


def test_term_total_covers_assignments_that_were_handed_out(toy):
    def export_percents(*options):
        return [row["term_percent"] or row["term_note"] for row in export_term(toy, *options).values()]

    for name in ("closed", "dated", "exchanged"):
        add_assignment(toy, name)
    assert list(export_term(toy)["s1"]) == ["student", "name", "toy_total", "toy_status", "term_percent", "term_note"]
    assert export_percents() == ["75", "50", "no total: toy is unmarked", "no total: toy is missing"]
    run_proxlab(toy, "close", "closed")
    run_proxlab(toy, "excuse", "closed", "s2")
    assert export_percents()[:2] == ["37.5", "50"]
    assert export_percents("--weight", "toy=3", "--weight", "closed=1")[:2] == ["56.25", "50"]
    assert export_percents("--drop-lowest", 1)[:3] == ["75", "50", "no total: toy is unmarked"]
    for options, message in {
        "--weight tyo=1": "'tyo', which is no assignment",
        "--weight toy=1": "--weight is missing for closed",
        "--weight toy=-1 --weight closed=1": "at least 0, not -1",
        "--weight toy=nan --weight closed=1": "must be finite",
        "--weight toy=0 --weight closed=0": "has a weight of 0",
        "--weight toy=1 --weight toy=2": "more than once",
        "--weight toy": "takes NAME=NUMBER",
        "--drop-lowest 2": "would drop every assignment",
        "toy --drop-lowest 1": "name no assignment",
    }.items():
        assert message in get_error_line(toy, "export", "-o", "refused.csv", *options.split())
    assert not (toy / "refused.csv").exists()

    run_proxlab(toy, "due", "dated", "2027-03-01 12:00 UTC")
    (toy / "exchange/proxlab/outbound/exchanged").mkdir(parents=True)
    with (toy / "nbgrader_config.py").open("a") as config:
        config.write("c.Exchange.root = 'exchange'\n")
    assert export_percents()[0] == "no total: dated is missing, exchanged is missing"


def test_term_export_names_a_graded_assignment_without_source(toy):
    add_assignment(toy, "week2")
    run_proxlab(toy, "close", "week2")
    shutil.rmtree(toy / "source/toy")
    assert "but have no directory in source/: toy." in run_proxlab(toy, "export", "-o", "term.csv")


def test_close_warns_of_missing_work_that_is_not_due_yet(toy):
    run_proxlab(toy, "due", "toy", "2020-03-01 12:00 UTC")
    assert "not due" not in run_proxlab(toy, "close", "toy")
    run_proxlab(toy, "reopen", "toy")
    run_proxlab(toy, "due", "toy", "2099-03-01 12:00 UTC", "--student", "s4")
    assert "The work of s4 is not due yet" in run_proxlab(toy, "close", "toy")


def test_penalty_plugin_is_imported_from_the_course_and_invalid_settings_are_named(toy):
    (toy / "half_penalty.py").write_text(PLUGIN_SOURCE)
    config_path = toy / "nbgrader_config.py"
    config_text = config_path.read_text()
    for setting in ("LateSubmissionPlugin.penalty_method", "AssignLatePenalties.plugin_class"):
        config_path.write_text(f"{config_text}c.{setting} = 'absent.Penalty'\n")
        assert setting.partition(".")[2] in get_error_line(toy, "export", "toy", "-o", "grades.csv")
    edit_file(config_path, "absent.", "half_penalty.")
    run_proxlab(toy, "due", "toy", "2027-03-01 12:00 UTC")
    set_time(toy, "s2", "01 13:00")
    assert export_totals(toy)["s2"] == "5"


def test_relative_db_url_starts_in_the_course_directory(toy):
    with (toy / "nbgrader_config.py").open("a") as config:
        config.write("c.CourseDirectory.db_url = 'sqlite:///gradebook.db'\n")
    assert export_totals(toy / "source")["s1"] == "15"


@pytest.mark.parametrize("name", ["gradebook.db", "nbgrader_config.py", "submitted/s1/toy/toy.ipynb"])
def test_output_never_replaces_the_courses_data(toy, name):
    content = (toy / name).read_bytes()
    for command in (["export"], ["export", "toy"], ["export", "toy", "--into", "sheet.csv"], ["feedback", "toy"]):
        assert "is part of the course" in get_error_line(toy, *command, "-o", name)
    assert "is part of the course" in get_error_line(toy, "grade", "toy", "--json", name)
    assert "is part of the course" in get_error_line(toy, "gradescope", "toy", "-o", name)
    assert (toy / name).read_bytes() == content


def test_upload_refuses_a_maximum_that_is_not_a_number(toy):
    (toy / "sheet.csv").write_text(CANVAS_SHEET.replace(",20", ",#VALUE!"))
    assert "'#VALUE!'" in get_error_line(toy, "export", "toy", "--into", "sheet.csv", "-o", "upload.csv")


def test_upload_refuses_an_assignment_without_points(toy):
    path = toy / "release/toy/toy.ipynb"
    path.write_text(re.sub(r'"points": \d+', '"points": 0', path.read_text()))
    (toy / "sheet.csv").write_text(CANVAS_SHEET)
    assert "has no points" in get_error_line(toy, "export", "toy", "--into", "sheet.csv", "-o", "upload.csv")
