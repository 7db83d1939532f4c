"""The plain inventory, as CSV or YAML, and the topology.conf made from it."""

from __future__ import annotations

import csv
from collections.abc import Iterator

from slurm_nvl.errors import NvlError
from slurm_nvl.files import read_text
from slurm_nvl.model import hostlist


def _rows(text: str) -> Iterator[tuple[str, str]]:
    if "racks:" in text:
        import yaml

        for rack in yaml.load(text, yaml.BaseLoader)["racks"]:
            yield rack["nodes"], rack["name"]
    else:
        for row in csv.DictReader(text.splitlines()):
            yield row["node"], row["rack"]


def topology_conf(paths: list[str]) -> str:
    rack_of: dict[str, str] = {}
    racks: dict[str, list[str]] = {}
    for path in paths:
        for nodes, rack in _rows(read_text(path)):
            for node in hostlist.expand(nodes):
                if rack_of.setdefault(node, rack) != rack:
                    raise NvlError(f"{path} puts {node} in both {rack_of[node]} and {rack}.")
                racks.setdefault(rack, []).append(node)
    lines = [
        f"BlockName={name} Nodes={hostlist.compress_sorted(racks[name])}\n"
        for name in sorted(racks, key=hostlist.natural_key)
    ]
    return "".join(lines) + f"BlockSizes={max(map(len, racks.values()))}\n"
