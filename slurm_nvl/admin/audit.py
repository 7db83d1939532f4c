"""The audit log: everything that defrag did or would have done, as events (see model.events).

`job` is the job that was served. The kinds and their own keys:

    observe   as plan, but nothing was done
    plan      racks, nodes, victims, cost_gpu_hours, optimal, moves
    reserve   reservation, nodes
    warn      victim, signal, grace_seconds
    evict     victim, user, name, cost_gpu_hours, cancelled
    release   reservation
    finish    started, seconds, outcome
    error     nothing more
"""

from __future__ import annotations

import os

from slurm_nvl import event_log
from slurm_nvl.errors import NvlError
from slurm_nvl.model.events import Event

LOG_NAME = "audit.jsonl"  # in defrag.state_dir


def append(state_dir: str, event: Event) -> None:
    path = os.path.join(state_dir, LOG_NAME)
    try:
        event_log.append(path, event)
    except OSError as error:
        raise NvlError(f"cannot write the audit log {path}: {error.strerror}.") from None


def read(state_dir: str) -> list[Event]:
    """The whole log; empty if defrag has never run."""
    return event_log.read(os.path.join(state_dir, LOG_NAME))
