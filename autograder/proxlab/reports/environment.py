"""The Jinja environment of all pages. Every value is escaped unless a filter returns `Markup`."""

import html
import re

import jinja2
from markupsafe import Markup

from proxlab.reports import cells, charts, markdown
from proxlab.reports.highlighting import highlight_python


def format_points(points: float) -> str:
    """Format `points` with at most two decimals."""
    return f"{round(points, 2) or 0:g}"


def _format_signed_points(points: float) -> str:
    return f"{round(points, 2):+g}".replace("-", "−") if round(points, 2) else "0"


def _escape_markdown(text: str) -> Markup:
    """Escape `text` for Markdown. Each dollar sign gets its own tag, so that MathJax does not pair them."""
    escaped = re.sub(r"[\\`*_\[\]|~#]", r"\\\g<0>", html.escape(text, quote=False))
    return Markup(escaped.replace("$", "<span>&#36;</span>").replace("\n", "<br>"))


def _flatten_markdown(text: str) -> Markup:
    """Join the Markdown `text` into one line, for a heading or a list item in a notebook."""
    return Markup(" ".join(markdown.normalize_math_delimiters(text).split()))


template_environment = jinja2.Environment(
    loader=jinja2.PackageLoader("proxlab.reports"),
    autoescape=True,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)
template_environment.filters.update(
    highlight_python=highlight_python,
    escape_markdown=_escape_markdown,
    render_markdown_cell=cells.render_markdown_cell,
    render_output=cells.render_output,
    get_rerun_label=cells.get_rerun_label,
    render_comment=lambda text: markdown.render_markdown(text, html=False),
    render_heading=markdown.render_heading,
    escape_tags=markdown.escape_tags,
    flatten_markdown=_flatten_markdown,
    compute_chart_coordinates=charts.compute_chart_coordinates,
    format_points=format_points,
    format_signed_points=_format_signed_points,
)
