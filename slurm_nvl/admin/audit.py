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

import json
import os

from slurm_nvl.errors import NvlError
from slurm_nvl.model.events import Event, parse_events

LOG_NAME = "audit.jsonl"  # in defrag.state_dir


def append(state_dir: str, event: Event) -> None:
    path = os.path.join(state_dir, LOG_NAME)
    try:
        with open(os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW, 0o644), "ab") as log:
            size = os.fstat(log.fileno()).st_size
            torn = size > 0 and os.pread(log.fileno(), 1, size - 1) != b"\n"
            log.write(b"\n" * torn + json.dumps(event.to_dict()).encode() + b"\n")
    except OSError as error:
        raise NvlError(f"cannot write the audit log {path}: {error.strerror}.") from None


def read(state_dir: str) -> list[Event]:
    """The whole log; empty if defrag has never run."""
    path = os.path.join(state_dir, LOG_NAME)
    try:
        with open(path, errors="replace") as log:
            return list(parse_events(log))
    except FileNotFoundError:
        return []
    except OSError as error:
        raise NvlError(f"cannot read the audit log {path}: {error.strerror}.") from None
