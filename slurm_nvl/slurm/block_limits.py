"""Slurm's limits on a block topology."""

from __future__ import annotations

from collections.abc import Sequence

MAX_BLOCK_LEVEL = 15  # a block is at most 2**15 base blocks
MAX_NAME_DIGITS = 18  # a longer number at the end of a name overflows Slurm's host lists

_DEFAULT_LEVELS = 5  # with no BlockSizes


def sizes_in_effect(sizes: Sequence[int], base: int, blocks: int) -> list[int]:
    """Slurm drops the sizes beyond the first that holds every block."""
    ordered = sorted(set(sizes)) or [base << level for level in range(_DEFAULT_LEVELS)]
    return ordered[: 1 + sum(size < base * blocks for size in ordered)]
