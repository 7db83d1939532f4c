"""The marks of all nodes, read together: rack faults, each rack's domain, and the limits on a storm."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from slurm_nvl.health.settings import HealthSettings
from slurm_nvl.model.drain_reason import Note, Reason, is_fabric
from slurm_nvl.model.nodes import Node
from slurm_nvl.model.racks import Rack, rack_of_node

_FEWEST_WITNESSES = 2


class Board:
    def __init__(
        self, nodes: Mapping[str, Node], racks: Sequence[Rack], settings: HealthSettings, now: float
    ) -> None:
        self.nodes = nodes
        self.racks = {rack.name: [name for name in rack.nodes if name in nodes] for rack in racks}
        self.rack_of = rack_of_node(racks)
        self.reasons = {name: reason for name, node in nodes.items() if (reason := Reason.parse(node.reason))}
        self.notes = {name: Note.parse(node.comment) or Note() for name, node in nodes.items()}
        self._racks, self._settings, self._now = racks, settings, now

    def with_node_down(self, node: str, reason: str) -> Board:
        down = self.nodes[node]._replace(state=frozenset({"down"}), reason=reason, since=int(self._now))
        return Board({**self.nodes, node: down}, self._racks, self._settings, self._now)

    def domain(self, rack: str) -> str:
        """The NVLink domain that most of the rack's nodes have reported, if there is one."""
        nodes = self.racks.get(rack, [])
        votes = Counter(self.notes[node].domain for node in nodes)
        return next((domain for domain, count in votes.items() if count > len(nodes) / 2), "")

    def is_most_of(self, rack: str, some: Iterable[str]) -> bool:
        """Nodes that are out for another cause cannot speak, and are not counted."""
        nodes = set(self.racks.get(rack, ()))
        witnesses = nodes.intersection(some)
        others = sum(not self.nodes[node].is_out for node in nodes - witnesses)
        return len(witnesses) >= _FEWEST_WITNESSES and len(witnesses) > others

    def lost_fabric(self, rack: str) -> bool:
        def rule(node: str) -> str:
            return self.reasons[node].rule if node in self.reasons else self.notes[node].held

        return self.is_most_of(rack, (node for node in self.racks.get(rack, ()) if is_fabric(rule(node))))

    def counted(self) -> dict[str, Reason]:
        """The drains that count against the limits."""
        return {
            node: reason
            for node, reason in self.reasons.items()
            if not reason.seen and self._now - self.nodes[node].since <= self._settings.storm_hours * 3600
        }

    def limit_on_node(self, node: str, in_order: bool = False) -> str:
        """The limit that one more drain would pass, or "".

        Claims count as drains. With `in_order` only earlier ones do, which gives every node the same
        answer once all the claims of its own second are in.
        """
        ahead = [
            other
            for other, reason in self._own_faults.items()
            if other != node and not (in_order and reason.is_claim and self._place(other) > self._place(node))
        ]
        rack, settings = self.rack_of.get(node), self._settings
        if rack and sum(self.rack_of.get(other) == rack for other in ahead) >= settings.max_drains_per_rack:
            return f"max_drains_per_rack ({settings.max_drains_per_rack}) is reached in {rack}"
        if len(ahead) >= settings.max_drains_per_cluster:
            return f"max_drains_per_cluster ({settings.max_drains_per_cluster}) is reached"
        return ""

    def limit_on_rack(self, rack: str) -> str:
        """As `limit_on_node`, for one more rack fault."""
        if any(self.reasons[node].is_racks for node in self.racks.get(rack, ()) if node in self.reasons):
            return ""
        counted = self.counted()
        out = {self.rack_of.get(node) for node, reason in counted.items() if reason.is_racks}
        claiming = {self.rack_of.get(node, "") for node, reason in counted.items() if reason.is_claim}
        ahead = out | {other for other in claiming if other < rack and self.lost_fabric(other)}
        most = self._settings.max_rack_faults
        return f"max_rack_faults ({most}) is reached" if len(ahead) >= most else ""

    @cached_property
    def _own_faults(self) -> dict[str, Reason]:
        lost = set(filter(self.lost_fabric, self.racks))
        return {
            node: reason
            for node, reason in self.counted().items()
            if not (reason.is_racks or (is_fabric(reason.rule) and self.rack_of.get(node) in lost))
        }

    def _place(self, node: str) -> tuple[int, str]:
        return self.nodes[node].since, node
