"""A small assignment, `toy`. Its exercise `shrink` is the worked example of docs/authoring.md, taken from there."""

import json
import re
import shutil

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from tests.tools import ROOT

GUIDE_EXAMPLES = dict(
    re.findall(r"```\w+\n# The ([\w -]+)\n(.*?)\n```", (ROOT / "docs/authoring.md").read_text(), re.DOTALL)
)
# The hidden region of a course that was written when authors had to paste it.
HIDDEN_TESTS = """### BEGIN HIDDEN TESTS
import os

assert os.environ.get("NBGRADER_EXECUTION") != "autograde", "Grade with the course's nbgrader_config.py."
### END HIDDEN TESTS"""
HIDDEN_TEST_JSON = json.dumps(HIDDEN_TESTS.split("HIDDEN TESTS")[1].strip("#\n"))[1:-1]
LESSON = """import matplotlib.pyplot as plt
import numpy as np

SCALE = 2


def double(v):
    return SCALE * v"""
TWICE = """def twice(v):
    \"\"\"Return 2v.\"\"\"
    ### BEGIN SOLUTION
    return double(as_floats(v))  # the given helper serves
    ### END SOLUTION"""
TWICE_CHECKS = '''import numpy as np

from proxlab.authoring import Call, points


@points(1)
def test_doubles(answer):
    """The result is 2v."""
    answer.expect(Call("z = twice(v)", v=np.array([1.0, 5.0])), "z", equals=[2, 10])
'''
PLOT = "### BEGIN SOLUTION\nplt.plot(twice([1, 2]))\nplt.show()\n### END SOLUTION"
WRITTEN = """<!-- BEGIN SOLUTION -->
The penalty pulls every entry towards zero by a factor $1 + 2\\lambda$.
<!-- BEGIN MARK SCHEME -->
**Marking guide.** Give all the points without a proof.

- 1 point: Says that entries move towards zero.
- 2 points: Names the factor.
<!-- END MARK SCHEME -->
<!-- END SOLUTION -->"""


def create_nbgrader_cell(cell_factory, cell_id, source, solution=False, points=None):
    """Create a cell with `cell_factory`, with nbgrader's metadata for `cell_id`, `solution` and `points`."""
    metadata = {"schema_version": 3, "grade_id": cell_id, "solution": solution, "locked": not solution, "task": False}
    metadata |= {"grade": True, "points": points} if points else {"grade": False}
    return cell_factory(source, id=cell_id, metadata={"nbgrader": metadata})


def write_course(directory):
    """Write the toy course to `directory`. It is worth 20 points: shrink 10, twice 5, plot 2 and why 3."""
    cells = [
        create_nbgrader_cell(new_markdown_cell, "title", "# A toy lesson\n\nIt doubles vectors."),
        create_nbgrader_cell(new_code_cell, "lesson", LESSON),
        create_nbgrader_cell(new_markdown_cell, "shrink_statement", "Write the prox of the squared norm."),
        create_nbgrader_cell(new_code_cell, "shrink_answer", GUIDE_EXAMPLES["answer cell"], solution=True),
        create_nbgrader_cell(new_code_cell, "shrink", GUIDE_EXAMPLES["self-check cell"], points=10),
        create_nbgrader_cell(new_code_cell, "given", "def as_floats(v):\n    return np.asarray(v, dtype=float)"),
        create_nbgrader_cell(new_code_cell, "trial", "shrunk = shrink(np.array([3.0, 9.0]), 1.0)"),
        create_nbgrader_cell(new_markdown_cell, "twice_statement", "Now double a vector."),
        create_nbgrader_cell(new_code_cell, "twice_answer", TWICE, solution=True),
        create_nbgrader_cell(new_code_cell, "twice", f"assert twice(1) == 2\n{HIDDEN_TESTS}", points=5),
        create_nbgrader_cell(new_markdown_cell, "plot_question", "Plot something."),
        create_nbgrader_cell(new_code_cell, "plot", PLOT, solution=True, points=2),
        create_nbgrader_cell(new_markdown_cell, "why_question", "Why is it called shrinking?"),
        create_nbgrader_cell(new_markdown_cell, "why", WRITTEN, solution=True, points=3),
    ]
    kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    (directory / "source/toy").mkdir(parents=True)
    nbformat.write(new_notebook(cells=cells, metadata={"kernelspec": kernelspec}), directory / "source/toy/toy.ipynb")
    shutil.copy(ROOT / "nbgrader_config.py", directory)
    write_checks(directory)


def write_checks(directory):
    checks_directory = directory / "autograder/checks/toy"
    checks_directory.mkdir(parents=True)
    for package in (checks_directory, checks_directory.parent):
        (package / "__init__.py").touch()
    (checks_directory / "test_shrink.py").write_text(GUIDE_EXAMPLES["check file"] + "\n")
    (checks_directory / "shrink.toml").write_text(GUIDE_EXAMPLES["list of mistakes"] + "\n")
    (checks_directory / "test_twice.py").write_text(TWICE_CHECKS)
