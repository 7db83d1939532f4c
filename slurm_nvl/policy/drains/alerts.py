"""What the warden raises, and `nvl health status` shows."""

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


def find_alerts(health: ClusterHealth) -> list[str]:
    """What needs an admin."""
    found = []
    for node, reason in health.reasons.items():
        if reason.is_rack_fault and not reason.seen:
            found.append(reason.headline)
        elif reason.stays_out and not reason.seen:
            found.append(
                f"{node} keeps failing, and stays out until it is resumed by hand: {reason.headline}"
            )
    # Claims come and go within a second, and reach no limit.
    if not any(reason.is_claim for reason in health.reasons.values()):
        limits = [health.limit_on_node(node) for node, record in health.nodes.items() if not record.is_out]
        limits += [health.limit_on_rack(rack) for rack in health.racks]
        for limit in filter(None, limits):
            found.append(f"STORM: health.{limit}, so no more are drained until `nvl health reset`")
    return list(dict.fromkeys(found))
