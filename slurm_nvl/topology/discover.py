"""`nvl topology discover`: ask each node for its NVLink domain, through Slurm."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from slurm_nvl.errors import NvlError
from slurm_nvl.model import hostlist
from slurm_nvl.model.grouping import grouped
from slurm_nvl.model.hostlist import natural_key
from slurm_nvl.model.nodes import Node
from slurm_nvl.model.racks import rack_of_node
from slurm_nvl.slurm.client import SlurmClient
from slurm_nvl.topology.findings import Finding, listed
from slurm_nvl.topology.readers import domains
from slurm_nvl.topology.readers.domains import NodeDomain
from slurm_nvl.topology.sources import Source

# nvidia-smi explains a failure on its standard output, which a failed srun would not hand over.
_QUERY = ["/bin/sh", "-c", "nvidia-smi -q -x 2>&1; exit 0"]
_AT_ONCE = 32
_UNREACHABLE = {"not_responding", "powered_down", "powering_up", "powering_down", "future"}
_HARMLESS_FLAGS = {"cloud", "dynamic_norm", "dynamic_future", "planned"}


class DiscoveredNode(NamedTuple):
    """A row of the inventory that `discover` writes. `note` says why a node could not tell."""

    node: str
    cluster_uuid: str
    clique_id: str
    tray: str
    current_block: str
    note: str


def find_nodes(slurm: SlurmClient, names: Sequence[str]) -> list[Node]:
    known = slurm.nodes()
    if strangers := set(names) - known.keys():
        raise NvlError(f"Slurm has no node {listed(strangers)}.")
    return [known[name] for name in sorted(set(names) or known, key=natural_key)]


def ask_all(
    slurm: SlurmClient, targets: Sequence[Node], allocate: bool, timeout: int
) -> Iterator[DiscoveredNode]:
    """One srun for each node: a step over many fails as a whole when one of them is dead."""
    blocks = rack_of_node(slurm.racks())
    partitions = _partition_of_node(slurm) if allocate else {}
    patient = slurm.with_timeout(timeout)
    gres_tells = any(node.has_gpus for node in targets)

    def answer(node: Node) -> DiscoveredNode:
        is_plain = gres_tells and not node.has_gpus and node.name not in blocks
        partition = partitions.get(node.name, "") if allocate else None
        report = NodeDomain() if is_plain else _ask(patient, node, partition)
        return DiscoveredNode(node.name, *report[:3], blocks.get(node.name, ""), report.trouble)

    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        yield from pool.map(answer, targets)
    finally:
        pool.shutdown(cancel_futures=True)


def obstacle(node: Node, allocate: bool) -> str | None:
    """A job is sent only to an idle node: on any other it would wait, or preempt someone."""
    is_idle = node.state - _HARMLESS_FLAGS == {"idle"}
    if node.state & _UNREACHABLE or (allocate and not is_idle):
        return f"Slurm shows it as {'+'.join(sorted(node.state))}"
    return None


def _partition_of_node(slurm: SlurmClient) -> dict[str, str]:
    """The default partition, for a node that has the choice."""
    default_last = sorted(slurm.partitions().values(), key=lambda partition: partition.default)
    return {node: partition.name for partition in default_last for node in hostlist.expand(partition.nodes)}


def _ask(slurm: SlurmClient, node: Node, partition: str | None) -> NodeDomain:
    if trouble := obstacle(node, allocate=partition is not None):
        return NodeDomain(trouble=trouble)
    try:
        return domains.parse(slurm.run_on(node, _QUERY, partition), Source(node.name))
    except NvlError as error:
        return NodeDomain(trouble=str(error).partition("\n")[0].rstrip("."))


def silent_nodes(answers: Iterable[DiscoveredNode]) -> list[Finding]:
    cases = grouped((answer.note, answer.node) for answer in answers if answer.note)
    return [Finding("problem", f"{listed(nodes)}: no answer, as {why}.") for why, nodes in cases.items()]


def as_csv(answers: Iterable[DiscoveredNode]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([DiscoveredNode._fields, *answers])
    return text.getvalue()
