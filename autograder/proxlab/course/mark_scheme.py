"""Parse the model answer and the mark scheme of a cell in source/."""

import re
from textwrap import dedent

from msgspec import Struct, field

from proxlab.course.release import HEADING, CourseCell
from proxlab.filesystem import compute_digest

MARK_SCHEME = re.compile(r"^.*BEGIN MARK SCHEME.*\n((?:.*\n)*?).*END MARK SCHEME.*\n?", re.MULTILINE)
SOLUTION_DELIMITER = re.compile(r"^.*(BEGIN|END) SOLUTION.*\n?", re.MULTILINE)
ITEM_LINE = re.compile(
    r"^(?:[-*+]|\d+\.) +\**(?P<points>[-+−]?\d*\.?\d+) *(?:points?|marks?)\**:\** *"
    r"(?P<description>\S.*(?:\n +\S.*)*)\n?",
    re.MULTILINE | re.IGNORECASE,
)
GUIDE_LABEL = re.compile(r"\A\**Marking guide\**[.:]?\**", re.IGNORECASE)


class RubricItem(Struct):
    """An item of a question's rubric."""

    points: float = field(name="points")
    description: str = field(name="words")  # Markdown
    id: str = field(name="id", default="")


def extract_model_answer(cell: CourseCell) -> str:
    """Return the source of `cell` without its mark scheme and solution delimiters."""
    return SOLUTION_DELIMITER.sub("", MARK_SCHEME.sub("", cell.source)).strip("\n")


def sum_guide(cell: CourseCell) -> float:
    """Return the sum of the positive rubric items of `cell`, as they are written."""
    return sum(max(_parse_points(match), 0) for match in ITEM_LINE.finditer(_extract_guide(cell)))


def compute_rubric_scale(cell: CourseCell, heading_cell: CourseCell) -> float:
    """Return the factor for the rubric items of `cell`, whose section starts at `heading_cell` in source/.

    If the items sum to points that the heading states, both are from before the cell's points were changed. Any other
    sum is deliberate, as when some items are alternatives.
    """
    total = sum_guide(cell)
    headings = " ".join(HEADING.findall(heading_cell.source))
    is_stated = total in map(float, re.findall(r"(\d+(?:\.\d+)?) *(?:points?|marks?|pts?)\b", headings))
    return round(cell.points / total, 9) if is_stated and total and cell.points and cell.is_manually_graded else 1


def read_guide(cell: CourseCell, scale: float = 1) -> tuple[list[RubricItem], str]:
    """Return the rubric items in the mark scheme of `cell`, multiplied by `scale`, and the remaining text.

    A manually graded cell without a positive item gets one item that awards all its points.
    """
    text = _extract_guide(cell)
    items = []
    for index, match in enumerate(ITEM_LINE.finditer(text)):
        points = round(_parse_points(match) * scale, 4)
        description = " ".join(match["description"].split())
        items.append(RubricItem(points, description, id=compute_digest(match[0], index)[:8]))
    if cell.is_manually_graded and all(item.points <= 0 for item in items):
        items.insert(0, RubricItem(cell.points or 0, "Full marks", "full"))
    return items, GUIDE_LABEL.sub("", ITEM_LINE.sub("", text).strip()).strip()


def _extract_guide(cell: CourseCell) -> str:
    text = "\n".join(MARK_SCHEME.findall(cell.source))
    return dedent(re.sub(r"(?m)^[ \t]*#+", "", text) if cell.kind == "code" else text)


def _parse_points(match: re.Match[str]) -> float:
    return float(match["points"].replace("−", "-"))
