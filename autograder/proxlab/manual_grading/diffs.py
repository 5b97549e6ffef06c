"""The difference between an answer as it was marked and as it is now."""

import difflib
import re
from collections.abc import Iterator

from proxlab.models import Cell
from proxlab.outputs import Output

MAX_TOKEN_COUNT = 3000  # of both texts together
CONTEXT_TOKEN_COUNT = 8  # on each side of a change
TOKEN_PATTERNS = [r"\s*\S+", r".*\n"]  # words, or lines where there are too many words


def diff_sources(old_cells: list[Cell], new_cells: list[Cell]) -> Iterator[tuple[str, str]]:
    """Yield the changes from `old_cells` to `new_cells` with some context, each with its HTML tag: span, del or ins."""
    texts = ["".join(cell.source.strip() + "\n" for cell in cells) for cells in (old_cells, new_cells)]
    tokenizations = ([re.findall(pattern, text) for text in texts] for pattern in TOKEN_PATTERNS)
    old, new = next((pair for pair in tokenizations if sum(map(len, pair)) <= MAX_TOKEN_COUNT), ([], []))
    old_end = 0
    for hunk in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(CONTEXT_TOKEN_COUNT):
        if hunk[0][1] > old_end:
            yield "span", " […] "
        for operation, old_start, old_end, new_start, new_end in hunk:
            if operation == "equal":
                yield "span", "".join(old[old_start:old_end])
            else:
                yield from [("del", "".join(old[old_start:old_end])), ("ins", "".join(new[new_start:new_end]))]
    if 0 < old_end < len(old):
        yield "span", " […]"


def have_different_outputs(old_cells: list[Cell], new_cells: list[Cell]) -> bool:
    def list_outputs(cells: list[Cell]) -> list[Output]:
        return [output for cell in cells for output in cell.outputs + (cell.rerun or [])]

    return list_outputs(old_cells) != list_outputs(new_cells)
