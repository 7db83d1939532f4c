"""What each release accepts as a topology, making slurmctld load one, and asking nodes where they are."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from slurm_nvl.slurm.command import TIMEOUT_SECONDS, run, table
from slurm_nvl.slurm.errors import SlurmDownError, SlurmError, SlurmMissingError

MAX_BLOCK_LEVEL = 15  # a block is at most 2**15 base blocks
MAX_NAME_DIGITS = 18  # a longer number at the end of a name overflows Slurm's host lists

_DEFAULT_LEVELS = 5  # with no BlockSizes
_PARENT_JOB_VARIABLES = ("SLURM_", "SRUN_")


class Host(NamedTuple):
    name: str
    state: frozenset[str]
    partition: str
    has_gpus: bool


def sizes_in_effect(sizes: Sequence[int], base: int, blocks: int) -> list[int]:
    """Slurm drops the sizes beyond the first that holds every block."""
    ordered = sorted(set(sizes)) or [base << level for level in range(_DEFAULT_LEVELS)]
    return ordered[: 1 + sum(size < base * blocks for size in ordered)]


def describe_loaded(timeout: float = TIMEOUT_SECONDS, name: str | None = None) -> str:
    """`scontrol show topology`, of the cluster's default topology or the named one."""
    try:
        return run(["scontrol", "show", "topology", *([name] if name else [])], timeout=timeout)
    except (SlurmDownError, SlurmMissingError):
        raise
    except SlurmError:
        return ""  # a flat topology, or a name that is not loaded


def reconfigure(timeout: float) -> None:
    """A slurmctld in the foreground answers before it has read the files, so verify afterwards."""
    run(["scontrol", "reconfigure"], timeout=timeout)


def hosts() -> dict[str, Host]:
    """Every node that is in a partition, with the default one where it has the choice."""
    rows = table(["sinfo", "--all", "--Node"], ["NodeList", "StateComplete", "Partition", "Gres"])
    return {
        row["NodeList"]: Host(
            row["NodeList"],
            frozenset(row["StateComplete"].lower().split("+")),
            row["Partition"].removesuffix("*"),
            any(gres.startswith("gpu:") for gres in row["Gres"].split(",")),
        )
        for row in sorted(rows, key=lambda row: row["Partition"].endswith("*"))
    }


def run_on(host: Host, argv: Sequence[str], allocate: bool, timeout: int) -> str:
    """The output of a command on one node: in a one-minute job with a GPU, or outside any job."""
    options = ["--no-allocate"]
    if allocate:
        options = [f"--partition={host.partition}", "--job-name=nvl-discover", "--time=1"]
        options += [f"--immediate={timeout}", *(["--gres=gpu:1"] if host.has_gpus else [])]
    environ = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_PARENT_JOB_VARIABLES) or name.startswith("SLURM_CONF")
    }
    srun = ["srun", *options, f"--nodelist={host.name}", "--nodes=1", "--ntasks=1", "--mpi=none", "--chdir=/"]
    try:
        return run([*srun, *argv], timeout=timeout * (2 if allocate else 1), environ=environ)
    except SlurmDownError:
        raise SlurmError(f"srun got no answer in {timeout} s.") from None
