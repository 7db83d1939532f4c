"""The Python API: slice plans, topology and membership. All other modules may change."""

from __future__ import annotations

import os
from dataclasses import dataclass

from slurm_nvl import membership
from slurm_nvl.errors import NvlError
from slurm_nvl.model.racks import Rack
from slurm_nvl.model.slices import SlicePlan, plan_slices
from slurm_nvl.slurm.command_client import CommandClient
from slurm_nvl.slurm.releases import Release
from slurm_nvl.topology import generate, readers
from slurm_nvl.topology.findings import Finding
from slurm_nvl.topology.layout import TargetSlurm
from slurm_nvl.topology.slurm_file import Form

__all__ = [
    "Finding",
    "NvlError",
    "Rack",
    "SlicePlan",
    "Topology",
    "generate_topology",
    "live_racks",
    "membership",
    "plan_slices",
]


@dataclass(frozen=True)
class Topology:
    text: str  # of topology.conf or topology.yaml
    racks: tuple[Rack, ...]
    findings: tuple[Finding, ...]


def generate_topology(
    *inventories: str | os.PathLike[str],
    slurm_version: str,
    form: Form = "conf",
    rack_size: int | None = None,
) -> Topology:
    """What `nvl topology generate` makes of these files. It reads no slurm.conf, and writes nothing."""
    sources = readers.read_inventories([os.fspath(path) for path in inventories])
    made = generate.generate(sources, TargetSlurm(Release.parse(slurm_version), rack_size=rack_size), form)
    blocks = (block for block in made.layout.topology.blocks if block.nodes)
    racks = (Rack(block.name, tuple(block.nodes), made.layout.groups.get(block.name)) for block in blocks)
    return Topology(made.text, tuple(racks), tuple(made.findings))


def live_racks() -> list[Rack]:
    """The racks that slurmctld has loaded."""
    return CommandClient().racks()
