import os
import re
import shutil
from datetime import timedelta

import pytest

from proxlab.course.directory import Course
from proxlab.engine import pool, spec
from proxlab.gradebook import repository
from tests.tools import (
    configure_course,
    create_notebook,
    edit_file,
    enter_mark,
    export_grades,
    get_scores,
    grade_class,
    open_gradebook,
    read_auto_scores,
    read_feedback_page,
    run_program,
    run_proxlab,
    write_submission,
)

SIGN_ERROR_ANSWER = "def twice(v):\n    return 2 * np.abs(v)"
NEW_CHECK = '''

@points(1)
def test_keeps_signs(answer):
    """Signs are kept."""
    answer.expect(Call("z = twice(v)", v=np.array([-1.0])), "z", equals=[-2])
'''


def grade_and_count(toy, *arguments):
    """Run `proxlab grade` with `arguments`, and return the number of submissions that it graded."""
    return int(re.search(r"(\d+) graded now", run_proxlab(toy, "grade", "toy", "--jobs", 1, *arguments))[1])


def mark_students(toy, *student_ids):
    for student_id in student_ids:
        enter_mark(toy, "toy", student_id, "plot", 2)
        enter_mark(toy, "toy", student_id, "why", 3, "**Well** <b>put</b>.")


@pytest.fixture
def graded_course(toy):
    write_submission(toy, "toy", "s1", create_notebook(toy, "toy"))
    write_submission(toy, "toy", "s2", create_notebook(toy, "toy", twice_answer=SIGN_ERROR_ANSWER))
    write_submission(toy, "toy", "s3", create_notebook(toy, "toy", twice_answer=SIGN_ERROR_ANSWER))
    assert grade_and_count(toy) == 3
    return toy


def test_only_changed_submissions_are_regraded(graded_course):
    toy = graded_course
    assert grade_and_count(toy) == grade_and_count(toy) == 0
    write_submission(toy, "toy", "s2", create_notebook(toy, "toy"))
    assert grade_and_count(toy) == 1
    assert grade_and_count(toy, "--force", "--student", "s[12]") == 2
    with open_gradebook(toy) as gradebook:
        gradebook.remove_submission("toy", "s3")
    assert grade_and_count(toy) == 1

    shutil.rmtree(toy / "autograded")
    (toy / "feedback/s1/toy/toy.html").unlink()
    configure_course(toy, late_percent_per_day=5)
    assert grade_and_count(toy) == 0
    assert len([*toy.glob("autograded/*/toy/toy.ipynb"), *toy.glob("feedback/*/toy/toy.html")]) == 6
    configure_course(toy, seed=7)
    assert {row["status"] for row in export_grades(toy, "toy").values()} == {"outdated"}
    assert grade_and_count(toy) == 3
    edit_file(toy / "release/toy/toy.ipynb", "SCALE = 2", "SCALE = 1 + 1")
    assert grade_and_count(toy) == 3
    assert read_auto_scores(toy, "toy")["s1"]["twice"] == 5


def test_spec_digest_depends_only_on_grading_inputs(toy, monkeypatch):
    def compute_spec_digest(isolation="confined"):
        course = Course(toy)
        return spec.GradingSpec.from_course(course, course.load_release("toy"), isolation).digest

    digests = [compute_spec_digest()]
    for directory in ("source/other", "autograder/checks/other"):
        (toy / directory).mkdir()
    (toy / "autograder/checks/other/test_other.py").write_text("# another assignment's check")
    configure_course(toy, late_percent_per_day=5)
    assert compute_spec_digest("unconfined") == digests[0]
    for apply_change in (
        lambda: (toy / "autograder/checks/shared.py").write_text("# shared code"),
        lambda: (toy / "release/toy/data.txt").write_text("1"),
        lambda: configure_course(toy, memory_mb=99),
        lambda: monkeypatch.setattr(spec, "hash_software", lambda: "another version"),
    ):
        apply_change()
        assert compute_spec_digest() not in digests
        digests.append(compute_spec_digest())


def test_new_check_changes_auto_scores_and_preserves_marks(graded_course):
    toy = graded_course
    mark_students(toy, "s1", "s2", "s3")
    enter_mark(toy, "toy", "s3", "twice", 4)
    with (toy / "autograder/checks/toy/test_twice.py").open("a") as checks:
        checks.write(NEW_CHECK)
    output = run_program(toy, "proxlab", "grade", "toy").output
    assert "s1: twice" not in output
    assert "s2: twice 5 -> 2.5 (-2.5)\n" in output
    assert "s3: twice 5 -> 2.5 (-2.5), hidden by a manual override of 4" in output
    assert {student_id: row["total"] for student_id, row in export_grades(toy, "toy").items()} == {
        "s1": "20",
        "s2": "17.5",
        "s3": "19",
    }
    assert "<strong>Well</strong> &lt;b&gt;put&lt;/b&gt;." in read_feedback_page(toy, "toy", "s2")


def test_written_answer_needs_new_mark_only_if_changed(graded_course):
    toy = graded_course
    mark_students(toy, "s1", "s2", "s3")
    write_submission(toy, "toy", "s1", create_notebook(toy, "toy", why="A new idea."))
    write_submission(toy, "toy", "s2", create_notebook(toy, "toy"))
    write_submission(toy, "toy", "s3", b"{")
    for _ in range(2):
        grade_class(toy, "toy", "--force")
        statuses = {student_id: row["status"] for student_id, row in export_grades(toy, "toy").items()}
        assert statuses == {"s1": "unmarked", "s2": "graded", "s3": "unreadable"}
    with open_gradebook(toy) as gradebook:
        grade = gradebook.find_grade("why", "toy", "toy", "s1")
        assert (grade.manual_score, grade.needs_manual_grade) == (3, True)
    assert read_auto_scores(toy, "toy")["s3"]["shrink"] is None

    enter_mark(toy, "toy", "s1", "why", 1)
    write_submission(toy, "toy", "s3", create_notebook(toy, "toy"))
    grade_class(toy, "toy")
    assert {student_id: row["total"] for student_id, row in export_grades(toy, "toy").items()} == {
        "s1": "18",
        "s2": "20",
        "s3": "20",
    }
    shutil.rmtree(toy / "submitted/s2")
    (toy / "submitted/s2").mkdir()
    assert grade_class(toy, "toy")["s2"]["status"] == "graded"
    assert export_grades(toy, "toy")["s2"]["total"] == "20"


def test_late_penalty_depends_on_due_date_extension_and_total(graded_course):
    toy = graded_course
    (toy / "submitted/s1/toy/timestamp.txt").write_text("2027-03-02 23:30:00 UTC")
    (toy / "submitted/s2/toy/timestamp.txt").write_text("last Tuesday")
    mark_students(toy, "s1", "s2", "s3")
    run_program(toy, "nbgrader", "db", "assignment", "add", "toy", "--duedate=2027-03-01 23:59:00 Europe/Zurich")

    def export_late_columns(student_id):
        row = export_grades(toy, "toy")[student_id]
        return [row[column] for column in ("status", "days_late", "penalty", "total")]

    assert export_late_columns("s1") == ["graded", "2", "0", "20"]
    configure_course(toy, late_percent_per_day=10)
    assert export_late_columns("s1") == ["graded", "2", "4", "16"]
    assert export_late_columns("s2") == ["late-unknown", "unknown", "", ""]
    assert "Late by 2 days" in read_feedback_page(toy, "toy", "s1")

    enter_mark(toy, "toy", "s1", "why", 1)
    with open_gradebook(toy) as gradebook:
        gradebook.find_submission("toy", "s1").extension = timedelta(days=1)
        gradebook.db.commit()
    run_program(toy, "nbgrader", "export")
    assert ",s1,,,,18.0,1.8,16.2,20.0" in (toy / "grades.csv").read_text()


def test_worker_starts_only_when_submission_content_changes(toy, monkeypatch):
    path = write_submission(toy, "toy", "s1", create_notebook(toy, "toy"))
    grade_class(toy, "toy")
    pool.stop_idle_workers()
    with monkeypatch.context() as patched:
        patched.setattr(pool, "WorkerProcess", None)
        path.write_bytes(path.read_bytes())
        assert get_scores(grade_class(toy, "toy")["s1"])["shrink"] == 10
        patched.setattr(repository, "load_directory", None)
        enter_mark(toy, "toy", "s1", "why", 1.25)
        grade_class(toy, "toy")
        assert "1.25 / 3" in read_feedback_page(toy, "toy", "s1")

    original_stat = path.stat()
    edit_file(path, "(1 + 2 * lam)", "(1 + 1 * lam)")
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert get_scores(grade_class(toy, "toy")["s1"])["shrink"] == 7
