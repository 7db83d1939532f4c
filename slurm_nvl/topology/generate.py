"""Inventories in, topology file out: the one path that `generate`, `check`, `apply` and `show` share."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from slurm_nvl.errors import NvlError
from slurm_nvl.model.grouping import grouped
from slurm_nvl.slurm.releases import FLEXIBLE_RELEASE, require_support
from slurm_nvl.topology import render
from slurm_nvl.topology.fabric import Fabric
from slurm_nvl.topology.findings import Finding, listed, worst_first
from slurm_nvl.topology.layout import Layout, TargetSlurm, lay_out
from slurm_nvl.topology.names import respellings
from slurm_nvl.topology.readers import from_slurm_file
from slurm_nvl.topology.slurm_file import Form, TopologyFile
from slurm_nvl.topology.sources import Kind, Source

_INSTANCE_ID = re.compile(r"i-[0-9a-z]{8,}")
_MOST_REASONS_SHOWN = 5


@dataclass(frozen=True)
class GeneratedTopology:
    text: str
    layout: Layout
    trays: dict[str, int]
    findings: list[Finding]


def generate(
    sources: Sequence[Source], target: TargetSlurm, form: Form = "conf", previous: TopologyFile | None = None
) -> GeneratedTopology:
    """`previous` is the file being replaced. Nothing is read or written here."""
    require_support(target.release, form)
    sources = sorted(sources, key=lambda source: source.path)
    findings = [finding for source in sources for finding in source.findings] + _missing_pages(sources)
    given = [source.slurm_file for source in sources if source.slurm_file and source.slurm_file.main.blocks]
    findings += [Finding("problem", finding.message) for file in given for finding in file.findings]
    inventories = ", ".join(source.path for source in sources[:3]) + (", ..." if len(sources) > 3 else "")

    names = _unify_names(sources, target)
    entries = next((file for file in (*given, previous) if file and file.entries), None)
    if previous and names.isdisjoint(previous.main.block_of_node()):
        previous = None  # another cluster's
    if previous:  # it is newer than the blocks that `discover` saved
        sources = [replace(s, claims=[c for c in s.claims if c.kind is not Kind.PREVIOUS]) for s in sources]
    former = given[0] if given else previous
    if target.conf and target.conf.nodes.isdisjoint(names) and names:
        findings.append(Finding("note", f"{target.conf.path} has none of these nodes, and is not consulted."))
        target = replace(target, conf=None)
    if not target.conf and (unnamed := set(filter(_INSTANCE_ID.fullmatch, names))):
        advice = "If those are not Slurm's names, add a CSV with the columns node,instance_id."
        findings.append(Finding("note", f"{listed(unnamed)}: named by instance id.\n{advice}"))

    fabric = Fabric([*sources, *([from_slurm_file(previous, Kind.PREVIOUS)] if previous else [])])
    findings += fabric.findings
    if not fabric.racks:
        raise _refusal(f"there is no rack in {inventories}.", findings, _why_no_rack(sources))
    layout = lay_out(fabric, target, former.main if former else None)
    if not any(block.nodes for block in layout.topology.blocks):
        advice = "If the racks really are that small, give --rack-size."
        raise _refusal(f"no rack is left for Slurm {target.release}.", layout.findings + findings, advice)
    findings = layout.findings + findings + _rackless_advice(layout, form, target)

    text = render.yaml(layout, entries) if form == "yaml" else render.conf(layout)
    trays = {node: tray for source in sources for node, tray in source.trays.items()}
    return GeneratedTopology(text, layout, trays, worst_first(findings))


def _unify_names(sources: list[Source], target: TargetSlurm) -> set[str]:
    """Give each host one name in all of `sources`, whose items are replaced, and return the names."""
    aliases = dict(target.conf.aliases) if target.conf else {}
    for source in sources:
        aliases |= source.aliases
    names = set().union(*(source.node_names() for source in sources))
    if changes := respellings(names, target.conf.nodes if target.conf else (), aliases):
        sources[:] = [source.renamed(changes) for source in sources]
    return {changes.get(name, name) for name in names}


def _missing_pages(sources: Sequence[Source]) -> list[Finding]:
    pages = grouped((source.page[0], (source.page[1], source.path)) for source in sources if source.page)
    return [
        Finding("problem", f"{files[-1][1]} is one page of a longer {system} export. Add the other pages.")
        for system, files in pages.items()
        if not any(is_last for is_last, _ in files)
    ]


def _why_no_rack(sources: Sequence[Source]) -> str:
    if rackless := {node for source in sources for node in source.rackless}:
        return f"{listed(rackless)}: in no NVLink domain. Only such domains, or written racks, become blocks."
    if any(source.uplinks for source in sources):
        return "A network's switches only group racks. Add an inventory, or the output of `discover`."
    return "Add an inventory that says which rack each node is in."


def _refusal(cause: str, findings: list[Finding], advice: str) -> NvlError:
    reasons = [finding.message.partition("\n")[0] for finding in worst_first(findings)]
    return NvlError("\n".join([cause, *reasons[:_MOST_REASONS_SHOWN], advice]))


def _rackless_advice(layout: Layout, form: Form, target: TargetSlurm) -> list[Finding]:
    if not layout.rackless or (target.conf and form == "yaml" and target.conf.partition_topologies):
        return []
    advice = f"Give their partition Topology={render.FLAT_TOPOLOGY} in slurm.conf."
    if form != "yaml":
        advice = (
            "Keep them in a partition of their own, where Slurm places jobs without regard to blocks.\n"
            f"From {FLEXIBLE_RELEASE}, --format yaml gives them a flat topology."
        )
    return [Finding("note", f"{listed(layout.rackless)}: in no rack.\n{advice}")]
