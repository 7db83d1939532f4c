"""The partition that a job is bound for, and the racks in it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from slurm_nvl.model import hostlist
from slurm_nvl.model.racks import Rack
from slurm_nvl.slurm.cluster import parse_racks
from slurm_nvl.slurm.command import run
from slurm_nvl.slurm.errors import SlurmDownError, SlurmError

_FIELD = re.compile(r"(\w+)=(\S*)")
_BLOCK_SIZE = re.compile(r"^BlockName=.*\bBlockSize=([0-9]+)", re.MULTILINE)
_GPUS = re.compile(r"(?:^|,)gpu(?::[^:,(]+)??:([0-9]+)(?=[(,]|$)")


class Partition(NamedTuple):
    name: str
    nodes: str  # a host list
    default: bool = False
    max_time: str = "UNLIMITED"
    default_time: str = "NONE"
    qos: str = ""
    topology: str = ""  # its own, by name in topology.yaml


class Blocks(NamedTuple):
    racks: list[Rack]
    base_size: int  # Slurm keeps a job in one block only up to this size; 0 if it does not say


def _on(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def partitions(cluster: str = "") -> list[Partition]:
    return parse_partitions(run(["scontrol", *_on(cluster), "--all", "--oneliner", "show", "partition"]))


def parse_partitions(text: str) -> list[Partition]:
    records = (
        {key: value for key, value in _FIELD.findall(line) if value not in ("(null)", "N/A")}
        for line in text.splitlines()
        if line.startswith("PartitionName=")
    )
    return [
        Partition(
            name=record["PartitionName"],
            nodes=record.get("Nodes", ""),
            default=record.get("Default") == "YES",
            max_time=record.get("MaxTime", "UNLIMITED"),
            default_time=record.get("DefaultTime", "NONE"),
            qos=record.get("QoS", ""),
            topology=record.get("Topology", ""),
        )
        for record in records
    ]


def blocks(topology: str = "", cluster: str = "") -> Blocks:
    """The racks of the named topology, or of the default one; none if it is of another kind."""
    try:
        text = run(["scontrol", *_on(cluster), "show", "topology", *([topology] if topology else [])])
    except SlurmError as error:
        if isinstance(error, SlurmDownError):
            raise
        return Blocks([], 0)  # a flat topology has nothing to show, and some releases call that an error
    return Blocks(parse_racks(text), min(map(int, _BLOCK_SIZE.findall(text)), default=0))


def racks_within(racks: Sequence[Rack], chosen: Sequence[Partition]) -> list[Rack]:
    """The part of each rack that lies in those partitions."""
    members = {node for partition in chosen for node in hostlist.expand(partition.nodes)}
    parts = (Rack(rack.name, tuple(node for node in rack.nodes if node in members)) for rack in racks)
    return [rack for rack in parts if rack.nodes]


def gpus_in_a_node(chosen: Sequence[Partition], cluster: str = "") -> int:
    """The most GPUs that a node of those partitions has."""
    names = ",".join(partition.name for partition in chosen)
    text = run(["sinfo", *_on(cluster), "--exact", "--noheader", f"--partition={names}", "-o", "%G"])
    return max((sum(map(int, _GPUS.findall(line.strip()))) for line in text.splitlines()), default=0)
