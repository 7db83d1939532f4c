"""The usual names of an inventory's columns and keys, and a table's rows by those names."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence

from slurm_nvl import tables
from slurm_nvl.topology.names import tidy
from slurm_nvl.topology.sources import Source

# Where a header has several names for one field, the earliest here wins.
_NAMES = {
    "node": "node nodes nodename nodelist slurmnode hostname hostnames host hosts hostlist computenode "
    "fqdn server servername servers machine devicename name device nodeid",
    "rack": "rack rackname rackid racknumber rackno racknr racklabel racks nvlinkdomain nvldomain "
    "block blockname cabinet domain",
    "group": "group groupname groupid networkgroup rackgroup pod podname podid scalableunit su",
    "tray": "tray trayindex platformtrayindex trayid traynumber trayno slot",
    "uuid": "clusteruuid fabricclusteruuid domainuuid",
    "clique": "cliqueid fabriccliqueid clique",
    "state": "fabricstate",
    "fabric_status": "fabricstatus",
    "gpu": "gpu gpuid gpuindex gpus gpunumber",
    "nvswitch": "nvswitch nvswitchname nvswitchid nvlinkswitch",
    "switch": "switch switchname switchid",
    "instance": "instanceid instance",
    "current_block": "currentblock",
    "note": "note",
    "role": "role devicerole",
    "status": "status",
    "site": "site",
    "location": "location",
    "position": "positionu position",
}
_FIELDS = {name: (field, rank) for field, names in _NAMES.items() for rank, name in enumerate(names.split())}
_MOST_COLUMNS = 1000
_PUNCTUATION = re.compile(r"[\W_]+")
_REMARK = re.compile(r"\([^()]*\)")
_AS_TEXT = re.compile(r"""="(.*)"|'(.*?)'?""")  # how spreadsheets keep a leading zero
_COMMENT = re.compile(r"\s#(?! ?\d).*")  # but `Rack #3` is a name

Row = dict[str, str]


def key(heading: str) -> str:
    """`Rack ID`, `rack_id` and `RACK-ID (new)` are one key."""
    return _PUNCTUATION.sub("", _REMARK.sub("", tidy(heading[:100]))).lower()


def find(headings: Sequence[str]) -> dict[str, int]:
    """The position of each known field."""
    keys = [key(heading) for heading in headings[:_MOST_COLUMNS]]
    known = sorted((_FIELDS[name], position) for position, name in enumerate(keys) if name in _FIELDS)
    positions = {field: position for (field, _), position in reversed(known)}
    # `name,nodes` has a rack in each row.
    lists_nodes = "name" in keys and keys[positions["node"]] in ("nodes", "hosts", "nodelist")
    if lists_nodes and "rack" not in positions:
        positions["rack"] = keys.index("name")
    return positions


def find_header(text: str, is_enough: Callable[[Collection[str]], bool]) -> tables.Header | None:
    for header in tables.headers(text):
        fields = find(header.cells)
        is_prose = header.delimiter == " " and 2 * len(fields) <= len(header.cells)
        if is_enough(fields) and not is_prose:
            return header
    return None


def rows(text: str, header: tables.Header, source: Source) -> Iterator[tuple[int, Row]]:
    """Each row that holds data, with its line; a field that the table lacks is absent."""
    fields = find(header.cells)
    _refuse_twin_columns(header, fields, source)
    for line, cells in tables.rows(text, header, source.path):
        row = {field: _value(cells[position]) for field, position in fields.items()}
        if any(row.values()):
            yield line, row


def _value(cell: str) -> str:
    value = tidy(cell)
    if value.startswith(("'", "=")) and (quoted := _AS_TEXT.fullmatch(value)):
        return quoted[1] or quoted[2] or ""
    return _COMMENT.sub("", value).rstrip() if "#" in value else value


def _refuse_twin_columns(header: tables.Header, fields: dict[str, int], source: Source) -> None:
    keys = [key(cell) for cell in header.cells]
    for field in ("node", "rack", "group"):
        if field in fields and keys.count(keys[fields[field]]) > 1:
            name = header.cells[fields[field]]
            raise source.error(header.line, f"two columns are called {name!r}.\nRename or remove one.")
