"""TeX as MathML, which browsers draw without a script or a network."""

import re
from contextlib import suppress
from functools import lru_cache

from markupsafe import escape
from math_core import LatexError, LatexToMathML

MAX_FORMULA_LENGTH = 5000  # characters
BODY = r"(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\}){0,100}"
DEFINITION = re.compile(
    rf"\\(?P<command>(?:re)?newcommand|def|DeclareMathOperator)(?P<star>\*?)\s*\{{?\\(?P<name>[A-Za-z]+)\}}?"
    rf"(?:\[\d\]|(?:#\d)*)\s*\{{(?P<body>{BODY})\}}"
)
# Any other definition could double in size with each expansion.
UNCHECKED_DEFINITION = re.compile(r"\\(?:[egx]?def|let|futurelet|\w*(?:command|environment)|Declare\w*)(?![A-Za-z])")
# What MathJax accepts and math-core does not, in a form that it does.
REWRITES = [
    (re.compile(r"\\(begin|end)\{split\}"), r"\\\1{aligned}"),
    (re.compile(r"\\begin\{eqnarray\*?\}"), r"\\begin{array}{rcl}"),
    (re.compile(r"\\end\{eqnarray\*?\}"), r"\\end{array}"),
    (re.compile(r"\\[mh]box(?![A-Za-z])"), r"\\text"),
    (re.compile(r"\\text\{[^{}]*\$[^{}]*\}"), lambda text: re.sub(r"\$(.*?)\$", r"}\1\\text{", text[0])),
]
TAG = re.compile(r"\\tag\{([^{}]*)\}")
NUMBERED = re.compile(r"\\begin\{(equation|align|gather|multline)\*?\}")


def parse_macros(text: str) -> tuple[tuple[str, str], ...]:
    """Return the names and bodies of the macros that `text` defines, except those that repeat an argument."""
    macros = {}
    for match in DEFINITION.finditer(text):
        body, arguments = match["body"], re.findall(r"#\d", match["body"])
        if len(body) <= 100 and len(set(arguments)) == len(arguments) and not UNCHECKED_DEFINITION.search(body):
            is_operator = match["command"] == "DeclareMathOperator"
            macros[match["name"]] = rf"\operatorname{match['star']}{{{body}}}" if is_operator else body
    return tuple(macros.items())[:100]


def render_mathml(tex: str, display: bool, macros: tuple[tuple[str, str], ...]) -> str:
    """Convert `tex` to MathML with `macros`. If it cannot be parsed, return it as escaped code."""
    formula = DEFINITION.sub("", tex[:MAX_FORMULA_LENGTH])
    if len(tex) <= MAX_FORMULA_LENGTH and not UNCHECKED_DEFINITION.search(formula):
        for pattern, replacement in REWRITES:
            formula = pattern.sub(replacement, formula)  # type: ignore[call-overload]
        if not NUMBERED.search(formula):
            formula = TAG.sub(r"\\qquad\\text{(\1)}", formula)
        if display and r"\\" in formula and r"\begin" not in formula:
            formula = rf"\begin{{gathered}}{formula}\end{{gathered}}"
        with suppress(LatexError):
            return _get_converter(macros).convert_with_local_state(formula, displaystyle=display)
    return f"<code>{escape(tex)}</code>"


@lru_cache(maxsize=4)
def _get_converter(macros: tuple[tuple[str, str], ...]) -> LatexToMathML:
    return LatexToMathML(
        macros=dict(macros), ignore_unknown_commands=True, allow_unreliable_rendering=True, max_expansions=100
    )
