"""Normalizes Python source, and fragments of it, so that equal code is equal text whatever its formatting."""

import ast
import io
import keyword
import re
import tokenize
from contextlib import suppress
from functools import lru_cache

INDENT = "    "
# A fragment may have unbalanced brackets and partial tokens, which the module `tokenize` rejects.
TOKEN_PATTERN = re.compile(
    r"""(?P<newline>(?:\#[^\n]*\n?|\n)(?:[ \t]*(?:\#[^\n]*)?\n)*(?P<indent>[ \t]*))
    |(?P<string>[rbfutRBFUT]{0,2}(?:"{3}[\s\S]*?"{3}|'{3}[\s\S]*?'{3}|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'))
    |(?P<float>(?:(?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+)(?!\w))
    |(?P<continuation>\\\n)
    |\d[\w.]*|\w+|\.\.\.|->|(?:\*\*|//|<<|>>|[-+*/%@&|^<>=!:])=?|\S""",
    re.VERBOSE,
)
OPENERS, CLOSERS = ("(", "[", "{"), (")", "]", "}")


def split_fragment(fragment: str) -> list[str]:
    """Return the tokens of `fragment`, without comments. A line break and the next indentation are one token."""
    tokens = []
    for match in TOKEN_PATTERN.finditer(fragment):
        token = match[0]
        if match["newline"]:
            token = "\n" + match["indent"]
        elif match["float"]:
            token = repr(float(token))
        elif match["string"]:
            with suppress(ValueError, SyntaxError):  # an f-string
                token = repr(ast.literal_eval(token))
        if not match["continuation"]:
            tokens.append(token)
    return tokens


def join_tokens(tokens: list[str]) -> str:
    """Return `tokens` as source, with one space between two tokens of a line."""
    return "".join(
        " " * bool(index and token[0] != "\n" and tokens[index - 1][0] != "\n") + token
        for index, token in enumerate(tokens)
    )


@lru_cache(maxsize=8192)
def normalize_fragment(fragment: str) -> str:
    """Return `fragment` in the format of `join_tokens`. Two or more leading spaces are kept as indentation."""
    indentation = fragment[: len(fragment) - len(fragment.lstrip(" "))]
    return indentation * (len(indentation) > 1) + join_tokens(split_fragment(fragment))


def is_name(token: str) -> bool:
    return token.isidentifier() and not keyword.iskeyword(token)


def remove_prose(source: str) -> str:
    """Return the valid Python `source` with empty comments and docstrings, in which no edit can match."""
    lines = source.split("\n")
    tokens = list(tokenize.generate_tokens(io.StringIO(source).readline))
    code = [token for token in tokens if token.type != tokenize.COMMENT]
    docstrings = {
        token
        for previous, token, following in zip(code, code[1:], code[2:], strict=False)
        if (previous.type, token.type, following.type) == (tokenize.INDENT, tokenize.STRING, tokenize.NEWLINE)
    }
    for token in reversed(tokens):
        is_docstring = token in docstrings
        if is_docstring or token.type == tokenize.COMMENT:
            (first, start), (last, end) = token.start, token.end
            lines[first - 1 : last] = [
                lines[first - 1][:start] + ('""' if is_docstring else "#") + lines[last - 1][end:]
            ]
    return "\n".join(lines)


def split_source(source: str) -> list[str]:
    """Return the tokens of the valid Python `source`, with one line for each statement and INDENT for each level.

    The trailing commas and the parentheses that a formatter adds or removes are omitted.
    """
    tokens: list[str] = []
    widths, openers = [0], list[tuple[int, bool]]()
    pairs = []  # the indexes of two matching brackets, and whether a line break follows the first
    for token in split_fragment(source.strip() + "\n"):
        if token[0] == "\n" and openers:
            openers[-1] = openers[-1][0], openers[-1][1] or openers[-1][0] == len(tokens) - 1
            continue
        if token[0] == "\n":
            width = len(token) - 1
            widths = [*(other for other in widths if other < width), width]
            token = "\n" + INDENT * (len(widths) - 1)
        elif token in OPENERS:
            openers.append((len(tokens), False))
        elif token in CLOSERS:
            pairs.append((*openers.pop(), len(tokens)))
        tokens.append(token)
    optional_groups = [{end - 1} for _, _, end in pairs if tokens[end - 1] == ","]
    optional_groups += [
        {start, end}
        for start, is_wrapped, end in pairs
        if tokens[start] == "(" and _is_optional_group(tokens[start - 1], tokens[end + 1], is_wrapped)
    ]
    return _remove_redundant_tokens(tokens, optional_groups)


def _is_optional_group(previous: str, following: str, is_wrapped: bool) -> bool:
    """Return whether parentheses between the tokens `previous` and `following` may be a formatter's."""
    if is_name(previous) or previous in CLOSERS:
        return False
    starts_clause = previous[0] == "\n" or previous[-1] == "=" or previous == "(" or keyword.iskeyword(previous)
    return is_wrapped or starts_clause and (following[0] == "\n" or following in (":", "=", "in", ")"))


def _remove_redundant_tokens(tokens: list[str], groups: list[set[int]]) -> list[str]:
    """Return `tokens` without each of the `groups` of indexes whose removal keeps the syntax tree."""

    def dump_tree(indexes: set[int]) -> str | None:
        with suppress(SyntaxError):
            return ast.dump(
                ast.parse(join_tokens([token for index, token in enumerate(tokens) if index not in indexes]))
            )
        return None

    removed: set[int] = set()
    expected = dump_tree(removed) if groups else None
    for group in groups:
        if expected and dump_tree(removed | group) == expected:
            removed |= group
    return [token for index, token in enumerate(tokens) if index not in removed]
