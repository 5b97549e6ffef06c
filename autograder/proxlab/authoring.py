"""The public API for check files. See docs/authoring.md for the guide, and each class for its parameters.

A check is a pytest function in `autograder/checks/ASSIGNMENT/test_EXERCISE.py`. Its docstring is the title that
students read. It runs once for the whole class, and only declares its expectations of some calls:

    @points(2)
    def test_is_the_prox(answer: Answer, seeded: Seeded) -> None:
        "The result is the prox of the squared norm."
        call = Call("z = shrink(v, lam)", v=seeded("shrink").standard_normal(30), lam=1.5)
        answer.expect(call, "z")

- `points` marks a function as a check, and sets its weight and the check that it `needs`.
- `Answer` is the type of the fixture `answer`, whose methods declare the expectations.
- `Seeded` is the type of the fixture `seeded`, which returns a NumPy generator for a name and the course's seed.
- `Call` is a line of code with its arguments, and `Function` is a function that a call passes as an argument.
- `Run` is a call with its results, which a function given as an expected value receives.
"""

from proxlab.checking.answer import Answer
from proxlab.checking.call import Call, Function
from proxlab.checking.candidate import Run
from proxlab.engine.plugin import Seeded, points

__all__ = ["Answer", "Call", "Function", "Run", "Seeded", "points"]
