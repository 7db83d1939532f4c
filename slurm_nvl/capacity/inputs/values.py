"""Numbers, durations and times, as Slurm prints them and as people type them.

Each parser raises ValueError with the kind of value that it wanted. Dates are not left to dateutil, which
silently guesses the order of day and month, reads UTC+2 as UTC-2, and is ten times slower on a long trace.
"""

from __future__ import annotations

import math
import re
from datetime import datetime, timedelta, timezone

from slurm_nvl.model.durations import parse_loosely

_YES, _NO = ("1", "true", "yes", "y"), ("0", "false", "no", "n")
_LARGEST = 1e11  # as seconds since 1970, the year 5138: more is milliseconds, or a mistake

_GROUPED = re.compile(r"[1-9]\d{0,2}([, '\u00a0\u202f\u2019])\d{3}(?:\1\d{3})*(?:\.\d+)?")
_GROUPED_WITH_POINTS = re.compile(r"[1-9]\d{0,2}(?:\.\d{3})+,\d+|[1-9]\d{0,2}(?:\.\d{3}){2,}")
_MOMENT = re.compile(
    r"(\d{1,4})([-/.])(\d\d?)\2(\d{1,4})(?:(?:T|,? +)(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?([AP]M)?)?"
    r" ?(Z|UTC|[-+]\d\d(?::?\d\d)?)?",
    re.IGNORECASE,
)


def number(text: str) -> float:
    """0 or more. A comma before exactly three digits groups thousands; any other is a decimal point."""
    try:
        value = float(text)
    except ValueError:
        if grouped := _GROUPED.fullmatch(text):
            text = text.replace(grouped[1], "")
        elif _GROUPED_WITH_POINTS.fullmatch(text):
            text = text.replace(".", "")
        try:
            value = float(re.sub(r"\s", "", text).replace(",", "."))
        except ValueError:
            value = math.nan
    if not 0 <= value < _LARGEST:
        raise ValueError("a number from 0 to 10^11")
    return value


def share(text: str) -> float:
    """0.02 or 2%."""
    return number(text[:-1].strip()) / 100 if text.endswith("%") else number(text)


def count(text: str) -> int:
    value = number(text[:-1]) * 1024 if text.endswith("K") else number(text)  # sacct shortens 2048 to 2K
    if value != int(value) and not text.endswith("K"):
        raise ValueError("a whole number")
    return round(value)


def truth(text: str) -> bool:
    if text.lower() not in _YES + _NO:
        raise ValueError("yes or no")
    return text.lower() in _YES


def duration(text: str, unit: float | None = 1.0) -> float:
    """Seconds, from 1-12:00:00, 90:00, 36h, 1h30m, or a bare number of `unit`."""
    return parse_loosely(text, unit, number)


def moment(text: str, unit: float = 1.0) -> float:
    """Seconds since 1970, from a date (in local time unless it says otherwise) or a number of `unit`."""
    wanted = "a time such as 2025-03-31T14:00:00, or a number of seconds"
    match = _MOMENT.fullmatch(text)
    try:
        if not match:
            return number(text) * unit
        first, separator, second, third, hour, minute, seconds, half, zone = match.groups()
        if len(first) == 4:
            year, month, day = int(first), int(second), int(third)
        elif len(third) == 4 and separator == ".":
            day, month, year = int(first), int(second), int(third)
        else:
            wanted = "a date with the year first (2025-03-31), as day and month could be either way round"
            raise ValueError
        hours = int(hour or 0) if not half else int(hour) % 12 + 12 * (half.upper() == "PM")
        day_and_minute = datetime(year, month, day, hours, int(minute or 0), tzinfo=_zone(zone))
        return day_and_minute.timestamp() + number((seconds or "0").replace(",", "."))
    except (ValueError, OverflowError, OSError):
        raise ValueError(wanted) from None


def _zone(text: str | None) -> timezone | None:
    if not text:
        return None
    digits = text[1:].replace(":", "") if text[0] in "+-" else "00"
    offset = timedelta(hours=int(digits[:2]), minutes=int(digits[2:] or 0))
    return timezone(-offset if text[0] == "-" else offset)
