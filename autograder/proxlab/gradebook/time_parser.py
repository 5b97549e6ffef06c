"""Parse and format dates and times as users and platforms write them. Ambiguous input raises an error."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from dateutil import parser, tz

TIME_OF_DAY = re.compile(r"\d{1,2}((:\d\d){1,2}([.,]\d+)?( ?[ap]\.?m\b\.?)?| ?[ap]\.?m\b\.?)", re.IGNORECASE)
ZONE_SUFFIX = re.compile(
    r"((UTC|GMT)? ?[+−-]\d{1,2}(:?\d\d)?|[a-z_]+/[\w/+-]+|(?<![a-z])(?!uhr)[a-z]{1,5})$", re.IGNORECASE
)
UTC_OFFSET = re.compile(r"(?:UTC|GMT)? ?([+−-])(\d{1,2}):?(\d\d)?", re.IGNORECASE)
YEAR_FIRST_DATE = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)[ T,]")
DOTTED_DATE = re.compile(r"\d\d?\.\d\d?\.\d\d")  # always the day first
DATE_ORDERS = ("DMY", "MDY")
# An IANA time zone for each abbreviation that has one meaning in practice. CST, IST and AST have several.
ZONES_BY_ABBREVIATION = {
    "EST EDT": "America/New_York",
    "CDT": "America/Chicago",
    "MST MDT": "America/Denver",
    "PST PDT": "America/Los_Angeles",
    "AKST AKDT": "America/Anchorage",
    "HST": "Pacific/Honolulu",
    "BST": "Europe/London",
    "WET WEST": "Europe/Lisbon",
    "CET CEST": "Europe/Berlin",
    "EET EEST": "Europe/Athens",
    "MSK": "Europe/Moscow",
    "SAST": "Africa/Johannesburg",
    "HKT": "Asia/Hong_Kong",
    "JST": "Asia/Tokyo",
    "KST": "Asia/Seoul",
    "AWST": "Australia/Perth",
    "ACST ACDT": "Australia/Adelaide",
    "AEST AEDT": "Australia/Sydney",
    "NZST NZDT": "Pacific/Auckland",
}
ZONE_EXAMPLES = "such as Europe/Zurich, UTC or -05:00"


class AmbiguousTimeError(ValueError):
    """A time that is invalid or ambiguous. The message completes a sentence that starts with the input text."""


class MissingZoneError(AmbiguousTimeError):
    """A time without a time zone, when there is no default."""


def parse_time(
    text: str,
    zone: str | None = None,
    orders: Iterable[str] = DATE_ORDERS,
    is_machine_generated: bool = False,
    preferred_zone: str = "UTC",
) -> datetime:
    """Parse `text` as an aware datetime, with `zone` as the default time zone and `orders` as the date orders.

    If `is_machine_generated` is true, a zone abbreviation is accepted in any season. An abbreviation is looked up in
    `preferred_zone` first.
    """
    time_text, explicit_zone = _split_zone(text)
    local_times = {_parse_local_time(time_text, order) for order in orders}
    if len(local_times) > 1:
        raise AmbiguousTimeError("could have its day or its month first. Write it as 2027-03-01 23:59")
    [local_time] = local_times
    if not (zone_name := explicit_zone or zone):
        raise MissingZoneError(f"names no time zone. Add one, {ZONE_EXAMPLES}")
    timestamp = local_time.replace(tzinfo=_resolve_zone(zone_name, local_time, is_machine_generated, preferred_zone))
    if tz.datetime_ambiguous(timestamp) or not tz.datetime_exists(timestamp):
        raise AmbiguousTimeError("falls in the hour in which the clocks change. Give the offset, such as +01:00")
    return timestamp


def infer_date_orders(texts: Iterable[str]) -> list[str]:
    """Return the date orders that fit `texts`. One date such as 13/02/2027 determines the order for all."""
    dates = [match for text in texts if (match := re.match(r"(\d\d?)[/-](\d\d?)[/-]\d\d", text))]
    day_first, month_first = (any(int(date[group_index]) > 12 for date in dates) for group_index in (1, 2))
    return list(DATE_ORDERS) if day_first == month_first else ["DMY" if day_first else "MDY"]


def to_naive_utc(timestamp: datetime) -> datetime:
    """Convert `timestamp` to a naive UTC datetime, as nbgrader's gradebook stores it."""
    return timestamp.astimezone(UTC).replace(tzinfo=None)


def get_current_time() -> datetime:
    """Return the current time as a naive UTC datetime."""
    return to_naive_utc(datetime.now(UTC))


def format_time(timestamp: datetime) -> str:
    """Format `timestamp` for a message. A naive value comes from the gradebook and is in UTC."""
    if not timestamp.utcoffset():
        return f"{timestamp:%A %Y-%m-%d %H:%M:%S} UTC"
    return (
        f"{timestamp:%A %Y-%m-%d %H:%M:%S} at UTC{timestamp.isoformat()[-6:]}, "
        f"which is {format_time(to_naive_utc(timestamp))}"
    )


def _split_zone(text: str) -> tuple[str, str | None]:
    """Split `text` into its date and time, and its time zone or None."""
    text = " ".join(text.split())[:200]
    if not (time_match := TIME_OF_DAY.search(text)):
        raise AmbiguousTimeError("is not a date with a time of day, such as 2027-03-01 23:59")
    zone_match = ZONE_SUFFIX.search(text, time_match.end())
    return (text[: zone_match.start()].strip(), zone_match[0].strip()) if zone_match else (text, None)


def _parse_local_time(text: str, order: str) -> datetime:
    """Parse `text` as a naive datetime. `order` applies if the format does not determine the date order."""
    parsed_time = None
    if date_match := YEAR_FIRST_DATE.match(text):
        with suppress(ValueError, OverflowError):
            date = datetime(int(date_match[1]), int(date_match[2]), int(date_match[3]))
            parsed_time = parser.parse(text[date_match.end() :], default=date)
    else:
        import dateparser  # supports the languages of Moodle's worksheets

        order = "DMY" if DOTTED_DATE.match(text) else order
        parsed_time = dateparser.parse(
            text, settings={"STRICT_PARSING": True, "PARSERS": ["absolute-time"], "DATE_ORDER": order}
        )
    if not parsed_time or parsed_time.tzinfo or not 2000 <= parsed_time.year < 3000:
        raise AmbiguousTimeError("is not a whole date and time, such as 2027-03-01 23:59")
    return parsed_time


def _resolve_zone(name: str, local_time: datetime, is_machine_generated: bool, preferred_zone: str) -> tzinfo:
    """Return the time zone that `name` denotes at `local_time`. `parse_time` describes the other parameters."""
    if name.upper() in ("UTC", "GMT", "Z"):
        return UTC
    offset_match = UTC_OFFSET.fullmatch(name)
    if offset_match:
        hours, minutes = int(offset_match[2]), int(offset_match[3] or 0)
        if hours <= 14 and minutes < 60:
            offset = timedelta(hours=hours, minutes=minutes)
            return timezone(offset if offset_match[1] == "+" else -offset)
    if "/" in name:
        for zone_key in available_timezones():
            if zone_key.casefold() == name.casefold():
                return ZoneInfo(zone_key)
    name = name.upper()
    zone_keys = [key for abbreviations, key in ZONES_BY_ABBREVIATION.items() if name in abbreviations.split()]
    for zone_key in [preferred_zone, *zone_keys]:
        zone = tz.gettz(zone_key)
        zoned_time = local_time.replace(tzinfo=zone)
        seasonal_times = [date.replace(tzinfo=zone) for date in _get_season_dates(local_time)]
        matching_time = next((time for time in (zoned_time, *seasonal_times) if time.tzname() == name), None)
        if matching_time:
            if matching_time is not zoned_time and not is_machine_generated:
                raise AmbiguousTimeError(
                    f"says {name}, but {zone_key} has {zoned_time.tzname()} on that day. Write {zone_key}, or an offset"
                )
            return timezone(matching_time.utcoffset() or timedelta())
    raise AmbiguousTimeError(f"has a time zone that is unknown or has several meanings. Give one {ZONE_EXAMPLES}")


def _get_season_dates(timestamp: datetime) -> tuple[datetime, datetime]:
    """Return a date in January and a date in July of the year of `timestamp`."""
    return datetime(timestamp.year, 1, 15), datetime(timestamp.year, 7, 15)
