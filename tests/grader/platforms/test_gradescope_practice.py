"""Tests of practice feedback from the Gradescope zip."""

import json
import zipfile

import pytest

from proxlab.platforms import gradescope
from proxlab.sandbox import support
from tests.tools import configure_course, create_notebook, run_proxlab

pytestmark = pytest.mark.slow
METADATA = {
    "created_at": "2027-03-01T11:00:00.000000-08:00",
    "assignment": {"due_date": "2027-03-01T12:00:00.000000-08:00"},
    "users": [{"id": 1}],
    "previous_submissions": [{"score": 0, "autograder_error": True, "results": None}],
}


@pytest.fixture
def grade_upload(toy, tmp_path, monkeypatch):
    """Return a function that grades a version of a wrong answer, and returns results.json and its visible text."""
    configure_course(toy, practice_attempts=1)
    run_proxlab(toy, "gradescope", "toy", "--practice")
    with zipfile.ZipFile(toy / "toy-autograder.zip") as archive:
        archive.extractall(tmp_path / "source")
    (tmp_path / "submission").mkdir()
    monkeypatch.setattr(gradescope.os, "geteuid", lambda: 1000)
    monkeypatch.setattr(support, "choose_student_isolation", lambda unconfined: support.choose_course_isolation())

    def grade(version=0, **metadata):
        notebook = create_notebook(
            toy, "toy", shrink_answer=f"def shrink(v, lam):\n    return v / (1 + lam) # {version}"
        )
        (tmp_path / "submission/toy.ipynb").write_text(json.dumps(notebook))
        (tmp_path / "submission_metadata.json").write_text(json.dumps(METADATA | metadata))
        gradescope.main(tmp_path)
        results = json.loads((tmp_path / "results/results.json").read_text())
        scored_tests = [test for test in results["tests"] if "score" in test or "max_score" in test]
        assert [test["visibility"] for test in scored_tests] == ["after_published"] * 2
        assert 5 <= results["score"] == sum(test["score"] for test in scored_tests) < 15
        return results, "\n".join(test["output"] for test in results["tests"] if test["visibility"] == "visible")

    return grade


def test_practice_is_visible_without_points_until_attempts_or_time_run_out(grade_upload):
    results, text = grade_upload()
    assert "Likely mistake" in text and "remaining: 0 of 1" in text
    assert "points" not in text.lower()
    previous_submissions = [{"results": results}]
    assert grade_upload(previous_submissions=previous_submissions)[1] == text
    assert grade_upload(1, previous_submissions=previous_submissions)[1].startswith("No practice attempts remain")

    late_time = "2027-03-01T20:00:01Z"
    assert grade_upload(created_at=late_time)[1].startswith("The due date has passed")
    extended_user = {"assignment": {"due_date": "2027-03-02T12:00:00-08:00"}}
    assert grade_upload(created_at=late_time, users=[{"id": 1}, extended_user])[1] == text
    assert "submission_metadata.json cannot be read" in grade_upload(created_at="2027-03-01T11:00:00")[1]
