"""What one Slurm release would die on, or skip in silence, in a topology file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from slurm_nvl.errors import NvlError
from slurm_nvl.model.grouping import grouped
from slurm_nvl.slurm.block_limits import MAX_NAME_DIGITS
from slurm_nvl.slurm.conf_file import SlurmConf
from slurm_nvl.slurm.releases import allows_short_blocks, require_support
from slurm_nvl.topology.findings import Finding, Level, listed, place, worst_first
from slurm_nvl.topology.layout import TargetSlurm, is_level
from slurm_nvl.topology.names import overflows
from slurm_nvl.topology.slurm_file import Block, BlockTopology, TopologyFile

Complaints = Iterator[tuple[Level, int, str]]  # each with its line, or 0


def lint(file: TopologyFile, target: TargetSlurm) -> list[Finding]:
    complaints = list(_whole_file(file, target))
    for topology in file.topologies:
        complaints += _sizes(topology)
        complaints += _repeats(topology)
        for block in topology.blocks:
            complaints += _names(block)
            complaints += _members(block, topology.base_size, target)
    if target.conf:
        complaints += _against_slurm_conf(file, target.conf)
    found = (Finding(level, f"{place(file.path, line)}: {message}") for level, line, message in complaints)
    return worst_first([*file.findings, *found])


def _whole_file(file: TopologyFile, target: TargetSlurm) -> Complaints:
    try:
        require_support(target.release, file.form)
    except NvlError as error:
        yield "silent" if file.form == "yaml" else "fatal", 0, str(error)
    if file.entries and not file.topologies:
        yield "problem", 0, "there is no block topology, and so no rack."
    if any(not topology.blocks for topology in file.topologies):
        yield "fatal", 0, "there is no block."


def _sizes(topology: BlockTopology) -> Complaints:
    base = topology.base_size
    if topology.blocks and not topology.sizes:
        level: Level = "silent" if base else "fatal"
        yield level, 0, f"no block size is given, so the first block's {base} nodes count as a rack."
    for size in topology.sizes:
        if not is_level(size, base):
            yield "fatal", 0, f"the block size {size} is not the first, {base}, times a power of two."


def _repeats(topology: BlockTopology) -> Complaints:
    by_name: dict[str, Block] = {}
    homes: dict[str, Block] = {}
    for block in topology.blocks:
        if (first := by_name.setdefault(block.name, block)) is not block:
            yield "fatal", block.line, f"the block {block.name!r:.60} is already on line {first.line}."
        shared = defaultdict(list)
        for node in block.nodes:
            if node in homes:
                shared[homes[node].name].append(node)
            homes.setdefault(node, block)
        for other, nodes in shared.items():
            where = f"twice in {other}" if other == block.name else f"in both {other} and {block.name}"
            yield "silent", block.line, f"{listed(nodes)}: {where}."


def _names(block: Block) -> Complaints:
    if not block.name:
        yield "fatal", block.line, "a block has no name."
    if block.name.count("[") != block.name.count("]"):
        yield "fatal", block.line, f"the name {block.name!r:.60} has an unmatched bracket."
    for name in filter(overflows, (block.name, *block.nodes)):
        yield "fatal", block.line, f"{name!r:.60} ends in more than {MAX_NAME_DIGITS} digits."


def _members(block: Block, base: int, target: TargetSlurm) -> Complaints:
    nodes = set(block.nodes)
    if target.conf and (strangers := nodes - target.conf.nodes):
        nodes -= strangers
        yield "silent", block.line, f"{listed(strangers)}: not in {target.conf.path}, so Slurm skips it."
    size = f"{block.name} has {len(nodes)} nodes"
    if len(nodes) > base:
        yield "silent", block.line, f"{size}, so a job of over {base} that fits it may be spread over racks."
    elif len(nodes) < base and not allows_short_blocks(target.release):
        yield "fatal", block.line, f"{size}, and Slurm {target.release} dies on fewer than {base}."
    elif 0 < len(nodes) < base:
        yield "note", block.line, f"{size} of {base}."


def _against_slurm_conf(file: TopologyFile, conf: SlurmConf) -> Complaints:
    if file.form == "conf" and not conf.uses_blocks:
        yield "silent", 0, f"{conf.path} lacks TopologyPlugin=topology/block, so these blocks are not used."
    names = set(file.entries) if file.form == "yaml" else {"default"}
    for partition, name in conf.partition_topologies.items():
        if name not in names:
            yield "fatal", 0, f"partition {partition} asks for the topology {name!r}, which is not here."

    blocks = {
        topology.name if file.form == "yaml" else "default": {block.name for block in topology.blocks}
        for topology in file.topologies
    }
    askers = grouped((want, node) for node, wants in conf.self_placed.items() for want in wants.split(","))
    for wanted, nodes in askers.items():
        name, _, block = wanted.partition(":")
        if name not in names or (block and block not in blocks.get(name, {block})):
            yield "fatal", 0, f"{listed(nodes)}: {conf.path} asks for Topology={wanted}, which is not here."

    placed = {node for topology in file.topologies for block in topology.blocks for node in block.nodes}
    if placed and (outside := conf.nodes - placed - conf.self_placed.keys()):
        yield "note", 0, f"{listed(outside)}: in slurm.conf, and in no block."
