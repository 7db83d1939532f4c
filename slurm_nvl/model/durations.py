"""Lengths of time, as Slurm writes them and as people do."""

from __future__ import annotations

import re

_N = r"([0-9]{1,9})"
_WITH_DAYS = re.compile(rf"{_N}-{_N}(?::{_N}(?::{_N})?)?")
_CLOCK = re.compile(rf"(?:{_N}:)?{_N}:{_N}")
_MINUTES = re.compile(_N)
_WITH_UNITS = re.compile(rf"(?=.)(?:{_N}d)?(?:{_N}h)?(?:{_N}m(?:in)?)?(?:{_N}s)?")
_SECONDS_IN = (86400, 3600, 60, 1)


def parse_slurm_time(text: str) -> int | None:
    """Seconds, from a value of --time; None for UNLIMITED and for all else that is no length.

    >>> parse_slurm_time("90"), parse_slurm_time("1:30"), parse_slurm_time("1-12")
    (5400, 90, 129600)
    """
    for pattern, units in ((_WITH_DAYS, _SECONDS_IN), (_CLOCK, _SECONDS_IN[1:]), (_MINUTES, (60,))):
        if match := pattern.fullmatch(text):
            return _total(match, units)
    return None


def parse_duration(text: str) -> int | None:
    """The same, or with units: 90s, 30m, 1h30m."""
    match = _WITH_UNITS.fullmatch(text.replace(" ", "").lower())
    return _total(match, _SECONDS_IN) if match else parse_slurm_time(text.strip())


def _total(match: re.Match[str], units: tuple[int, ...]) -> int:
    return sum(int(number or 0) * unit for number, unit in zip(match.groups(), units, strict=True))
