"""The cluster's health at a glance, for an admin and for the warden's alerts."""

from __future__ import annotations

import time
from collections import defaultdict
from typing import NamedTuple

from slurm_nvl.errors import UsageError
from slurm_nvl.health.settings import HealthSettings
from slurm_nvl.model import hostlist
from slurm_nvl.policy.drains.cluster_health import ClusterHealth
from slurm_nvl.slurm import cluster, node_admin


class Entry(NamedTuple):
    nodes: list[str]
    state: str  # out, stays out, suspected, or held: faulty and still in service
    reason: str
    seen: bool


def read_board(settings: HealthSettings) -> ClusterHealth:
    return ClusterHealth(node_admin.records(), cluster.racks(), settings, time.time())


def entries(board: ClusterHealth) -> list[Entry]:
    """One for each cause, so a rack fault is one."""
    groups = defaultdict(list)
    for node in sorted(board.nodes, key=hostlist.natural_key):
        if reason := board.reasons.get(node):
            state = "suspected" if reason.is_claim else "stays out" if reason.stays_out else "out"
            groups[state, reason.headline, reason.seen].append(node)
        elif board.comments[node].held:
            groups["held", f"faulty ({board.comments[node].held}), and still in service", False].append(node)
    return [Entry(nodes, *cause) for cause, nodes in groups.items()]


def alerts(board: ClusterHealth) -> list[str]:
    """What needs an admin."""
    found = []
    for node, reason in board.reasons.items():
        if reason.is_rack_fault and not reason.seen:
            found.append(reason.headline)
        elif reason.stays_out and not reason.seen:
            found.append(
                f"{node} keeps failing, and stays out until it is resumed by hand: {reason.headline}"
            )
    # Claims come and go within a second, and reach no limit.
    if not any(reason.is_claim for reason in board.reasons.values()):
        limits = [board.limit_on_node(node) for node, record in board.nodes.items() if not record.is_out]
        limits += [board.limit_on_rack(rack) for rack in board.racks]
        found += [
            f"STORM: health.{limit}, so no more are drained until `nvl health reset`"
            for limit in limits
            if limit
        ]
    return list(dict.fromkeys(found))


def reset(board: ClusterHealth, rack: str = "") -> list[str]:
    """Mark nvl's drains as seen, so that the limits count from zero. Returns the nodes, which stay out."""
    if rack and rack not in board.racks:
        raise UsageError(f"Slurm has no rack {rack!r}.\n`scontrol show topology` lists them.")
    groups = defaultdict(list)
    for node, reason in board.counted().items():
        if not reason.is_claim and rack in ("", board.rack_of.get(node)):
            groups[str(reason._replace(seen=True))].append(node)
    for text, nodes in groups.items():
        node_admin.update(nodes, reason=text)
    return sorted((node for nodes in groups.values() for node in nodes), key=hostlist.natural_key)
