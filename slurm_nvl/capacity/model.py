"""The arithmetic of racks with nodes out of service.

Everything follows from a rack's `Odds`: odds[k] is the chance that exactly k of its nodes are out.

>>> odds = rack_odds(18, 0.02)
>>> round(128 * usable_per_rack(odds, 16)), round(128 * usable_per_rack(odds, 18))
(2037, 1602)
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

Odds = Sequence[float]

TOLERANCE = 0.01  # a larger slice is worth this much of the capacity
_LAYOUT_SIZES = (8, 16)  # tensor and expert parallelism come in powers of two
_NEGLIGIBLE = 1e-15
_HIGHEST_UNAVAILABILITY = 0.2  # where the search for a change of winner ends
_SEARCH_STEPS = 200


def rack_odds(nodes: int, unavailability: float, clustering: float = 0.0) -> list[float]:
    """Binomial for independent failures, else beta-binomial.

    `clustering` is the correlation between two nodes of one rack: at 1, racks only fail whole.
    """
    if clustering >= 1:
        return [1 - unavailability, *[0.0] * (nodes - 1), unavailability]
    pull = clustering / (1 - clustering)
    odds = [1.0]
    for seen in range(nodes):  # Polya's urn: each node found out makes the next more likely to be
        out = [(unavailability + k * pull) / (1 + seen * pull) for k in range(seen + 1)]
        stay = [weight * (1 - p) for weight, p in zip(odds, out, strict=True)]
        grow = [weight * p for weight, p in zip(odds, out, strict=True)]
        odds = [a + b for a, b in zip([*stay, 0.0], [0.0, *grow], strict=True)]
    return odds


def usable_per_rack(odds: Odds, size: int) -> float:
    """The mean number of healthy nodes that form whole slices of `size`."""
    nodes = len(odds) - 1
    return sum(p * ((nodes - out) // size * size) for out, p in enumerate(odds))


def layout_sizes(rack_size: int) -> list[int]:
    """The slice sizes that parallel layouts can use: 8, 16, half a rack and a rack."""
    return sorted(size for size in {*_LAYOUT_SIZES, rack_size // 2, rack_size} if 1 <= size <= rack_size)


def rank(odds: Odds, sizes: Sequence[int]) -> list[int]:
    """Best first. A divisor always fits at least as well, so the largest within 1% of the best wins."""
    usable = {size: usable_per_rack(odds, size) for size in sizes}
    ranked = []
    while usable:
        enough = max(usable.values()) * (1 - TOLERANCE)
        ranked.append(max(size for size, nodes in usable.items() if nodes >= enough))
        del usable[ranked[-1]]
    return ranked


def winners(rack_size: int, sizes: Sequence[int], clustering: float = 0.0) -> list[tuple[float, int]]:
    """(unavailability, size) for each size that wins from that unavailability on, up to 20%."""

    def winner(unavailability: float) -> int:
        return rank(rack_odds(rack_size, unavailability, clustering), sizes)[0]

    changes = [(0.0, winner(0.0))]
    grid = [_HIGHEST_UNAVAILABILITY * (step / _SEARCH_STEPS) ** 2 for step in range(_SEARCH_STEPS + 1)]
    for low, high in itertools.pairwise(grid):
        if winner(high) != changes[-1][1]:
            for _ in range(12):
                middle = (low + high) / 2
                low, high = (middle, high) if winner(middle) == changes[-1][1] else (low, middle)
            changes.append((high, winner(high)))
    return changes


def chance_to_start(odds: Odds, racks: int, slices: int, size: int) -> float:
    """The chance that `racks` idle racks can hold that many slices at once."""
    nodes = len(odds) - 1
    most = nodes // size
    if slices > racks * most:
        return 0.0
    short = [0.0] * (most + 1)  # by how many slices one rack falls short
    for out, p in enumerate(odds):
        short[most - (nodes - out) // size] += p
    margin = racks * (most - sum(by * p for by, p in enumerate(short))) - slices
    if math.exp(-2 * margin**2 / (racks * most**2)) < _NEGLIGIBLE:  # Hoeffding's bound saves the long sum
        return float(margin > 0)
    least, total = _sum_of(short, racks)
    return min(1.0, sum(total[: max(0, racks * most - slices - least + 1)]))


def _sum_of(one: list[float], count: int) -> tuple[int, list[float]]:
    """The distribution of a sum of `count` draws: its least likely-enough value, and the odds from there."""
    if count == 1:
        return 0, one
    least, half = _sum_of(one, count // 2)
    total = _convolve(half, half)
    if count % 2:
        total = _convolve(total, one)
    kept = [index for index, p in enumerate(total) if p > _NEGLIGIBLE]
    return 2 * least + kept[0], total[kept[0] : kept[-1] + 1]


def _convolve(left: list[float], right: list[float]) -> list[float]:
    total = [0.0] * (len(left) + len(right) - 1)
    for start, p in enumerate(left):
        for index, q in enumerate(right, start):
            total[index] += p * q
    return total


def spares_given(odds: Odds, size: int, wanted: int) -> list[float]:
    """The odds that a slice starts with 0, 1, ... `wanted` spares, in a rack that can hold it."""
    room = len(odds) - 1 - size
    given = [0.0] * (wanted + 1)
    for out in range(room + 1):
        given[min(wanted, room - out)] += odds[out]
    total = sum(given)
    return [p / total for p in given] if total else [1.0, *given[1:]]


def chance_to_run_out(
    spares: Odds, slices: int, size: int, failures_per_node: float, clustering: float = 0.0
) -> float:
    """The chance that some slice loses more nodes than it has spares.

    `failures_per_node` is the job's time over a node's time between failures. Spares fail too,
    and a running job cannot take a repaired node back.
    """
    fails = -math.expm1(-failures_per_node)
    lasts = sum(p * sum(rack_odds(size + n, fails, clustering)[: n + 1]) for n, p in enumerate(spares))
    return 1 - min(1.0, lasts) ** slices
