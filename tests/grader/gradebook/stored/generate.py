"""Write the archive of a small course that an earlier release graded, marked and closed.

Run it in a checkout of that release, with that release's Python and pinned libraries:

    PYTHONPATH=.:autograder python PATH/TO/generate.py VERSION OUTPUT.tar.xz

The archive holds the course, and in expected/ that release's own exports. All answers are model-written.
"""

import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from tests import toy
from tests.tools import configure_course, create_notebook, enter_mark, run_program, write_submission

WRONG_SHRINK = "def shrink(v, lam):\n    return v / (1 + lam)"
HELD_SHRINK = "import missing_package\ndef shrink(v, lam):\n    return missing_package.shrink(v, lam)"


def grade_and_mark(course, assignment, version):
    answers = {name: {} for name in ("right", "late", "unmarked", "reopened", "resubmitted")}
    answers |= {"wrong": {"shrink_answer": WRONG_SHRINK}, "held": {"shrink_answer": HELD_SHRINK}}
    for student, cells in answers.items():
        path = write_submission(course, assignment, student, create_notebook(course, assignment, **cells), "toy.ipynb")
        path.with_name("timestamp.txt").write_text(f"2027-03-0{2 if student == 'late' else 1} 12:00:00 UTC")
    write_submission(course, assignment, "unreadable", b"%PDF", "toy.ipynb")
    run_program(course, "nbgrader", "db", "assignment", "add", assignment, "--duedate=2027-03-01 23:59:00 UTC")
    run_program(course, "proxlab", "grade", assignment)
    for student in answers.keys() - {"unmarked"}:
        enter_mark(course, assignment, student, "plot", 2)
        enter_mark(course, assignment, student, "why", 2.5, "Name the factor.")
    enter_mark(course, assignment, "held", "shrink", 6)
    if version > 1:
        mark_with_rubric(course, assignment, "right")
    write_submission(
        course, assignment, "reopened", create_notebook(course, assignment, why="Another reason."), "toy.ipynb"
    )
    run_program(course, "proxlab", "grade", assignment)


def mark_with_rubric(course_directory, assignment, student):
    from proxlab.course.folder import Course
    from proxlab.grading.ledger import AssignmentRepository
    from proxlab.marking.marksheet import Marking, Marksheet
    from proxlab.marking.questions import questions_of

    course = Course(course_directory)
    with AssignmentRepository(course, course.load_release(assignment)) as ledger:
        sheet = Marksheet(ledger.session, questions_of(ledger)["why"])
        [entry] = sheet.entries([student])
        marking = Marking(frozenset([sheet.rubric[1].id]), 0.5, "Name the direction.", True)
        sheet.accept(entry.marking, marking)
        sheet.write(entry, marking, "marker-1")
        ledger.session.commit()


def write_course(course, version):
    toy.write_course(course)
    configure_course(course, late_percent_per_day=10)
    assignments = ["toy", "closed"] if version > 1 else ["toy"]
    if version > 1:
        shutil.copytree(course / "autograder/checks/toy", course / "autograder/checks/closed")
        (course / "source/closed").mkdir()
        shutil.copy(course / "source/toy/toy.ipynb", course / "source/closed/closed.ipynb")
    run_program(course, "proxlab", "build")
    for assignment in assignments:
        grade_and_mark(course, assignment, version)
    if version > 1:
        run_program(course, "proxlab", "close", "closed")
    write_submission(course, "toy", "resubmitted", create_notebook(course, "toy", shrink_answer=WRONG_SHRINK))
    for assignment in assignments:
        run_program(course, "proxlab", "export", assignment, "-o", f"expected/{assignment}.csv")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, tarfile.open(sys.argv[2], "w:xz") as archive:
        write_course(Path(directory), int(sys.argv[1]))
        for path in sorted(Path(directory).iterdir()):
            if path.name not in (".proxlab", "autograded", "feedback", "reports"):
                archive.add(path, path.name)
