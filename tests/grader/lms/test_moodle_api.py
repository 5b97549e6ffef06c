"""Tests of `connect`, `pull` and `push` against the stand-in for Moodle."""

import shutil
import time

import pytest

from proxlab.lms import transport
from proxlab.lms.moodle_client import MoodleClient
from proxlab.manual_grading.protocol import StudentRequest
from proxlab.submissions.origin import read_origin
from tests.grader.lms.moodle_server import DAY, DUE_DATE, REPLIES, TOKEN, MoodleServer
from tests.grader.lms.transfers import connect_and_pull, find_files_with_token, list_submitters, submit_notebooks
from tests.grader.markers import SENDER, open_service
from tests.tools import (
    collect_files,
    configure_course,
    create_toy_submission,
    export_totals,
    get_error_line,
    grade_class,
    run_proxlab,
)

PAGE = "https://example.org/lms/mod/assign/view.php"


@pytest.fixture
def moodle(toy, monkeypatch):
    """Yield a stand-in with three students. Afterwards, assert that the token is in no file of the course."""
    monkeypatch.setenv("PROXLAB_TOKEN", TOKEN)
    monkeypatch.setattr(transport, "BACKOFF_SECONDS", 0)
    with MoodleServer() as server:
        for user_id, name in {1: "Student Alpha", 2: "Student O'Beta", 3: "Student Gamma"}.items():
            server.enroll_student(user_id, name)
        yield server
    assert not find_files_with_token(toy, TOKEN)


def pull_and_grade(toy, moodle):
    output = connect_and_pull(toy, moodle)
    grade_class(toy, "toy")
    return output


def push_grades(toy, *arguments, **options):
    return run_proxlab(toy, "push", "toy", "--yes", *arguments, **options)


def list_grades(moodle):
    return list(moodle.get_scores().values())


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        (f"{PAGE}?action=grading&id=7#top", f"{PAGE}?id=7"),
        (f"{PAGE}?id=x", None),
        (PAGE, None),
        ("https://example.org/course/view.php?id=7", None),
    ],
)
def test_url_is_made_canonical(url, expected):
    assert MoodleClient.parse_url(url) == expected


def test_dates_drafts_and_reopened_attempts(toy, moodle):
    configure_course(toy, late_percent_per_day=10)
    moodle.enroll_student(4, "Student Delta")
    moodle.users[1].extension = moodle.users[2].override = DUE_DATE + 2 * DAY
    submit_notebooks(toy, moodle, {1: 15, 2: 10, 3: 15}, timestamp=DUE_DATE + 1)
    submit_notebooks(toy, moodle, {2: 5, 4: 15}, status="draft", is_new_attempt=True)
    assert "Student_Delta has a draft" in pull_and_grade(toy, moodle)
    push_grades(toy)
    assert list_grades(moodle)[:2] == [75, 50]
    assert 50 < moodle.users[3].grade < 75
    assert moodle.users[4].grade is None
    moodle.requests.clear()
    run_proxlab(toy, "pull", "toy")
    assert "Nothing was sent" in push_grades(toy)
    assert not {"pluginfile.php", "upload.php", "mod_assign_save_grade"} & set(moodle.requests)


def test_only_pull_asks_for_each_due_date(toy, moodle):
    submit_notebooks(toy, moodle, {1: 15})
    pull_and_grade(toy, moodle)
    push_grades(toy)
    assert moodle.requests.count("mod_assign_get_participant") == len(moodle.users)


def test_visible_grade_is_kept_without_listing_the_class(moodle):
    moodle.users[1].grade = 12
    client = MoodleClient(MoodleClient.parse_url(moodle.url), TOKEN)
    student = client.fetch_assignment().students[0]
    moodle.requests.clear()
    client.send_feedback(student, None, "toy-practice.html", b"page")
    assert (moodle.users[1].grade, moodle.users[1].files) == (12, {"toy-practice.html": b"page"})
    assert "mod_assign_get_grades" not in moodle.requests


def test_platform_penalty_replaces_the_local_one(toy, moodle):
    configure_course(toy, late_percent_per_day=10)
    moodle.settings["gradepenalty"] = 1
    submit_notebooks(toy, moodle, {1: 15}, timestamp=DUE_DATE + 1)
    pull_and_grade(toy, moodle)
    assert "Moodle takes its own" in push_grades(toy)
    assert moodle.users[1].grade == 75


def test_push_keeps_what_a_teacher_entered(toy, moodle):
    user, comment = moodle.users[1], '<p>See <img src="@@PLUGINFILE@@/a.png">\r\né</p>'
    user.grade, user.comment, user.files = -1, comment, {"notes/é.txt": b"own", "toy-feedback.html": b"old"}
    moodle.users[3].is_locked, moodle.users[3].grade = True, -1
    submit_notebooks(toy, moodle, {1: 10, 2: 10, 3: 10})
    pull_and_grade(toy, moodle)
    assert "Student_Gamma: The platform did not save the grade" in push_grades(toy, ok=False)
    first_names = set(user.files)
    moodle.users[2].grade, moodle.users[3].is_locked = 90, False
    submit_notebooks(toy, moodle, {1: 15, 2: 15})
    pull_and_grade(toy, moodle)
    assert "set on Moodle, and stays" in push_grades(toy)
    assert list_grades(moodle) == [75, 90, 50]
    assert (user.comment, user.files["notes/é.txt"]) == (comment, b"own")
    assert (len(first_names), len(user.files), first_names & set(user.files)) == (2, 2, {"notes/é.txt"})


def test_teams_match_the_download(toy, moodle):
    moodle.settings["teamsubmission"] = 1
    moodle.users[1].group = moodle.users[2].group = (7, "Team A & B")
    submit_notebooks(toy, moodle, {1: 15, 3: 5})
    pull_and_grade(toy, moodle)
    push_grades(toy)
    assert list_grades(moodle) == [75, 75, 25]
    assert moodle.users[1].files == moodle.users[2].files != moodle.users[3].files
    files = {
        "Team A amp; B_7_assignsubmission_file/toy.ipynb": create_toy_submission(toy, 15, 1),
        "Default group_assignsubmission_file/toy.ipynb": create_toy_submission(toy, 5, 3),
    }
    assert "0 new or changed" in collect_files(toy, files)
    assert list_submitters(toy) == ["Default_group", "Team_A_amp_B"]


def test_push_and_mark_prefer_archived_own_work_to_team_work(toy, moodle):
    submit_notebooks(toy, moodle, {1: 5})
    pull_and_grade(toy, moodle)
    shutil.rmtree(toy / "submitted/Student_Alpha")
    moodle.settings["teamsubmission"] = 1
    moodle.users[1].group = moodle.users[2].group = (7, "Team")
    submit_notebooks(toy, moodle, {2: 15})
    pull_and_grade(toy, moodle)
    assert list_submitters(toy) == ["Team"]

    push_grades(toy)
    assert list_grades(moodle) == [25, 75, None]
    with open_service(toy) as service:
        assert service.repository.team_by_member == {"Student_Alpha": "Team", "Student_OBeta": "Team"}
        for student_id, expected_id in {"Student_Alpha": "Student_Alpha", "Student_OBeta": "Team"}.items():
            assert service.handle_request(StudentRequest(student_id, **SENDER))["student_id"] == expected_id


def test_anonymous_grading_and_the_reveal(toy, moodle):
    moodle.settings["blindmarking"], moodle.allows_mappings = 1, False
    submit_notebooks(toy, moodle, {1: 15, 2: 10})
    pull_and_grade(toy, moodle)
    assert list_submitters(toy) == ["Participant_1001", "Participant_1002"]
    push_grades(toy)
    moodle.settings["revealidentities"] = 1
    pull_and_grade(toy, moodle)
    assert list_submitters(toy) == ["Student_Alpha", "Student_OBeta"]
    assert "->" not in push_grades(toy)
    assert list_grades(moodle) == [75, 50, None]


@pytest.mark.parametrize("allows_mappings", [True, False])
def test_switching_routes_doubles_nobody(toy, moodle, allows_mappings):
    moodle.allows_mappings = allows_mappings
    submit_notebooks(toy, moodle, {1: 15, 2: 10})
    files = {"Student OBeta_1002_assignsubmission_file/toy.ipynb": create_toy_submission(toy, 10, 2)}
    collect_files(toy, files)
    connect_and_pull(toy, moodle)
    files["Student Alpha_1001_assignsubmission_file/toy.ipynb"] = create_toy_submission(toy, 15, 1)
    collect_files(toy, files)
    assert [read_origin(path).id for path in sorted(toy.glob("submitted/*/toy"))] == ["1001", "1002"]
    assert len(list(toy.glob("submitted/**/toy.ipynb"))) == 2  # no attempt was archived
    assert list_submitters(toy) == ["Student_Alpha", "Student_OBeta"]
    assert len(export_totals(toy)) == 3


@pytest.mark.parametrize("collects_first", [True, False])
def test_switching_routes_tells_namesakes_apart_by_their_files(toy, moodle, collects_first):
    moodle.allows_mappings = False
    moodle.enroll_student(2, "Student Alpha")
    submit_notebooks(toy, moodle, {1: 15, 2: 10})
    files = {
        f"Student Alpha_100{user_id}_assignsubmission_file/toy.ipynb": create_toy_submission(toy, points, user_id)
        for user_id, points in {1: 15, 2: 10}.items()
    }
    if collects_first:
        collect_files(toy, files)
    connect_and_pull(toy, moodle)
    collect_files(toy, files)
    pull_and_grade(toy, moodle)
    assert len(list_submitters(toy)) == 2
    push_grades(toy)
    assert list_grades(moodle) == [75, 50, None]


def test_override_that_removes_the_due_date_is_never_late(toy, moodle):
    configure_course(toy, late_percent_per_day=10)
    moodle.users[1].override = 0
    submit_notebooks(toy, moodle, {1: 15}, timestamp=DUE_DATE + DAY)
    pull_and_grade(toy, moodle)
    assert export_totals(toy)["Student_Alpha"] == "15"


def test_practice_keeps_a_grade_that_the_status_omits(toy, moodle):
    moodle.settings |= {"blindmarking": 1, "duedate": int(time.time()) + DAY}
    moodle.users[1].grade = 12
    submit_notebooks(toy, moodle, {1: 10, 2: 5})
    connect_and_pull(toy, moodle)
    push_grades(toy, "--practice")
    assert list_grades(moodle) == [12, -1, None]
    assert [name.split("-")[1] for name in moodle.users[2].files] == ["practice"]
    grade_class(toy, "toy")
    push_grades(toy)
    assert [name.split("-")[1] for name in moodle.users[2].files] == ["feedback"]


def test_marking_workflow_keeps_states_and_hidden_comments(toy, moodle):
    moodle.settings["markingworkflow"] = 1
    for user, state in zip(moodle.users.values(), ("inreview", "released", "inmarking"), strict=True):
        user.workflow_state = state
        user.grade, user.comment = (None, "") if state == "inmarking" else (-1, "Comment")
    submit_notebooks(toy, moodle, {1: 15, 2: 15, 3: 15})
    pull_and_grade(toy, moodle)
    assert "Student_Alpha: Not sent, since it could erase feedback" in push_grades(toy, ok=False)
    states = [(user.grade, user.workflow_state, user.comment) for user in moodle.users.values()]
    assert states == [(-1, "inreview", "Comment"), (75, "released", "Comment"), (75, "inmarking", "")]


def test_push_reports_refusals_and_retries_only_throttled_writes(toy, moodle):
    submit_notebooks(toy, moodle, {1: 15})
    pull_and_grade(toy, moodle)
    file_config = moodle.settings["configs"].pop()
    assert "Tick 'Feedback files'" in push_grades(toy, ok=False)
    moodle.settings["configs"].append(file_config)
    moodle.module["advancedgrading"][0]["method"] = "rubric"
    assert "Simple direct grading" in push_grades(toy, ok=False)
    moodle.module["advancedgrading"][0]["method"] = None
    moodle.faults["upload.php"] = [(200, [{"errortype": "fileoversized", "error": "Too large"}])]
    assert "refused the upload" in push_grades(toy, ok=False)
    moodle.faults = {"mod_assign_save_grade": [(503, ""), (429, "")], "mod_assign_get_grades": [(503, "")]}
    assert "HTTP 503" in push_grades(toy, ok=False)
    assert moodle.users[1].grade is None
    push_grades(toy)
    assert (moodle.users[1].grade, moodle.requests.count("mod_assign_save_grade")) == (75, 3)


def test_connect_fails_with_one_line(toy, moodle):
    assert "no assignment with the id" in get_error_line(toy, "connect", "toy", moodle.url.replace("id=1", "id=9"))
    for grade in (0, -1):
        moodle.settings["grade"] = grade
        assert "not graded in points" in get_error_line(toy, "connect", "toy", moodle.url)
    for reply, expected in [(b"<html>", "did not answer with JSON"), ({"errorcode": "x", "message": TOKEN}, "TOKEN")]:
        moodle.faults["core_course_get_course_module"] = [(200, reply)]
        assert expected in get_error_line(toy, "connect", "toy", moodle.url)
    moodle.token = "another"
    assert "may have expired" in get_error_line(toy, "connect", "toy", moodle.url)


def test_failed_download_is_not_filed_and_the_token_stays_on_the_site(toy, moodle):
    submit_notebooks(toy, moodle, {1: 15})
    with MoodleServer() as other_site:
        moodle.faults["pluginfile.php"] = [(200, REPLIES["invalid_file_token"]), (307, f"{other_site.root}/file")]
        assert "may have expired" in connect_and_pull(toy, moodle, ok=False)
        assert "HTTP 307" in run_proxlab(toy, "pull", "toy", ok=False)
        moodle.file_root = other_site.root
        assert "does not send the token" in run_proxlab(toy, "pull", "toy", ok=False)
    assert (other_site.requests, list_submitters(toy)) == ([], [])
    moodle.file_root = moodle.root
    run_proxlab(toy, "pull", "toy")
    assert list_submitters(toy) == ["Student_Alpha"]
