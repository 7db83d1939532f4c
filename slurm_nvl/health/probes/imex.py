"""Whether this node's IMEX daemon should run, and whether it does."""

from __future__ import annotations

import contextlib
import os

_NODES_FILE = "/etc/nvidia-imex/nodes_config.cfg"
_ENABLED_UNIT = "/etc/systemd/system/multi-user.target.wants/nvidia-imex.service"


def starts_at_boot() -> bool:
    """Some sites start the daemon for each job, and there an idle node rightly has none."""
    return os.path.islink(_ENABLED_UNIT) and os.path.exists(_NODES_FILE) and os.path.getsize(_NODES_FILE) > 0


def is_running(proc: str = "/proc") -> bool:
    """The daemon's view of its domain is not asked: one dead peer spoils it for the whole rack."""
    for pid in filter(str.isdecimal, os.listdir(proc)):
        with contextlib.suppress(OSError):
            with open(f"{proc}/{pid}/comm", "rb", buffering=0) as file:
                if file.read(32) != b"nvidia-imex\n":
                    continue
            with open(f"{proc}/{pid}/status", "rb") as status:
                facts = status.read()
            if b"\nUid:\t0\t" in facts and b"\nState:\tZ" not in facts:
                return True
    return False
