"""Choosing the client that the site's settings ask for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from slurm_nvl.settings import load_section
from slurm_nvl.slurm.client import SlurmClient
from slurm_nvl.slurm.command_client import CommandClient


@dataclass(frozen=True)
class SlurmSettings:
    """The `slurm` section of nvl.yaml."""

    backend: Literal["commands", "pyslurm"] = "commands"


def connect() -> SlurmClient:
    if load_section("slurm", SlurmSettings).backend == "pyslurm":
        from slurm_nvl.slurm.pyslurm_client import shared_client

        return shared_client()
    return CommandClient()
