"""A student's cells and outputs as HTML, for the feedback page and for formgrader alike."""

import re
from collections.abc import Collection
from functools import lru_cache

from markupsafe import Markup
from nbconvert.filters.ansi import ansi2html

from proxlab.course.release import Release
from proxlab.engine.output_comparison import has_equivalent_text, has_figure
from proxlab.models import Cell, SubmissionResult
from proxlab.outputs import Output, has_error
from proxlab.reports import markdown
from proxlab.reports.sanitizer import sanitize_html

GIVEN_CELL_LABEL = "The saved output of a given cell. The grader did not compare it with a rerun."
INTERACTIVE_PLACEHOLDER = Markup("<p><em>An interactive output, which cannot be shown here.</em></p>")


def select_cells(release: Release, result: SubmissionResult, graded_id: str | None) -> list[Cell]:
    """Return the student's cells and the given cells with outputs under `graded_id`, or under no graded cell."""
    cell_ids: Collection[str]
    if graded_id is None:
        sections = map(release.get_section_cell_ids, release.cells_by_graded_id)
        cell_ids = {cell.cell_id for cell in result.cells}.difference(*sections)
    else:
        cell_ids = release.get_section_cell_ids(graded_id)
    indices = {cell.id: index for index, cell in enumerate(release.cells)}
    cells = [cell for cell in result.cells if cell.cell_id in cell_ids and (cell.origin != "course" or cell.outputs)]
    return sorted(cells, key=lambda cell: (indices.get(cell.cell_id, len(indices)), cell.origin != "course"))


def render_markdown_cell(cell: Cell) -> Markup:
    """Render the Markdown `cell` as sanitized HTML."""
    return _render_markdown(cell.source, tuple(cell.images.items()))


@lru_cache(maxsize=32)  # the feedback page and the autograded notebook show the same cells
def _render_markdown(source: str, images: tuple[tuple[str, str], ...]) -> Markup:
    return markdown.render_markdown(source, dict(images))


def render_output(output: Output) -> Markup:
    """Render `output` as sanitized HTML."""
    if output.is_image:
        return Markup('<img alt="A figure" src="{}">').format(output.data_url)
    if output.kind == "text/html":
        html = sanitize_html(output.text, {})
        return html if "<img" in html or re.sub(r"<[^<>]*>|\s", "", html) else INTERACTIVE_PLACEHOLDER
    if output.kind in ("text/markdown", "text/latex"):
        return markdown.render_markdown(output.text)
    kind = output.kind.replace("text/", "")
    return Markup('<pre class="output {}">{}</pre>').format(kind, Markup(ansi2html(output.text)))


def get_rerun_label(cell: Cell) -> str | None:
    """Return the label between the saved outputs of `cell` and those of its rerun, if it needs one."""
    if cell.rerun is None:
        return GIVEN_CELL_LABEL if cell.origin == "course" else None
    prefix = "The output above is as it was saved. When the grader ran the cell again, it"
    if has_error(cell.rerun):
        return f"{prefix} failed:"
    if not has_equivalent_text(cell.outputs, cell.rerun):
        return f"{prefix} printed something else:" if cell.rerun else f"{prefix} printed nothing."
    if has_error(cell.outputs):
        return f"{prefix} did not fail."
    return f"{prefix} showed no figure." if has_figure(cell.outputs) else f"{prefix} drew a figure:"
