"""What lies ahead of a job that is about to be submitted: the queue, its limits, its likely start."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from slurm_nvl.slurm import sbatch
from slurm_nvl.slurm.command import TIMEOUT_SECONDS, run

_START = re.compile(rb"to start at ([0-9]+)")
_FIELD = re.compile(r"(\w+)=(\S*)")
_PER_RUNNING_MINUTE = re.compile(r"\b(?:MaxTRESMinsPJ|\w+TRESRunMins\w*)=\S*=[0-9]")


class Queue(NamedTuple):
    running_limits: frozenset[str]  # the time limits of the running jobs, as Slurm writes them
    next_start: int | None  # when backfill means to start the next waiting job, since the epoch


class WallLimit(NamedTuple):
    """What one QOS or association allows."""

    qos: str  # empty for an association
    account: str
    minutes: int | None
    metered: bool  # it limits nodes times minutes, so a longer limit could hold the job back


def queue(partitions: Sequence[str]) -> Queue:
    argv = ["squeue", "--all", "--noheader", f"--partition={','.join(partitions)}", "--format=%t %l %S"]
    rows = [line.split() for line in set(run([*argv, "--states=running,pending"]).splitlines())]
    starts = [int(start) for state, _, start in rows if state == "PD" and start.isdigit()]
    return Queue(frozenset(limit for state, limit, _ in rows if state == "R"), min(starts, default=None))


def wall_limits(user: str) -> list[WallLimit]:
    """The limits of the user's associations and of every QOS; none without accounting."""
    argv = ["scontrol", "--oneliner", "show", "assoc_mgr", "flags=assoc,qos", f"users={user}"]
    return parse_wall_limits(run(argv))


def parse_wall_limits(text: str) -> list[WallLimit]:
    limits = []
    for line in text.splitlines():
        if line.startswith(("QOS=", "ClusterName=")):
            record = dict(reversed(_FIELD.findall(line)))
            wall = record.get("MaxWallPJ", "")
            qos, metered = record.get("QOS", "").partition("(")[0], bool(_PER_RUNNING_MINUTE.search(line))
            limits.append(WallLimit(qos, record.get("Account", ""), int(wall) if wall else None, metered))
    return limits


def likely_start(options: Sequence[str], environ: Mapping[str, str] = os.environ) -> int | None:
    """When `sbatch --test-only` expects such a job to start; None if it would be refused."""
    try:
        done = subprocess.run(
            [sbatch.find(environ), "--test-only", *options, "--wrap=true"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
            env={**environ, "SLURM_TIME_FORMAT": "%s"},
        )
    except (subprocess.TimeoutExpired, OSError):
        return None
    match = _START.search(done.stderr)
    return int(match[1]) if match and done.returncode == 0 else None
