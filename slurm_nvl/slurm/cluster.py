"""What the cluster is: its release, its settings, its racks and its nodes."""

from __future__ import annotations

import re
from collections.abc import Iterable

from slurm_nvl.model import hostlist
from slurm_nvl.model.nodes import Node
from slurm_nvl.model.racks import Rack
from slurm_nvl.slurm.command import TIMEOUT_SECONDS, run, table
from slurm_nvl.slurm.releases import Release

_BLOCK = re.compile(r"^BlockName=(\S+)(?=.*\bBlockIndex=)(?:.*\bNodes=(\S*))?", re.MULTILINE)
_SETTING = re.compile(r"^(\w+) *= ?(.*)$", re.MULTILINE)


def release() -> Release:
    """The release of the commands on this machine; slurmctld is not asked."""
    return Release.parse(run(["scontrol", "--version"]))


def config(timeout: float = TIMEOUT_SECONDS) -> dict[str, str]:
    return {
        key: value.strip()
        for key, value in _SETTING.findall(run(["scontrol", "show", "config"], timeout=timeout))
    }


def racks(timeout: float = TIMEOUT_SECONDS) -> list[Rack]:
    """The base blocks that slurmctld has loaded; none without block topology."""
    return parse_racks(run(["scontrol", "show", "topology"], timeout=timeout))


def parse_racks(text: str) -> list[Rack]:
    return [
        Rack(name, () if nodes == "(null)" else tuple(hostlist.expand(nodes)))
        for name, nodes in _BLOCK.findall(text)
    ]


def nodes(names: Iterable[str] = (), timeout: float = TIMEOUT_SECONDS) -> dict[str, Node]:
    """The named nodes, or all."""
    wanted = hostlist.compress(names)
    argv = ["sinfo", "--all", "--Node", *([f"--nodes={wanted}"] if wanted else [])]
    return {
        row["NodeList"]: Node(
            row["NodeList"],
            frozenset(row["StateComplete"].lower().split("+")),
            "" if row["Reason"] == "none" else row["Reason"],
        )
        for row in table(argv, ["NodeList", "StateComplete", "Reason"], timeout)
    }
