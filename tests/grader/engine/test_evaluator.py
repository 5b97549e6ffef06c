"""Tests of scores where the grader cannot, or need not, run everything that the student's kernel ran."""

import shutil

import pytest

from tests.tools import (
    configure_course,
    create_markdown_cell,
    create_notebook,
    enter_mark,
    export_grades,
    export_statuses,
    find_cell,
    get_scores,
    grade_class,
    insert_cells,
    open_gradebook,
    read_feedback_page,
    write_submission,
)

FULL_SCORES, ZERO_SHRINK_SCORES = {"shrink": 10, "twice": 5}, {"shrink": 0, "twice": 5}
CORRECT = "def shrink(v, lam):\n    return v / (1 + 2 * lam)\n"
WRONG = CORRECT.replace("2 * ", "")
SLEEP, C_LOOP = "import time\ntime.sleep(60)\n", "sum(range(10**12))\n"
BLANK = {"why": "YOUR ANSWER HERE", "plot": ""}
CORRECT_ANSWERS = {
    "long trial under %%time": f"%%time\n{SLEEP}{CORRECT}{C_LOOP}",
    "long trial under %%capture": f"%%capture\n{CORRECT}{C_LOOP}",
    "stopped threads": f"import threading\nt = threading.Thread(target=eval, args=['any(0 for _ in range(10**12))'])\n"
    f"t.start() or t.join()\n{CORRECT}",
    "replays are free": f"import time\ntime.sleep(0.7)\n{C_LOOP * 3}{CORRECT}",
    "more trials than the notebook's time": f"import time\n{'time.sleep(0.8);' * 5}\n{CORRECT}",
    "an unused package": f"import absent_package as ap\nap.theme()\nfor n in [2]: K = n\n{CORRECT.replace('2', 'K')}",
    "warnings as errors": f"import warnings\nwarnings.simplefilter('error')\nnp.seterr(all='raise')\n{CORRECT}",
    "low recursion limit": f"import inspect, sys\n{CORRECT}sys.setrecursionlimit(len(inspect.stack()) + 30)",
    "shadowed builtins": f"{CORRECT}len = list = max = print = 0",
    "dispatch from a stub": "import functools\n@functools.singledispatch\ndef shrink(v, lam):\n"
    "    raise NotImplementedError()\n@shrink.register(np.ndarray)\n" + CORRECT.replace("shrink", "_"),
    "failure after a shell command": "lines = !echo 1\nprint(lines[0])\n"
    f"for K in [2]: pass\n{CORRECT.replace('2', 'K')}",
    "timings kept": f"timing = %timeit -o -q -r4 1\nK = len(timing.all_runs) / 2\n{CORRECT.replace('2', 'K')}",
    "process pool": f"import multiprocessing as mp\nK = mp.Pool(2).map(abs, [-2])[0]\n{CORRECT.replace('2', 'K')}",
    "draft below an error": f"{CORRECT}1 / 0\n{WRONG}",
}
REARRANGED = ["uploaded twice", "self-check deleted", "mended, then scratch work"]
# Each value is the source and a substring of the expected note.
HELD_ANSWERS = {
    "package": (f"from absent_package import fast\n@fast\n{CORRECT}", "'absent_package', which the grader lacks"),
    "package in the function": (CORRECT.replace("return", "import absent_package; return"), "'absent_package'"),
    "star import": (f"from absent_package import *\n{CORRECT.replace('2', 'TWO')}", "'absent_package'"),
    "cell magic": (f"%%cython\n{CORRECT}", "an extension"),
    "other version": (CORRECT.replace("2", "np.float_(2)"), "other versions"),
    "file": (f"K = np.loadtxt('two.txt')\n{CORRECT.replace('2', 'K')}", "a file"),
    "slow constant": (f"import time\nK = time.sleep(60) or 2\n{CORRECT.replace('2', 'K')}", "time limit"),
    "keyboard": (f"K = int(input('K? ') or 1)\n{CORRECT.replace('2', 'K')}", "reads from the keyboard"),
    "shell output": (f"lines = !echo 1\nK = 1 + len(lines)\n{CORRECT.replace('2', 'K')}", "a shell command"),
    "shell-written file": (
        f"open('k', 'w').write('1')\n!echo 2 > k\nK = int(open('k').read())\n{CORRECT.replace('2', 'K')}",
        "a shell command",
    ),
    "swallowed import error": (
        f"try:\n    from absent_package import K\nexcept ImportError:\n    K = 1\n{CORRECT.replace('2', 'K')}",
        "'absent_package'",
    ),
    "aliased setting": (
        f"a = b = [1]\nb[0] = int(input() or 1)\n{CORRECT.replace('2', 'a[0]')}",
        "reads from the keyboard",
    ),
    "patched library": (
        f"{CORRECT}import proxlab.sandbox.child.calls as c\nc.find_aliased_paths = None",
        "grader's own",
    ),
    "slow table": (
        f"import time\nK = [0]\ndef fill():\n    time.sleep(60)\n    K[0] = 2\nfill()\n{CORRECT.replace('2', 'K[0]')}",
        "`fill()`, which did not finish",
    ),
}
HELD_SCORES = {"patched library": {"shrink": 0, "twice": 0}} | dict.fromkeys(
    ["keyboard", "shell output", "shell-written file", "swallowed import error", "aliased setting"],
    FULL_SCORES | {"shrink": 7},
)
WRONG_ANSWERS = {
    "wrong, beside an unused package": f"import absent_package\n{WRONG}",
    "wrong, beside a long trial": f"{WRONG}{SLEEP}",
    "wrong, beside stand-ins": f"!pip install x\nname = input()\n{WRONG}%timeit shrink(1, 1)",
    "wrong, after a tainted draft": f"K = input()\nK = 1\n{CORRECT.replace('2', 'K')}",
    "endless": "def shrink(v, lam):\n    while True: pass\nshrink(1, 1)",
    "blank, beside an absent package": "import absent_package",
}


@pytest.fixture(scope="module")
def graded_course(built_toy, tmp_path_factory):
    """Grade all the cases in one batch, and return the course directory, the results and the statuses."""
    toy = shutil.copytree(built_toy, tmp_path_factory.mktemp("running") / "course")
    configure_course(toy, step_seconds=1, notebook_seconds=3)
    for student_id, answer in (
        CORRECT_ANSWERS | WRONG_ANSWERS | {name: source for name, (source, _) in HELD_ANSWERS.items()}
    ).items():
        write_submission(toy, "toy", student_id, create_notebook(toy, "toy", shrink_answer=answer, **BLANK))

    broken_lesson = create_notebook(toy, "toy")
    find_cell(broken_lesson, "lesson")["source"] = "import numpy as np\ndef double(v):\n    raise ValueError"
    write_submission(toy, "toy", "spoiled lesson", broken_lesson)
    without_self_check = insert_cells(create_notebook(toy, "toy"), "twice_answer", "double = None")
    without_self_check["cells"].remove(find_cell(without_self_check, "twice"))
    write_submission(toy, "toy", "self-check deleted", without_self_check)
    fix_source = f"%%time\n{CORRECT}\nshrink = shrink(1, 1)"
    fixed_notebook = insert_cells(
        create_notebook(toy, "toy", shrink_answer=WRONG), None, fix_source, *["shrink = 1"] * 9
    )
    write_submission(toy, "toy", "mended, then scratch work", fixed_notebook)
    plot = f"{SLEEP}for v in ([1, 2], [3, 1]):\n    plt.plot(twice(v))"
    write_submission(toy, "toy", "stopped above the plot", create_notebook(toy, "toy", plot=plot))
    write_submission(
        toy,
        "toy",
        "uploaded twice",
        create_notebook(toy, "toy", shrink_answer="from mine import shrink"),
        "hw/toy.ipynb",
    )
    write_submission(toy, "toy", "uploaded twice", CORRECT.encode(), "hw/mine-1.py")

    blank = create_notebook(toy, "toy", **BLANK)
    write_submission(toy, "toy", "blank", insert_cells(create_notebook(toy, "toy", **BLANK), "shrink", "print(SCALE)"))
    write_submission(toy, "toy", "blank", b"x = 1", "mine.py")
    write_submission(toy, "toy", "in a pdf", blank)
    write_submission(toy, "toy", "in a pdf", b"%PDF", "why.pdf")
    write_submission(toy, "toy", "in another notebook", blank)
    write_submission(
        toy,
        "toy",
        "in another notebook",
        create_notebook(toy, "toy", plot="", shrink_answer="", twice_answer=""),
        "b.ipynb",
    )
    write_submission(
        toy, "toy", "in a comment", insert_cells(create_notebook(toy, "toy", **BLANK), "shrink", "# It pulls them in.")
    )
    write_submission(
        toy,
        "toy",
        "in stray text",
        insert_cells(create_notebook(toy, "toy", **BLANK), "title", create_markdown_cell("It pulls.")),
    )
    return toy, grade_class(toy, "toy", "--jobs", 2), export_statuses(toy, "toy")


@pytest.mark.parametrize("student_id", [*CORRECT_ANSWERS, "spoiled lesson", "stopped above the plot", *REARRANGED])
def test_correct_answer_earns_full_score(graded_course, student_id):
    assert get_scores(graded_course[1][student_id]) == FULL_SCORES
    assert graded_course[2][student_id] == ("graded" if student_id in CORRECT_ANSWERS else "unmarked")


@pytest.mark.parametrize("student_id", ["spoiled lesson", "stopped above the plot"])
def test_plot_is_rendered(graded_course, student_id):
    assert "data:image/png" in read_feedback_page(graded_course[0], "toy", student_id)


@pytest.mark.parametrize("student_id", HELD_ANSWERS)
def test_unsupported_code_is_held_with_reason(graded_course, student_id):
    toy, results, statuses = graded_course
    assert (get_scores(results[student_id]), statuses[student_id]) == (
        HELD_SCORES.get(student_id, ZERO_SHRINK_SCORES),
        "held",
    )
    assert HELD_ANSWERS[student_id][1] in " ".join(results[student_id]["notes"])
    assert "waits for a person" in read_feedback_page(toy, "toy", student_id)
    assert "waits for a person" in (toy / f"autograded/{student_id}/toy/toy.ipynb").read_text()
    with open_gradebook(toy) as gradebook:
        assert gradebook.find_submission("toy", student_id).needs_manual_grade


@pytest.mark.parametrize("student_id", WRONG_ANSWERS)
def test_wrong_answer_is_not_held(graded_course, student_id):
    expected_scores = ZERO_SHRINK_SCORES | {"shrink": 7} if student_id.startswith("wrong") else ZERO_SHRINK_SCORES
    assert (get_scores(graded_course[1][student_id]), graded_course[2][student_id]) == (expected_scores, "graded")


def test_blank_answer_is_held_only_if_possibly_misplaced(graded_course):
    toy, results, statuses = graded_course
    assert statuses["blank"] == "graded"
    locations = {"in a pdf": "'why.pdf'", "in another notebook": "'b.ipynb'"}
    for student_id, location in (locations | dict.fromkeys(["in a comment", "in stray text"], "the notebook")).items():
        assert statuses[student_id] == "held"
        assert (
            f"No answer to 'why' is in its place. A marker will look for it in {location}."
            in results[student_id]["notes"]
        )
    assert "look for it in &#39;why.pdf&#39;" in (toy / "reports/toy.html").read_text()


def test_manual_resolution_of_hold_lasts_until_code_changes(toy):
    for student_id in ("marked", "resolved"):
        write_submission(
            toy, "toy", student_id, create_notebook(toy, "toy", shrink_answer=HELD_ANSWERS["package"][0], **BLANK)
        )
    grade_class(toy, "toy")
    assert export_grades(toy, "toy")["marked"]["shrink"] == ""
    enter_mark(toy, "toy", "marked", "shrink", 9)
    enter_mark(toy, "toy", "resolved", "shrink", None)
    grade_class(toy, "toy", "--force")
    assert {student_id: row["total"] for student_id, row in export_grades(toy, "toy").items()} == {
        "marked": "14",
        "resolved": "5",
    }

    write_submission(
        toy, "toy", "marked", create_notebook(toy, "toy", shrink_answer=HELD_ANSWERS["star import"][0], **BLANK)
    )
    write_submission(toy, "toy", "resolved", create_notebook(toy, "toy", **BLANK))
    grade_class(toy, "toy")
    assert export_statuses(toy, "toy") == {"marked": "held", "resolved": "graded"}
