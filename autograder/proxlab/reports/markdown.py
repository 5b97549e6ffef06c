"""Markdown as JupyterLab reads it: formulas are extracted first, so that Markdown's rules do not apply to them."""

import re
import secrets
from collections.abc import Mapping
from functools import lru_cache

from markdown_it import MarkdownIt
from markupsafe import Markup

from proxlab.outputs import INLINE_IMAGE
from proxlab.reports import maths
from proxlab.reports.sanitizer import sanitize_html

MAX_RENDERED_LENGTH = 50_000  # characters without the pictures. A longer text is shown as it was typed.
SPAN = r"(?:(?!\n[ \t]*\n).){1,5000}?"  # as in JupyterLab, a blank line ends whatever was open
CODE_OR_MATHS = re.compile(
    r"^[ \t]*(?P<fence>```|~~~).*?(?:^[ \t]*(?P=fence)|\Z)"
    rf"|(?<!`)(?P<ticks>`{{1,3}})(?!`){SPAN}(?<!`)(?P=ticks)(?!`)"
    r"|(?P<dollar>\\{1,2}\$)"
    rf"|\$\$(?P<display>{SPAN})\$\$"
    rf"|\\{{1,2}}\[(?P<brackets>{SPAN})\\{{1,2}}\]"
    rf"|(?P<environment>\\begin\{{(?P<name>\w{{1,20}}\*?)\}}{SPAN}\\end\{{(?P=name)\}})"
    rf"|\$(?P<inline>{SPAN})(?<!\\)\$"
    rf"|\\{{1,2}}\((?P<parentheses>{SPAN})\\{{1,2}}\)",
    re.DOTALL | re.MULTILINE,
)
ESCAPED_BRACKETS = re.compile(r"\\[(\[][\d\s,.]*\\[)\]]")  # such as a citation
IS_DISPLAY_STYLE = {"display": True, "brackets": True, "environment": True, "inline": False, "parentheses": False}
LINK_TAG = re.compile(r"</?a\b[^<>]*>")
CODE_OR_MATHS_OR_TAG = re.compile(
    rf"{CODE_OR_MATHS.pattern}|\\<|(?P<tag><)(?!(?:https?://|mailto:)[^\s<>]*>)", CODE_OR_MATHS.flags
)
MAX_DELIMITERS = 4000  # each may be searched from, over a whole span

_html_parser, _text_parser = (
    MarkdownIt("commonmark", {"html": html}).enable(["table", "strikethrough"]) for html in (True, False)
)


def render_markdown(
    text: str, images: Mapping[str, str] | None = None, html: bool = True, inline: bool = False
) -> Markup:
    """Render the Markdown `text` as sanitized HTML.

    `images` maps file names to data URLs. Tags are escaped unless `html` is set. `inline` omits block elements.
    """
    placeholder, pictures, formulas = f"x{secrets.token_hex(6)}x", dict(images or {}), list[str]()

    def extract_image(match: re.Match[str]) -> str:
        name = f"{placeholder}-picture-{len(pictures)}"
        pictures[name] = match[0]
        return name

    def extract_formula(match: re.Match[str]) -> str:
        form = next((form for form in IS_DISPLAY_STYLE if match[form]), None)
        if not form or ESCAPED_BRACKETS.fullmatch(match[0]):
            return r"\$" if match["dollar"] else match[0]
        formulas.append(maths.render_mathml(match[form], IS_DISPLAY_STYLE[form], macros))
        return f"{placeholder}{len(formulas) - 1}x"

    text = INLINE_IMAGE.sub(extract_image, text)
    if len(text) > MAX_RENDERED_LENGTH or len(re.findall(r"\$|`|\\[(\[]|\\begin", text)) > MAX_DELIMITERS:
        return sanitize_html(Markup("<pre>{}</pre>{}").format(text, _render_images(pictures)), pictures)
    macros = maths.parse_macros(text)
    parser = _html_parser if html else _text_parser
    body = (parser.renderInline if inline else parser.render)(CODE_OR_MATHS.sub(extract_formula, text))
    return sanitize_html(re.sub(rf"{placeholder}(\d+)x", lambda match: formulas[int(match[1])], body), pictures)


@lru_cache(maxsize=256)
def render_heading(text: str) -> Markup:
    """Render the course's one-line `text` without its links, so that it can be nested in a link."""
    return Markup(LINK_TAG.sub("", render_markdown(text, inline=True)))


def normalize_math_delimiters(text: str) -> str:
    """Replace the bracket delimiters of formulas in `text` with dollar signs, which Jupyter recognizes."""

    def replace_delimiters(match: re.Match[str]) -> str:
        tex, delimiter = (match["brackets"], "$$") if match["brackets"] else (match["parentheses"], "$")
        return f"{delimiter}{tex.strip()}{delimiter}" if tex and not ESCAPED_BRACKETS.fullmatch(match[0]) else match[0]

    return CODE_OR_MATHS.sub(replace_delimiters, text)


def escape_tags(text: str) -> str:
    """Escape `<` outside code, maths and autolinks, so that Jupyter renders `text` as `render(html=False)` does."""
    blocks = [token.map for token in _text_parser.parse(text) if token.type == "code_block" and token.map]
    code_lines = {line for start, end in blocks for line in range(start, end)}

    def escape_match(match: re.Match[str]) -> str:
        return "&lt;" if match["tag"] and text.count("\n", 0, match.start()) not in code_lines else match[0]

    return CODE_OR_MATHS_OR_TAG.sub(escape_match, text)


def _render_images(pictures: Mapping[str, str]) -> Markup:
    return Markup().join(Markup('<img src="{}">').format(name) for name in pictures)
