"""The three-way merge of text, on difflib's matching blocks. Unlike in diff3, edits of adjacent lines do not conflict.

nbdime's merge does not serve here: it reports no conflict if one side edits a line that the other deletes.
"""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import pairwise
from typing import Literal, NamedTuple

from rapidfuzz.fuzz import ratio

LOCAL_MARKER = "<<<<<<< yours\n"
SEPARATOR = "=======\n"
SHIPPED_MARKER = ">>>>>>> shipped\n"
MIN_LINE_SIMILARITY = 60  # the percentage from which a line counts as an edit of another line
SENTENCE_BOUNDARY = re.compile(r"([.?!] |\|)")  # also that of a table cell
ARGUMENT_BOUNDARY = re.compile(r"([(),])")

Syntax = Literal["code", "markdown", "toml"]


class MergedText(NamedTuple):
    text: str  # with conflict markers
    conflict_ranges: list[str]  # such as "lines 3-5", in the local text


class LineEdit(NamedTuple):
    """The replacement of the base's lines from `start` to `stop`, exclusive, with `lines`."""

    start: int
    stop: int
    lines: tuple[str, ...]


class Region(NamedTuple):
    """The corresponding items of the three versions. `local_start` is the index of the first one of `local`."""

    base: list[str]
    local: list[str]
    shipped: list[str]
    local_start: int

    def select_changed_side(self) -> list[str] | None:
        """Return the merged items, or None if `local` and `shipped` changed `base` in different ways."""
        if self.local == self.base:
            return self.shipped
        return self.local if self.shipped in (self.base, self.local) else None


def merge_text(base: str, local: str, shipped: str, syntax: Syntax) -> MergedText:
    """Apply the changes from `base` to `shipped` to `local`."""
    # The added newline terminates the last line, so that appending a line does not edit it.
    base_lines, local_lines, shipped_lines = (re.findall(".*\n", text + "\n") for text in (base, local, shipped))
    lines: list[str] = []
    conflict_ranges = []
    for region in _split_regions(base_lines, local_lines, shipped_lines):
        merged_lines = region.select_changed_side()
        if merged_lines is None:
            merged_lines = _merge_region(region.base, region.local, region.shipped, syntax)
        if merged_lines is not None:
            lines += merged_lines
        else:
            lines += [LOCAL_MARKER, *region.local, SEPARATOR, *region.shipped, SHIPPED_MARKER]
            start, stop = region.local_start, region.local_start + len(region.local)
            conflict_ranges.append(f"lines {start + 1}-{stop}" if stop > start + 1 else f"line {start + 1}")
    return MergedText("".join(lines).removesuffix("\n"), conflict_ranges)


def format_conflict(local: str, shipped: str) -> str:
    """Return `local` and `shipped` between conflict markers."""
    local, shipped = (text.removesuffix("\n") + "\n" if text else "" for text in (local, shipped))
    return f"{LOCAL_MARKER}{local}{SEPARATOR}{shipped}{SHIPPED_MARKER}"


def has_conflict_marker(content: bytes) -> bool:
    return any(marker.strip().encode() in content for marker in (LOCAL_MARKER, SHIPPED_MARKER))


def _split_regions(base: list[str], local: list[str], shipped: list[str]) -> Iterator[Region]:
    """Yield a region for each item of `base` that both `local` and `shipped` keep, and for each gap between those."""
    local_indexes = _map_kept_items(base, local)
    shipped_indexes = _map_kept_items(base, shipped)
    boundaries = [(0, 0, 0)]
    for index in sorted(local_indexes.keys() & shipped_indexes.keys()):
        local_index, shipped_index = local_indexes[index], shipped_indexes[index]
        boundaries += [(index, local_index, shipped_index), (index + 1, local_index + 1, shipped_index + 1)]
    boundaries.append((len(base), len(local), len(shipped)))
    for starts, stops in pairwise(boundaries):
        base_slice, local_slice, shipped_slice = map(slice, starts, stops, strict=True)
        yield Region(base[base_slice], local[local_slice], shipped[shipped_slice], local_slice.start)


def _map_kept_items(base: list[str], edited: list[str]) -> dict[int, int]:
    """Return the index in `edited` of each item that it keeps, by its index in `base`."""
    blocks = SequenceMatcher(None, base, edited).get_matching_blocks()
    return {block.a + offset: block.b + offset for block in blocks for offset in range(block.size)}


def _merge_region(base: list[str], local: list[str], shipped: list[str], syntax: Syntax) -> list[str] | None:
    """Return `base` with the edits of both `local` and `shipped`, or None if two of them overlap."""
    edits: list[LineEdit] = []
    for edit in sorted({*_iter_edits(base, local), *_iter_edits(base, shipped)}):
        previous = edits[-1] if edits else LineEdit(-1, -1, ())
        is_insertion = edit.start == edit.stop
        if edit[:2] == previous[:2] and is_insertion:
            if not (syntax == "toml" and _adds_toml_table(edit) and _adds_toml_table(previous)):
                return None
            edits.append(edit)
        elif edit[:2] == previous[:2] and edit.stop - edit.start == len(edit.lines) == len(previous.lines) == 1:
            if (line := _merge_line(base[edit.start], previous.lines[0], edit.lines[0], syntax)) is None:
                return None
            edits[-1] = edit._replace(lines=(line,))
        elif edit.start < previous.stop:
            return None
        elif is_insertion and edit.start == previous.stop and not previous.lines and edit.lines[0].startswith(" "):
            return None  # it continues a block that the other side deleted
        else:
            edits.append(edit)
    lines = list(base)
    for edit in reversed(edits):
        lines[edit.start : edit.stop] = edit.lines
    return lines


def _adds_toml_table(edit: LineEdit) -> bool:
    """Return whether `edit` adds a table to an array of tables, where the order does not matter."""
    return any(line.startswith("[[") for line in edit.lines)


def _iter_edits(base: list[str], edited: list[str]) -> Iterator[LineEdit]:
    for tag, start, stop, edited_start, edited_stop in SequenceMatcher(None, base, edited, False).get_opcodes():
        if tag != "equal":
            yield from _split_edit(base, LineEdit(start, stop, tuple(edited[edited_start:edited_stop])))


def _split_edit(base: list[str], edit: LineEdit) -> Iterator[LineEdit]:
    """Split `edit` recursively at its most similar pair of an old and a new line."""
    pairs = (
        (ratio(base[base_index], line), base_index, index)
        for base_index in range(edit.start, edit.stop)
        for index, line in enumerate(edit.lines)
    )
    similarity, base_index, index = max(pairs, key=lambda pair: pair[0], default=(0, 0, 0))
    if similarity >= MIN_LINE_SIMILARITY:
        yield from _split_edit(base, LineEdit(edit.start, base_index, edit.lines[:index]))
        yield LineEdit(base_index, base_index + 1, (edit.lines[index],))
        yield from _split_edit(base, LineEdit(base_index + 1, edit.stop, edit.lines[index + 1 :]))
    elif edit.start < edit.stop or edit.lines:
        yield edit


def _merge_line(base: str, first: str, second: str, syntax: Syntax) -> str | None:
    """Merge two edits of the line `base` by sentence, or by argument of `@points`. Other code is never combined."""
    if syntax != "markdown" and not base.startswith("@points("):
        return None
    boundary = SENTENCE_BOUNDARY if syntax == "markdown" else ARGUMENT_BOUNDARY
    parts: list[str] = []
    for region in _split_regions(boundary.split(base), boundary.split(first), boundary.split(second)):
        if (merged_parts := region.select_changed_side()) is None:
            return None
        parts += merged_parts
    return "".join(parts)
