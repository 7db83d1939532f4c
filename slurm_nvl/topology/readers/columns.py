"""The usual names of an inventory's columns and keys."""

from __future__ import annotations

import re
from collections.abc import Sequence

from slurm_nvl.topology.names import tidy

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


def key(heading: str) -> str:
    """`Rack ID`, `rack_id` and `RACK-ID (new)` are one key."""
    return _PUNCTUATION.sub("", _REMARK.sub("", tidy(heading[:100]))).lower()


def find(headings: Sequence[str]) -> dict[str, int]:
    """The position of each known field."""
    keys = [key(heading) for heading in headings[:_MOST_COLUMNS]]
    known = sorted((_FIELDS[name], position) for position, name in enumerate(keys) if name in _FIELDS)
    positions = {field: position for (field, _), position in reversed(known)}
    # `name,nodes` has a rack in each row.
    if (
        "rack" not in positions
        and "name" in keys
        and keys[positions["node"]] in ("nodes", "hosts", "nodelist")
    ):
        positions["rack"] = keys.index("name")
    return positions
