"""Times are seconds everywhere. These turn them, and other numbers, into words."""

from __future__ import annotations

MINUTE = 60.0
HOUR = 3600.0
DAY = 86400.0
YEAR = 365 * DAY


def spoken(seconds: float) -> str:
    """A duration in the unit that suits it.

    >>> [spoken(0.8), spoken(604), spoken(5.1 * HOUR), spoken(490 * DAY)]
    ['0.8 s', '10 min', '5.1 h', '490 days']
    """
    units = (("days", DAY), ("h", HOUR), ("min", MINUTE))
    name, unit = next(((name, unit) for name, unit in units if seconds >= 2 * unit), ("s", 1.0))
    amount = seconds / unit
    return f"{amount:,.0f} {name}" if amount >= 9.95 else f"{round(amount, 1):g} {name}"


def chance(probability: float) -> str:
    """A percentage that never rounds a risk away."""
    if 0 < probability < 0.001:
        return "<0.1%"
    return ">99.9%" if probability > 0.999 else f"{probability:.1%}"


def compact(amount: float) -> str:
    """Three figures or more, in six characters or fewer.

    >>> [compact(0.042), compact(1.5), compact(8157.2), compact(607_854), compact(2_431_416)]
    ['0.042', '1.5', '8,157', '608k', '2.43M']
    """
    for suffix, unit, least in (("G", 1e9, 999.5e6), ("M", 1e6, 999.5e3), ("k", 1e3, 99_999.5)):
        if abs(amount) >= least:
            return f"{amount / unit:.3g}{suffix}"
    return f"{amount:,.0f}" if abs(amount) >= 99.95 else f"{round(amount, 3):.3g}"
