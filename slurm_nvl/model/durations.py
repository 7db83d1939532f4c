"""Reading and writing lengths of time, as Slurm does and as people do. They are always held as seconds."""

from __future__ import annotations

import re
from collections.abc import Callable

MINUTE = 60.0
HOUR = 3600.0
DAY = 86400.0
YEAR = 365 * DAY
UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), MINUTE),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), HOUR),
    **dict.fromkeys(("d", "day", "days"), DAY),
}

_N = r"([0-9]{1,9})"
_SECONDS_IN = (86400, 3600, 60, 1)
_SLURM_FORMS = (
    (rf"(?:{_N}:)?{_N}:{_N}", _SECONDS_IN[1:]),
    (rf"{_N}-{_N}(?::{_N}(?::{_N})?)?", _SECONDS_IN),
    (_N, (60,)),
)
_WITH_UNITS = rf"(?=.)(?:{_N}d)?(?:{_N}h)?(?:{_N}m(?:in)?)?(?:{_N}s)?"
_LOOSE_CLOCK = r"(?:(\d+)(?:-| days?,? ))?(?:(\d+):)?(\d+):(\d\d(?:\.\d+)?)"
_LOOSE_AMOUNT = r"([\d.,]+) ?([a-z]+) ?"


def parse_slurm_time(text: str) -> int | None:
    """Seconds, from a length as Slurm takes or prints it; None for UNLIMITED and all else that is no length.

    >>> parse_slurm_time("90"), parse_slurm_time("1:30"), parse_slurm_time("1-12")
    (5400, 90, 129600)
    """
    for pattern, units in _SLURM_FORMS:
        if match := re.fullmatch(pattern, text):
            return _total(match, units)
    return None


def parse_duration(text: str) -> int | None:
    """The same, or with units: 90s, 30m, 1h30m."""
    match = re.fullmatch(_WITH_UNITS, text.replace(" ", "").lower())
    return _total(match, _SECONDS_IN) if match else parse_slurm_time(text.strip())


def _total(match: re.Match[str], units: tuple[int, ...]) -> int:
    return sum(int(number or 0) * unit for number, unit in zip(match.groups(), units, strict=True))


def parse_loosely(text: str, unit: float | None, number: Callable[[str], float]) -> float:
    """Seconds, from a table's cell: 1-12:00:00, "2 days, 3:00:00", "1.5 hours", or a bare number of `unit`.

    `number` reads the amounts. Raises ValueError with the kind of value that it wanted.
    """
    try:
        if re.fullmatch(r"\d+-\d\d?", text):  # Slurm's days-hours
            text += ":00"
        if clock := re.fullmatch(_LOOSE_CLOCK, text):
            days, hours, minutes, seconds = clock.groups()
            if days and hours is None:  # Slurm's days-hours:minutes
                hours, minutes, seconds = minutes, seconds, "0"
            whole_hours = number(days or "0") * DAY + number(hours or "0") * HOUR
            return whole_hours + int(minutes) * MINUTE + float(seconds)
        if len(text) < 40 and text[-1:].isalpha() and not re.sub(_LOOSE_AMOUNT, "", text.lower()):
            amounts = re.findall(_LOOSE_AMOUNT, text.lower())
            return sum(number(amount) * UNITS[name] for amount, name in amounts)
        if unit is not None:
            return number(text) * unit
    except (KeyError, ValueError, OverflowError):
        pass
    raise ValueError("a duration such as 90s, 36h, 10d or 1-12:00:00")


def spoken(seconds: float) -> str:
    """A duration in the unit that suits it.

    >>> [spoken(0.8), spoken(604), spoken(5.1 * HOUR), spoken(490 * DAY)]
    ['0.8 s', '10 min', '5.1 h', '490 days']
    """
    units = (("days", DAY), ("h", HOUR), ("min", MINUTE))
    name, unit = next(((name, unit) for name, unit in units if seconds >= 2 * unit), ("s", 1.0))
    amount = seconds / unit
    return f"{amount:,.0f} {name}" if amount >= 9.95 else f"{round(amount, 1):g} {name}"


def rounded(seconds: float) -> str:
    """A wait or an age, in whole seconds, whole minutes or tenths of an hour."""
    if seconds < 2 * MINUTE:
        return f"{seconds:.0f} s"
    return f"{seconds / MINUTE:.0f} min" if seconds < 2 * HOUR else f"{seconds / HOUR:.1f} h"
