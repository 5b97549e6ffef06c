"""Feedback as a notebook, for Canvas, which shows it under the name of the student's own file."""

import base64
import io
import re
from collections.abc import Iterator
from typing import Any

import nbformat
from matplotlib.figure import Figure
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from proxlab.course.release import Release
from proxlab.gradebook.grades import StudentGrade
from proxlab.models import Cell, Chart, ExerciseResult
from proxlab.reports.environment import template_environment
from proxlab.reports.feedback import FeedbackSection, build_feedback_context
from proxlab.reports.markdown import escape_tags, normalize_math_delimiters
from proxlab.reports.notebook import convert_outputs
from proxlab.submissions.attachments import resolve_image

IMAGE_URL = re.compile(r"""(?<=\]\()(?:<[^<>\n]{1,300}>|[^()\s]{1,300})(?=[)\s])|(?<=src=["'])[^"'\n]{1,300}(?=["'])""")


def render_feedback_notebook(release: Release, grade: StudentGrade) -> bytes:
    """Render the feedback on `grade` as the JSON of a notebook."""
    context = build_feedback_context(release, grade)
    macros: Any = template_environment.get_template("feedback.md").module
    cells = [new_markdown_cell(str(macros.render_summary(**context)))]
    for section in context["sections"]:
        cells += [new_markdown_cell(str(macros.render_heading(section))), *_create_remark_cells(section)]
        if section.exercise:
            cells += _create_finding_cells(macros, section.exercise)
        cells += [
            new_markdown_cell("### Your code" if section.exercise else "### Your answer"),
            *_create_answer_cells(section),
        ]
    ungraded_section = context["ungraded_section"]
    if ungraded_section.cells or ungraded_section.comments:
        cells += [
            new_markdown_cell("## Your other cells and pictures"),
            *_create_remark_cells(ungraded_section),
            *_create_answer_cells(ungraded_section),
        ]
    return str(nbformat.writes(new_notebook(cells=cells, metadata=release.metadata))).encode()


def render_practice_notebook(release: Release, grade: StudentGrade, attempts_text: str) -> bytes:
    """Render the practice feedback on `grade` as the JSON of a notebook. `attempts_text` states what remains."""
    macros: Any = template_environment.get_template("feedback.md").module
    cells = [new_markdown_cell(str(macros.render_practice_summary(release.assignment_id, grade, attempts_text)))]
    for exercise_id in release.points:
        if exercise := grade.result.exercises.get(exercise_id):
            cells.append(new_markdown_cell(str(macros.render_practice_heading(release.titles[exercise_id], exercise))))
            cells += _create_finding_cells(macros, exercise)
    return str(nbformat.writes(new_notebook(cells=cells, metadata=release.metadata))).encode()


def _create_finding_cells(macros: Any, exercise: ExerciseResult) -> Iterator[NotebookNode]:
    for deduction in exercise.deductions:
        yield new_markdown_cell(str(macros.render_finding(deduction)))
        if deduction.failure.example:
            yield new_code_cell(deduction.failure.example)
    yield new_markdown_cell(str(macros.render_checks(exercise.check_results)))
    yield from map(_create_chart_cell, exercise.charts)


def _create_answer_cells(section: FeedbackSection) -> Iterator[NotebookNode]:
    for cell in section.cells:
        if cell.kind == "code":
            yield new_code_cell(cell.source, outputs=nbformat.from_dict(convert_outputs(cell, for_jupyter=True)))
        else:
            yield _create_markdown_cell(cell)
    if section.id and not section.has_student_cells:
        yield new_markdown_cell("*No answer was found here.*")


def _create_remark_cells(section: FeedbackSection) -> Iterator[NotebookNode]:
    for label, text in section.remarks:
        yield new_markdown_cell(f"### The marker's {label}\n\n{normalize_math_delimiters(escape_tags(text))}")


def _create_markdown_cell(cell: Cell) -> NotebookNode:
    """Convert `cell`, with each image as an attachment, since the submission's other files are not returned."""
    names = {name: f"picture-{index}" for index, name in enumerate(cell.images)}

    def replace_url(match: re.Match[str]) -> str:
        name = resolve_image(match[0].strip("<>"), names)
        return f"attachment:{names[name]}" if name else match[0]

    attachments = {names[name]: url.removeprefix("data:").split(";base64,") for name, url in cell.images.items()}
    return new_markdown_cell(
        IMAGE_URL.sub(replace_url, cell.source),
        attachments={name: {kind: data} for name, (kind, data) in attachments.items()},
    )


def _create_chart_cell(chart: Chart) -> NotebookNode:
    """Draw `chart` as a PNG, since Jupyter shows no SVG in an untrusted notebook."""
    figure, png = Figure(figsize=(5, 3)), io.BytesIO()
    axes = figure.subplots()
    for label, values in chart.curves.items():
        axes.semilogy(range(1, len(values) + 1), values, "--" if axes.lines else "-", label=label)
    axes.set(title=chart.title, xlabel="iteration")
    axes.legend(loc="upper left", bbox_to_anchor=(0, -0.2))
    figure.savefig(png, format="png", bbox_inches="tight")
    picture = {"image/png": base64.b64encode(png.getvalue()).decode()}
    return new_markdown_cell("![A plot of convergence](attachment:chart.png)", attachments={"chart.png": picture})
