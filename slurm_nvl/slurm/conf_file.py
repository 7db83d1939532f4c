"""Slurm's `Key=value` files, read without Slurm, and what slurm.conf says about topology."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from slurm_nvl.errors import NvlError
from slurm_nvl.files import read_text
from slurm_nvl.model import hostlist

_MAX_INCLUDES = 1000
_COMMENT = re.compile(r"(?<!\\)#.*")
_INCLUDE = re.compile(r"include\s+(\S+)", re.IGNORECASE)
_PAIR = re.compile(r'\s*(\w+)\s*=\s*(?:"([^"]*)"|(\S*))')
_CLUSTER_NAME = re.compile(r"^\s*ClusterName\s*=\s*(\w[\w.-]*)", re.IGNORECASE | re.MULTILINE)


class Statement(NamedTuple):
    path: str
    line: int
    pairs: list[tuple[str, str]]  # keys in lower case
    leftover: str  # from the first thing that is not `Key=value`


@dataclass
class SlurmConf:
    path: str
    nodes: set[str] = field(default_factory=set)
    aliases: dict[str, str] = field(default_factory=dict)  # NodeHostname or NodeAddr: NodeName
    self_placed: dict[str, str] = field(default_factory=dict)  # their own Topology= overrules the file
    topology_plugin: str = ""
    partition_topologies: dict[str, str] = field(default_factory=dict)

    @property
    def uses_blocks(self) -> bool:
        return self.topology_plugin.removeprefix("topology/") == "block"


def statements(text: str, path: str) -> Iterator[Statement]:
    """The file's lines without comments, with continuations joined and Includes followed."""
    cluster = _CLUSTER_NAME.search(text)
    files, opened = [(path, _joined_lines(text))], 0
    while files:
        name, lines = files[-1]
        number, line = next(lines, (0, ""))
        if not line:
            files.pop()
        elif include := _INCLUDE.fullmatch(line):
            pattern = include[1].replace("%c", cluster[1].lower() if cluster else "%c")
            pattern = os.path.join(os.path.dirname(path), pattern)
            for found in sorted(glob.glob(pattern), reverse=True) if "*" in pattern else [pattern]:
                opened += 1
                if opened > _MAX_INCLUDES or any(found == outer for outer, _ in files):
                    raise NvlError(f"{name}, line {number}: the Include lines never end.")
                files.append((found, _joined_lines(read_text(found))))
        else:
            pairs, position = [], 0
            while pair := _PAIR.match(line, position):
                pairs.append((pair[1].lower(), pair[2] or pair[3] or ""))
                position = pair.end()
            yield Statement(name, number, pairs, line[position:].strip())


def _joined_lines(text: str) -> Iterator[tuple[int, str]]:
    pieces: list[str] = []
    for number, raw in enumerate([*text.split("\n"), ""], 1):
        line = _COMMENT.sub("", raw).rstrip()
        pieces.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if joined := "".join(pieces).strip():
                yield number - len(pieces) + 1, joined
            pieces = []


def read_slurm_conf(path: str) -> SlurmConf:
    conf = SlurmConf(path)
    for statement in statements(read_text(path), path):
        values = dict(statement.pairs)
        conf.topology_plugin = values.get("topologyplugin", conf.topology_plugin)
        if "partitionname" in values and "topology" in values:
            conf.partition_topologies[values["partitionname"]] = values["topology"]
        if values.get("nodename", "DEFAULT").upper() != "DEFAULT":
            try:
                _add_nodes(conf, values)
            except hostlist.HostListError as error:
                raise NvlError(f"{statement.path}, line {statement.line}: {error}") from None
    return conf


def _add_nodes(conf: SlurmConf, values: dict[str, str]) -> None:
    names = hostlist.expand(values["nodename"])
    conf.nodes.update(names)
    if "topology" in values:
        conf.self_placed.update(dict.fromkeys(names, values["topology"]))
    for key in ("nodeaddr", "nodehostname"):
        others = hostlist.expand(values.get(key, ""))
        if len(set(others)) == len(names):
            conf.aliases.update(zip(others, names, strict=False))
