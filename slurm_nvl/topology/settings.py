"""The `topology:` section of nvl.yaml."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace

from slurm_nvl.settings import load_section, settings_path


@dataclass(frozen=True)
class TopologySettings:
    inventory: tuple[str, ...] = ()  # for `check` and `apply` when they are given none
    rack_size: int | None = None
    max_lost_percent: float = 5.0
    reconfigure_seconds: float = 60.0


def load() -> TopologySettings:
    settings = load_section("topology", TopologySettings)
    folder = os.path.dirname(settings_path() or "")
    return replace(settings, inventory=tuple(os.path.join(folder, path) for path in settings.inventory))
