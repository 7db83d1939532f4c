"""From NVSwitch cables to domains: nodes that can reach each other through switches are one."""

from __future__ import annotations

from collections.abc import Sequence

import networkx as nx

from slurm_nvl.model.hostlist import natural_key
from slurm_nvl.topology.sources import Cable, Kind, RackClaim

_NODE, _SWITCH = "node", "switch"


def claims_from_cables(cables: Sequence[Cable]) -> list[RackClaim]:
    """Each domain is labelled by its first switch. A node cabled into two domains is claimed for both."""
    graph: nx.Graph[tuple[str, str]] = nx.Graph()
    graph.add_edges_from({((_NODE, cable.node), (_SWITCH, cable.switch)) for cable in cables})
    graph.remove_nodes_from(_bridges(graph))
    domain_of: dict[str, str] = {}
    for part in nx.connected_components(graph):
        switches = [name for role, name in part if role == _SWITCH]
        if len(switches) < len(part):
            domain_of |= dict.fromkeys(switches, min(switches, key=natural_key))
    claims = {
        (cable.node, domain_of[cable.switch], cable.path): cable.line
        for cable in reversed(cables)
        if cable.switch in domain_of
    }
    return [
        RackClaim(node, Kind.CABLING, domain, path, line) for (node, domain, path), line in claims.items()
    ][::-1]


def _bridges(graph: nx.Graph[tuple[str, str]]) -> list[tuple[str, str]]:
    """Nodes that alone hold two racks together: one mistyped switch is enough for that."""
    bridges = []
    for vertex in nx.articulation_points(graph):
        if vertex[0] == _NODE:
            rest = graph.subgraph(nx.node_connected_component(graph, vertex) - {vertex})
            sizes = [sum(role == _NODE for role, _ in part) for part in nx.connected_components(rest)]
            if sum(size > 1 for size in sizes) > 1:
                bridges.append(vertex)
    return bridges
