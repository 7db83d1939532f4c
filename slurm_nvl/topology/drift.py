"""How two copies of the topology differ, in what Slurm would do with them."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from slurm_nvl.model.grouping import grouped
from slurm_nvl.model.hostlist import natural_key
from slurm_nvl.slurm.block_limits import sizes_in_effect
from slurm_nvl.slurm.conf_file import SlurmConf
from slurm_nvl.topology.findings import Finding, listed
from slurm_nvl.topology.slurm_file import BlockTopology


def between(one: BlockTopology, its_name: str, other: BlockTopology, other_name: str) -> list[Finding]:
    here, there = one.block_of_node(), other.block_of_node()
    moved = (node for node in here.keys() | there.keys() if here.get(node) != there.get(node))
    moves = grouped(((here.get(node, "no rack"), there.get(node, "no rack")), node) for node in moved)
    messages = [
        f"{listed(nodes)}: in {block} by {its_name}, but in {other_block} by {other_name}."
        for (block, other_block), nodes in sorted(moves.items(), key=lambda move: natural_key(str(move[0])))
    ]
    sizes, other_sizes = (sizes_in_effect(t.sizes, t.base_size, len(t.blocks)) for t in (one, other))
    if one.sizes and other.sizes and sizes != other_sizes:
        shown, other_shown = (",".join(map(str, values)) for values in (sizes, other_sizes))
        messages.append(f"the block sizes are {shown} by {its_name}, but {other_shown} by {other_name}.")
    elif not messages and len(sizes) > 1 and _order(one) != _order(other):
        messages.append(
            f"{its_name} and {other_name} order the racks differently, so other racks are neighbours."
        )
    return [Finding("drift", message) for message in messages]


def from_controller(
    topology: BlockTopology, name: str, loaded: BlockTopology, conf: SlurmConf | None
) -> list[Finding]:
    """Nodes that place themselves, or that slurm.conf does not define, are not the file's to decide."""
    if topology.blocks and not loaded.blocks:
        return [Finding("drift", f"slurmctld has loaded none of the blocks in {name}.")]
    if conf:
        decided = conf.nodes - conf.self_placed.keys()
        topology, loaded = _only(topology, decided), _only(loaded, decided)
    return between(topology, name, loaded, "slurmctld")


def _only(topology: BlockTopology, nodes: Collection[str]) -> BlockTopology:
    blocks = [replace(b, nodes=tuple(node for node in b.nodes if node in nodes)) for b in topology.blocks]
    return replace(topology, blocks=blocks)


def _order(topology: BlockTopology) -> list[str]:
    return [block.name if block.nodes else "" for block in topology.blocks]
