"""Probabilities and large numbers, written short."""

from __future__ import annotations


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
