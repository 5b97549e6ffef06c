"""Tests of feedback export to Canvas, Moodle, plain files and the exchange."""

import base64
import io
import json
import zipfile

import nbformat
import pytest

from tests.grader.reports.test_outputs import SMALL
from tests.tools import (
    collect_files,
    configure_course,
    create_notebook,
    create_toy_submission,
    enter_mark,
    export_totals,
    grade_class,
    open_gradebook,
    read_feedback_page,
    run_program,
    run_proxlab,
    write_submission,
    write_zip,
)

WRONG_ANSWER = "def shrink(v, lam):\n    return v / (1 + lam)"


def export_feedback(toy):
    output = run_proxlab(toy, "feedback", "toy", "-o", "feedback.zip")
    with zipfile.ZipFile(toy / "feedback.zip") as archive:
        return {name: archive.read(name) for name in archive.namelist()}, output


def parse_canvas_ids(name):
    """Return the user id and attachment id that Canvas's Re-Upload Submissions parses from `name`."""
    parts = name.split("_")[:-1]
    return tuple(parts[1:3] if parts[0] == "anon" else [part for part in parts if part.isdigit()][:2])


def test_feedback_format_matches_submission_origin(toy, tmp_path):
    notebook = json.dumps(create_notebook(toy, "toy", shrink_answer=WRONG_ANSWER, why="![](scans/page.png)"))
    zip_bytes = write_zip(tmp_path / "inner.zip", {"toy.ipynb": create_toy_submission(toy)}).read_bytes()
    canvas_files = {"leeann_LATE_101_9001_toy.ipynb": notebook, "leeann_LATE_101_9002_page.png": SMALL}
    canvas_files |= {
        "7_102_9003_hw.zip": zip_bytes,
        "anon_Xy3_9004_toy.ipynb": create_toy_submission(toy),
        "waits_104_9005_toy.ipynb": notebook,
    }
    collect_files(toy, canvas_files)
    collect_files(toy, {"Team 1_12_assignsubmission_file/toy.ipynb": create_toy_submission(toy)})
    write_submission(toy, "toy", "plain", create_toy_submission(toy).encode())
    assert "No grade of 'toy' is final" in run_proxlab(toy, "feedback", "toy", "-o", "feedback.zip", ok=False)
    assert not list(toy.glob("*feedback.zip*"))
    grade_class(toy, "toy")
    enter_mark(toy, "toy", "leeann_101", "plot", 2)
    enter_mark(toy, "toy", "leeann_101", "why", 1, "Too short.")

    files, output = export_feedback(toy)
    assert "Left out (unmarked: an answer awaits a marker): waits_104." in output
    assert "worksheet to Moodle first, and the feedback zip second" in output
    for name in ("Team 1_12_assignsubmission_file/toy-feedback.html", "plain.html"):
        assert b"15 / 20" in files.pop(name)
    contents_by_ids = {parse_canvas_ids(name): content for name, content in files.items()}
    assert contents_by_ids.keys() == {("101", "9001"), ("102", "9003"), ("Xy3", "9004")}
    assert "toy-feedback.html" in zipfile.ZipFile(io.BytesIO(contents_by_ids["102", "9003"])).namelist()

    feedback = nbformat.reads(contents_by_ids["101", "9001"].decode(), 4)
    nbformat.validate(feedback)
    feedback_text = "\n".join(cell.source for cell in feedback.cells)
    for expected_text in (
        "**15 / 20**",
        "has a factor 2",
        "z = shrink(v, lam)",
        WRONG_ANSWER,
        "Too short.",
        "(attachment:",
    ):
        assert expected_text in feedback_text
    assert base64.b64encode(SMALL).decode() in str([cell.get("attachments") for cell in feedback.cells])
    assert any("image/png" in output.get("data", {}) for cell in feedback.cells for output in cell.get("outputs", []))
    assert not any(secret in feedback_text for secret in ("pulls every entry", "Give all the points", "answer.expect"))


def test_individually_graded_canvas_group_gets_no_feedback_files(toy):
    collect_files(
        toy,
        {"ann_101_9001_toy.ipynb": create_toy_submission(toy), "bea_102_9001_toy.ipynb": create_toy_submission(toy)},
    )
    grade_class(toy, "toy")
    assert "whole group" in run_proxlab(toy, "feedback", "toy", "-o", "feedback.zip", ok=False)
    collect_files(
        toy,
        {"ann_101_9003_toy.ipynb": create_toy_submission(toy, 10), "cy_103_9002_toy.ipynb": create_toy_submission(toy)},
    )
    grade_class(toy, "toy")
    files, output = export_feedback(toy)
    assert list(map(parse_canvas_ids, files)) == [("103", "9002")]
    assert "graded individually): ann_101, bea_102." in output
    assert "Moodle" not in output


@pytest.mark.slow
def test_exchange_returns_feedback_for_renamed_resubmission_and_skips_manual_copy(toy, tmp_path):
    home, exchange = tmp_path / "home", tmp_path / "exchange"
    (home / "toy").mkdir(parents=True)
    exchange.mkdir()
    settings = f"c.CourseDirectory.course_id = 'proxlab'\nc.Exchange.root = '{exchange}'\n"
    (home / "nbgrader_config.py").write_text(f"{settings}c.Exchange.cache = '{home}/.cache'\n")
    with (toy / "nbgrader_config.py").open("a") as config:
        config.write(settings)
    with open_gradebook(toy) as gradebook:
        gradebook.add_student("ANN")
    configure_course(toy, late_percent_per_day=10)
    run_program(toy, "nbgrader", "release_assignment", "toy")

    def submit_notebook(explanation, timestamp=None):
        (home / "toy/my work.ipynb").write_text(json.dumps(create_notebook(toy, "toy", why=explanation)))
        snapshot = set(exchange.glob("proxlab/inbound/*"))
        run_program(home, "nbgrader", "submit", "toy", "--student", "ann")
        [inbound_path] = set(exchange.glob("proxlab/inbound/*")) - snapshot
        if timestamp:
            (inbound_path / "timestamp.txt").write_text(timestamp)
            inbound_path.rename(inbound_path.with_name(f"ann+toy+{timestamp}+x"))

    (home / "toy/collected.json").write_text('{"platform": "Canvas", "id": "7", "was_on_time": true}')
    submit_notebook("A draft.", "2020-01-01 10:00:00.000000 UTC")
    run_program(toy, "nbgrader", "collect", "toy")
    submit_notebook("The answer.", "2020-01-02 10:00:00.000000 UTC")
    submit_notebook("The answer.")
    run_program(toy, "nbgrader", "collect", "toy")
    run_proxlab(toy, "due", "toy", "2020-01-02 12:00 UTC")
    write_submission(toy, "toy", "Aaron", create_toy_submission(toy).encode())
    grade_class(toy, "toy")
    enter_mark(toy, "toy", "ANN", "plot", 2)
    enter_mark(toy, "toy", "ANN", "why", 3, "Marked after grading.")

    assert "No feedback for Aaron" in run_program(toy, "nbgrader", "release_feedback", "toy").output
    run_program(home, "nbgrader", "fetch_feedback", "toy")
    [feedback_path] = home.glob("toy/feedback/*/my work.html")
    assert all(
        expected_text in feedback_path.read_text()
        for expected_text in ("The answer.", "Marked after grading.", "20 / 20")
    )
    assert feedback_path.read_text() == read_feedback_page(toy, "toy", "ANN")
    assert not list(toy.glob("submitted/*/toy/collected.json"))
    assert export_totals(toy) == {"ANN": "20", "Aaron": "late-unknown"}
