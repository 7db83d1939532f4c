"""A rack: one NVLink domain, and one base block in Slurm's topology."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

NVL72_NODES = 18
GPUS_PER_NODE = 4


@dataclass(frozen=True)
class Rack:
    name: str
    nodes: tuple[str, ...]
    group: str | None = None  # racks that share a network switch


class LoadedTopology(NamedTuple):
    """One topology, as slurmctld runs it. Only a block topology has racks."""

    racks: list[Rack]
    sizes: tuple[int, ...] = ()  # of its blocks, smallest first; none where the release does not say
    nested: bool = False  # it has blocks of several racks

    @property
    def base_size(self) -> int:
        """Slurm keeps a job in one rack only up to this size; 0 if it does not say."""
        return min(self.sizes, default=0)


def rack_of_node(racks: Iterable[Rack]) -> dict[str, str]:
    return {node: rack.name for rack in racks for node in rack.nodes}
