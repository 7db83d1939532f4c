"""A rack: one NVLink domain, and one base block in Slurm's topology."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

NVL72_NODES = 18
GPUS_PER_NODE = 4


@dataclass(frozen=True)
class Rack:
    name: str
    nodes: tuple[str, ...]
    group: str | None = None  # racks that share a network switch


def rack_of_node(racks: Iterable[Rack]) -> dict[str, str]:
    return {node: rack.name for rack in racks for node in rack.nodes}
