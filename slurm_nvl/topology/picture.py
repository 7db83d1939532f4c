"""The racks as `nvl topology show` draws them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple

from slurm_nvl.model.hostlist import natural_key
from slurm_nvl.model.nodes import Node
from slurm_nvl.topology.layout import Layout
from slurm_nvl.topology.slurm_file import Block

Slot = Literal["listed", "idle", "busy", "unavailable", "empty"]

_UNAVAILABLE = {"down", "drain", "fail", "not_responding", "invalid_reg", "unknown", "future", "maintenance"}


class RackRow(NamedTuple):
    name: str
    group: str | None
    nodes: list[str]
    slots: list[Slot]
    is_left_out: bool


def rack_rows(layout: Layout, trays: Mapping[str, int], states: Mapping[str, Node] | None) -> list[RackRow]:
    """`states` are the controller's, where the racks are."""
    base = layout.topology.base_size
    first_tray = 0 if 0 in trays.values() else 1

    def row(block: Block, is_left_out: bool) -> RackRow:
        nodes = sorted(block.nodes, key=natural_key)
        by_tray = {trays[node] - first_tray: node for node in nodes if node in trays}
        if len(by_tray) < len(nodes) or max(by_tray) >= base:
            by_tray = dict(enumerate(nodes))
        slots = [_slot(by_tray.get(tray), states) for tray in range(max(base, len(nodes)))]
        return RackRow(block.name, layout.groups.get(block.name), nodes, slots, is_left_out)

    blocks = [block for block in layout.topology.blocks if block.nodes]
    return [row(block, False) for block in blocks] + [row(block, True) for block in layout.left_out]


def _slot(node: str | None, states: Mapping[str, Node] | None) -> Slot:
    if node is None or (states is not None and node not in states):
        return "empty"
    if states is None:
        return "listed"
    state = states[node].state
    return "unavailable" if state & _UNAVAILABLE else "idle" if "idle" in state else "busy"
