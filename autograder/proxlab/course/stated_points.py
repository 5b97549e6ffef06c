"""Make the points in a notebook's prose agree with the nbgrader metadata of its cells, which is authoritative."""

import re
from dataclasses import dataclass, field
from itertools import takewhile
from math import isclose

from proxlab.course.release import CourseCell

NUMBER = re.compile(r"\d+(?:\.\d+|,\d\d?(?!\d))?")  # with a decimal point or comma
NOT_AFTER_DIGITS = r"(?<![\d.])(?<!\d[,–—-])"  # excludes the end of a longer number or of a range
POINTS = rf"{NOT_AFTER_DIGITS}(?P<number>{NUMBER.pattern})\**\s*(?P<unit>points?|marks?|pts?)\b"
BRACKETED_POINTS = re.compile(rf"[(\[]\**{POINTS}(?! each)", re.IGNORECASE)
HEADING_POINTS = re.compile(rf"(?:[(\[,:–—-]|worth) *\**{POINTS}(?! each)(?= *(?:[)\],;*]|$))", re.IGNORECASE)
WORTH = re.compile(rf"\b(?:worth(?:\s+a\s+total\s+of)?|total\**:\**)\s+\**{POINTS}(?!\s+each)", re.IGNORECASE)
WHOLE_SUBJECT = re.compile(r"\b(?:exercises|questions|assignment|notebook|homework|problem set)\b|^\W*$", re.IGNORECASE)
PARTIAL_SUBJECT = re.compile(r"\b(?:each|bonus|extra|first|last|other|written|coding)\b|\d", re.IGNORECASE)
OWN_SUBJECT = re.compile(r"\bthis (?:exercise|question|problem|part|task)\b", re.IGNORECASE)
HEADING_LINE = re.compile(r"(?P<level>#{1,6})[ \t]+(?P<title>.*)")
EXERCISE_TITLE = re.compile(r"\W*(?:Exercise|Question|Problem|Part|Task) +(?P<number>\w+(?:\.\d+)*)", re.IGNORECASE)
LIST_ITEM = re.compile(r"\s*(?:\d+[.)]|[-*+]|\(?[a-z]\)|\*\*)")
TABLE_HEADER = re.compile(r"\|\W*(?:Exercise|Question|Problem)\b.*\|\W*(?:Points|Mark(?:s|ed)?\b)", re.IGNORECASE)
FIELD_SEPARATOR = re.compile(r"(?<!\\)\|")  # an escaped bar, as in a norm, is text
BONUS = re.compile(r"\b(?:bonus|extra credit)\b", re.IGNORECASE)
ROW_LABEL = re.compile(r"\s*(?:(?:Exercise|Question|Problem) +)?(?P<number>\d+)\b[.:]?(?P<title>.*)", re.IGNORECASE)
COUNT_WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
EXERCISE_COUNT = re.compile(rf"\b({'|'.join(COUNT_WORDS)})(?= exercises, worth)", re.IGNORECASE)
CODING_COUNT = re.compile(rf"(?<=\ball )({'|'.join(COUNT_WORDS)}) (?=coding exercises)")


@dataclass
class Section:
    """A heading at `line_index` of the cell at `cell_index`, and the cells down to the next heading of its level."""

    cell_index: int
    line_index: int
    level: int
    title: str
    cells: list[CourseCell] = field(default_factory=list)
    own_cells: list[CourseCell] = field(default_factory=list)  # outside the subsections that state their own points

    @property
    def number(self) -> str | None:
        match = EXERCISE_TITLE.match(self.title)
        return match["number"] if match else None

    @property
    def names(self) -> set[str]:
        return {name for cell in self.cells for name in (cell.label, *cell.functions)}


class PointsCorrector:
    """Corrects the Markdown among `cells`, which are those of one notebook.

    `sources` has the corrected text by cell index, `changes` describes it, and `contradictions` lists the
    statements that have no unambiguous correction.
    """

    def __init__(self, cells: list[CourseCell], assignment_points: float) -> None:
        self.cells, self.assignment_points = cells, assignment_points
        self.changes: list[str] = []
        self.contradictions: list[str] = []
        self.lines = {
            index: cell.saved_source.split("\n")
            for index, cell in enumerate(cells)
            if cell.kind == "markdown" and cell.role != "answer"
        }
        self.sections = self._find_sections()
        self.exercises = [section for section in self.sections if section.number and _select_graded(section.cells)]
        for section in self.sections:
            self._correct_heading(section)
        self.sources: dict[int, str] = {}
        for index in self.lines:
            self._correct_parts(index)
            self._correct_tables(index)
            text = self._correct_counts(index, self._correct_totals(index, "\n".join(self.lines[index])))
            if text != cells[index].saved_source:
                self.sources[index] = text

    def _list_prose_lines(self, index: int) -> list[tuple[int, str]]:
        """Return the lines of the cell at `index` that are outside fenced code, with their indexes."""
        lines, is_fenced = [], False
        for line_index, line in enumerate(self.lines.get(index, [])):
            is_fenced ^= line.lstrip().startswith("```")
            if not is_fenced:
                lines.append((line_index, line))
        return lines

    def _find_sections(self) -> list[Section]:
        sections: list[Section] = []
        open_sections: list[Section] = []
        for index, cell in enumerate(self.cells):
            for line_index, line in self._list_prose_lines(index):
                if match := HEADING_LINE.match(line):
                    sections.append(Section(index, line_index, len(match["level"]), match["title"]))
                    open_sections = [outer for outer in open_sections if outer.level < sections[-1].level]
                    open_sections.append(sections[-1])
            is_claimed = False
            for section in reversed(open_sections):
                section.cells.append(cell)
                if not is_claimed:
                    section.own_cells.append(cell)
                is_claimed |= bool(HEADING_POINTS.search(section.title))
        return sections

    def _replace_points(self, index: int, match: re.Match[str], points: float) -> str:
        """Return the text of `match`, which ends with POINTS, stating `points`. Record a change to cell `index`."""
        if _are_equal(_parse_number(match["number"]), points):
            return match[0]
        unit = match["unit"].rstrip("sS")
        if points != 1:
            unit += "S" if unit.isupper() else "s"
        self._record_change(index, f"{match['number']} {match['unit']}", f"{points:g} {unit}")
        prefix = match.string[match.start() : match.start("number")]
        separator = match.string[match.end("number") : match.start("unit")]
        return f"{prefix}{points:g}{separator}{unit}"

    def _record_change(self, index: int, old_text: str, new_text: str) -> None:
        outcome = f"reads '{new_text}'" if new_text else "is left out"
        self.changes.append(f"In the released cell '{self.cells[index].id}', '{old_text}' {outcome}.")

    def _record_contradiction(self, index: int, text: str) -> None:
        self.contradictions.append(f"In the cell '{self.cells[index].id}', {text}")

    def _replace_in_line(self, index: int, line_index: int, match: re.Match[str], points: float) -> None:
        replacement = self._replace_points(index, match, points)
        self.lines[index][line_index] = match.string[: match.start()] + replacement + match.string[match.end() :]

    def _correct_heading(self, section: Section) -> None:
        """Correct the points in the heading of `section`, which may count or exclude subsections with their own."""
        index = section.cell_index
        if not (match := HEADING_POINTS.search(self.lines[index][section.line_index])):
            return
        if not _select_graded(section.cells):
            remedy = "Delete the rest of that exercise, or remove the points from the heading."
            self._record_contradiction(index, f"the heading '{section.title}' has no graded cell below it. {remedy}")
        elif not _are_equal(_parse_number(match["number"]), _sum_points(section.cells)):
            points = _sum_points(_select_graded(section.own_cells) or section.cells)
            self._replace_in_line(index, section.line_index, match, points)

    def _find_described_cells(self, index: int) -> list[CourseCell]:
        """Return the graded cells from the statement at `index` down to the next heading or statement of points."""
        following_cells = takewhile(lambda cell: not _starts_statement(cell), self.cells[index + 1 :])
        return _select_graded([self.cells[index]]) or _select_graded(list(following_cells))

    def _correct_parts(self, index: int) -> None:
        """Make the points of the listed parts of the statement at `index` sum to those of its graded cells."""
        parts = [
            (line_index, match)
            for line_index, line in self._list_prose_lines(index)
            if (LIST_ITEM.match(line) or EXERCISE_TITLE.match(line)) and not HEADING_LINE.match(line)
            if (match := BRACKETED_POINTS.search(line))
        ]
        cells = self._find_described_cells(index)
        if not cells or len(parts) < 2 and not any(EXERCISE_TITLE.match(match.string) for _, match in parts):
            return
        stated_points = [_parse_number(match["number"]) for _, match in parts]
        bonus_points = sum(_parse_number(match["number"]) for _, match in parts if BONUS.search(match.string))
        total = _sum_points(cells)
        if len(parts) == len(cells):
            true_points = [cell.points or 0 for cell in cells]
        elif _are_equal(sum(stated_points), total) or _are_equal(sum(stated_points) - bonus_points, total):
            return
        elif cells[1:] or not sum(stated_points) or any(EXERCISE_TITLE.match(match.string) for _, match in parts[:-1]):
            message = f"the parts sum to {sum(stated_points):g} points. Make them sum to {total:g}."
            self._record_contradiction(index, message)
            return
        else:
            true_points = [round(points * total / sum(stated_points), 2) for points in stated_points[:-1]]
            true_points.append(round(total - sum(true_points), 2))
        for (line_index, match), points in zip(parts, true_points, strict=True):
            self._replace_in_line(index, line_index, match, points)

    def _correct_totals(self, index: int, text: str) -> str:
        """Return `text`, that of the cell at `index`, with the true number in each phrase such as "worth 9 points"."""
        total = _sum_points(self.cells)

        def correct_total(match: re.Match[str]) -> str:
            subject = re.split(r"[.!?]\s|\n\s*\n", text[: match.start()])[-1]
            stated = _parse_number(match["number"])
            if OWN_SUBJECT.search(subject) and (cells := self._find_described_cells(index)):
                return self._replace_points(index, match, _sum_points(cells))
            is_before_exercises = not _select_graded(self.cells[: index + 1])
            if is_before_exercises and WHOLE_SUBJECT.search(subject) and not PARTIAL_SUBJECT.search(subject):
                is_assignment = _are_equal(stated, self.assignment_points) or "assignment" in subject
                return self._replace_points(index, match, self.assignment_points if is_assignment else total)
            groups = [self.cells, *(section.cells for section in self.sections), *([cell] for cell in self.cells)]
            if not any(_are_equal(stated, points) for points in [self.assignment_points, *map(_sum_points, groups)]):
                message = f"'{match[0]}' matches no cell or total. Correct or remove the number."
                self._record_contradiction(index, message)
            return match[0]

        return WORTH.sub(correct_total, text)

    def _correct_counts(self, index: int, text: str) -> str:
        """Return `text`, that of the cell at `index`, without a wrong number of exercises."""
        count = len(self.exercises)
        if (match := EXERCISE_COUNT.search(text)) and count and COUNT_WORDS.index(match[1].lower()) != count:
            word = COUNT_WORDS[count] if count < len(COUNT_WORDS) else str(count)
            word = word.capitalize() if match[1].istitle() else word
            self._record_change(index, f"{match[1]} exercises", f"{word} exercises")
            text = text[: match.start()] + word + text[match.end() :]
        coding_count = sum(cell.role == "self-check" for cell in self.cells)
        if (match := CODING_COUNT.search(text)) and COUNT_WORDS.index(match[1]) != coding_count:
            self._record_change(index, f"all {match[1]} coding exercises", "all coding exercises")
            text = text[: match.start()] + text[match.end() :]
        return text

    def _correct_tables(self, index: int) -> None:
        lines = self.lines[index]
        for line_index, header in reversed(self._list_prose_lines(index)):
            if TABLE_HEADER.match(header):
                start = line_index + 2
                rows = list(takewhile(lambda line: line.startswith("|"), lines[start:]))
                lines[start : start + len(rows)] = self._correct_rows(index, FIELD_SEPARATOR.split(header), rows)

    def _correct_rows(self, index: int, columns: list[str], rows: list[str]) -> list[str]:
        """Return the `rows` of a table of exercises with their true points, and without those of dropped exercises."""
        sections = self._match_rows([FIELD_SEPARATOR.split(row)[1] for row in rows])
        corrected_rows = []
        for row, section in zip(rows, sections, strict=True):
            fields = FIELD_SEPARATOR.split(row)
            label = ROW_LABEL.match(fields[1])
            is_total = fields[1].strip(" *:").lower() == "total"
            if not section and not is_total:
                if any(sections) and (label or "`" in fields[1]):
                    self._record_change(index, row, "")
                else:
                    remedy = "Number the row and its heading alike, as in '1.' and 'Exercise 1', or delete the row."
                    self._record_contradiction(index, f"the row '{row}' matches no exercise. {remedy}")
                    corrected_rows.append(row)
                continue
            if section and section.number and label:
                fields[1] = fields[1].replace(label["number"], section.number, 1)
            cells = section.cells if section else self.cells
            fields[2 : len(columns)] = [
                _correct_field(column, text, cells) for column, text in zip(columns[2:], fields[2:], strict=False)
            ]
            corrected_rows.append("|".join(fields))
            if corrected_rows[-1] != row:
                self._record_change(index, row, corrected_rows[-1])
        listed_ids = {cell.id for section in sections if section for cell in section.cells}
        for cell in _select_graded(self.cells):
            if cell.points and listed_ids and cell.id not in listed_ids:
                self._record_contradiction(index, f"the table of exercises lacks '{cell.id}'. Add a row for it.")
        return corrected_rows

    def _match_rows(self, labels: list[str]) -> list[Section | None]:
        """Return the exercise of each of `labels`: by name or title, or else by a number that no other row matched."""
        covered_ids = {cell.id for section in self.exercises for cell in section.cells}
        candidates = self.exercises + [
            Section(0, 0, 0, cell.label, [cell]) for cell in _select_graded(self.cells) if cell.id not in covered_ids
        ]
        matches: list[Section | None] = []
        for label in labels:
            names = set(re.findall(r"`(\w+)`", label))
            numbered = ROW_LABEL.match(label)
            title = (numbered["title"] if numbered else label).strip(" *").lower()
            pattern = re.compile(rf"(?:^|[:.] ){re.escape(title)}\s*(?:[(\[]|$)")
            found = [
                section for section in candidates if names & section.names or pattern.search(section.title.lower())
            ]
            matches.append(found[0] if title and found else None)
        for row_index, label in enumerate(labels):
            if not matches[row_index] and (numbered := ROW_LABEL.match(label)):
                unmatched = [section for section in self.exercises if section not in matches]
                matches[row_index] = next(
                    (section for section in unmatched if section.number == numbered["number"]), None
                )
        return matches


def _correct_field(column: str, text: str, cells: list[CourseCell]) -> str:
    """Return the table field `text` with the points of those of `cells` that the header `column` describes."""
    if re.search("(?i)automatic", column):
        cells = [cell for cell in cells if cell.role == "self-check"]
    elif re.search("(?i)person|manual", column):
        cells = [cell for cell in cells if cell.is_manually_graded]
    elif not re.search(r"(?i)\b(points|marks)\b", column):
        return text
    stated_points = NUMBER.findall(text)
    true_points = [f"{cell.points:g}" for cell in _select_graded(cells)]
    if len(stated_points) == len(true_points):
        return NUMBER.sub(lambda _: true_points.pop(0), text)
    if _are_equal(sum(map(_parse_number, stated_points)), _sum_points(cells)):
        return text
    return f" {_sum_points(cells):g} " if true_points else " "


def _starts_statement(cell: CourseCell) -> bool:
    """Return whether `cell` has a heading, or is prose that states points."""
    is_prose = cell.kind == "markdown" and cell.role != "answer"
    return bool(cell.heading or is_prose and re.search(POINTS, cell.source))


def _parse_number(text: str) -> float:
    return float(text.replace(",", "."))


def _select_graded(cells: list[CourseCell]) -> list[CourseCell]:
    return [cell for cell in cells if cell.points is not None]


def _sum_points(cells: list[CourseCell]) -> float:
    return sum(cell.points or 0 for cell in cells)


def _are_equal(first: float, second: float) -> bool:
    return isclose(first, second, abs_tol=0.001)
