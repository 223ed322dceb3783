"""Dates as people write them, respelled in ISO 8601. Nothing is filled in or guessed from one value."""

import re
from datetime import date, datetime, time, timedelta, timezone
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}

_CLOCK = re.compile(r"(?:T|(?<![\d:]))(\d{1,2}:\d\d.*?)( \d{4})?$")
_NUMERIC_DATE = re.compile(r"(\d{1,4})([/.-]) ?(\d{1,2})\2 ?(\d{1,4})")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*[., ]+", re.IGNORECASE)
_MONTH = re.compile("jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)
_UNLIKE_DEFAULTS = (datetime(2000, 1, 1), datetime(2004, 3, 3))


def split_clock(text: str) -> tuple[str, str]:
    """Dates and times of day each repeat far more than the two together, so each is read once.

    >>> split_clock("May 17, 2024, 9:30 PM")
    ('May 17, 2024', '9:30 PM')
    """
    clock = _CLOCK.search(text)
    if not clock:
        return text.strip(), ""
    return text[: clock.start()].strip(" ,") + (clock[2] or ""), clock[1]


@lru_cache(maxsize=2**14)
def readings(text: str) -> dict[str, date]:
    """The date under each order of day and month that gives one.

    >>> {order: str(day) for order, day in readings("03/04/2024").items()}
    {'dmy': '2024-04-03', 'mdy': '2024-03-04'}
    """
    text = _WEEKDAY.sub("", text)
    numeric = _NUMERIC_DATE.fullmatch(text)
    if not numeric:
        named = _date_with_month_name(text)
        return dict.fromkeys(ORDERS, named) if named else {}
    first, separator, second, third = numeric.groups()
    if len(first) == 4:
        day = _date(first, second, third)
        return dict.fromkeys(ORDERS, day) if day else {}
    days = {"dmy": _date(third, second, first)}
    if separator != ".":
        days["mdy"] = _date(third, first, second)
    if len(third) <= 2:
        days["ymd"] = _date(first, second, third)
    return {order: day for order, day in days.items() if day}


def seldom_year_first(text: str) -> bool:
    """As for 24/05/17 and 24.05.17, unlike 24-05-17."""
    numeric = _NUMERIC_DATE.fullmatch(_WEEKDAY.sub("", text))
    return bool(numeric and numeric[2] != "-" and len(numeric[1]) < 4)


def as_iso(text: str, order: str) -> str | None:
    """Return None if the text is not a whole date, with or without a time of day.

    >>> as_iso("3/4/24 9:30 PM", "mdy"), as_iso("17 May 2024 09:30 UTC+2", "dmy")
    ('2024-03-04T21:30:00', '2024-05-17T09:30:00+02:00')
    """
    written_date, written_clock = split_clock(text)
    day, clock = readings(written_date).get(order), _clock(written_clock)
    return f"{day}T{clock}" if day and clock else None


def split_column(column: pa.Array) -> tuple[pa.Array, pa.Array] | None:
    """Do `split_clock` to a whole column, if every date in it is three numbers. This is the fast way."""
    parts = pc.extract_regex(column, r"^(?P<date>\d+[/.-]\d+[/.-]\d+)(?: (?P<clock>\d\d?:\d\d.*))?$")
    if parts.null_count > column.null_count:
        return None
    return pc.struct_field(parts, "date"), pc.struct_field(parts, "clock")


def column_as_iso(dates: pa.Array, clocks: pa.Array, order: str) -> pa.Array:
    """Null where `as_iso` gives None."""
    dates, clocks = dates.dictionary_encode(), clocks.dictionary_encode()
    days = pa.array([readings(text).get(order) for text in dates.dictionary.to_pylist()], pa.date32())
    times = pa.array(map(_clock, clocks.dictionary.to_pylist()), pa.string())
    return pc.binary_join_element_wise(
        days.cast(pa.string()).take(dates.indices), times.take(clocks.indices), "T"
    )


def _date(year: str, month: str, day: str) -> date | None:
    try:
        return datetime.strptime(f"{year}-{month}-{day}", "%y-%m-%d" if len(year) == 2 else "%Y-%m-%d").date()
    except ValueError:
        return None


def _date_with_month_name(text: str) -> date | None:
    if not _MONTH.search(text):
        return None
    try:
        # The parser fills what is missing from its default. Two defaults show whether it had to.
        one, other = (
            parser.parse(text, default=default, dayfirst=True, ignoretz=True) for default in _UNLIKE_DEFAULTS
        )
    except (ValueError, OverflowError):
        return None
    day: date = one.date()
    return day if one == other and one.time() == time() else None


@lru_cache(maxsize=2**17)
def _clock(text: str) -> str | None:
    # The parser would read UTC+2 as POSIX does, two hours behind.
    text = re.sub(r"(UTC|GMT)(?=[+-])", "", text) or "0:00"
    try:
        moment: datetime = parser.parse(text, default=_UNLIKE_DEFAULTS[0], tzinfos=_zone)
        return moment.timetz().isoformat()
    except (ValueError, OverflowError):
        return None


def _zone(name: str | None, offset_s: int | None) -> timezone | None:
    if offset_s is not None:
        return timezone(timedelta(seconds=offset_s))
    if name:
        raise ValueError(f"{name} names more than one zone")
    return None
