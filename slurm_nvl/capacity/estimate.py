"""A site's failure rate, repair time and clustering, with 95% confidence intervals.

Real failures come in bursts and return to the same hardware, so an interval that counts them as
independent is far too narrow. Each one here is the widest of three: that one, the one from the
scatter between stretches of time, and the one from the scatter between racks (or nodes).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from slurm_nvl.capacity.faults import FaultHistory, Outage, shares
from slurm_nvl.capacity.runs import SliceStay
from slurm_nvl.errors import NvlError
from slurm_nvl.model.durations import DAY, HOUR
from slurm_nvl.model.grouping import grouped

_STRETCHES = 20
# Student's t at 97.5%, by degrees of freedom; between two entries the wider one serves.
_STUDENT = {1: 12.71, 2: 4.3, 3: 3.18, 4: 2.78, 5: 2.57, 7: 2.36, 9: 2.26, 14: 2.14, 19: 2.09, 60: 2.0}

Pairs = Sequence[tuple[float, float]]  # each group's part of a numerator and of a denominator


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Measured:
    """What a source can tell; None where it cannot."""

    source: str
    failures: int
    node_seconds: float
    failure_interval: Estimate | None
    repair_time: Estimate | None
    unavailability: Estimate | None
    clustering: Estimate | None

    def to_dict(self) -> dict[str, Any]:
        def scaled(estimate: Estimate | None, unit: float = 1.0) -> dict[str, float] | None:
            return {key: value / unit for key, value in estimate._asdict().items()} if estimate else None

        return {
            "source": self.source,
            "failures": self.failures,
            "node_days": self.node_seconds / DAY,
            "failure_interval_days": scaled(self.failure_interval, DAY),
            "repair_hours": scaled(self.repair_time, HOUR),
            "unavailability": scaled(self.unavailability),
            "clustering": scaled(self.clustering),
        }


class NoFailuresError(NvlError):
    def __init__(self, source: str) -> None:
        super().__init__(
            f"there is no failure to measure in {source}.\n"
            "Look further back with --days, or leave out --faults and state --unavailability."
        )


def student(samples: int) -> float:
    """The standard errors on each side of a 95% interval."""
    return _STUDENT[max(freedom for freedom in _STUDENT if freedom < samples)]


def from_history(history: FaultHistory) -> Measured:
    if not any(history.downtime(outage) for outage in history.outages):
        raise NoFailuresError(history.source)
    groupings = [_by_stretch(history), _by_hardware(history)]

    def ratio(parts: Callable[[float, list[Outage]], tuple[float, float]], events: float) -> Estimate | None:
        return _positive_ratio([[parts(*group) for group in groups] for groups in groupings], events)

    def down(outages: Sequence[Outage]) -> float:
        return sum(map(history.downtime, outages))

    def began(outages: Sequence[Outage]) -> int:
        return sum(outage.start >= history.start for outage in outages)

    def ended(outages: Sequence[Outage]) -> int:
        return sum(outage.end <= history.end for outage in outages)

    everything = history.outages
    # Both the number of outages and their lengths are random, which doubles the variance.
    share = ratio(lambda watched, outages: (down(outages), watched), len(everything) / 2)
    assert share is not None
    return Measured(
        history.source,
        began(everything),
        history.fleet * history.span,
        ratio(lambda watched, outages: (watched - down(outages), began(outages)), began(everything)),
        # A repair that still goes on adds its time but no repair: leaving it out would flatter.
        ratio(lambda _, outages: (down(outages), ended(outages)), ended(everything)),
        share._replace(high=min(share.high, 1.0)),
        _clustering(history, share.value),
    )


def from_stays(stays: Sequence[SliceStay], source: str = "nvl's run logs") -> Measured:
    """nvl's log sees a node fail but never return, so it gives no repair time."""
    failures, exposure = sum(stay.faults for stay in stays), sum(stay.node_seconds for stay in stays)
    if not failures or not exposure:
        raise NoFailuresError(source)
    by_rack = grouped((stay.rack, stay) for stay in stays)
    rates = [(sum(s.node_seconds for s in held), sum(s.faults for s in held)) for held in by_rack.values()]

    def scatter(stay: SliceStay) -> tuple[float, float]:
        """How much more a stay's faults vary than independent ones would, and the most that they could."""
        expected = stay.node_seconds * failures / exposure
        return (stay.faults - expected) ** 2 - stay.faults, (stay.nodes - 1) * expected

    scatters = [[scatter(stay) for stay in held] for held in by_rack.values()]
    clustering = _correlation([_totals(parts) for parts in scatters])
    return Measured(source, failures, exposure, _positive_ratio([rates], failures), None, None, clustering)


def observed_odds(history: FaultHistory, rack_size: int) -> list[float] | None:
    """A rack's odds as they happened, bursts and all; on random racks where the real ones are unknown."""
    odds = [0.0] * (rack_size + 1)
    if history.racks:
        alike = [found for rack, found in history.by_rack().items() if history.racks[rack] == rack_size]
        for outages in alike:
            for out, share in shares(outages, history.start, history.end).items():
                odds[out] += share / len(alike)
        return odds if alike else None
    if history.fleet < rack_size:
        return None
    draws = math.comb(history.fleet, rack_size)
    for out, share in shares(history.outages, history.start, history.end).items():
        for here in range(min(out, rack_size) + 1):
            ways = math.comb(out, here) * math.comb(history.fleet - out, rack_size - here)
            odds[here] += share * (ways / draws)
    return odds


def _by_stretch(history: FaultHistory) -> list[tuple[float, list[Outage]]]:
    """(node-seconds watched, outages). An outage counts whole where it began, so stretches share none."""
    groups: list[list[Outage]] = [[] for _ in range(_STRETCHES)]
    for outage in history.outages:
        index = int(max(0.0, outage.start - history.start) / history.span * _STRETCHES)
        groups[min(index, _STRETCHES - 1)].append(outage)
    return [(history.fleet * history.span / _STRETCHES, outages) for outages in groups]


def _by_hardware(history: FaultHistory) -> list[tuple[float, list[Outage]]]:
    if len(history.racks) >= _STRETCHES // 2:
        return [(history.racks[rack] * history.span, found) for rack, found in history.by_rack().items()]
    by_node = history.by_node()
    sound: list[list[Outage]] = [[]] * (history.fleet - len(by_node))
    return [(history.span, outages) for outages in [*by_node.values(), *sound]]


def _clustering(history: FaultHistory, share: float) -> Estimate | None:
    """How much more often two nodes of a rack were out together than chance would have it."""
    parts = []
    for rack, outages in history.by_rack().items():
        size = history.racks[rack]
        stretches = shares(outages, history.start, history.end).items()
        together = sum(time * out * (out - 1) for out, time in stretches)
        pairs = size * (size - 1)
        parts.append((together - pairs * share**2, pairs * share * (1 - share)))
    return _correlation(parts)


def _totals(pairs: Pairs) -> tuple[float, float]:
    return sum(above for above, _ in pairs), sum(below for _, below in pairs)


def _margin(pairs: Pairs) -> float:
    """Half the interval of a ratio of sums, from how far the groups stray from it."""
    above, below = _totals(pairs)
    strays = sum((a - above / below * b) ** 2 for a, b in pairs)
    return student(len(pairs)) * math.sqrt(strays * len(pairs) / (len(pairs) - 1)) / below


def _positive_ratio(groupings: Sequence[Pairs], events: float) -> Estimate | None:
    above, below = _totals(groupings[0])
    if above <= 0 or below <= 0:
        return None
    value = above / below
    margins = [_margin(pairs) / value for pairs in groupings if len(pairs) > 1]
    factor = math.exp(min(20.0, max([1.96 / math.sqrt(events), *margins])))
    return Estimate(value, value / factor, value * factor)


def _correlation(racks: Pairs) -> Estimate | None:
    above, below = _totals(racks)
    if len(racks) < 2 or below <= 0:
        return None
    value, margin = above / below, _margin(racks)
    return Estimate(*(min(1.0, max(0.0, bound)) for bound in (value, value - margin, value + margin)))
