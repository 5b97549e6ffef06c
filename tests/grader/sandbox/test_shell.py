"""Tests that compare the sandbox's shell with a real Jupyter kernel."""

import base64
import io

import nbformat
import pytest
from matplotlib.image import imread

from tests.tools import (
    create_code_cell,
    create_notebook,
    execute_notebook,
    grade_class,
    insert_cells,
    read_autograded,
    write_submission,
)

CELLS = [
    "total = SCALE + 1\ntotal",
    "_ * 2",
    "total;",
    "import sys\nprint('out', __name__)\nsys.stdout.flush()\nprint('err', file=sys.stderr)",
    "def later():\n    return total\ntotal = 7\nlater()",
    "SCALE = 5\ndouble(1)",
    "print('before')\n[][0]\nprint('after')",
    "display(np.eye(2), {'b': 1, 'a': [0.1 + 0.2]})",
    "%precision 3\nnp.pi",
    "%%capture caught\nprint('quiet')",
    "caught.stdout",
    "from dataclasses import dataclass\n@dataclass\nclass Run:\n    rho: float\nRun(1.5)",
    "import pickle\npickle.loads(pickle.dumps(Run(2)))",
    "plt.plot([1, 4, 2])\nplt.title(r'$\\rho$');",
    "plt.plot([1, 2])\nplt.show()\nprint('between')\nplt.figure(figsize=(3, 2))\nplt.semilogy([1, 100]);",
    "fig, axes = plt.subplots(1, 2, layout='constrained')\naxes[0].plot([2, 1], label='a')\nfig.legend();",
    "plt.plot([3, 1], label='outside')\nplt.legend(bbox_to_anchor=(1.4, 1));",
    "axes[1].plot([0, 1])\nfig",
    "plt.imshow(np.eye(3)[:2])\nplt.colorbar()\nplt.text(3, -1, 'far');",
    "_, (a, b) = plt.subplots(1, 2, sharey=True)\na.loglog([1, 9], [1, 1e5])\nb.twinx().plot([1e9, 2e9])\n"
    "a.set_ylabel('$f$')\nb.set_title('b')\nplt.suptitle('both', y=1.1)\nplt.tight_layout()",
    "plt.semilogy([2, 5], 'o')\nplt.grid(which='both')\nplt.gca().invert_yaxis()",
    "plt.subplot(projection='polar').plot([1, 2]);",
    "plt.get_fignums()",
    "handle = display('first', display_id=True)\nprint('below')\nhandle.update('second')",
    "from IPython.display import clear_output\nprint('gone')\nclear_output()\nprint('stays')",
    "import asyncio\nawait asyncio.gather(*(asyncio.sleep(0, n) for n in range(2)))",
    "task = asyncio.create_task(asyncio.sleep(0, 'slept'))",
    "await task",
    "import pandas as pd\nprint(pd.DataFrame(np.zeros((2, 30))))",
    "def inner(n):\n    timed = %timeit -q -o -n2 -r1 n + 1\n    return timed.best > 0\ninner(3)",
    "open('mine.py', 'w').write('x = 4')\nimport importlib\nimportlib.invalidate_caches()\nimport mine\nmine.x",
]


def normalize_output(output):
    """Return a comparable value for `output`: its text, its exception or its pixels."""
    if output.output_type == "stream":
        return output.name, output.text
    if output.output_type == "error":
        return output.ename, output.evalue
    if png := output.data.get("image/png"):
        return imread(io.BytesIO(base64.b64decode(png))).tobytes()
    return output.data["text/plain"]


def get_outputs_by_source(notebook):
    return {cell.source: list(map(normalize_output, cell.outputs)) for cell in notebook.cells if cell.source in CELLS}


@pytest.mark.slow
def test_cell_outputs_match_real_kernel(toy):
    notebook = insert_cells(create_notebook(toy, "toy"), None, *CELLS)
    write_submission(toy, "toy", "s1", notebook)
    grade_class(toy, "toy")
    kernel_outputs, sandbox_outputs = (
        get_outputs_by_source(execute_notebook(notebook, toy)),
        get_outputs_by_source(read_autograded(toy, "toy", "s1")),
    )
    assert len(kernel_outputs) == len(CELLS)
    assert [source for source in CELLS if sandbox_outputs[source] != kernel_outputs[source]] == []


def test_no_state_leaks_between_students(toy):
    state_changing_source = """import builtins, os
print('FOUND', [hasattr(np, 'left'), hasattr(builtins, 'left'), 'left' in globals(), 'LEFT' in os.environ,
                os.path.exists('left'), SCALE != 2, plt.rcParams['font.size'] == 30, np.geterr()['over'] == 'raise'])
np.left = builtins.left = left = os.environ['LEFT'] = '1'
open('left', 'w').close()
SCALE, plt.rcParams['font.size'] = 2.0001, 30
np.seterr(over='raise');"""
    for student_id in ("s1", "s2"):
        notebook = create_notebook(toy, "toy", plot=state_changing_source)
        notebook["cells"].append(create_code_cell(state_changing_source))
        write_submission(toy, "toy", student_id, notebook)
    grade_class(toy, "toy", "--jobs", 1)
    for student_id in ("s1", "s2"):
        cells = nbformat.read(toy / "autograded" / student_id / "toy/toy.ipynb", 4).cells
        printed = [cell.outputs[0].text for cell in cells if cell.source == state_changing_source]
        assert printed == [f"FOUND {[False] * 8}\n", f"FOUND {[True] * 8}\n"]
