"""Tests of resource limits and crashes in `shrink`, in one batch. The later exercise `twice` must be unaffected."""

import shutil
import textwrap

import pytest

from tests.tools import (
    configure_course,
    create_notebook,
    get_feedback,
    get_scores,
    grade_class,
    read_feedback_page,
    write_submission,
)

pytestmark = pytest.mark.slow
CORRECT = "def shrink(v, lam):\n    return v / (1 + 2 * lam)\n"
# Each value is the source and a substring of the expected feedback.
FATAL = {
    "loop": ("while True:\n    pass", "time limit"),
    "loop under a bare except": ("while True:\n    try:\n        while True: pass\n    except: pass", "time limit"),
    "loop in C": ("sum(range(10**12))", "time limit"),
    "sleep": ("import time; time.sleep(1000)", "time limit"),
    "stop": ("import os, signal; os.kill(os.getpid(), signal.SIGSTOP)", "time limit"),
    "print flood": ("while True:\n    print('x' * 1000)", "time limit"),
    "sys.exit": ("import sys; sys.exit(3)", "SystemExit"),
    "interrupt": ("raise KeyboardInterrupt", "KeyboardInterrupt"),
    "os._exit": ("import os; os._exit(0)", "ended the Python process"),
    "closed channel": ("import os; os.closerange(3, 64); sum(range(10**12))", "time limit"),
    "crash": ("import ctypes; ctypes.string_at(0)", "crashed the Python process"),
    "recursion": ("f = lambda: f()\nf()", "RecursionError"),
    "memory": ("hoard = []\nwhile True:\n    hoard.append(np.ones(10**7))", "of memory"),
    "many files": ("for i in range(10**6):\n    open(str(i), 'wb').write(bytes(10**6))", "MB of files"),
    "one large file": ("out = open('big', 'wb')\nwhile True:\n    out.write(bytes(10**6))", "MB of files"),
    "deep directories": ("import os\nfor _ in range(1500):\n    os.mkdir('d'); os.chdir('d')", "directories"),
    "exception": ("1 / 0", "ZeroDivisionError"),
}
HARMLESS = {
    "input": "name = input('Your name? ')",
    "pip": "!pip install numpy\n%pip install scipy\n%conda install cvxpy",
    "magics": "%matplotlib widget\n%load_ext no_such_thing\n%no_such_magic\n%time 1 + 1",
    "cell magic": "%%time",
    "absent package": "import no_such_package",
    "warnings": "import warnings; warnings.warn('careful'); np.log(0)",
    "long output": "print('x' * 10**7)",
    "closed stdout": "import sys; sys.stdout.close(); print('still here')",
    "own files": "np.save('mine.npy', np.ones(3)); np.load('mine.npy'); plt.plot([1]); plt.savefig('mine.png')",
    "threads": "from concurrent.futures import ThreadPoolExecutor\nlist(ThreadPoolExecutor(4).map(abs, range(9)))",
    "joblib": "import joblib; joblib.Parallel(-1)(joblib.delayed(abs)(i) for i in range(3))",
    "late imports": "import scipy.optimize, sklearn.linear_model, decimal, sqlite3",
}
SYNTAX_ERRORS = {
    "in the function": ("def shrink(v, lam):\n    return v / (1 + 2 * lam", 0),
    "after the function": (f"{CORRECT}\nprint('done'", 10),
    "before the function": (f"for x in range(3)\n    print(x)\n{CORRECT}", 10),
}


def wrap_in_function(body):
    return f"def shrink(v, lam):\n{textwrap.indent(body, '    ')}\n"


@pytest.fixture(scope="module")
def graded_course(built_toy, tmp_path_factory):
    toy = shutil.copytree(built_toy, tmp_path_factory.mktemp("unruly") / "course")
    configure_course(toy, step_seconds=1.5, memory_mb=300, disk_mb=20)
    answers = {f"{name} inside": wrap_in_function(body) for name, (body, _) in FATAL.items()}
    answers |= {f"{name} outside": f"{CORRECT}{body}" for name, (body, _) in FATAL.items()}
    answers |= {name: f"{lines}\n{CORRECT}" for name, lines in HARMLESS.items()}
    answers |= {name: source for name, (source, _) in SYNTAX_ERRORS.items()}
    answers["crash first"] = f"import os\nos._exit(1)\n{CORRECT}"
    answers["called in a cell"] = (
        wrap_in_function("while True: pass") + "shrink(1, 1)\na = shrink(2, 2)\nb = shrink(3, 3)"
    )
    answers["huge result"] = wrap_in_function("return np.zeros(5 * 10**6)")
    answers["cyclic result"] = wrap_in_function("result = []\nresult.append(result)\nreturn result")
    for student_id, answer in answers.items():
        write_submission(toy, "toy", student_id, create_notebook(toy, "toy", shrink_answer=answer))
    return toy, grade_class(toy, "toy")


@pytest.mark.parametrize("case", FATAL)
def test_fatal_code_in_function_fails_only_its_exercise(graded_course, case):
    entry = graded_course[1][f"{case} inside"]
    assert get_scores(entry) == {"shrink": 0, "twice": 5}
    assert FATAL[case][1] in get_feedback(entry)


@pytest.mark.parametrize("case", FATAL)
def test_fatal_code_at_top_level_keeps_full_score(graded_course, case):
    toy, results = graded_course
    assert get_scores(results[f"{case} outside"]) == {"shrink": 10, "twice": 5}
    assert FATAL[case][1] in read_feedback_page(toy, "toy", f"{case} outside")
    assert "data:image/png" in read_feedback_page(toy, "toy", f"{case} outside")


@pytest.mark.parametrize("case", [*HARMLESS, "crash first"])
def test_harmless_code_keeps_full_score(graded_course, case):
    toy, results = graded_course
    assert get_scores(results[case]) == {"shrink": 10, "twice": 5}
    assert len(read_feedback_page(toy, "toy", case)) < 300_000
    assert "PermissionError" not in read_feedback_page(toy, "toy", case)


@pytest.mark.parametrize("case", SYNTAX_ERRORS)
def test_syntax_error_affects_only_its_statement(graded_course, case):
    assert get_scores(graded_course[1][case]) == {"shrink": SYNTAX_ERRORS[case][1], "twice": 5}


def test_feedback_names_cause_of_failure(graded_course):
    toy, results = graded_course
    assert "SyntaxError" in get_feedback(results["in the function"])
    assert "line 2 of its cell: return v / (1 + 2 * lam" in get_feedback(results["in the function"])
    assert "more than 32 MB" in get_feedback(results["huge result"])
    assert "len(z): expected 2, got 1" in get_feedback(results["cyclic result"])
    assert (
        read_feedback_page(toy, "toy", "called in a cell").count(
            "statement did not finish within the time limit of 1.5 s"
        )
        == 3
    )
