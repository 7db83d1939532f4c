"""All sources in one graph, whose connected NVLink parts are the racks.

Sources enter in order of trust. Each of their domains is joined to the rack that it mostly
overlaps, and brings along the nodes that no better source has placed. A node on which two sources
disagree gets only the better one's edge, or it would fuse two racks into one.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import networkx as nx

from slurm_nvl.errors import NvlError
from slurm_nvl.model.grouping import grouped
from slurm_nvl.model.hostlist import natural_key
from slurm_nvl.topology.cabling import claims_from_cables
from slurm_nvl.topology.findings import Finding, listed
from slurm_nvl.topology.names import block_name, digest
from slurm_nvl.topology.sources import Kind, RackClaim, Source

_NAMING_ORDER = (Kind.SLURM_FILE, Kind.PLAIN, Kind.NETBOX, Kind.PREVIOUS)
_DEFAULT_CLIQUE = "32766"
_MOST_CONTRADICTIONS_SHOWN = 5


class Domain(NamedTuple):
    """A vertex: one rack as one kind of source labels it. Nodes are plain strings."""

    kind: Kind
    label: str


@dataclass
class FoundRack:
    origin: Domain  # the best evidence for it
    name: str = ""
    nodes: list[str] = field(default_factory=list)
    labels: dict[Kind, str] = field(default_factory=dict)  # what each kind of source calls it
    absent: list[str] = field(default_factory=list)  # in its previous block, and now in no source
    contested: int = 0  # nodes that some source puts elsewhere
    group: str | None = None

    @property
    def former_name(self) -> str | None:
        return self.labels.get(Kind.SLURM_FILE) or self.labels.get(Kind.PREVIOUS)


class Fabric:
    """The result is in `racks`, `rackless` and `findings`."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = sources
        self.graph: nx.Graph[Hashable] = nx.Graph()
        self.by_origin: dict[Domain, FoundRack] = {}
        self.rack_of: dict[Hashable, Domain] = {}  # for nodes and domains alike
        self.evidence: dict[str, RackClaim] = {}  # why each node is where it is
        self.overruled: list[RackClaim] = []
        self.ties: dict[str, list[RackClaim]] = {}
        self.findings: list[Finding] = []
        self.unanswered = {node: why for source in sources for node, why in source.unanswered.items()}
        self.said_rackless = {node: source for source in sources for node in source.rackless}

        cabled = claims_from_cables([cable for source in sources for cable in source.cables])
        stated = [claim for source in sources for claim in source.claims]
        claims = grouped((claim.kind, claim) for claim in cabled + stated)
        for kind in sorted(claims):
            self._add(kind, self._settle(claims[kind]))

        for node in self.evidence:
            self.by_origin[self.rack_of[node]].nodes.append(node)
        self.racks = [rack for _, rack in sorted(self.by_origin.items()) if rack.nodes]
        self.rackless = self.said_rackless.keys() - self.evidence.keys() - self.unanswered.keys()
        _give_names(self.racks)
        self._group_as_stated()
        self._group_by_network()
        self._report_ties()
        self._report_overruled()
        self._report_unplaced()

    def _settle(self, claims: list[RackClaim]) -> dict[str, RackClaim]:
        """One claim for each node. Equals that disagree cancel out; a file against itself is refused."""
        if claims[0].kind in (Kind.PLAIN, Kind.NETBOX):
            claims = _in_one_spelling(claims)
        settled: dict[str, RackClaim] = {}
        rivals = defaultdict(list)
        for claim in claims:
            if settled.setdefault(claim.node, claim) is not claim:
                rivals[claim.node].append(claim)
        ties = {}
        for node, others in rivals.items():
            if any(other.domain != settled[node].domain for other in others):
                ties[node] = [settled.pop(node), *others]
        if claims[0].kind is not Kind.PREVIOUS:
            _refuse_contradictions(ties.values())
            self.ties = ties | self.ties
        return settled

    def _add(self, kind: Kind, claims: Mapping[str, RackClaim]) -> None:
        members = grouped((claim.domain, claim) for claim in claims.values())
        anchors = self._match(kind, members)
        for label, its_claims in members.items():
            domain, anchor = Domain(kind, label), anchors.get(label)
            rack = self.by_origin[anchor] if anchor else FoundRack(domain, labels={kind: label})
            self.by_origin[rack.origin] = rack
            self.graph.add_edge(domain, rack.origin)
            newcomers = {}
            for claim in its_claims:
                if claim.node in self.evidence:
                    if self.rack_of[claim.node] != anchor and not _refines(self.evidence[claim.node], claim):
                        self.overruled.append(claim)
                elif kind is not Kind.PREVIOUS or self._could_not_tell(claim.node):
                    newcomers[claim.node] = claim
                elif claim.node not in self.said_rackless:
                    rack.absent.append(claim.node)
            self.evidence |= newcomers
            self.graph.add_edges_from((node, domain) for node in newcomers)
        for part in nx.connected_components(self.graph):
            self.rack_of |= dict.fromkeys(part, min(vertex for vertex in part if isinstance(vertex, Domain)))

    def _could_not_tell(self, node: str) -> bool:
        is_unplugged = node in self.said_rackless and self.said_rackless[node].rackless[node].is_measured
        return is_unplugged or node in self.unanswered or node in self.ties

    def _match(self, kind: Kind, members: Mapping[str, list[RackClaim]]) -> dict[str, Domain]:
        """The known rack, if any, that each of these domains is another view of."""
        overlaps = Counter(
            (label, self.rack_of[claim.node])
            for label, claims in members.items()
            for claim in claims
            if claim.node in self.evidence
        )
        namesakes = {
            block_name(label).lower(): origin
            for origin, rack in sorted(self.by_origin.items(), reverse=True)
            for label in (*rack.labels.values(), _derived_name(origin))
        }
        namesake = {label: namesakes.get(block_name(label).lower()) for label in members}
        ranked = sorted(overlaps, key=lambda pair: (-overlaps[pair], namesake[pair[0]] != pair[1], pair))
        by_name = [(label, origin) for label, origin in sorted(namesake.items()) if origin]

        anchors: dict[str, Domain] = {}
        for label, origin in ranked + by_name:
            if label not in anchors and kind not in self.by_origin[origin].labels:
                anchors[label] = origin
                self.by_origin[origin].labels[kind] = label
        # Two NVL36 cabinets can be one domain. A lone node with a mistyped rack is not such a case.
        for label, origin in ranked:
            if label not in anchors and 2 * overlaps[label, origin] > max(len(members[label]), 2):
                anchors[label] = origin
                if kind is not Kind.PREVIOUS:
                    twin, path = self.by_origin[origin].labels[kind], members[label][0].path
                    message = f"{twin} and {label} in {path} are one NVLink domain, and so one block."
                    self.findings.append(Finding("note", message))
        return anchors

    def _group_as_stated(self) -> None:
        stated = defaultdict(list)
        spelling: dict[str, str] = {}
        for source in self.sources:
            for (kind, label), group in source.groups.items():
                stated[kind, label.casefold()].append((kind.is_measured, group.casefold(), source.path))
                spelling[group.casefold()] = min(group, spelling.get(group.casefold(), group))
        for rack in self.racks:
            views = sorted(v for kind, label in rack.labels.items() for v in stated[kind, label.casefold()])
            if views:
                is_measured, group, path = views[0]
                rack.group = spelling[group]
                if other := next((v for v in views if v[0] == is_measured and v[1] != group), None):
                    self._problem(
                        f"{rack.name} is in group {rack.group} by {path}, but in {spelling[other[1]]} by "
                        f"{other[2]}.\nIt goes to {rack.group}."
                    )

    def _group_by_network(self) -> None:
        """Racks that share a leaf switch are a group; where each has leaves of its own, a spine."""
        uplinks = [
            (node, ("switch", leaf))
            for source in self.sources
            for node, leaf in source.uplinks
            if node in self.evidence and not self.by_origin[self.rack_of[node]].group
        ]
        if not uplinks:
            return
        leaves = {leaf for _, (_, leaf) in uplinks}
        trunks = [
            (("switch", leaf), ("switch", spine))
            for source in self.sources
            for leaf, spine in source.trunks
            if leaf in leaves
        ]
        for cables in (uplinks, trunks):
            self.graph.add_edges_from(cables)
            parts = nx.connected_components(self.graph)
            groups = [
                [self.by_origin[vertex] for vertex in part if vertex in self.by_origin] for part in parts
            ]
            groups = [racks for racks in groups if len(racks) > 1]
            for racks in groups:
                first = min((rack.name for rack in racks), key=natural_key)
                for rack in racks:
                    rack.group = f"net-{first}"
            if groups:
                return

    def _problem(self, message: str) -> None:
        self.findings.append(Finding("problem", message))

    def _name_for(self, claim: RackClaim) -> str:
        if not claim.kind.is_measured:
            return claim.domain
        origin = self.rack_of.get(Domain(claim.kind, claim.domain))
        return (origin and self.by_origin[origin].name) or claim.domain

    def _report_ties(self) -> None:
        cases = defaultdict(list)
        for node, claims in self.ties.items():
            cases[tuple(sorted({(c.path, c.domain) for c in claims})), self.rack_of.get(node)].append(node)
        for (_, origin), nodes in cases.items():
            first, *others = self.ties[nodes[0]]
            other = next(claim for claim in others if claim.domain != first.domain)
            outcome = f"It goes to {self.by_origin[origin].name}" if origin else "It is left out"
            self._problem(f"{self._disagreement(nodes, first, other)}\n{outcome}. Correct one of the two.")

    def _report_overruled(self) -> None:
        cases = defaultdict(list)
        for claim in self.overruled:
            rack = self.by_origin[self.rack_of[claim.node]]
            if claim.kind is not Kind.PREVIOUS:
                rack.contested += 1
                cases[claim.kind, claim.domain, rack.name].append(claim)
        for (_, _, name), claims in cases.items():
            better = self.evidence[claims[0].node]
            self._problem(
                f"{self._disagreement([claim.node for claim in claims], claims[0], better)}\n"
                f"It goes to {name}. Correct {claims[0].path}."
            )
        unplugged = defaultdict(list)
        for node, source in self.said_rackless.items():
            if node in self.evidence and self.evidence[node].kind is not Kind.PREVIOUS:
                unplugged[self.rack_of[node], source.rackless[node]].append(node)
        for (origin, _), nodes in unplugged.items():
            name = self.by_origin[origin].name
            self._problem(
                f"{listed(nodes)}: in no rack by {self.said_rackless[nodes[0]].path}, but in {name} by "
                f"{self.evidence[nodes[0]].where}.\nIt goes to {name}."
            )

    def _disagreement(self, nodes: Collection[str], one: RackClaim, other: RackClaim) -> str:
        return (
            f"{listed(nodes)}: in {self._name_for(one)} by {one.where}, "
            f"but in {self._name_for(other)} by {other.where}."
        )

    def _report_unplaced(self) -> None:
        cases = defaultdict(list)
        for node, why in self.unanswered.items():
            if node not in self.evidence or not self.evidence[node].kind.is_measured:
                cases[why, node in self.evidence].append(node)
        for (why, is_placed), nodes in sorted(cases.items()):
            if is_placed:
                self.findings.append(Finding("note", f"{listed(nodes)}: kept in place, though {why}."))
            else:
                self._problem(f"{listed(nodes)}: left out, as {why}.")


def _refines(better: RackClaim, claim: RackClaim) -> bool:
    """One ClusterUUID may be divided into cliques."""
    return claim.kind is Kind.FABRIC_MANAGER and better.domain.startswith(claim.domain)


def _in_one_spelling(claims: list[RackClaim]) -> list[RackClaim]:
    """`Rack01` and `rack01` are one rack, called as most rows call it."""
    uses = Counter(claim.domain for claim in claims)
    usual = {label.casefold(): label for label in sorted(uses, key=lambda label: (uses[label], label))}
    if len(usual) == len(uses):
        return claims
    return [claim._replace(domain=usual[claim.domain.casefold()]) for claim in claims]


def _refuse_contradictions(ties: Iterable[list[RackClaim]]) -> None:
    lines = []
    for claims in ties:
        first_by_file: dict[str, RackClaim] = {}
        for claim in claims:
            first = first_by_file.setdefault(claim.path, claim)
            if first.domain != claim.domain:
                one, other = (f"{c.domain} (line {c.line})" if c.line else c.domain for c in (first, claim))
                lines.append(f"{claim.path} puts {claim.node} in two racks, {one} and {other}.")
                break
    if lines:
        hidden = len(lines) - _MOST_CONTRADICTIONS_SHOWN
        more = [f"The same goes for {hidden:,} more."] if hidden > 0 else []
        advice = "Keep each node in one rack. Nothing was written."
        raise NvlError("\n".join([*lines[:_MOST_CONTRADICTIONS_SHOWN], *more, advice]))


def _derived_name(domain: Domain) -> str:
    """A name that depends on this rack alone, and so outlives every change to the others."""
    if domain.kind <= Kind.FABRIC_MANAGER:
        uuid, _, clique = domain.label.partition(".")
        return f"nvl-{digest(uuid)}" + ("" if clique in ("", _DEFAULT_CLIQUE) else f"-{clique}")
    if domain.kind is Kind.CLOUD and "/" in domain.label:
        return f"nvl-{digest(domain.label)}"
    return block_name(f"nvl-{domain.label}" if domain.kind is Kind.CABLING else domain.label)


def _give_names(racks: list[FoundRack]) -> None:
    labelled = [(rack, rack.labels[kind]) for kind in _NAMING_ORDER for rack in racks if kind in rack.labels]
    candidates = [(rack, block_name(label)) for rack, label in labelled]
    candidates += [(rack, _derived_name(rack.origin)) for rack in racks]
    candidates += [(rack, f"{_derived_name(rack.origin)}-{digest(rack.origin.label)}") for rack in racks]
    taken = set()
    for rack, name in candidates:
        if not rack.name and name not in taken:
            rack.name = name
            taken.add(name)
