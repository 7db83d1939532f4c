"""A node's NVLink domain, from what its GPUs say: nvidia-smi's report, a table, or a bare UUID."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from slurm_nvl import nvidia_smi
from slurm_nvl.model.grouping import grouped
from slurm_nvl.topology.names import tidy
from slurm_nvl.topology.readers import columns
from slurm_nvl.topology.sources import Kind, Source

_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
UUID = re.compile(rf"(?<![\w-])({_UUID})(?:[.,;\s]+([0-9]{{1,10}}))?(?![\w-])", re.IGNORECASE)
_FABRIC_FIELDS = ("state", "status", "cluster", "clique")
_NO_DOMAIN = "00000000-0000-0000-0000-000000000000"


class NodeDomain(NamedTuple):
    """What one node says: a domain, no domain (both empty), or why it cannot tell."""

    uuid: str = ""
    clique: str = ""
    tray: str = ""
    trouble: str = ""


def parse(text: str, source: Source) -> NodeDomain:
    """One node's output, in any of the forms."""
    if nvidia_smi.is_report(text):
        if "<!ENTITY" in text[: text.find("<nvidia_smi_log") + 1]:
            raise source.error(0, "the XML declares entities, which nvidia-smi never does; none is accepted.")
        try:
            return judge(*nvidia_smi.parse_fabric(text))
        except nvidia_smi.GarbledError as error:
            return NodeDomain(trouble=str(error))
    if header := columns.find_header(text, lambda fields: "uuid" in fields):
        return _judge_rows([row for _, row in columns.rows(text, header, source)])
    if found := UUID.findall(text):
        return judge({"cluster": uuid, "clique": clique} for uuid, clique in found)
    first_line = text.strip().partition("\n")[0]
    if first_line and not tidy(first_line.partition(",")[0]):
        return NodeDomain()
    return NodeDomain(trouble=f"{first_line!r:.100}" if first_line else "there is no output")


def _judge_rows(rows: list[columns.Row]) -> NodeDomain:
    if not rows:
        return NodeDomain(trouble="nvidia-smi lists no GPU")
    gpus = (row | {"status": row.get("fabric_status", ""), "cluster": row["uuid"]} for row in rows)
    return judge(gpus, rows[0].get("tray", ""))


def judge(gpus: Iterable[nvidia_smi.Gpu], tray: str = "") -> NodeDomain:
    """A node's domain from its GPUs. One that is lost or still starting leaves it to the others."""
    domains, trouble = set(), ""
    for gpu in gpus:
        state, status, uuid, clique = (tidy(gpu.get(field, "")) for field in _FABRIC_FIELDS)
        if "not supported" in (state + uuid).lower():
            continue
        found = UUID.fullmatch(uuid)
        if state.lower() not in ("", "completed"):
            trouble = f"the fabric state is {state!r:.40}"
        elif status.lower() not in ("", "success"):
            trouble = f"the fabric status is {status!r:.40}"
        elif uuid and not found:
            trouble = f"the ClusterUUID is {uuid!r:.40}"
        elif found and found[1] != _NO_DOMAIN:
            number = re.fullmatch(r"0*([0-9]{1,10})(?:\.0)?", found[2] or clique)
            domains.add((found[1].lower(), number[1] if number else ""))
    if len(domains) > 1:
        names = " and ".join(map(".".join, sorted(domains)))
        return NodeDomain(trouble=f"its GPUs are in different domains, {names}")
    return NodeDomain(*domains.pop(), tray) if domains else NodeDomain(trouble=trouble)


def record(domain: NodeDomain, nodes: list[str], line: int, source: Source) -> None:
    source.set_tray(nodes, domain.tray)
    if domain.trouble:
        source.unanswered.update(dict.fromkeys(nodes, domain.trouble))
    elif domain.clique:
        source.put(nodes, Kind.GPU, f"{domain.uuid}.{domain.clique}", line)
    else:
        source.put(nodes, Kind.FABRIC_MANAGER, domain.uuid, line)


def read_rows(rows: Iterable[tuple[int, columns.Row]], source: Source) -> None:
    """A table of nodes and their UUIDs, as `discover` writes it, or with a row for each GPU."""
    by_node = grouped((node, (line, row)) for line, row in rows for node in source.hosts(row["node"], line))
    for node, numbered_rows in by_node.items():
        line, first = numbered_rows[0]
        domain = _judge_rows([row for _, row in numbered_rows])
        if not domain.uuid and first.get("note"):
            domain = NodeDomain(trouble=" ".join(first["note"].split()))
        record(domain, [node], line, source)
        for kind, column in ((Kind.PREVIOUS, "current_block"), (Kind.PLAIN, "rack")):
            if first.get(column):
                source.put([node], kind, first[column], line, first.get("group", ""))
