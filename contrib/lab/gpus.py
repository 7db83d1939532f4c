"""The simulated GPUs: the only part of the lab that is not real."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lab.cluster import Lab

VERDICT = "/run/nvl/verdict.json"


def install(lab: Lab) -> None:
    """Called once, before any node boots. Files under `lab.path(...)` outside /tmp and /run are shared."""


def boot(lab: Lab, node: str) -> None:
    """Called on each boot of a GPU node, before its slurmd starts. `lab.spawn` starts a daemon."""
    lab.path(VERDICT, node).parent.mkdir()


def fault(lab: Lab, node: str, reason: str = "Xid 79: GPU 0 has fallen off the bus") -> None:
    verdict = lab.path(VERDICT, node)
    draft = verdict.with_suffix(".new")
    draft.write_text(json.dumps({"version": 1, "verdict": "faulty", "reason": reason}))
    draft.replace(verdict)


def repair(lab: Lab, node: str) -> None:
    """Also called for every node by `Lab.reset`, so it has to be quick on a healthy one."""
    lab.path(VERDICT, node).unlink(missing_ok=True)
