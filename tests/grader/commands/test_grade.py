import csv
import re
import shutil

import nbformat
import pytest

from tests.tools import (
    configure_course,
    create_notebook,
    edit_file,
    get_error_line,
    get_feedback,
    get_scores,
    grade_class,
    read_auto_scores,
    read_feedback_page,
    run_program,
    run_proxlab,
    write_submission,
)

MISSING_FACTOR_ANSWER = "def shrink(v, lam):\n    return v / (1 + lam)"
IN_PLACE_ANSWER = "def shrink(v, lam):\n    v /= 1 + 2 * lam\n    return v"
CHECKS_PATH = "autograder/checks/toy/test_twice.py"


@pytest.fixture
def submitted_course(toy):
    write_submission(toy, "toy", "right", create_notebook(toy, "toy"))
    write_submission(
        toy, "toy", "wrong", create_notebook(toy, "toy", shrink_answer=MISSING_FACTOR_ANSWER), "Toy (1).ipynb"
    )
    write_submission(
        toy,
        "toy",
        "partly",
        create_notebook(toy, "toy", shrink_answer=IN_PLACE_ANSWER, plot="", why="YOUR ANSWER HERE"),
    )
    return toy


EXPECTED_SCORES = {
    "right": {"shrink": 10, "twice": 5, "plot": None, "why": None},
    "wrong": {"shrink": 7, "twice": 5, "plot": None, "why": None},
    "partly": {"shrink": 8, "twice": 5, "plot": 0, "why": 0},
}


def test_grade_writes_gradebook_json_feedback_and_report(submitted_course):
    toy = submitted_course
    results = grade_class(toy, "toy")
    assert read_auto_scores(toy, "toy") == EXPECTED_SCORES
    assert results["right"] == {
        "student": "right",
        "status": "graded",
        "notes": [],
        "exercises": {
            "shrink": {"score": 10, "max_score": 10, "feedback": []},
            "twice": {"score": 5, "max_score": 5, "feedback": []},
        },
    }
    [deduction] = results["wrong"]["exercises"]["shrink"]["feedback"]
    assert "z: expected [0.25, -1], got [0.4, -1.6]." in deduction
    assert "Likely mistake: The gradient of λ‖z‖² has a factor 2." in deduction
    assert "v = np.array([1.0, -4.0])\n    lam = 1.5\n    z = shrink(v, lam)" in deduction
    assert "has a factor 2" in read_feedback_page(toy, "toy", "wrong")
    assert "data:image/png" in read_feedback_page(toy, "toy", "right")
    nbformat.validate(nbformat.read(toy / "autograded/wrong/toy/toy.ipynb", 4))
    assert "has a factor 2" in (toy / "reports/toy.html").read_text()


@pytest.mark.slow
def test_nbgrader_autograde_gives_same_scores_without_leaking_secrets(submitted_course):
    toy = submitted_course
    (toy / "gradebook.db").unlink()
    run_program(toy, "nbgrader", "autograde", "toy")
    assert read_auto_scores(toy, "toy") == EXPECTED_SCORES
    run_program(toy, "nbgrader", "generate_feedback", "toy")
    run_program(toy, "nbgrader", "export")
    with (toy / "grades.csv").open() as sheet:
        totals = {row["student_id"]: float(row["score"]) for row in csv.DictReader(sheet)}
    assert totals == {"right": 15, "wrong": 12, "partly": 13}
    visible_text = read_feedback_page(toy, "toy", "partly") + (toy / "autograded/partly/toy/toy.ipynb").read_text()
    assert "modifies its argument v" in read_feedback_page(toy, "toy", "partly")
    for secret in ("answer.expect", "NBGRADER_EXECUTION", "pulls every entry", "Give all the points"):
        assert secret not in visible_text


def test_nbgrader_without_config_awards_no_points(toy):
    write_submission(toy, "toy", "right", create_notebook(toy, "toy"))
    (toy / "nbgrader_config.py").unlink()
    run_program(toy, "nbgrader", "autograde", "toy")
    assert read_auto_scores(toy, "toy")["right"] == {"shrink": 0, "twice": 0, "plot": None, "why": None}


@pytest.mark.slow
def test_pytest_grades_single_notebook(submitted_course):
    arguments = ["autograder/checks/toy", "--submission", "submitted/partly/toy/toy.ipynb"]
    output = run_program(submitted_course, "pytest", *arguments, ok=False).output
    assert "1 failed, 2 passed" in output
    assert "shrink: 8 / 10" in output
    assert "1 passed, 2 deselected" in run_program(submitted_course, "pytest", *arguments, "-k", "doubles").output
    assert (
        "could not be opened"
        in run_program(submitted_course, "pytest", arguments[0], "--submission", "no", ok=False).output
    )


def test_usage_errors_print_single_line(toy, tmp_path):
    assert "no assignment 'tyo'. This course has: toy." in get_error_line(toy, "grade", "tyo")
    assert "no assignment 'tyo'" in get_error_line(toy, "build", "tyo")
    assert "not in a course directory" in get_error_line(tmp_path, "grade", "toy")
    assert "nothing to grade" in get_error_line(toy, "grade", "toy")
    assert "already has all" in run_proxlab(tmp_path, "init", toy)
    assert "not an earlier demo" in get_error_line(tmp_path, "demo", toy)
    write_submission(toy, "toy", "s1", create_notebook(toy, "toy"))
    assert "No student matching 's2'" in get_error_line(toy, "grade", "toy", "--student", "s2")
    shutil.rmtree(toy / "release")
    assert "Run `proxlab build toy`" in get_error_line(toy, "grade", "toy")
    configure_course(toy, memory=5)
    assert "unknown field `memory`" in get_error_line(toy, "grade", "toy")


FAULTS = {
    "an exception": ("[2, 10])", "1 / 0)", "ZeroDivisionError"),
    "a syntax error": ("[2, 10])", "[2, 10]", "could not be loaded"),
    "a skip": ("    answer.expect(", "    __import__('pytest').skip()\n    answer.expect(", "Skipped"),
    "an assertion in a library": (
        "    answer.expect(",
        "    np.testing.assert_equal(1, 2)\n    answer.expect(",
        "at fault",
    ),
    "an exiting worker": (
        "    answer.expect(",
        "    __import__('os')._exit(0)\n    answer.expect(",
        "worker process exited",
    ),
    "no points": ("@points(1)", "", "has no @points"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_check_error_records_no_score(toy, fault):
    old, new, message = FAULTS[fault]
    write_submission(toy, "toy", "s1", create_notebook(toy, "toy"))
    edit_file(toy / CHECKS_PATH, old, new)
    entry = grade_class(toy, "toy", ok=False)["s1"]
    assert (entry["status"], entry["exercises"]) == ("error", {})
    assert message in entry["notes"][0]
    assert read_auto_scores(toy, "toy") == {}


def test_check_error_preserves_previous_score_and_grades_other_students(submitted_course):
    toy = submitted_course
    grade_class(toy, "toy")
    edit_file(
        toy / "autograder/checks/toy/test_shrink.py",
        "[0.25, -1]",
        "lambda run: [0.25, -1] if run.z[0] < 0.3 else exit()",
    )
    statuses = {student_id: entry["status"] for student_id, entry in grade_class(toy, "toy", ok=False).items()}
    assert statuses == {"right": "graded", "partly": "graded", "wrong": "error"}
    assert read_auto_scores(toy, "toy") == EXPECTED_SCORES


def test_exception_is_reported_once_with_student_line(toy):
    write_submission(
        toy, "toy", "s1", create_notebook(toy, "toy", shrink_answer="def shrink(v, lam):\n    w = v\n    return w[99]")
    )
    entry = grade_class(toy, "toy")["s1"]
    assert len(entry["exercises"]["shrink"]["feedback"]) == 1
    assert "shrink raised IndexError" in get_feedback(entry)
    assert "in line 3 of its cell: return w[99]" in get_feedback(entry)


def test_feedback_omits_hidden_input(toy):
    overfitted_answer = "def shrink(v, lam):\n    return v / (1 + 2 * lam) if len(v) == 2 else v"
    write_submission(toy, "toy", "s1", create_notebook(toy, "toy", shrink_answer=overfitted_answer))
    write_submission(
        toy,
        "toy",
        "s2",
        create_notebook(toy, "toy", shrink_answer=overfitted_answer.replace("else v", "else {}[str(v)]")),
    )
    entry, key_error_entry = grade_class(toy, "toy").values()
    assert "KeyError" in get_feedback(key_error_entry)
    assert not re.search(r"\d{3}", get_feedback(key_error_entry))
    assert get_scores(entry)["shrink"] == 0
    assert re.search(r"On a hidden input: z\[\d+\]: expected [-.\d]+, got [-.\d]+\n", get_feedback(entry))
    assert "np.array" not in get_feedback(entry)


@pytest.mark.slow
def test_students_validate_and_submit_without_proxlab(toy, tmp_path):
    home, exchange = tmp_path / "home", tmp_path / "exchange"
    for directory in (home, exchange):
        directory.mkdir()
    settings = f"c.CourseDirectory.course_id = 'proxlab'\nc.Exchange.root = '{exchange}'\n"
    (home / "nbgrader_config.py").write_text(f"{settings}c.Exchange.cache = '{home}/.cache'\n")
    with (toy / "nbgrader_config.py").open("a") as config:
        config.write(settings)

    run_program(toy, "nbgrader", "release_assignment", "toy")
    run_program(home, "nbgrader", "fetch_assignment", "toy")
    assert "VALIDATION FAILED" in run_program(home, "nbgrader", "validate", "toy/toy.ipynb").output
    nbformat.write(nbformat.from_dict(create_notebook(toy, "toy")), home / "toy/toy.ipynb")
    assert "Success!" in run_program(home, "nbgrader", "validate", "toy/toy.ipynb").output
    run_program(home, "nbgrader", "submit", "toy")
    run_program(toy, "nbgrader", "collect", "toy")
    [entry] = grade_class(toy, "toy").values()
    assert get_scores(entry) == {"shrink": 10, "twice": 5}
    run_program(toy, "nbgrader", "release_feedback", "toy")
    run_program(home, "nbgrader", "fetch_feedback", "toy")
    [feedback_path] = home.glob("toy/feedback/*/toy.html")
    assert feedback_path.read_text() == read_feedback_page(toy, "toy", entry["student"])


def test_undiagnosed_answers_are_grouped_until_mistake_is_listed(toy):
    for student_id, formula in [("s1", "v / (1 + lam**2)"), ("s2", "v * (lam * lam + 1) ** -1"), ("s3", "v - lam")]:
        write_submission(
            toy,
            "toy",
            student_id,
            create_notebook(toy, "toy", shrink_answer=f"def shrink(v, lam):\n    return {formula}"),
        )
    (toy / "autograder/checks/toy/shrink.toml").write_text("")
    grade_class(toy, "toy")
    groups = (toy / "reports/toy.html").read_text().split("no known cause")[1].split("</table>")[0].split("<tr>")[1:]
    assert [re.findall(r">(s\d)</a>", group) for group in groups] == [["s1", "s2"], ["s3"]]
    assert "The code of s1" in groups[0]

    mistakes_toml = '[[shrink.mistake]]\nsays = "lam is squared."\ncosts = 0.25\nedits = [{ "2 * lam" = "lam**2" }]'
    (toy / "autograder/checks/toy/shrink.toml").write_text(mistakes_toml)
    assert [get_scores(entry)["shrink"] for entry in grade_class(toy, "toy").values()] == [7.5, 7.5, 0]


def test_unbuilt_source_edit_does_not_change_grades(toy):
    write_submission(toy, "toy", "s1", create_notebook(toy, "toy"))
    edit_file(toy / "source/toy/toy.ipynb", "(1 + 2 * lam)", "(1 + 2 * lam) / 2")
    assert get_scores(grade_class(toy, "toy")["s1"])["shrink"] == 10
    assert "reference answer fails" in run_program(toy, "pytest", "autograder/checks/toy", ok=False).output
