"""Tests of practice feedback by files."""

import json
import zipfile

import nbformat
import pytest
from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st

from proxlab.commands import practice
from proxlab.course.directory import Course
from proxlab.engine.practice import HIDDEN_TESTS_NOTE, derive_practice_seed
from proxlab.exceptions import InfrastructureError
from proxlab.gradebook.repository import open_assignment
from proxlab.reports.feedback_renderer import PracticeRenderer
from tests.tools import (
    collect_files,
    configure_course,
    create_notebook,
    edit_file,
    get_error_line,
    grade_class,
    read_auto_scores,
    run_proxlab,
    write_submission,
)

WRONG_ANSWER = "def shrink(v, lam):\n    return v / (1 + lam)"
PRACTICE_COMMAND = ("feedback", "toy", "--practice", "-o", "practice.zip")


def submit_work(toy, student_id, version=0):
    notebook = create_notebook(toy, "toy", shrink_answer=f"{WRONG_ANSWER}\n# version {version}")
    write_submission(toy, "toy", student_id, notebook)


def export_practice(toy):
    output = run_proxlab(toy, *PRACTICE_COMMAND)
    with zipfile.ZipFile(toy / "practice.zip") as archive:
        files = {name: archive.read(name).decode() for name in archive.namelist()}
    (toy / "practice.zip").unlink()
    return files, output


def test_each_platform_gets_findings_without_points_and_no_score_is_recorded(toy):
    notebook = json.dumps(create_notebook(toy, "toy", shrink_answer=WRONG_ANSWER))
    collect_files(toy, {"canvas_101_9001_toy.ipynb": notebook})
    collect_files(toy, {"Moodle_12_assignsubmission_file/toy.ipynb": notebook})
    submit_work(toy, "plain")
    files, _ = export_practice(toy)
    feedback = nbformat.reads(files.pop("canvas-toy_101_9001_practice.ipynb"), 4)
    assert files.keys() == {"plain.html", "Moodle_12_assignsubmission_file/toy-practice.html"}
    texts = [BeautifulSoup(page, "html.parser").body.get_text() for page in files.values()]
    for text in [*texts, "\n".join(cell.source for cell in feedback.cells)]:
        for expected in ("This is practice, and not a grade.", "remaining: 2 of 3", "Likely mistake", "shrink(v, lam)"):
            assert expected in text
        for forbidden in ("Total", "/ 10", "/ 20", "Points lost", "Names the factor", "return v / (1 + 2 * lam)"):
            assert forbidden not in text
    assert not BeautifulSoup(files["plain.html"], "html.parser").select(".score")
    assert read_auto_scores(toy, "toy") == {}
    assert not any((toy / name).exists() for name in ("autograded", "feedback", "reports"))


def test_only_new_readable_work_uses_an_attempt(toy):
    configure_course(toy, practice_attempts=2)
    submit_work(toy, "student")
    assert "remaining: 1 of 2" in export_practice(toy)[0]["student.html"]
    assert "already had practice feedback): 1." in get_error_line(toy, *PRACTICE_COMMAND)
    write_submission(toy, "toy", "student", b"not a notebook")
    page = export_practice(toy)[0]["student.html"]
    assert "is unreadable" in page and "remaining: 1 of 2" in page
    assert "already had practice feedback): 1." in get_error_line(toy, *PRACTICE_COMMAND)
    submit_work(toy, "student", version=1)
    assert "remaining: 0 of 2" in export_practice(toy)[0]["student.html"]
    submit_work(toy, "student", version=2)
    assert "no practice attempts remain): 1." in get_error_line(toy, *PRACTICE_COMMAND)
    assert not list(toy.glob("*practice.zip*"))


def test_extension_allows_practice_after_class_due_date(toy):
    submit_work(toy, "extended")
    submit_work(toy, "regular")
    run_proxlab(toy, "due", "toy", "2020-01-01 12:00 UTC")
    run_proxlab(toy, "due", "toy", "2999-01-01 12:00 UTC", "--student", "extended")
    files, output = export_practice(toy)
    assert files.keys() == {"extended.html"}
    assert "the due date has passed): 1." in output


def test_failure_to_grade_or_write_uses_no_attempt(toy, monkeypatch):
    def raise_error(*arguments):
        raise InfrastructureError("The worker process exited.")

    submit_work(toy, "student")
    with monkeypatch.context() as patch:
        patch.setattr(practice, "grade_submission", raise_error)
        assert "no attempt was used: The worker process exited): 1." in get_error_line(toy, *PRACTICE_COMMAND)
    with monkeypatch.context() as patch:
        patch.setattr(PracticeRenderer, "render_page", lambda renderer: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run_proxlab(toy, *PRACTICE_COMMAND)
    (toy / "practice.zip").write_text("earlier feedback")
    assert "exists" in get_error_line(toy, *PRACTICE_COMMAND)
    (toy / "practice.zip").unlink()
    assert "remaining: 2 of 3" in export_practice(toy)[0]["student.html"]


def test_page_is_identical_after_recording(toy):
    submit_work(toy, "student")
    with open_assignment(Course(toy), "toy") as repository:
        [grade], messages = practice.grade_practice(repository, ["student"])
        assert (messages, grade.final_total, grade.result.score) == ([], None, 0)
        assert practice.grade_practice(repository, ["student"])[0] == [grade]
        page = practice.render_practice_page(repository, grade)
        for _ in range(2):
            practice.record_practice(repository, grade)
            assert practice.render_practice_page(repository, grade) == page


@pytest.mark.slow
def test_practice_uses_neither_real_instances_nor_hidden_tests(toy):
    check_source = (toy / "autograder/checks/toy/test_shrink.py").read_text()
    assert 'seeded("shrink").standard_normal(30)' in check_source
    (toy / "autograder/checks/toy/test_twice.py").unlink()
    edit_file(toy / "source/toy/toy.ipynb", "assert os.environ", "assert twice(7) == 14 or os.environ")
    edit_file(toy / "source/toy/toy.ipynb", '!= \\"autograde\\"', '== \\"never\\"')
    run_proxlab(toy, "build")
    # The first answer is correct only on the real instance, and the second only on the visible test.
    shrink_answer = f"""def shrink(v, lam):
    import zlib
    real = np.random.default_rng([{Course(toy).settings.seed}, zlib.crc32(b"shrink")]).standard_normal(30)
    return v / (1 + 2 * lam) + (len(v) == 30 and not np.array_equal(v, real))"""
    notebook = create_notebook(toy, "toy", shrink_answer=shrink_answer, twice_answer="def twice(v):\n    return 2")
    write_submission(toy, "toy", "student", notebook)
    page = BeautifulSoup(export_practice(toy)[0]["student.html"], "html.parser")
    assert [outcome.text for outcome in page.select("h2 .number")] == ["Needs work", "Checks met"]
    assert HIDDEN_TESTS_NOTE in page.text
    exercises = grade_class(toy, "toy")["student"]["exercises"]
    assert (exercises["shrink"]["score"], exercises["twice"]["score"]) == (10, 0)


def test_exam_and_closed_assignment_are_refused(toy):
    write_submission(toy, "toy", "student", create_notebook(toy, "toy", why="YOUR ANSWER HERE", plot=""))
    assert "--visibility visible" in get_error_line(toy, "gradescope", "toy", "--practice", "--visibility", "visible")
    grade_class(toy, "toy")
    run_proxlab(toy, "close", "toy")
    assert "is closed" in get_error_line(toy, *PRACTICE_COMMAND)
    run_proxlab(toy, "reopen", "toy")
    configure_course(toy, assignments_without_hints=["toy"])
    for command in (PRACTICE_COMMAND, ("gradescope", "toy", "--practice")):
        assert "has no practice feedback" in get_error_line(toy, *command)


@given(st.integers(0, 2**63 - 1))
def test_practice_seed_is_no_valid_seed_and_depends_on_the_real_one(seed):
    assert derive_practice_seed(seed) >= 2**63
    assert derive_practice_seed(seed) != derive_practice_seed(seed ^ 1)
