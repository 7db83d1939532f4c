"""NetBox's devices, from its API or its CSV export."""

from __future__ import annotations

import re
from collections.abc import Iterable

from slurm_nvl.model.grouping import grouped
from slurm_nvl.model.words import counted
from slurm_nvl.topology.findings import Finding
from slurm_nvl.topology.readers.columns import Row
from slurm_nvl.topology.sources import Kind, Source

_OTHER_EQUIPMENT = re.compile(
    r"switch|router|firewall|pdu|power|shelf|panel|console|cdu|cooling|manifold|storage|management|login"
    r"|\b(?:ups|leaf|spine|tor|oob|head|bmc)\b",
    re.IGNORECASE,
)
# Offline, failed and staged devices are in their racks, and keep their places.
_NOT_INSTALLED = ("planned", "inventory", "decommissioning")


def read_rows(rows: Iterable[tuple[int, Row]], source: Source) -> None:
    devices, skipped = [], []
    for line, row in rows:
        if _OTHER_EQUIPMENT.search(row.get("role", "")):
            skipped.append(row["role"])
        elif row.get("status", "").lower() in _NOT_INSTALLED:
            skipped.append(row["status"])
        elif row["node"]:
            devices.append((line, row))
    if skipped:
        why = ", ".join(sorted(set(skipped)))
        message = f"{source.path}: skipped {counted(len(skipped), 'device')} by role or status: {why!r:.200}."
        source.findings.append(Finding("note", message))

    # A rack's name is unique only within its site and location.
    places = grouped({(row["rack"], _place(row)) for _, row in devices})
    for line, row in devices:
        rack = row["rack"]
        if rack and len(places[rack]) > 1:
            rack = f"{_place(row)} {rack}".strip()
        nodes = source.hosts(row["node"], line)
        source.put(nodes, Kind.NETBOX, rack, line, row.get("group", ""))


def _place(row: Row) -> str:
    return f"{row.get('site', '')} {row.get('location', '')}".strip()
