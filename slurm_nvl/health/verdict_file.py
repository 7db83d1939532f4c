"""The verdict that the health hooks leave on a node, as a run's agent reads it."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass

_MAX_BYTES = 1 << 20


@dataclass(frozen=True)
class ReportedFault:
    reason: str
    rack_wide: bool = False  # the rack's spares share this fault


def read_fault(path: str) -> ReportedFault | None:
    """The fault in the verdict file, if there is one. A file that root did not write reports none."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            if os.fstat(file.fileno()).st_uid != 0:
                return None
            verdict = json.loads(file.read(_MAX_BYTES))
    except (OSError, ValueError):
        return None
    if not isinstance(verdict, dict) or verdict.get("verdict") != "faulty":
        return None
    return ReportedFault(str(verdict.get("reason") or "no reason given"), verdict.get("scope") == "rack")


def fresh_fault(path: str, timeout: float) -> ReportedFault | None:
    """As `read_fault`, for the moment when a script has ended and a fault may not be reported yet."""
    return read_fault(path)
