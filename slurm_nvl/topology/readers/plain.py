"""Inventories that people write: the plain CSV and YAML, and the NVSwitch cabling list."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from slurm_nvl.model.grouping import grouped
from slurm_nvl.topology.findings import Finding, listed
from slurm_nvl.topology.names import tidy
from slurm_nvl.topology.readers import columns
from slurm_nvl.topology.readers.columns import Row
from slurm_nvl.topology.sources import Cable, Kind, Source

MAX_CABLES = 2_000_000

_EXAMPLE = 'Write each rack as `- {name: rack01, nodes: "r1n[01-18]"}` under `racks:`.'


def read_rows(rows: Iterable[tuple[int, Row]], source: Source) -> None:
    first_blank = 0
    for line, row in rows:
        if not row["node"]:
            if row.get("rack"):
                source.problem(line, f"the row names rack {row['rack']!r:.40} but no node.")
            continue
        nodes = source.hosts(row["node"], line)
        source.set_tray(nodes, row.get("tray", ""))
        if row.get("instance") and len(nodes) == 1:
            source.aliases[row["instance"]] = nodes[0]
        if "rack" in row:
            source.put(nodes, Kind.PLAIN, row["rack"], line, row.get("group", ""))
            if not row["rack"] and source.claims:
                first_blank = first_blank or line
    if first_blank and len({claim.domain for claim in source.claims}) == len(source.claims):
        raise source.error(
            first_blank,
            "the rack is empty here, and each rack is named only once: were cells merged?\n"
            "Fill in the rack on every row; leave it empty only for a node that is in no rack.",
        )
    _note_shared_trays(source)


def _note_shared_trays(source: Source) -> None:
    placed = (claim for claim in source.claims if claim.node in source.trays)
    for (rack, tray), nodes in grouped(((c.domain, source.trays[c.node]), c.node) for c in placed).items():
        if len(set(nodes)) > 1:
            message = f"{source.path}: {listed(set(nodes))} share tray {tray} of {rack}."
            source.findings.append(Finding("note", message))


def read_cabling(rows: Iterable[tuple[int, Row]], source: Source) -> None:
    for line, row in rows:
        nodes = source.hosts(row["node"], line)
        cell = (row.get("nvswitch") or row.get("switch", "")).lower()
        if not cell:
            source.unanswered.update(dict.fromkeys(nodes, "no switch is listed"))
            continue
        switches = source.hosts(cell, line) if "[" in cell or "," in cell else [cell]
        if len(source.cables) + len(nodes) * len(switches) > MAX_CABLES:
            raise source.error(line, f"the list has more than {MAX_CABLES:,} cables.")
        source.cables += [Cable(node, switch, source.path, line) for switch in switches for node in nodes]


def read_document(document: Any, source: Source) -> None:
    """`racks:` as a list of racks or a mapping by name; or such a list alone."""
    racks = document
    if isinstance(document, dict):
        racks = next((value for key, value in document.items() if columns.key(key) == "racks"), None)
    if isinstance(racks, dict):
        for name, value in racks.items():
            entry = value if isinstance(value, dict) else {"nodes": value}
            _read_rack({"rack": name} | entry, getattr(racks, "lines", {}).get(name, 0), source)
    elif isinstance(racks, list) and all(isinstance(rack, dict) for rack in racks):
        for rack in racks:
            _read_rack(rack, getattr(rack, "line", 0), source)
    else:
        raise source.error(getattr(document, "line", 0), f"there is no list of racks.\n{_EXAMPLE}")


def _read_rack(entry: dict[str, Any], line: int, source: Source) -> None:
    keys = ["rack" if columns.key(key) == "id" else key for key in entry]
    fields = {field: list(entry.values())[position] for field, position in columns.find(keys).items()}
    if "rack" not in fields or "node" not in fields or not _text(fields["rack"], line, source):
        found = ", ".join(entry)
        raise source.error(line, f"a rack needs a name and nodes; this has {found!r:.80}.\n{_EXAMPLE}")
    _report_misspelt_group(entry, line, source)
    name, group = _text(fields["rack"], line, source), _text(fields.get("group"), line, source)
    items = fields["node"] if isinstance(fields["node"], list) else [fields["node"]]
    if not any(items):
        source.problem(line, f"rack {name!r:.40} has no nodes.")
    for item in items:
        details = {"node": item}
        if isinstance(item, dict):
            details = {field: list(item.values())[at] for field, at in columns.find(list(item)).items()}
        nodes = source.hosts(_text(details.get("node", item), line, source), line)
        source.put(nodes, Kind.PLAIN, name, line, group)
        source.set_tray(nodes, _text(details.get("tray", fields.get("tray")), line, source))


def _report_misspelt_group(entry: dict[str, Any], line: int, source: Source) -> None:
    """Other keys are the site's own business, but a lost `group` would change the layout unseen."""
    for key in entry:
        if not columns.find([key]) and len(set(key.lower()) ^ set("group")) <= 1:
            source.problem(line, f"{key!r} is ignored. Is it `group`?")


def _text(value: Any, line: int, source: Source) -> str:
    if isinstance(value, dict | list):
        raise source.error(line, f"expected a name or a host list, not {value!r:.60}.\n{_EXAMPLE}")
    return "" if value is None else tidy(str(value))
