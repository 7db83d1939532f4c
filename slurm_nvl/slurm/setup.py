"""What `nvl doctor` asks of Slurm beyond the cluster's settings: known defects, rights, and a trial job."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from slurm_nvl.slurm.command import run

_TRIAL_SECONDS = 60


def config() -> dict[str, str]:
    """As `cluster.config`, with the keys that may repeat (Prolog[0], Prolog[1]) joined by commas."""
    values: dict[str, list[str]] = {}
    for key, value in re.findall(r"^(\w+)(?:\[\d+\])? *= ?(.*)$", run(["scontrol", "show", "config"]), re.M):
        values.setdefault(key, []).append(value.strip())
    return {key: ",".join(parts) for key, parts in values.items()}


def admin_level(user: str) -> str:
    """None, Operator or Administrator, as slurmctld has it; empty for a user whom it does not know."""
    cache = run(["scontrol", "--oneliner", "show", "assoc_mgr", f"users={user}", "flags=users"])
    level = re.search(rf"^UserName={re.escape(user)}\(.*\bAdminLevel=(\w+)", cache, re.M)
    return level[1] if level else ""


def trial(argv: Sequence[str], nodes: Sequence[str], partition: str | None, wait_seconds: int) -> str:
    """What `argv` prints on each of the nodes, or on two of Slurm's choice."""
    options = ["--job-name=nvl-doctor", "--ntasks-per-node=1", "--time=2", "--chdir=/", "--input=none"]
    options += [f"--nodes={len(nodes)}", f"--nodelist={','.join(nodes)}"] if nodes else ["--nodes=2"]
    options += [f"--partition={partition}"] if partition else []
    environ = {name: value for name, value in os.environ.items() if name != "SLURM_LABELIO"}
    command = ["srun", f"--immediate={wait_seconds}", "--quiet", *options, *argv]
    return run(command, timeout=wait_seconds + _TRIAL_SECONDS, environ=environ)
