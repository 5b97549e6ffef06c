"""Tests of how saved outputs, images and Markdown are rendered for the student and the marker."""

import base64
import io
import json
import re
import shutil

import nbformat
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.image import imsave
from nbconvert.filters.markdown_mistune import markdown2html_mistune

from proxlab.course.directory import Course
from proxlab.course.release import Release
from proxlab.engine.output_comparison import attach_rerun, matches_saved_outputs
from proxlab.gradebook.repository import read_assignment
from proxlab.manual_grading.views import render_notebook as render_marker_notebook
from proxlab.models import Cell
from proxlab.outputs import TRUNCATION_NOTICE, WIDGET, Output
from proxlab.reports.cells import render_output
from proxlab.reports.feedback_notebook import render_feedback_notebook
from proxlab.reports.markdown import escape_tags, render_markdown
from proxlab.reports.notebook import convert_student_cells
from tests.tools import (
    configure_course,
    create_code_cell,
    create_markdown_cell,
    create_notebook,
    enter_mark,
    export_statuses,
    find_cell,
    grade_class,
    insert_cells,
    read_autograded,
    read_feedback_page,
    write_submission,
)
from tests.toy import create_nbgrader_cell


def create_png(side):
    file = io.BytesIO()
    imsave(file, np.random.default_rng(side).random((side, side, 3)))
    return file.getvalue()


def encode_base64(content):
    return base64.b64encode(content).decode()


def create_notebook_with_saved_plot(toy, source, stdout="4\n", image=None):
    notebook = create_notebook(toy, "toy", plot=source)
    find_cell(notebook, "plot")["outputs"] = [
        {"output_type": "display_data", "metadata": {}, "data": {"image/png": encode_base64(image or SMALL)}},
        {"output_type": "stream", "name": "stdout", "text": [stdout]},
    ]
    return notebook


SMALL, PHOTO = create_png(9), create_png(1200)
PLOT_SOURCE = "plt.plot([1, 2])\nprint(double(2))"
RERUN_CASES = {
    "agrees": (PLOT_SOURCE, None),
    "timed": (f"%%time\n%timeit 1\n{PLOT_SOURCE}", None),
    "prints something else": (PLOT_SOURCE.replace("(2)", "(3)"), "it printed something else"),
    "fails": (f"{PLOT_SOURCE}\n1 / 0", "it failed"),
    "draws nothing": ("print(4)", "it showed no figure"),
}
IMAGE_CASES = {
    "attached": "![](attachment:my%20page.png)",
    "resized": '<img src="attachment:my page.png" width="400">',
    "beside": "![working](scans/Page.png)",
    "beside, in a tag": '<center><img src="./page.png"></center>',
    "beside, unnamed": "See the photo.",
    "inline": f"![](data:image/png;base64,{encode_base64(SMALL)})",
    "inline photo": f"![](data:image/png;base64,{encode_base64(PHOTO)})",
}


def create_display(data):
    return {"output_type": "display_data", "metadata": {}, "data": data}


def create_stream(content):
    return {"output_type": "stream", "name": "stdout", "text": content}


def create_notebook_with_saved_outputs(toy):
    progress_bar = create_display({WIDGET: {"model_id": "a"}, "text/plain": "  0%|     | 0/3 [00:00<?, ?it/s]"})
    diagram = '<div class="sk-text-repr-fallback"><b>please rerun this cell</b></div><label>Ridge</label>'
    outputs_by_source = {
        "import pandas as pd\npd.DataFrame({'loss': [0.625]})": [
            create_display({"text/html": pd.DataFrame({"loss": [0.375]}).to_html()})
        ],
        "%timeit 1": [create_stream("7.77 ns ± 1 ns per loop (mean ± std. dev. of 7 runs, 100 loops each)\n")],
        "from tqdm.auto import tqdm\nfor _ in tqdm(range(3)): pass\nprint(1)": [progress_bar, create_stream("1\n")],
        "from tqdm.notebook import trange\nfor _ in trange(3): pass\nprint(2)": [progress_bar, create_stream("2\n")],
        "from sklearn.linear_model import Ridge\nRidge(3).fit([[1], [2]], [1, 2])": [
            create_display({"text/html": diagram, "text/plain": "Ridge(alpha=3)"})
        ],
        "from IPython.display import Math\ndisplay(Math(r'\\tfrac12'))": [
            create_display({"text/latex": r"$\displaystyle \tfrac12$"})
        ],
    }
    notebook = create_notebook(toy, "toy")
    find_cell(notebook, "trial")["outputs"] = [create_stream("saved trial output\n")]
    return insert_cells(
        notebook,
        "trial",
        *(create_code_cell(source) | {"outputs": saved} for source, saved in outputs_by_source.items()),
    )


@pytest.fixture(scope="module")
def graded_course(built_toy, tmp_path_factory):
    toy = shutil.copytree(built_toy, tmp_path_factory.mktemp("showing") / "course")
    configure_course(toy, output_mb=1)
    for student_id, (source, _) in RERUN_CASES.items():
        write_submission(toy, "toy", student_id, create_notebook_with_saved_plot(toy, source))
    for student_id, source in IMAGE_CASES.items():
        notebook = create_notebook(toy, "toy", why=source)
        find_cell(notebook, "why")["attachments"] = (
            {"my page.png": {"image/png": encode_base64(SMALL)}} if "attach" in source else {}
        )
        write_submission(toy, "toy", student_id, notebook)
        if student_id.startswith("beside"):
            write_submission(toy, "toy", student_id, SMALL, "page.png")
    large_output_cells = ["print('x' * 99_000)", "plt.imshow(np.random.rand(300, 300));"] * 12
    write_submission(
        toy, "toy", "flood", insert_cells(create_notebook(toy, "toy", plot=PLOT_SOURCE), "shrink", *large_output_cells)
    )
    write_submission(
        toy,
        "toy",
        "in parts",
        insert_cells(
            create_notebook(toy, "toy", why="One."),
            "why",
            create_markdown_cell("Two."),
            "3",
            create_markdown_cell("Four."),
        ),
    )
    write_submission(toy, "toy", "saved", create_notebook_with_saved_outputs(toy))
    return toy, grade_class(toy, "toy")


@pytest.fixture(scope="module")
def views(graded_course):
    """Return the four renderings of the submission `saved`, as text."""
    toy, course = graded_course[0], Course(graded_course[0])
    enter_mark(toy, "toy", "saved", "why", 1, "Use List<int> here.")
    with read_assignment(course, course.load_release("toy")) as repository:
        student_grade = repository.get_grade("saved")
        return {
            "feedback": read_feedback_page(toy, "toy", "saved"),
            "formgrader": json.dumps(read_autograded(toy, "toy", "saved")),
            "canvas": render_feedback_notebook(repository.release, student_grade).decode(),
            "marking": render_marker_notebook(repository, "saved", student_grade.result),
        }


@pytest.mark.parametrize("name", ["feedback", "formgrader", "canvas", "marking"])
def test_saved_outputs_are_shown_under_their_exercise(views, name):
    view = views[name]
    expected_order = ["saved trial output", "0.375", "printed something else", "<td>0.625", "7.77 ns", "Ridge(alpha=3)"]
    offsets = [view.index(fragment) for fragment in [*expected_order, "Return 2v."]]
    assert offsets == sorted(offsets)
    next_title = {"formgrader": "Now double a vector", "canvas": "## `twice`"}.get(name, "<span><code>twice</code>")
    assert offsets[-2] < view.index(next_title)
    assert view.count("ran the cell again") == 1
    assert "0%|" not in view
    assert "please rerun" not in view


def test_canvas_notebook_preserves_maths_and_angle_brackets(views):
    cells = nbformat.reads(views["canvas"], 4).cells
    bundles = [output.get("data", {}) for cell in cells for output in cell.get("outputs", [])]
    assert [bundle["text/latex"] for bundle in bundles if "text/latex" in bundle] == [r"$\displaystyle \tfrac12$"]
    assert views["canvas"].count("List&lt;int>") == 2
    assert "List<int>" not in views["canvas"]


@pytest.mark.parametrize("source", ["`a<b>`", "$a<b$", "```\n<b>\n```", "a\n\n    <b>", "<https://a.org>", r"\<b>"])
def test_escape_tags_preserves_code_maths_and_links(source):
    assert escape_tags(f"{source}\n\n<!-- <i>") == f"{source}\n\n&lt;!-- &lt;i>"


def create_table(kind, duration, loss):
    frame = pd.DataFrame({"method": ["ista", "fista"], "time (s)": [duration, 2 * duration], "loss": [loss, -1.5]})
    return Output.from_text(kind, frame.to_html() if kind == "text/html" else frame.to_string())


@pytest.mark.parametrize(
    ("saved", "rerun", "expected"),
    [
        ("took 0.52 s, loss 3", "took 812 ms, loss 3", True),
        ("took 0.52 s, loss 3", "took 0.52 s, loss 4", False),
        ("{'solve_time': 0.5}", "{'solve_time': 1e-05}", True),
        ("Elapsed (s): 0.5", "Elapsed (s): 12.25", True),
        ("time step = 0.1", "time step = 0.2", False),
        ("5 steps", "6 steps", False),
        ("(CVXPY) Jan 07 09:52:49 AM: done", "(CVXPY) Feb 11 01:02:03 PM: done", True),
        ("<Line2D at 0x7f12>", "<Line2D at 0x10ab3>", True),
        ("100%|██| 3/3 [00:01<00:00, 2.5it/s]\nok", "3it [00:00, 900.1it/s]\nok", True),
        ("[1.  2.\n 3.]", "\x1b[1m[1. 2. 3.]\x1b[0m", True),
        ("1 23", "12 3", False),
        ("np.float64(0.30000000000000004) 2e-16", "0.3 -1e-15", True),
        ("1e-6", "1e-8", False),
        ("100000000000000000001", "100000000000000000002", False),
        (f"a\nb{TRUNCATION_NOTICE}", "a\nbc\nd", True),
        (f"a\nb{TRUNCATION_NOTICE}", "x\nbc\nd", False),
        ("a", "a\nb", False),
        *[
            (create_table(kind, 0.5, 1.0), create_table(kind, 0.125, loss), loss == 1)
            for kind in ("text/html", "stdout")
            for loss in (1.0, 2.0)
        ],
    ],
)
def test_output_comparison(saved, rerun, expected):
    saved, rerun = (Output.from_text("stdout", value) if isinstance(value, str) else value for value in (saved, rerun))
    original, rerun = Cell("code", "", "", outputs=[saved]), [rerun, Output.from_text("stderr", "UserWarning: slow")]
    assert matches_saved_outputs(original, rerun) == expected
    assert attach_rerun(original, rerun) == Cell("code", "", "", outputs=[saved], rerun=None if expected else rerun)


@pytest.mark.parametrize("saved", [[], [Output("error", b"KeyboardInterrupt: ")], [Output("stderr", b"warning")]])
def test_figure_from_the_rerun_is_shown_if_none_was_saved(saved):
    figure = Output("image/png", SMALL)
    result = attach_rerun(Cell("code", "", "", outputs=saved), [figure])
    assert (result.outputs, result.figures) == (saved or [figure], [figure])


def test_cells_are_assigned_to_the_right_exercise(tmp_path):
    new_code, new_text = nbformat.v4.new_code_cell, nbformat.v4.new_markdown_cell
    cells = [
        create_nbgrader_cell(new_code, "lesson", "x = 1"),
        create_nbgrader_cell(new_text, "a_heading", "# A"),
        create_nbgrader_cell(new_code, "a", "", solution=True, points=1),
        create_nbgrader_cell(new_text, "a_text", "Try it."),
        create_nbgrader_cell(new_code, "a_trial", "x"),
        create_nbgrader_cell(new_text, "b_background", "# Background"),
        create_nbgrader_cell(new_text, "b_heading", "# B"),
        create_nbgrader_cell(new_code, "b", "", solution=True, points=1),
        create_nbgrader_cell(new_code, "c_helper", "y = 1"),
        create_nbgrader_cell(new_code, "c", "", solution=True, points=1),
        create_nbgrader_cell(new_code, "c_trial", "y"),
        create_nbgrader_cell(new_text, "end", "# Submitting"),
    ]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "a.ipynb")
    release = Release("a", [tmp_path / "a.ipynb"])
    for name in "abc":
        assert release.get_section_cell_ids(name) == {cell.id for cell in cells if cell.id.startswith(name)}


@pytest.mark.parametrize("student_id", RERUN_CASES)
def test_saved_figure_is_shown_and_labelled_if_rerun_differs(graded_course, student_id):
    toy, label = graded_course[0], RERUN_CASES[student_id][1]
    for view in (
        read_feedback_page(toy, "toy", student_id),
        str(find_autograded_cell(toy, student_id, "plot").outputs),
    ):
        assert view.count(encode_base64(SMALL)) == view.count("iVBOR") == 1
        assert re.findall(r"ran the cell again, (it [a-z ]+)", view) == [label] * bool(label)


def find_autograded_cell(toy, student_id, cell_id):
    cells = read_autograded(toy, "toy", student_id).cells
    return next(cell for cell in cells if cell.metadata.get("nbgrader", {}).get("grade_id") == cell_id)


@pytest.mark.parametrize("student_id", IMAGE_CASES)
def test_images_appear_in_feedback_and_autograded_notebook(graded_course, student_id):
    toy = graded_course[0]
    source = f'src="data:image/png;base64,{encode_base64(PHOTO if "photo" in student_id else SMALL)}"'
    assert source in read_feedback_page(toy, "toy", student_id)
    assert any(source in cell.source for cell in read_autograded(toy, "toy", student_id).cells)


def test_other_cells_cannot_exhaust_answer_output_budget(graded_course):
    assert [
        output.get("text", "figure") for output in find_autograded_cell(graded_course[0], "flood", "plot").outputs
    ] == ["4\n", "figure"]
    assert "Further output was cut" in read_feedback_page(graded_course[0], "toy", "flood")


def test_multi_cell_answer_includes_every_cell(graded_course):
    assert re.search("One.*Two", find_autograded_cell(graded_course[0], "in parts", "why").source)
    last_sources = [cell.source for cell in read_autograded(graded_course[0], "toy", "in parts").cells[-3:]]
    assert re.search("answer goes on.*3.*Four", " ".join(last_sources))


def test_changed_figure_invalidates_manual_score(toy):
    write_submission(toy, "toy", "mends", create_notebook(toy, "toy", twice_answer=""))
    for student_id in ("saves another", "changes nothing"):
        write_submission(toy, "toy", student_id, create_notebook_with_saved_plot(toy, PLOT_SOURCE))
    for student_id in grade_class(toy, "toy"):
        enter_mark(toy, "toy", student_id, "plot", 0)
        enter_mark(toy, "toy", student_id, "why", 3)
    write_submission(toy, "toy", "mends", create_notebook(toy, "toy"))
    write_submission(
        toy, "toy", "saves another", create_notebook_with_saved_plot(toy, PLOT_SOURCE, image=create_png(8))
    )
    grade_class(toy, "toy", "--force")
    assert export_statuses(toy, "toy") == {
        "mends": "unmarked",
        "saves another": "unmarked",
        "changes nothing": "graded",
    }


# Each value is a CSS selector and the expected text of its first match.
MARKDOWN = {
    "1. So $ x $,<br>and\n\n$$y$$\n\n2. Then": ("ol[start='2'] li", "Then"),
    "| k | $|z|$ |\n|---|---|\n| 1 | 2 |": ("th math", "|z|"),
    "$a*b*c$ and $x_1$ and $y_1$": ("math", "a∗b∗c"),
    r"\begin{align} c &< \binom{1}{2} \end{align}": ("mfrac", "12"),
    "$$\\begin{aligned} a &= 1 \\\\\n b &= \\boxed{2} \\end{aligned} \\tag{4}$$": ("mtr + mtr menclose", "2"),
    r"\begin{equation}\begin{split} a &= b \end{split}\end{equation}": ("mtable mtable", "a=b"),
    r"$\newcommand{\twice}[1]{2#1}$ so $\twice{x}$": ("math + math", "2x"),
    r"\(\rho\)": ("math", "ρ"),
    r"\[ \text{if $x$} \]": ("math[display=block] mi", "x"),
    r"It costs \$5, see \[1\], and `$x$` is code.": ("p", "It costs $5, see [1], and $x$ is code."),
    "[Boyd](https://example.org/a)": ("a[href='https://example.org/a']", "Boyd"),
}


@pytest.mark.parametrize("source", MARKDOWN)
def test_markdown_renders_as_in_jupyter(source):
    selector, expected_text = MARKDOWN[source]
    assert BeautifulSoup(render_markdown(source), "html.parser").select_one(selector).text.strip() == expected_text


def test_rich_outputs_are_rendered():
    assert "<td>1</td>" in render_output(Output.from_text("text/html", "<style>a</style><table><td>1</table>"))
    assert "<msup>" in render_output(Output.from_text("text/latex", r"$\displaystyle x^2$"))
    assert "interactive" in render_output(Output.from_text("text/html", "<div><script>plot()</script></div>"))
    progress_bar = render_output(Output.from_text("stderr", "\r 10%\r100%\r\n\x1b[1mdone\x1b[0m"))
    assert progress_bar == '<pre class="output stderr">100%\n<span class="ansi-bold">done</span></pre>'
    unclosed_tags = "<p>" + "".join(f"<b a={index}>" for index in range(3000)) + "<p>x" * 3000
    assert len(render_output(Output.from_text("text/html", unclosed_tags))) < 20_000


MARKUP = ["<script>", "<img src=x onerror=f()>", "<", ">", "script", "[a]", "(javascript:f())", ": javascript:f()", "!"]
MARKUP += ["\n", "\n\n", "```", "mermaid", "$", "$$", "\\href{javascript:f()}{a}", "<!--", "-->", "`", '"', "# ", "\\"]
MARKUP += ["![a](attachment:a.png)", "![a](attachment:b.png)", "<javascript:f()>", "&lt;", "\\begin{x}", "\\end{x}"]
MARKUP += ["</div>", "<a href=' data:text/html,x'>", "<img src=//x>", "<input id=why>", "<math><mtext>", "<p title='"]


@given(st.lists(st.sampled_from(MARKUP), max_size=12).map("".join))
def test_student_markup_is_sanitized(source):
    images = {"a.png": "data:image/png;base64,AAAA"}
    [formgrader_cell] = convert_student_cells([Cell("markdown", source, "", images=images)])
    assert "\\href" not in formgrader_cell["source"]
    rendered_output = render_output(Output.from_text("text/html", source))
    for html in (markdown2html_mistune(formgrader_cell["source"]), render_markdown(source, images), rendered_output):
        for tag in BeautifulSoup(f"<p></p>{html}", "html.parser").find_all():
            assert tag.name not in ("script", "input")
            assert not any(name.startswith("on") or name == "id" for name in tag.attrs)
            assert "href" not in tag.attrs
            assert tag.get("src", "data:image/").startswith("data:image/")


def test_macro_expansion_is_bounded():
    assert len(render_markdown(r"$\def\a#1{\a{#1#1}} \a x$ $\newcommand{\b}{\def\c#1{\c{#1#1}}}\b\c x$")) < 1000
