"""The cluster's health at a glance, for an admin."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from slurm_nvl.model import hostlist
from slurm_nvl.policy.drains.cluster_health import ClusterHealth


class FaultGroup(NamedTuple):
    nodes: list[str]
    state: str  # out, stays out, suspected, or held: faulty and still in service
    reason: str
    seen: bool


def fault_groups(health: ClusterHealth) -> list[FaultGroup]:
    """One for each cause, so a rack fault is one."""
    groups = defaultdict(list)
    for node in sorted(health.nodes, key=hostlist.natural_key):
        if reason := health.reasons.get(node):
            state = "suspected" if reason.is_claim else "stays out" if reason.stays_out else "out"
            groups[state, reason.headline, reason.seen].append(node)
        elif health.comments[node].held:
            groups["held", f"faulty ({health.comments[node].held}), and still in service", False].append(node)
    return [FaultGroup(nodes, *cause) for cause, nodes in groups.items()]
