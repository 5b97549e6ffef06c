"""Tests of `connect`, `pull` and `push` against the stand-in for Canvas."""

import json
import logging

import pytest

from proxlab.lms import transport
from proxlab.lms.canvas_client import CanvasClient
from tests.grader.lms.canvas_server import TOKEN, CanvasServer, Fault
from tests.grader.lms.transfers import connect_and_pull, find_files_with_token, list_submitters, submit_notebooks
from tests.tools import (
    collect_files,
    configure_course,
    create_notebook,
    create_toy_submission,
    enter_mark,
    export_totals,
    get_error_line,
    grade_class,
    read_feedback_page,
    run_proxlab,
)

ONE_DAY_LATE = "2027-01-05T11:00:00Z"
WRITES = "^(PUT|POST)"
GROUP = (7, "Team A & B")


@pytest.fixture
def canvas(toy, monkeypatch, caplog):
    """Yield a stand-in with three students. Afterwards, assert that the token is in no file, log or foreign request."""
    monkeypatch.setenv("PROXLAB_TOKEN", TOKEN)
    monkeypatch.setattr(transport, "BACKOFF_SECONDS", 0)
    for logger_name in ("canvasapi", "urllib3"):
        caplog.set_level(logging.DEBUG, logger_name)
    with CanvasServer() as server:
        server.max_page_size = 2
        for user_id, name in {101: "Zhu, Ann", 102: "O'Neil, Bob", 103: "Çelik, Cem"}.items():
            server.enroll_student(user_id, name)
        yield server
    assert not server.file_host_saw_token
    assert not any(TOKEN in record.getMessage() for record in caplog.get_records("call"))
    assert not find_files_with_token(toy, TOKEN)


def pull_and_grade(toy, canvas):
    connect_and_pull(toy, canvas)
    return grade_class(toy, "toy")


def push_grades(toy, **options):
    output = run_proxlab(toy, "push", "toy", "--yes", **options)
    assert TOKEN not in output
    return output


def create_written_submission(toy):
    """Return a notebook that earns 15 points, and has a written answer to mark."""
    return json.dumps(create_notebook(toy, "toy", why="It moves each entry towards zero.", plot=""))


@pytest.mark.parametrize(
    ("path", "is_valid"),
    [
        ("/courses/1/assignments/2", True),
        ("/courses/1/assignments/2?module_item_id=9#submit", True),
        ("/courses/1/assignments/2/submissions/101", True),
        ("/courses/1/gradebook/speed_grader?assignment_id=2&student_id=101", True),
        ("/courses/1/gradebook/speed_grader?assignment_id=../3", False),
        ("/courses/1/gradebook/speed_grader", False),
        ("/courses/1/assignments/syllabus", False),
        ("/mod/assign/view.php?id=2", False),
    ],
)
def test_browser_url_is_made_canonical(path, is_valid):
    expected = "https://canvas.example/courses/1/assignments/2" if is_valid else None
    assert CanvasClient.parse_url(f"https://Canvas.example{path}") == expected


def test_pull_downloads_once_and_push_sends_final_grades_once(toy, canvas):
    canvas.enroll_student(104, "Student, Test", "ab" * 20)
    canvas.enroll_student(105, "Gone, Dee", is_active=False)
    submit_notebooks(toy, canvas, {101: 15, 102: 10, 104: 15, 105: 15})
    canvas.submit_files(103, {"toy.ipynb": create_written_submission(toy)})
    assert sorted(pull_and_grade(toy, canvas)) == list_submitters(toy) == ["oneilbob_102", "zhuann_101", "çelikcem_103"]
    assert "3 submissions were unchanged" in run_proxlab(toy, "pull", "toy")
    assert canvas.count_requests("/blobs/") == 3

    assert "zhuann_101: no grade -> 15" in run_proxlab(toy, "push", "toy", input="n\n", env={"PROXLAB_TOKEN": TOKEN})
    assert canvas.count_requests(WRITES) == 0
    push_grades(toy)
    assert canvas.get_scores() == {101: 15, 102: 10, 103: None, 104: None, 105: None}
    assert canvas.get_comment_counts() == {101: 1, 102: 1, 103: 0, 104: 0, 105: 0}
    assert canvas.count_requests("^PUT") == 2
    for user_id, student_id in {101: "zhuann_101", 102: "oneilbob_102"}.items():
        page = canvas.files[canvas.submissions[user_id].comments[0][0]]["content"].decode()
        assert page == read_feedback_page(toy, "toy", student_id)
    canvas.requests.clear()
    assert "Nothing was sent" in push_grades(toy)
    assert canvas.count_requests(WRITES) == 0

    canvas.submissions[101].entered_score = 17
    for student_id in ("zhuann_101", "oneilbob_102"):
        enter_mark(toy, "toy", student_id, "why", 1)
    assert "the grade was set on Canvas" in push_grades(toy)
    assert [canvas.get_scores()[user_id] for user_id in (101, 102)] == [17, 11]


def test_push_resumes_without_a_second_comment(toy, canvas):
    submit_notebooks(toy, canvas, {101: 15, 102: 10, 103: 5})
    pull_and_grade(toy, canvas)
    canvas.upload_status = 303
    canvas.faults = [
        Fault("PUT .*/101", is_processed=True),
        Fault("PUT .*/102", 502, TOKEN, is_processed=True),
        Fault("PUT .*/103", 500),
    ]
    push_grades(toy, ok=False)
    assert canvas.count_requests("^PUT") == 3
    push_grades(toy)
    assert canvas.count_requests("^PUT") == 4
    assert canvas.get_scores() == {101: 15, 102: 10, 103: 5}
    assert canvas.get_comment_counts() == {101: 1, 102: 1, 103: 1}


def test_throttled_requests_and_failed_reads_are_retried(toy, canvas):
    submit_notebooks(toy, canvas, {101: 15})
    canvas.faults = [
        Fault(pattern, status, body, count=2)
        for pattern in ("GET .*/submissions$", "/download", "POST .*/files", "^PUT")
        for status, body in ((429, ""), (403, "403 Forbidden (Rate Limit Exceeded)"))
    ] + [Fault("late_policy", 503), Fault("/blobs/")]
    pull_and_grade(toy, canvas)
    push_grades(toy)
    assert not any(fault.count for fault in canvas.faults)
    assert (canvas.get_scores()[101], canvas.get_comment_counts()[101]) == (15, 1)


@pytest.mark.parametrize(("status", "expected"), [(200, "does not have the size"), (403, "HTTP 403")])
def test_login_page_is_not_imported_as_the_file(toy, canvas, status, expected):
    submit_notebooks(toy, canvas, {101: 15, 102: 10})
    canvas.faults = [Fault("/files/9001/download", status, "<html>Log in</html>")]
    assert expected in connect_and_pull(toy, canvas, ok=False)
    assert list_submitters(toy) == ["oneilbob_102"]
    assert "1 new or changed" in run_proxlab(toy, "pull", "toy")
    assert canvas.count_requests("/blobs/") == 2


def test_each_failure_gives_one_line(toy, canvas, monkeypatch):
    def assert_error(expected):
        line = get_error_line(toy, "connect", "toy", canvas.url)
        assert expected in line and TOKEN not in line

    for status, body, expected in [
        (403, "Rate Limit Exceeded", "throttling"),
        (403, TOKEN, "may not grade"),
        (400, TOKEN, "HTTP 400"),
        (404, "", "Check the URL"),
        (200, f"<html>{TOKEN}", "not that of Canvas's API"),
    ]:
        canvas.faults = [Fault("GET", status, body, count=99)]
        assert_error(expected)
    with monkeypatch.context() as patch:
        patch.setattr(transport, "TIMEOUT_SECONDS", 0.02)
        canvas.faults = [Fault("GET", count=99, delay_seconds=0.5)]
        assert_error("The request to 127.0.0.1 failed")
    canvas.faults, canvas.link_origin = [], canvas.file_origin
    assert_error("not that of Canvas's API")
    for changes in ({"grading_type": "pass_fail"}, {"grading_type": "points", "points_possible": None}):
        canvas.assignment |= changes
        assert_error("not graded in points")
    canvas.token = "renewed"
    assert_error("has expired")


def test_lateness_is_deducted_once_and_overrides_apply(toy, canvas):
    configure_course(toy, late_percent_per_day=20)
    canvas.enroll_student(104, "Waived, Dee", late_policy_status="none")
    canvas.submissions[102].cached_due_date = "2027-01-06T12:00:00Z"
    canvas.submissions[103].entered_score = 0  # from the missing-work policy, so without a grader
    canvas.late_policy = {
        "late_submission_deduction_enabled": True,
        "late_submission_deduction": 5.0,
        "missing_submission_deduction_enabled": True,
    }
    submit_notebooks(toy, canvas, dict.fromkeys(canvas.submissions, 15), submitted_at=ONE_DAY_LATE)
    pull_and_grade(toy, canvas)
    totals = export_totals(toy)
    assert float(totals["zhuann_101"]) < 14 and totals["oneilbob_102"] == totals["waiveddee_104"] == "15"
    push_grades(toy)
    assert canvas.get_scores() == {101: 14, 102: 15, 103: 14, 104: 15}
    assert "Nothing was sent" in push_grades(toy)
    canvas.late_policy = None
    push_grades(toy)
    assert canvas.get_scores()[101] == float(totals["zhuann_101"])


def test_excuses_travel_both_ways(toy, canvas):
    submit_notebooks(toy, canvas, {101: 15, 102: 10, 103: 5})
    canvas.submissions[101].excused = True
    pull_and_grade(toy, canvas)
    run_proxlab(toy, "excuse", "toy", "oneilbob_102")
    assert export_totals(toy) == {"zhuann_101": "excused", "oneilbob_102": "excused", "çelikcem_103": "5"}
    push_grades(toy)
    assert canvas.get_scores() == {101: "EX", 102: "EX", 103: 5}


@pytest.mark.parametrize("is_individual", [False, True])
def test_each_group_member_gets_one_comment(toy, canvas, is_individual):
    canvas.assignment |= {"group_category_id": 3, "grade_group_students_individually": is_individual}
    canvas.submissions[101].group = canvas.submissions[102].group = GROUP
    submit_notebooks(toy, canvas, {101: 15, 103: 5})
    assert len(pull_and_grade(toy, canvas)) == (3 if is_individual else 2)
    push_grades(toy)
    assert canvas.get_scores() == {101: 15, 102: 15, 103: 5}
    assert canvas.get_comment_counts() == {101: 1, 102: 1, 103: 1}
    assert "Nothing was sent" in push_grades(toy)

    canvas.submissions[101].entered_score = 17
    enter_mark(toy, "toy", "oneilbob_102", "why", 1)
    push_grades(toy, ok=is_individual)
    assert canvas.get_scores() == {101: 17, 102: 16 if is_individual else 15, 103: 5}


def test_team_keeps_its_marks_when_its_first_member_is_excused(toy, canvas):
    canvas.assignment["group_category_id"] = 3
    for submission in canvas.submissions.values():
        submission.group = GROUP
    submit_notebooks(toy, canvas, {101: 15})
    (student_id,) = pull_and_grade(toy, canvas)
    enter_mark(toy, "toy", student_id, "why", 1)
    canvas.submissions[102].excused = True
    assert list(pull_and_grade(toy, canvas)) == list_submitters(toy) == [student_id]
    push_grades(toy)
    assert canvas.get_scores() == {101: 16, 102: "EX", 103: 16}
    assert canvas.get_comment_counts() == {101: 1, 102: 0, 103: 1}


def test_anonymous_marks_survive_the_reveal(toy, canvas):
    canvas.assignment["anonymize_students"] = True
    submit_notebooks(toy, canvas, {101: 15, 102: 10})
    graded_ids = sorted(pull_and_grade(toy, canvas))
    assert graded_ids == [f"anon_{canvas.submissions[user_id].anonymous_id}" for user_id in (101, 102)]
    enter_mark(toy, "toy", graded_ids[0], "why", 2)
    push_grades(toy)
    assert canvas.get_scores() == {101: 17, 102: 10, 103: None}
    assert canvas.get_comment_counts() == {101: 1, 102: 1, 103: 0}
    assert canvas.count_requests("PUT .*/anonymous_submissions/") == canvas.count_requests("^PUT") == 2

    canvas.assignment["anonymize_students"] = False
    assert sorted(pull_and_grade(toy, canvas)) == list_submitters(toy) == ["oneilbob_102", "zhuann_101"]
    enter_mark(toy, "toy", "oneilbob_102", "why", 1)
    push_grades(toy)
    assert canvas.get_scores() == {101: 17, 102: 11, 103: None}


@pytest.mark.parametrize("is_team", [False, True])
@pytest.mark.parametrize("routes", [("collect", "pull", "collect"), ("pull", "collect", "pull")])
def test_switching_routes_keeps_students_and_marks(toy, canvas, routes, is_team):
    prefixes = ["teamab_102", "cemçelik_LATE_103"] if is_team else ["oneilbob_102", "çelikcem_LATE_103"]
    if is_team:
        canvas.assignment["group_category_id"] = 3
        canvas.submissions[101].group = canvas.submissions[102].group = GROUP
    files = {"my: toy.ipynb": create_written_submission(toy), "notes.txt": "notes"}
    attachment_ids = [canvas.submit_files(102, files), canvas.submit_files(103, files, ONE_DAY_LATE)]
    download = {
        f"{prefix}_{file_id}_{name.replace(':', '_')}": content
        for prefix, file_ids in zip(prefixes, attachment_ids, strict=True)
        for file_id, (name, content) in zip(file_ids, files.items(), strict=True)
    }
    student_ids = []
    for route in routes:
        output = collect_files(toy, download) if route == "collect" else connect_and_pull(toy, canvas)
        if student_ids:
            assert " 0 new or changed" in output
        else:
            student_ids = sorted(grade_class(toy, "toy"))
            for student_id in student_ids:
                for cell_id in ("why", "plot"):
                    enter_mark(toy, "toy", student_id, cell_id, 1)
        assert list_submitters(toy) == student_ids
    push_grades(toy)
    assert canvas.get_scores() == {101: 17 if is_team else None, 102: 17, 103: 17}
    assert len(export_totals(toy)) == 3


def test_hostile_names_oversized_files_and_links_are_contained(toy, canvas):
    configure_course(toy, file_mb=1)
    notebook, oversized = create_toy_submission(toy), b" " * (2**20 + 1)
    names = ["../../escape.txt", f"{toy}/escape.txt", "..\\escape.txt", "..", "\x1b[2Jescape\0", "escape" * 99]
    canvas.submit_files(101, dict.fromkeys(names, "hostile") | {"toy.ipynb": notebook, "data.bin": oversized})
    canvas.submit_files(102, {"screenshot.png": "image"}, submission_type="online_url")
    canvas.submit_files(103, {"toy.ipynb": oversized})
    canvas.enroll_student(104, "Understated, Dee")
    canvas.files[canvas.submit_files(104, {"toy.ipynb": oversized})[0]]["size"] = 10
    output = connect_and_pull(toy, canvas, ok=False)
    assert "oneilbob_102 submitted no file" in output and "'data.bin' is over 1 MB" in output
    assert "understateddee_104, çelikcem_103: Not pulled. A file is larger than the limit" in output
    assert list_submitters(toy) == ["zhuann_101"]
    paths = [path for path in toy.parent.glob("*") if path.is_file()] + list(toy.rglob("*"))
    parents = [path.parent for path in paths if path.is_file() and path.read_bytes() == b"hostile"]
    assert parents == [toy / "submitted/zhuann_101/toy"] * len(names)
