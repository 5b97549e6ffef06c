"""Python source as highlighted HTML."""

import keyword

from markupsafe import Markup
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexer import RegexLexer, bygroups
from pygments.token import Comment, Keyword, Name, Number, String, Text

MAX_HIGHLIGHTED_LENGTH = 50_000  # characters
KEYWORD = rf"(?:{'|'.join(keyword.kwlist)})\b"


class CoarsePythonLexer(RegexLexer):
    """Emits only the tokens that the pages colour. Pygments' own lexer takes longer than the rest of a page."""

    tokens = {
        "root": [
            (rf"(?:[^\w#'\"]++|(?!{KEYWORD})[^\W\d]\w*+)++", Text),
            (r"(def|class)(\s+)(\w+)", bygroups(Keyword, Text, Name.Function)),
            (KEYWORD, Keyword),
            (r"\d[\w.]*+(?:(?<=[eE])[-+]\d+)?", Number),
            (r"#.*", Comment),
            (r"""(?s)("{3}|'{3})(?:\\.|.)*?(?:\1|\Z)""", String),
            (r"""(["'])(?:\\.|(?!\1).)*+\1?""", String),
        ]
    }


_lexer, _formatter = CoarsePythonLexer(), HtmlFormatter(nowrap=True)


def highlight_python(source: str) -> Markup | str:
    """Return `source` as HTML, or unchanged if it is longer than MAX_HIGHLIGHTED_LENGTH."""
    return source if len(source) > MAX_HIGHLIGHTED_LENGTH else Markup(highlight(source, _lexer, _formatter))
