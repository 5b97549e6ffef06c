"""A CSV file as a platform or a spreadsheet saved it, and output in the same dialect."""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from bs4 import UnicodeDammit
from charset_normalizer.constant import CHARDET_CORRESPONDENCE, IANA_SUPPORTED

from proxlab.exceptions import UserError
from proxlab.gradebook.time_parser import TIME_OF_DAY

# The last point or comma is the decimal mark. Both platforms write decimals, so a lone one never groups thousands.
NUMBER = re.compile(r"(?P<whole>\d+(?:[., \xa0\u202f]\d{3})*?)(?:(?P<point>[.,])(?P<fraction>\d+))?")
EMAIL = re.compile(r"[^@\s]+@[^@\s]+")
TITLE_WITH_ID = re.compile(r"(.*?)\s*\((\d+)\)")
# The encodings that spreadsheets save. A few Western names cannot tell them from all the others.
ENCODINGS = ("utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252", "cp1251", "cp932", "gb18030", "cp949")
EXCLUDED_ENCODINGS = [CHARDET_CORRESPONDENCE.get(name, name) for name in IANA_SUPPORTED if name not in ENCODINGS]
MAX_BYTES = 50_000_000
FORMULA_PREFIXES = ("=", "+", "-", "@")
LOGIN_TITLES = ("id", "student id", "login", "login id", "sis login id", "username", "student", "user", "user id")
NAME_TITLES = ("name", "full name", "student name")
GROUP_TITLES = ("group", "group name", "team")
STATUS_TITLES = ("status", "statut", "estado", "stato")


class Sheet:
    """The header and the rows of the CSV file at `path`. A column is given by its index."""

    def __init__(self, path: Path) -> None:
        self.name = path.name
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes for a sheet.")
        if not (content := path.read_bytes()).strip():
            raise UserError(f"{path} is empty.")
        decoded = UnicodeDammit(content, user_encodings=["utf-8"], exclude_encodings=EXCLUDED_ENCODINGS)
        text = decoded.unicode_markup
        if not text or decoded.contains_replacement_characters or "\0" in text:
            raise UserError(f"{path} is not a CSV file. Save the sheet as CSV UTF-8.")
        self.encoding = decoded.original_encoding or "utf-8"
        self.byte_order_mark = "\ufeff" if decoded.detector.sniffed_encoding else ""
        self.line_terminator = "\r\n" if "\r\n" in text else "\n"
        try:
            tables = {
                delimiter: list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)) for delimiter in ",;\t|"
            }
        except csv.Error as error:
            raise UserError(f"{path} is not a CSV file: {error}.") from None
        self.delimiter = max(tables, key=lambda delimiter: _find_header(tables[delimiter])[0])
        rows = tables[self.delimiter]
        title_count, header_index = _find_header(rows)
        if title_count < 2:
            raise UserError(f"{path} has no header row. A sheet needs one, with at least two columns.")
        self.raw_header = rows[header_index]
        self.header = [" ".join(title.split()) for title in self.raw_header]
        self.columns = list(range(len(self.header)))
        self._columns_by_title = defaultdict(list)
        for index, title in enumerate(self.header):
            self._columns_by_title[title.casefold().replace("_", " ")].append(index)
        self.body = [row for row in rows[header_index + 1 :] if any(cell.strip() for cell in row)]
        if not self.body:
            raise UserError(f"{path} has no rows below its header.")

    def get_cell(self, row: list[str], column: int) -> str:
        """Return the text of `row` at `column`, with normalized whitespace."""
        return " ".join(row[column].split()) if column < len(row) else ""

    def get_cells(self, row: list[str], columns: list[int]) -> list[str]:
        """Return the non-empty texts of `row` at `columns`."""
        return [text for column in columns if (text := self.get_cell(row, column))]

    def get_cell_by_title(self, row: list[str], *titles: str) -> str:
        """Return the text of `row` in the first column that has one of `titles`."""
        return "".join(self.get_cells(row, self.find_columns(*titles)[:1]))

    def find_columns(self, *titles: str) -> list[int]:
        """Return the columns with one of `titles`, in any letter case and with underscores for spaces."""
        return [index for title in titles for index in self._columns_by_title.get(title, [])]

    def select_column(
        self, candidates: list[int], allowed: list[int], column_title: str | None, purpose: str = "this grade"
    ) -> int:
        """Return the column of `allowed` that `column_title` names, or else the only one of `candidates`."""

        def list_spellings(title: str) -> set[str]:
            match = TITLE_WITH_ID.fullmatch(title)
            return {text.casefold() for text in (title, *(match.groups() if match else ()))}

        reason = f"has no single column that is clearly for {purpose}"
        if column_title:
            reason = f"has no single column '{column_title}'"
            spelling = column_title.strip().casefold()
            candidates = [index for index in allowed if spelling in list_spellings(self.header[index])]
        if len(candidates) == 1:
            return candidates[0]
        titles = ", ".join(f"'{self.header[index]}'" for index in candidates or allowed)
        raise UserError(f"{self.name} {reason}. Choose with --column from: {titles}.")

    def has_constant_number(self, rows: list[list[str]], column: int) -> bool:
        """Return whether all `rows` have the same non-zero number at `column`."""
        numbers = {parse_number(self.get_cell(row, column)) for row in rows}
        return len(numbers) == 1 and all(numbers)

    def format_number(self, value: float, example: str) -> str:
        """Format `value` with the decimal mark of the number `example`, or else the one that suits the delimiter."""
        match = NUMBER.fullmatch(example)
        decimal_mark = match and match["point"] or ("," if self.delimiter == ";" else ".")
        return f"{value:.2f}".replace(".", decimal_mark)

    def encode_rows(self, rows: Iterable[list[str]]) -> bytes:
        """Return `rows` as a file with this sheet's encoding, delimiter and line terminator."""
        text = io.StringIO()
        csv.writer(text, delimiter=self.delimiter, lineterminator=self.line_terminator).writerows(rows)
        return (self.byte_order_mark + text.getvalue()).encode(self.encoding)


def parse_number(text: str) -> float | None:
    """Return the value of `text`, or None if it is not a number."""
    if not (match := NUMBER.fullmatch(text)):
        return None
    return float(re.sub(r"\D", "", match["whole"]) + "." + (match["fraction"] or "0"))


def find_email(row: list[str]) -> str:
    """Return the first cell of `row` that is an email address."""
    return next((cell.strip() for cell in row if EMAIL.fullmatch(cell.strip())), "")


def escape_formula(text: str) -> str:
    """Keep a spreadsheet from evaluating `text`. With another delimiter, a cell can also start after a `;`."""
    parts = " ".join(text.split()).split(";")
    return ";".join(f"'{part}" if part.lstrip(' "').startswith(FORMULA_PREFIXES) else part for part in parts)


def _find_header(rows: list[list[str]]) -> tuple[int, int]:
    """Return the word count and the index of the first of `rows` with the most words and no time of day."""
    counts = Counter({index: sum(any(map(str.isalpha, cell)) for cell in row) for index, row in enumerate(rows[:20])})
    for index in counts:
        # The title of a Canvas assignment may have a time, and ends with an id in parentheses.
        if any(TIME_OF_DAY.search(cell) and not cell.endswith(")") for cell in rows[index]):
            counts[index] = 0
    index, count = counts.most_common(1)[0] if rows else (0, 0)
    return count, index
