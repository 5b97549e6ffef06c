"""Tests that an error in a check file or a list of mistakes is reported with its reason."""

import numpy as np
import pytest

from proxlab.checking.answer import Answer, Check
from proxlab.checking.call import Call, Function
from proxlab.checking.course_namespace import CourseNamespace
from proxlab.checking.exercise_checker import ExerciseChecker
from proxlab.checking.mutant import Reference
from tests.tools import edit_file, run_program, run_proxlab

SOURCE = "def shrink(v, lam):\n    for _ in range(1):\n        z = np.maximum(v - lam / 3, 0)\n    return z\n"
LISTED = '[[shrink.mistake]]\nsays = "First."\ncosts = 0.2\nedits = [{ "lam / 3" = "lam / 7" }]\n'
PROOF_FAILURES = {
    "lam / 3 + 0": "No call of the checks shows this mistake",
    "2 * lam / 14": "the same values as that other cause",
    "lam / 3 / 0": "raises an exception",
    "lam / count": "uses an undefined name",
    "lam / * 3": "not valid Python",
    "np.random.default_rng().random()": "gives other values each time it runs",
    "9 * lam": "all zeros",
    "0.25": "too few digits",
}
CHECKS_PATH, MISTAKES_PATH = "autograder/checks/toy/test_shrink.py", "autograder/checks/toy/shrink.toml"
AUTHORING_ERRORS = {
    "argument": (CHECKS_PATH, "lam=1.5", "lam=object()", "The argument lam (object)"),
    "line": (CHECKS_PATH, "z = shrink(v, lam)", "z = shrink(v, lam", "The line of a Call is not valid Python"),
    "quantity": (CHECKS_PATH, 'TINY, "z"', 'TINY, "z +"', "A quantity is not valid Python"),
    "toml": (MISTAKES_PATH, "costs = 0.3", "costs = ", "shrink.toml could not be read"),
}


def verify_edit(directory, new_text):
    """Return the problems of a list whose second mistake replaces the threshold with `new_text`."""
    path = directory / "shrink.toml"
    path.write_text(LISTED + LISTED.replace("First", "Second").replace("lam / 7", new_text))
    namespace = CourseNamespace([SOURCE], [SOURCE], directory)
    reference, check = Reference(namespace, "shrink"), Check("The result is right.", 10, None)
    answer = Answer(check, [], namespace, lambda name: reference)
    call = Call("z = shrink(v, lam)", v=np.array([1.0, 4.0]), lam=1.0)
    answer.expect(call, "z")
    answer.expect(call, "z", differs_from=lambda run: run.but(lam=2.0).z)
    checker = ExerciseChecker(path, 10, ["shrink"], lambda name: reference)
    checker.checks.append(check)
    return "\n".join(checker.verify_mistakes())


@pytest.mark.parametrize("new_text", PROOF_FAILURES)
def test_failed_proof_gives_its_reason(tmp_path, new_text):
    assert PROOF_FAILURES[new_text] in verify_edit(tmp_path, new_text)


@pytest.mark.parametrize("fault", AUTHORING_ERRORS)
def test_authoring_error_is_reported_without_a_traceback(toy, fault):
    path, old, new, message = AUTHORING_ERRORS[fault]
    edit_file(toy / path, old, new)
    outputs = run_proxlab(toy, "build", ok=False), run_program(toy, "pytest", CHECKS_PATH, ok=False).output
    for output in outputs:
        assert message in output
        assert "Traceback" not in output and "INTERNALERROR" not in output
        assert path.rpartition("/")[2] in output and 'call.py", line' not in output


def test_invalid_sources_are_refused_when_they_are_declared():
    with pytest.raises(ValueError, match="The source of a Function is not valid Python"):
        Function("lambda x x")
    with pytest.raises(ValueError, match="A call uses an answer and assigns its results"):
        Call("")
