"""The notebook in autograded/, for formgrader: the course's cells, the student's cells and the verdicts."""

import base64
import re
from collections import defaultdict
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec
from markupsafe import Markup

from proxlab.course.release import CourseCell, Release, read_cells
from proxlab.models import Cell, SubmissionResult
from proxlab.outputs import STREAM_NAMES, Output
from proxlab.reports.cells import get_rerun_label, render_markdown_cell, render_output
from proxlab.reports.markdown import render_heading, render_markdown
from proxlab.submissions.assembler import UNATTACHED_CELL_ID

Json = dict[str, Any]
EMBEDS = re.compile(r"!\[|<(img|iframe|video)")  # which only formgrader can fetch
MACROS = re.compile(r"\\((re)?newcommand|def|DeclareMathOperator)\b")  # which only MathJax carries from cell to cell
NOTICE = Markup('<p class="alert alert-{}" style="margin: 0">{}</p>')
CONTINUATION_NOTICE = NOTICE.format("info", "The student's answer goes on below.")
# Formgrader's CSS rules would cut a wide figure off, and Chromium draws no box around \boxed.
STYLE = Markup(
    "<style>.rendered_html img, .output_area img { max-width: 100% !important; height: auto }"
    " menclose[notation=box] { border: 1px solid; padding: .2em } math[display=block] { margin: .6em 0 }"
    ' math { font-family: "Latin Modern Math", "STIX Two Math", "Cambria Math", "DejaVu Math TeX Gyre", math }</style>'
)


class AutogradedNotebook:
    def __init__(self, release: Release, notebook_index: int, solutions_directory: Path) -> None:
        """Prepare `release`, the assignment's notebook at `notebook_index`, with outputs from `solutions_directory`."""
        self.release, self.notebook_index = release, notebook_index
        solutions = solutions_directory / release.path.name
        solution_cells = read_cells(solutions)[0] if solutions.exists() else []
        # The lesson prints and draws the same for everyone, and the build has already run it.
        self.executed_cells = {
            cell.source: cell.raw for cell in solution_cells if cell.role == "lesson" and cell.kind == "code"
        }

    @cached_property
    def rendered_markdown(self) -> dict[str, str]:
        """HTML of the course's Markdown cells by id, since formgrader needs the network to typeset formulas."""
        texts = [cell for cell in self.release.cells if cell.kind == "markdown" and cell.role == "lesson"]
        if any(MACROS.search(cell.source) for cell in texts):
            return {}
        return {
            cell.id: _create_html_cell(render_markdown(cell.source))["source"]
            for cell in texts
            if not EMBEDS.search(cell.source)
        }

    @cached_property
    def contents(self) -> Markup:
        """A line of links to the boxes that a person fills in."""
        link, titles = Markup('<a href="#{}">{}</a>'), self.release.titles
        marked = [cell for cell in self.release.cells if cell.is_manually_graded]
        links = Markup(" · ").join(link.format(cell.label, render_heading(titles[cell.id])) for cell in marked)
        line = Markup("To mark: {}. <code>proxlab mark {}</code> shows each beside its marking guide.")
        return NOTICE.format("info", line.format(links, self.release.assignment_id)) if marked else Markup()

    def render(self, result: SubmissionResult) -> bytes:
        """Return the JSON of the notebook with the cells and verdicts of `result`."""
        cells_by_id = defaultdict(list)
        for cell in result.cells:
            if cell.notebook_index == self.notebook_index:
                cells_by_id[cell.cell_id].append(cell)
        notes = [NOTICE.format("warning", f"Note from the grader: {note}") for note in result.all_notes]
        cells = [_create_html_cell(Markup().join([STYLE, self.contents, *notes]))]
        for original in self.release.cells:
            cells += self._convert_answer_cells(original, cells_by_id[original.id], result)
        cells += convert_student_cells(cells_by_id[UNATTACHED_CELL_ID])
        cells_with_ids = [cell | {"id": f"cell-{index}"} for index, cell in enumerate(cells)]
        notebook = {"cells": cells_with_ids, "metadata": self.release.metadata, "nbformat": 4, "nbformat_minor": 5}
        return msgspec.json.encode(notebook)

    def _convert_answer_cells(
        self, original: CourseCell, submitted_cells: list[Cell], result: SubmissionResult
    ) -> list[Json]:
        """Convert the `submitted_cells` at `original`. The first one of the same kind gets the score box."""
        student_cells = convert_student_cells([cell for cell in submitted_cells if cell.origin != "course"])
        answers = [cell for cell in student_cells if original.role == "answer" and cell["cell_type"] == original.kind]
        if answers:
            answers[0]["metadata"] = original.raw["metadata"]
            answer_index = next(index for index, cell in enumerate(student_cells) if cell is answers[0])
            before, after = student_cells[: answer_index + 1], student_cells[answer_index + 1 :]
        else:
            before, after = [self._convert_course_cell(original, submitted_cells, result)], student_cells
        return [*before, *[_create_html_cell(CONTINUATION_NOTICE)] * bool(after and original.role == "answer"), *after]

    def _convert_course_cell(self, cell: CourseCell, submitted_cells: list[Cell], result: SubmissionResult) -> Json:
        if cell.id in result.exercises:
            return cell.raw | {"outputs": [_convert_output(Output.from_text("stdout", str(result.exercises[cell.id])))]}
        if cell.id in self.rendered_markdown:
            return cell.raw | {"source": self.rendered_markdown[cell.id]}
        if cell.role == "lesson" and cell.source in self.executed_cells:
            return cell.raw | {"outputs": self.executed_cells[cell.source]["outputs"]}
        saved = next((other for other in submitted_cells if other.origin == "course"), None)
        return cell.raw | {"outputs": convert_outputs(saved)} if saved else cell.raw


def convert_student_cells(cells: list[Cell]) -> list[Json]:
    """Convert `cells` to nbformat, and merge consecutive Markdown cells."""
    converted = []
    for kind, group in groupby(cells, lambda cell: cell.kind):
        if kind == "markdown":
            converted.append(_create_html_cell(Markup().join(map(render_markdown_cell, group))))
        else:
            converted += map(_create_code_cell, group)
    return converted


def _create_html_cell(html: Markup) -> Json:
    """Wrap the sanitized `html` in a cell, escaped so that formgrader's Markdown and MathJax leave it unchanged."""
    escaped = str(html).translate({ord(char): f"&#{ord(char)};" for char in "\n\r\v\f\x1c\x1d\x1e\u2028\u2029$\\"})
    return {"cell_type": "markdown", "metadata": {}, "source": f'<div class="tex2jax_ignore">{escaped}</div>'}


def _create_code_cell(cell: Cell) -> Json:
    return {
        "cell_type": "code",
        "metadata": {},
        "source": cell.source,
        "execution_count": None,
        "outputs": convert_outputs(cell),
    }


def convert_outputs(cell: Cell, for_jupyter: bool = False) -> list[Json]:
    """Convert the saved outputs of `cell`, the label and the rerun's outputs to nbformat.

    Formgrader needs sanitized HTML with MathML. Jupyter strips MathML, and sanitizes and typesets outputs itself, so
    `for_jupyter` keeps TeX and Markdown in their original MIME types.
    """
    label = get_rerun_label(cell)
    label_outputs = [_create_display_data({"text/html": str(NOTICE.format("warning", label))})] if label else []
    saved, rerun = (
        [_convert_output(output, for_jupyter) for output in group] for group in (cell.outputs, cell.rerun or [])
    )
    return [*saved, *label_outputs, *rerun]


def _convert_output(output: Output, for_jupyter: bool = False) -> Json:
    if output.kind in STREAM_NAMES:
        return {"output_type": "stream", "name": output.kind, "text": output.text}
    if output.kind == "error":
        name, _, message = output.text.partition("\n")[0].partition(": ")
        return {"output_type": "error", "ename": name, "evalue": message, "traceback": output.text.split("\n")}
    if output.kind == "text/plain":
        return _create_display_data({"text/plain": output.text})
    if output.kind in ("image/png", "image/jpeg"):
        return _create_display_data({output.kind: base64.b64encode(output.content).decode()})
    if for_jupyter and output.kind in ("text/latex", "text/markdown"):
        return _create_display_data({output.kind: output.text, "text/plain": output.text})
    if for_jupyter:
        return _create_display_data({"text/html": str(render_output(output))})
    return _create_display_data({"text/html": f'<div class="tex2jax_ignore">{render_output(output)}</div>'})


def _create_display_data(data: Json) -> Json:
    return {"output_type": "display_data", "metadata": {}, "data": data}
