"""The `slurm` section of nvl.yaml."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class SlurmSettings:
    backend: Literal["commands", "pyslurm"] = "commands"
