"""What one input file says, in the same terms whatever its format."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple, TypeVar

from slurm_nvl.errors import NvlError
from slurm_nvl.files import MEGABYTE
from slurm_nvl.model import hostlist
from slurm_nvl.topology.findings import Finding, place
from slurm_nvl.topology.names import is_safe, tidy
from slurm_nvl.topology.slurm_file import MAX_NODES, TopologyFile

Value = TypeVar("Value")

MAX_FILE_BYTES = 512 * MEGABYTE
HEAD = 100_000  # how far into a file its format must show

_SPACE_BETWEEN_WORDS = re.compile(r"(?<![\d\],;\s])\s+(?![^\[]*\])|\s[^\d\s]*$")
_SPACED_DASH = re.compile(r"(?<=\d) ?- ?(?=\d[^\[]*\])")


class Kind(IntEnum):
    """Kinds of evidence, the most trusted first. Domain labels compare only within a kind."""

    GPU = 0  # ClusterUUID.CliqueId
    FABRIC_MANAGER = 1  # ClusterUUID alone
    CABLING = 2
    CLOUD = 3
    PLAIN = 4
    NETBOX = 5
    SLURM_FILE = 6
    PREVIOUS = 7  # the topology being replaced: it lends names and places, and contradicts nobody

    @property
    def is_measured(self) -> bool:
        """A node that is down is missing from such a source, though it has not left its rack."""
        return self <= Kind.CLOUD


class RackClaim(NamedTuple):
    node: str
    kind: Kind
    domain: str
    path: str
    line: int

    @property
    def where(self) -> str:
        return place(self.path, self.line)


class Cable(NamedTuple):
    node: str
    switch: str
    path: str
    line: int


class UnrecognisedError(NvlError):
    """A file in none of the known formats."""


@dataclass
class Source:
    path: str
    claims: list[RackClaim] = field(default_factory=list)
    cables: list[Cable] = field(default_factory=list)  # NVLink
    uplinks: list[tuple[str, str]] = field(default_factory=list)  # node, leaf switch of the network
    trunks: list[tuple[str, str]] = field(default_factory=list)  # switch, switch
    groups: dict[tuple[Kind, str], str] = field(default_factory=dict)  # by domain
    trays: dict[str, int] = field(default_factory=dict)
    rackless: dict[str, Kind] = field(default_factory=dict)  # said to be in no rack
    unanswered: dict[str, str] = field(default_factory=dict)  # node: why it could not tell
    aliases: dict[str, str] = field(default_factory=dict)  # instance id: node
    findings: list[Finding] = field(default_factory=list)
    slurm_file: TopologyFile | None = None
    page: tuple[str, bool] | None = None  # of a paged export: whose it is, and whether it is the last
    _expanded: int = 0

    def error(self, line: int, message: str) -> NvlError:
        return NvlError(f"{place(self.path, line)}: {message}")

    def problem(self, line: int, message: str) -> None:
        self.findings.append(Finding("problem", f"{place(self.path, line)}: {message}"))

    def hosts(self, text: str, line: int = 0) -> list[str]:
        """The nodes in a name or host list. If one is no name for Slurm, it is reported and none is used."""
        text = tidy(text)
        if is_safe(text):
            return [text]
        nodes = self._expand(text, line)
        if all(map(is_safe, nodes)) and not _SPACE_BETWEEN_WORDS.search(text[:1000]):
            return nodes
        self.problem(line, f"{text!r:.60} is not a host name, and is left out.")
        return []

    def _expand(self, text: str, line: int) -> list[str]:
        ranges = _SPACED_DASH.sub("-", text) if " " in text and len(text) < 1000 else text
        try:
            nodes = hostlist.expand(ranges.replace(";", ","), MAX_NODES)
        except hostlist.HostListError as error:
            raise self.error(line, str(error)) from None
        self._expanded += len(nodes)
        if self._expanded > MAX_NODES:
            raise self.error(line, f"the file's host lists name more than {MAX_NODES:,} hosts.")
        return nodes

    def put(self, nodes: list[str], kind: Kind, domain: str, line: int = 0, group: str = "") -> None:
        """Record that `nodes` are in `domain`, or in no rack if that is empty."""
        if not domain:
            self.rackless.update(dict.fromkeys(nodes, kind))
        elif not domain.isprintable():
            self.problem(line, f"{domain!r:.60} is not a rack name, and its nodes are left out.")
        elif nodes:
            self.claims.extend([RackClaim(node, kind, domain, self.path, line) for node in nodes])
            if group:
                self._group(kind, domain, " ".join(group.split()), line)

    def _group(self, kind: Kind, domain: str, group: str, line: int) -> None:
        known = self.groups.setdefault((kind, domain), group)
        if known.casefold() != group.casefold() and not kind.is_measured:
            raise self.error(
                line, f"rack {domain} is in two groups, {known!r:.40} and {group!r:.40}.\nGive it one."
            )
        self.groups[kind, domain] = min(known, group)

    def set_tray(self, nodes: list[str], tray: str) -> None:
        if tray and len(nodes) == 1 and (number := re.fullmatch(r"\D*([0-9]{1,4})(?:[.,]0*)?", tray)):
            self.trays[nodes[0]] = int(number[1])

    def node_names(self) -> set[str]:
        linked = {claim.node for claim in self.claims} | {cable.node for cable in self.cables}
        return linked | {node for node, _ in self.uplinks} | self.rackless.keys() | self.unanswered.keys()

    def renamed(self, names: Mapping[str, str]) -> Source:
        def rekeyed(values: dict[str, Value]) -> dict[str, Value]:
            return {names.get(node, node): value for node, value in values.items()}

        return replace(
            self,
            claims=[claim._replace(node=names.get(claim.node, claim.node)) for claim in self.claims],
            cables=[cable._replace(node=names.get(cable.node, cable.node)) for cable in self.cables],
            uplinks=[(names.get(node, node), switch) for node, switch in self.uplinks],
            trays=rekeyed(self.trays),
            rackless=rekeyed(self.rackless),
            unanswered=rekeyed(self.unanswered),
        )
