"""What the topology commands have to tell an admin."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal, get_args

from slurm_nvl.model import hostlist

# fatal: slurmctld dies on it. silent: Slurm goes on, but not as the file says.
# problem: a bad node or rack in the inventory. drift: two copies differ. note: nothing is wrong.
Level = Literal["fatal", "silent", "problem", "drift", "note"]

_LONGEST_HOST_LIST = 200


@dataclass(frozen=True)
class Finding:
    level: Level
    message: str


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(dict.fromkeys(findings), key=lambda finding: get_args(Level).index(finding.level))


def faults(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.level != "note"]


def place(path: str, line: int) -> str:
    return f"{path}, line {line}" if line else path


def listed(nodes: Collection[str]) -> str:
    """Nodes as a host list that fits a message."""
    text = hostlist.compress_sorted(nodes)
    return text if len(text) <= _LONGEST_HOST_LIST else f"{text[:_LONGEST_HOST_LIST]}... ({len(nodes)} nodes)"
