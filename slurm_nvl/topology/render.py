"""Writing topology.conf and topology.yaml. The bytes depend on the layout alone."""

from __future__ import annotations

import json
from collections.abc import Iterator

from slurm_nvl.model.hostlist import compress, compress_sorted
from slurm_nvl.topology.layout import Layout
from slurm_nvl.topology.slurm_file import Block, BlockTopology, TopologyFile, is_default

FLAT_TOPOLOGY = "flat"
SMALL_TOPOLOGY = "small-racks"

_HEADER = "# Written by `nvl topology`. Change the inventory, not this file."


def conf(layout: Layout) -> str:
    lines = [_HEADER, *_left_out(layout)]
    for block, comments in _commented(layout):
        lines += comments
        lines.append(f"BlockName={block.name}" + (f" Nodes={compress(block.nodes)}" if block.nodes else ""))
    lines.append("BlockSizes=" + ",".join(map(str, layout.topology.sizes)))
    return "\n".join(lines) + "\n"


def yaml(layout: Layout, former: TopologyFile | None = None) -> str:
    """Partitions name their topologies, so those of `former` stay, under their names."""
    entries = former.entries if former else {}
    name = former.main.name if former else layout.topology.name
    others = {key: entry for key, entry in entries.items() if key not in (name, SMALL_TOPOLOGY)}
    others = {key: entry for key, entry in others.items() if not _is_our_flat(entry)}

    lines = [_HEADER, *_left_out(layout), "---"]
    lines += _block_topology(name, not any(map(is_default, others.values())), layout)
    base = layout.topology.base_size
    small = [block for block in layout.topology.blocks if 0 < 2 * len(block.nodes) <= base]
    if name != SMALL_TOPOLOGY and (small or SMALL_TOPOLOGY in entries):
        small = small or layout.topology.blocks
        lines.append(f"# A partition of the smaller racks takes Topology={SMALL_TOPOLOGY}.")
        size = max(len(block.nodes) for block in small)
        lines += _block_topology(SMALL_TOPOLOGY, False, Layout(BlockTopology(small, [size])))
    if FLAT_TOPOLOGY not in (name, *others):
        nodes = f": {compress_sorted(layout.rackless)}" if layout.rackless else "."
        lines.append(f"# A partition of nodes in no rack takes Topology={FLAT_TOPOLOGY}{nodes}")
        lines += [f"- topology: {FLAT_TOPOLOGY}", "  cluster_default: false", "  flat: true"]
    if others:
        from slurm_nvl.yaml_text import dump  # only YAML input pays for the import

        lines.append(dump(list(others.values())).rstrip("\n"))
    return "\n".join(lines) + "\n"


def _is_our_flat(entry: dict[str, object]) -> bool:
    return entry == {"topology": FLAT_TOPOLOGY, "cluster_default": "false", "flat": "true"}


def _block_topology(name: str, default: bool, layout: Layout) -> Iterator[str]:
    yield f"- topology: {json.dumps(name)}"
    yield f"  cluster_default: {json.dumps(default)}"
    yield "  block:"
    yield f"    block_sizes: {json.dumps(layout.topology.sizes)}"
    yield "    blocks:"
    for block, comments in _commented(layout):
        yield from (f"      {comment}" for comment in comments)
        yield f"      - block: {json.dumps(block.name)}"
        if block.nodes:
            yield f"        nodes: {json.dumps(compress(block.nodes))}"


def _left_out(layout: Layout) -> list[str]:
    return [f"# LEFT OUT, too short for this Slurm: {b.name} ({compress(b.nodes)})" for b in layout.left_out]


def _commented(layout: Layout) -> Iterator[tuple[Block, list[str]]]:
    current = None
    for block in layout.topology.blocks:
        remarks = [block.remark] if block.remark else []
        if block.nodes and layout.groups.get(block.name) != current:
            current = layout.groups.get(block.name)
            remarks.insert(0, f"group {current}" if current else "in no group")
        # A backslash at the end would make Slurm take the next line for part of the comment.
        yield block, ["# " + "".join(c for c in text if c.isprintable() and c != "\\") for text in remarks]
