"""Compare the outputs that a student saved with those of the rerun, and select which to display."""

import math
import re
from collections.abc import Iterator
from html.parser import HTMLParser

from msgspec.structs import replace

from proxlab.models import Cell
from proxlab.outputs import (
    INLINE_IMAGE,
    MAX_CELL_TEXT_BYTES,
    PROGRESS_BAR,
    TEXT_TYPES,
    TRUNCATION_NOTICE,
    Output,
    has_error,
)

NUMBER = r"(?<![\d.])\d++(?:\.\d*+)?(?:[eE][-+]?\d++)?"
TIME_LABEL = r"(?<![a-z])(?:(?:run|wall|cpu)?time|timing|elapsed|duration|took|seconds|secs?|ms|speed-?up)(?![a-z])"
TIME_UNIT = r" ?(?:[nuµμm]?s|(?:milli|micro|nano)?sec(?:ond)?s?|min(?:ute)?s?)\b(?! ?=)"
TIME_COLUMN = re.compile(rf"{TIME_LABEL}(?![ _]?(?:step|point|index))", re.IGNORECASE)
FIELD_SEPARATOR = re.compile(r"\s*+[|│]\s*|\s{2,}|\t|(?<=\d) (?=[-\d])")
ANSI_ESCAPE = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
IGNORED_LINE = re.compile(
    rf"^(?:CPU times: |Wall time: |The slowest run|<Figure size )| per loop \(mean|\w\.py:\d+: \w*Warning: "
    rf"|{PROGRESS_BAR.pattern}"
)
VOLATILE_VALUE = re.compile(
    r"\b0x[0-9a-f]+"  # memory address
    r"|(?:\b\d{4}-\d\d-\d\d[ T]|\b[a-z]{3} \d\d )?\b\d\d?:\d\d:\d\d(?:[.,]\d+)?(?: [ap]m)?"  # timestamp or timedelta
    rf"|{NUMBER}{TIME_UNIT}"
    rf"|(?P<label>{TIME_LABEL}(?:[ _](?:taken|spent|s))?(?: ?[(\[]\w{{1,7}}[)\]])?['\":= ]{{1,20}})"
    rf"{NUMBER}(?:{TIME_UNIT})?",
    re.IGNORECASE,
)
NUMPY_SCALAR = re.compile(r"\bnp\.(?:float|int)\d+\(([^()]{1,40})\)")  # NumPy 1 prints only the value
TOKEN = re.compile(rf"-?{NUMBER}|\S")
FLOAT = re.compile(rf"(?=.*[.eE])-?{NUMBER}")
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-9, 1e-12  # rounding errors depend on the machine's BLAS
MAX_HTML_LENGTH = 2 * MAX_CELL_TEXT_BYTES  # characters of one output that are compared


def attach_rerun(cell: Cell, rerun: list[Output]) -> Cell:
    """Return `cell` with `rerun` attached if it failed or differs, or as its outputs if none were saved."""
    visible = [output for output in rerun if output.kind != "undrawn"]
    if not cell.outputs:
        return replace(cell, outputs=visible)
    return replace(cell, rerun=visible) if has_error(rerun) or not matches_saved_outputs(cell, rerun) else cell


def matches_saved_outputs(cell: Cell, rerun: list[Output]) -> bool:
    """Return whether `rerun` matches the saved outputs in failure, in the presence of a figure and in text."""
    return (
        has_error(rerun) == has_error(cell.outputs)
        and has_figure(rerun) == has_figure(cell.outputs)
        and has_equivalent_text(cell.outputs, rerun)
    )


def has_figure(outputs: list[Output]) -> bool:
    return any(output.is_image or output.kind == "undrawn" for output in outputs)


def has_equivalent_text(saved: list[Output], rerun: list[Output]) -> bool:
    """Compare stdout and displayed values, ignoring timings, addresses, progress bars, warnings and layout."""
    if saved == rerun:
        return True
    saved_tokens, saved_is_truncated = _tokenize_outputs(saved)
    rerun_tokens, rerun_is_truncated = _tokenize_outputs(rerun)
    shorter_is_truncated = saved_is_truncated if len(saved_tokens) < len(rerun_tokens) else rerun_is_truncated
    if len(saved_tokens) != len(rerun_tokens) and not shorter_is_truncated:
        return False
    return all(map(_is_equivalent_token, saved_tokens, rerun_tokens, strict=False))


def _is_equivalent_token(first: str, second: str) -> bool:
    if first == second:
        return True
    if not (FLOAT.fullmatch(first) and FLOAT.fullmatch(second)):
        return False
    return math.isclose(float(first), float(second), rel_tol=RELATIVE_TOLERANCE, abs_tol=ABSOLUTE_TOLERANCE)


def _tokenize_outputs(outputs: list[Output]) -> tuple[list[str], bool]:
    """Return the numbers and other non-blank characters to compare, and whether the text was truncated."""
    text, marker, _ = "".join(map(_extract_text, outputs)).partition(TRUNCATION_NOTICE)
    lines = NUMPY_SCALAR.sub(r"\1", ANSI_ESCAPE.sub("", text)).rstrip().split("\n")
    if marker:
        lines.pop()  # it may be incomplete
    text = "\n".join(_remove_time_columns([line for line in lines if not IGNORED_LINE.search(line)]))
    return TOKEN.findall(VOLATILE_VALUE.sub(r"\g<label>", text)), bool(marker)


def _extract_text(output: Output) -> str:
    """Return the text of `output` to compare, or an empty string if its kind is not compared."""
    if output.kind == "text/html":
        html, parser = INLINE_IMAGE.sub("", output.content.decode(errors="replace")), _TextExtractor()
        parser.feed(html[:MAX_HTML_LENGTH])
        parser.close()
        return "".join(["\n", *parser.fragments, TRUNCATION_NOTICE if len(html) > MAX_HTML_LENGTH else "\n\n"])
    if output.kind in TEXT_TYPES:
        return f"\n{output.text}\n\n"
    return output.text if output.kind == "stdout" else ""


def _remove_time_columns(lines: list[str]) -> Iterator[str]:
    """Remove the numbers in table columns and rows that are labelled as times. A blank line ends a table."""
    time_columns: set[int] = set()  # indexed from the right, since an index column has no header
    for line in lines:
        fields = [field for field in reversed(FIELD_SEPARATOR.split(line.strip())) if field]
        labelled = {index for index, field in enumerate(fields) if TIME_COLUMN.search(field)}
        is_header = labelled and not any(re.search(rf"^-?{NUMBER}$|\d\.\d", field) for field in fields)
        if is_header or not fields:
            time_columns = labelled if len(fields) > 1 or line.startswith((" ", "\t")) else set()
        is_time_row = len(fields) - 1 in labelled and not re.search(r"\d", fields[-1])
        for index, field in enumerate(fields):
            if is_time_row or index in time_columns:
                fields[index] = re.sub(rf"^{NUMBER}", "", field)
        yield " ".join(reversed(fields))


class _TextExtractor(HTMLParser):
    """Collects the visible text of HTML, with one line per table row and a tab before each table cell."""

    HIDDEN_TAGS = ("script", "style", "svg", "button")

    def __init__(self) -> None:
        super().__init__()
        self.fragments: list[str] = []
        self.hidden_tag: str | None = None

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag in self.HIDDEN_TAGS:
            self.hidden_tag = self.hidden_tag or tag
        elif tag in ("td", "th"):
            self.fragments.append("\t")
        elif tag in ("tr", "p", "br", "li", "table"):
            self.fragments.append("\n")

    def handle_endtag(self, tag: str) -> None:
        if tag == self.hidden_tag:
            self.hidden_tag = None

    def handle_data(self, data: str) -> None:
        if not self.hidden_tag:
            self.fragments.append(re.sub(r"\s+", " ", data))
