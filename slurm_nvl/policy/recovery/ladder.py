"""The recovery ladder: swap, else move, else requeue. The supervisor and the simulator share it."""

from __future__ import annotations

from enum import Enum


class Rung(Enum):
    SWAP = "swap"
    MOVE = "move"
    REQUEUE = "requeue"
    FAIL = "fail"


def choose_rung(*, lost: int, spares: int, can_move: bool, can_requeue: bool, recoveries_left: int) -> Rung:
    """The first rung that works for a slice that has lost `lost` active nodes and has `spares`.

    >>> choose_rung(lost=2, spares=1, can_move=False, can_requeue=True, recoveries_left=5)
    <Rung.REQUEUE: 'requeue'>
    """
    if recoveries_left <= 0:
        return Rung.FAIL
    if lost <= spares:
        return Rung.SWAP
    if can_move:
        return Rung.MOVE
    return Rung.REQUEUE if can_requeue else Rung.FAIL
