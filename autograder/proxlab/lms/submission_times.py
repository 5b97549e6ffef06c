"""Parses a sheet's times and submission statuses."""

import re
from datetime import datetime

from proxlab.exceptions import UserError
from proxlab.gradebook.time_parser import (
    AmbiguousTimeError,
    MissingZoneError,
    infer_date_orders,
    parse_time,
    to_naive_utc,
)
from proxlab.lms.models import StudentRow
from proxlab.lms.sheet import STATUS_TITLES, Sheet

DRAFT_STATES = ("draft", "entwurf", "reopened")
DASHES = ("-", "–", "—")


class TimeParser:
    """Parses times in the date order of one column of a sheet."""

    def __init__(self, sheet: Sheet, rows: list[StudentRow], column: int, zone: str | None) -> None:
        self.sheet, self.column, self.zone = sheet, column, zone
        self.date_orders = infer_date_orders(sheet.get_cell(row.cells, column) for row in rows)

    def parse_row(self, row: StudentRow) -> datetime | None:
        """Return the time in the parser's column of `row`."""
        return self.parse_text(row, self.sheet.get_cell(row.cells, self.column))

    def parse_text(self, row: StudentRow, text: str) -> datetime | None:
        """Return `text` as a time in UTC, or None if it is blank. An error names `row`."""
        try:
            return None if text in ("", *DASHES) else to_naive_utc(parse_time(text, self.zone, self.date_orders))
        except MissingZoneError:
            raise UserError(
                f"The times in {self.sheet.name}, such as '{text}', name no time zone. Give the zone of whoever "
                "downloaded it, as in --zone Europe/Zurich."
            ) from None
        except AmbiguousTimeError as error:
            raise UserError(f"In {self.sheet.name}, the time '{text}' of {row.label} {error}.") from None


def split_status(sheet: Sheet, row: StudentRow) -> tuple[str, list[str]]:
    """Return the state in the status of `row`, and its other parts, such as lateness and an extension."""
    if not sheet.find_columns(*STATUS_TITLES):
        raise UserError(f"{sheet.name} has no column Status, which tells drafts apart. Download it in English.")
    state, *details = re.split(" [-–—] ", sheet.get_cell_by_title(row.cells, *STATUS_TITLES))
    return state.strip(" -").casefold(), details
