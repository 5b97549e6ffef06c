"""Typical student edits of the toy notebook. Each modifies a `DraftSubmission`, and any can be combined."""

from dataclasses import dataclass, field

from tests.tools import create_code_cell, find_cell, insert_cells

NOTEBOOK_EDITS = []


@dataclass
class DraftSubmission:
    """A notebook and its attached files."""

    notebook: dict
    files: dict = field(default_factory=dict)

    def replace_source(self, cell_id, old, new):
        find_cell(self.notebook, cell_id)["source"] = "".join(find_cell(self.notebook, cell_id)["source"]).replace(
            old, new
        )

    def prepend_source(self, cell_id, source):
        """Insert `source` at the start of the cell `cell_id`, below any cell magic."""
        self.append_source(cell_id, "")
        magic, rest = "", find_cell(self.notebook, cell_id)["source"]
        if rest.startswith("%%"):
            magic, _, rest = rest.partition("\n")
        find_cell(self.notebook, cell_id)["source"] = f"{magic}\n{source}\n{rest}".lstrip()

    def append_source(self, cell_id, source):
        find_cell(self.notebook, cell_id)["source"] = (
            f"{''.join(find_cell(self.notebook, cell_id)['source'])}\n{source}"
        )

    def add_cells(self, after_id, *sources):
        insert_cells(self.notebook, after_id, *sources)


def register_edit(function):
    NOTEBOOK_EDITS.append(function)
    return function


@register_edit
def shadow_function_with_result(draft):
    draft.add_cells(None, "shrink = 0.5\nprint(shrink)")


@register_edit
def delete_lesson_function(draft):
    draft.add_cells(None, "del double")


@register_edit
def mutate_setting(draft):
    draft.prepend_source("shrink_answer", "options = {'one': 1}")
    draft.replace_source("shrink_answer", "(1 +", "(options['one'] +")
    draft.add_cells(None, "options['one'] = 5")


@register_edit
def reassign_lesson_constant(draft):
    draft.append_source("plot", "SCALE = 7\nprint(SCALE)")


@register_edit
def define_helper_twice(draft):
    draft.prepend_source("shrink_answer", "def helper(lam):\n    return lam")
    draft.replace_source("shrink_answer", "* lam)", "* helper(lam))")
    draft.prepend_source("twice_answer", "def helper():\n    pass")


@register_edit
def edit_lesson(draft):
    draft.replace_source("lesson", "def double(v):", "def double(v, note=None):")
    draft.replace_source("twice_answer", "double(as_floats(v)", "double(note='mine', v=as_floats(v)")


@register_edit
def add_import_to_lesson(draft):
    draft.prepend_source("lesson", "from math import sqrt")
    draft.replace_source("shrink_answer", "v /", "sqrt(1) * v /")


@register_edit
def insert_cell_above_lesson(draft):
    draft.notebook["cells"].insert(0, create_code_cell("SCALE = 'mine'\nprint(SCALE)"))


@register_edit
def edit_given_cell(draft):
    draft.replace_source("given", "def as_floats(v):", "WHERE = 'given'\ndef as_floats(v, loud=False):")
    draft.add_cells("twice", "print(WHERE, as_floats([1], loud=True))")


@register_edit
def use_trial_result(draft):
    draft.add_cells("twice", "print(shrunk)")


@register_edit
def import_attached_module(draft):
    draft.files["mine/tools.py"] = "def same(v):\n    return v"
    draft.prepend_source("shrink_answer", "from mine.tools import same")
    draft.replace_source("shrink_answer", "return ", "return same(1) * ")


@register_edit
def run_script(draft):
    draft.files["script.py"] = "ONE = 1\nprint('loaded')"
    draft.add_cells("twice_statement", "%run script.py")
    draft.replace_source("twice_answer", "return ", "return ONE * ")


@register_edit
def write_module(draft):
    draft.add_cells(
        "lesson",
        "%%capture\nopen('made.py', 'w').write('UNIT = 1')",
        "import importlib\nimportlib.invalidate_caches()\nimport made",
    )
    draft.replace_source("twice_answer", "return ", "return made.UNIT * ")


@register_edit
def use_thread_pool(draft):
    draft.prepend_source("twice_answer", "from multiprocessing.pool import ThreadPool")
    draft.replace_source("twice_answer", "return ", "return ThreadPool(2).map(float, [1])[0] * ")


@register_edit
def use_top_level_await(draft):
    draft.prepend_source("shrink_answer", "import asyncio\nawaited = await asyncio.sleep(0, 1)")
    draft.replace_source("shrink_answer", "return ", "return awaited * ")


@register_edit
def add_time_magic(draft):
    draft.prepend_source("twice_answer", "%%time")


@register_edit
def add_timeit_magic(draft):
    draft.add_cells("shrink", "%timeit -n3 -r2 double(1)\nprint('timed')")


@register_edit
def use_pandas_and_seaborn(draft):
    draft.prepend_source(
        "plot", "import pandas as pd, seaborn as sns\nsns.set_theme()\nprint(pd.DataFrame({'a': [1.5]}))"
    )


@register_edit
def introduce_mistake(draft):
    draft.replace_source("shrink_answer", "2 * ", "3 * ")


@register_edit
def fix_answer_later(draft):
    draft.add_cells("twice", "def shrink(v, lam):\n    return v * (1 / (1 + lam + lam))")


@register_edit
def redefine_answer_later(draft):
    draft.add_cells("plot", "def twice(v):\n    return 3 * np.asarray(v)")


@register_edit
def turn_warnings_into_errors(draft):
    draft.prepend_source("shrink_answer", "import warnings\nwarnings.filterwarnings('error', category=RuntimeWarning)")


@register_edit
def dispatch_from_stub(draft):
    draft.append_source(
        "twice_answer",
        "import functools\nimplementation = twice\n@functools.singledispatch\ndef twice(v):\n"
        "    raise NotImplementedError()\ntwice.register(object, implementation);",
    )


@register_edit
def overwrite_draft(draft):
    draft.prepend_source("twice_answer", "def twice(v):\n    return None")


@register_edit
def read_globals_dynamically(draft):
    draft.replace_source("twice_answer", "return ", "return ('shrunk' in globals()) * ")


@register_edit
def add_draft_below_error(draft):
    draft.add_cells("shrink_answer", "1 / 0\ndef shrink(v, lam):\n    return v")
