"""The NVLink domain in nvidia-smi's output: XML, `-q` text, CSV, or a bare UUID.

Only the fabric fields are cut out. A parser would spend its time on the other 99% of the XML, and
no entity is ever expanded this way.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from slurm_nvl.topology.names import tidy
from slurm_nvl.topology.readers import table
from slurm_nvl.topology.sources import HEAD, Kind, Source

_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
UUID = re.compile(rf"(?<![\w-])({_UUID})(?:[.,;\s]+([0-9]{{1,10}}))?(?![\w-])", re.IGNORECASE)
_NO_DOMAIN = "00000000-0000-0000-0000-000000000000"
_XML_FIELD = re.compile(r"<(state|status|cliqueId|clusterUuid)>([^<]*)<", re.IGNORECASE)
_XML_TRAY = re.compile(r"<tray_index>\s*([0-9]+)")
_TEXT_FIELD = re.compile(r"[ \t]*(State|Status|Clique ?Id|Cluster ?UUID)[ \t]*:(.*)", re.IGNORECASE)
_TEXT_TRAY = re.compile(r"Tray Index[ \t]*:[ \t]*([0-9]+)")
_TEXT_SECTION = re.compile(r"Fabric[ \t]*\n((?:.*\n?){1,5})")
_TEXT_SIGN = re.compile(r"NVSMI LOG|^[ \t]*(?:Cluster ?UUID|Attached GPUs)[ \t]*:", re.I | re.M)
_FAILURE = re.compile(
    r"NVIDIA-SMI has failed|Failed to initialize NVML|No devices were found|Unable to determine the device"
)


class Reading(NamedTuple):
    """What one GPU says."""

    state: str = ""
    status: str = ""
    uuid: str = ""
    clique: str = ""


class Report(NamedTuple):
    """What one node says: a domain, no domain (both empty), or why it cannot tell."""

    uuid: str = ""
    clique: str = ""
    tray: str = ""
    trouble: str = ""


def is_xml(text: str) -> bool:
    return "<nvidia_smi_log" in text[:HEAD]


def is_output(text: str) -> bool:
    head = text[:HEAD]
    return is_xml(head) or bool(_TEXT_SIGN.search(head) or _FAILURE.match(head.lstrip()))


def parse(text: str, source: Source) -> Report:
    """One node's output, in any of the forms."""
    if is_xml(text):
        return _parse_xml(text, source)
    if _TEXT_SIGN.search(text):
        tray = _TEXT_TRAY.search(text)
        readings = list(_text_readings(text))
        if not readings and "Processes" not in text:
            return Report(trouble="the output ends before the fabric section")
        return judge(readings, tray[1] if tray else "")
    if header := table.find_header(text, lambda fields: "uuid" in fields):
        return _judge_rows([row for _, row in table.rows(text, header, source)])
    if found := UUID.findall(text):
        return judge(Reading(uuid=uuid, clique=clique) for uuid, clique in found)
    first_line = text.strip().partition("\n")[0]
    if first_line and not tidy(first_line.partition(",")[0]):
        return Report()
    return Report(trouble=f"{first_line!r:.100}" if first_line else "there is no output")


def _parse_xml(text: str, source: Source) -> Report:
    if "<!ENTITY" in text[: text.find("<nvidia_smi_log")]:
        raise source.error(0, "the XML declares entities, which nvidia-smi never does; none is accepted.")
    if text.rfind("</nvidia_smi_log>") < 0:
        return Report(trouble="the XML is cut short")
    readings, end = [], 0
    while 0 <= (start := text.find("<fabric>", end)) < (end := text.find("</fabric>", max(start, 0))):
        readings.append(_reading(_XML_FIELD.findall(text, start, end)))
    if not readings and not re.search(r"<gpu[\s>]", text):
        return Report(trouble="nvidia-smi lists no GPU")
    tray = _XML_TRAY.search(text)
    return judge(readings, tray[1] if tray else "")


def _text_readings(text: str) -> Iterator[Reading]:
    """From Fabric sections, or from the lines that grep left of them."""
    sections = _TEXT_SECTION.findall(text) or ([] if "NVSMI LOG" in text else [text])
    for section in sections:
        fields: dict[str, str] = {}
        for match in filter(None, map(_TEXT_FIELD.match, section.split("\n"))):
            key = match[1].replace(" ", "").lower()
            if key in fields:
                yield _reading(fields.items())
                fields = {}
            fields[key] = match[2]
        if fields:
            yield _reading(fields.items())


def _reading(fields: Iterable[tuple[str, str]]) -> Reading:
    values = {key.lower(): tidy(value) for key, value in reversed(list(fields))}
    return Reading(*(values.get(key, "") for key in ("state", "status", "clusteruuid", "cliqueid")))


def _judge_rows(rows: list[table.Row]) -> Report:
    readings = (
        Reading(row.get("state", ""), row.get("fabric_status", ""), row["uuid"], row.get("clique", ""))
        for row in rows
    )
    if not rows:
        return Report(trouble="nvidia-smi lists no GPU")
    return judge(readings, rows[0].get("tray", ""))


def judge(readings: Iterable[Reading], tray: str = "") -> Report:
    """A node's domain from its GPUs. One that is lost or still starting leaves it to the others."""
    domains, trouble = set(), ""
    for state, status, uuid, clique in readings:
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
        return Report(
            trouble=f"its GPUs are in different domains, {' and '.join(map('.'.join, sorted(domains)))}"
        )
    return Report(*domains.pop(), tray) if domains else Report(trouble=trouble)


def record(report: Report, nodes: list[str], line: int, source: Source) -> None:
    source.set_tray(nodes, report.tray)
    if report.trouble:
        source.unanswered.update(dict.fromkeys(nodes, report.trouble))
    elif report.clique:
        source.put(nodes, Kind.GPU, f"{report.uuid}.{report.clique}", line)
    else:
        source.put(nodes, Kind.FABRIC_MANAGER, report.uuid, line)


def read_rows(rows: Iterable[tuple[int, table.Row]], source: Source) -> None:
    """A table of nodes and their UUIDs, as `discover` writes it, or with a row for each GPU."""
    by_node = defaultdict(list)
    for line, row in rows:
        for node in source.hosts(row["node"], line):
            by_node[node].append((line, row))
    for node, numbered_rows in by_node.items():
        line, first = numbered_rows[0]
        report = _judge_rows([row for _, row in numbered_rows])
        if not report.uuid and first.get("note"):
            report = Report(trouble=" ".join(first["note"].split()))
        record(report, [node], line, source)
        for kind, column in ((Kind.PREVIOUS, "current_block"), (Kind.PLAIN, "rack")):
            if first.get(column):
                source.put([node], kind, first[column], line, first.get("group", ""))
