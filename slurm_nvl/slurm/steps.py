"""How srun is told to start a step on chosen nodes of a job, from inside it or from outside."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from slurm_nvl.model import hostlist
from slurm_nvl.model.run_state import Part

# What srun would take for the step's own size and place.
_SHAPE_VARIABLE = re.compile(
    "SLURM_((JOB|STEP)_?ID|(JOB_|ARBITRARY_)?NODELIST|JOB_NUM_NODES|NNODES|NTASKS|NPROCS|N?TASKS_PER_NODE"
    "|JOB_CPUS_PER_NODE|GPUS|HOSTFILE|DISTRIBUTION|DIST_PLANESIZE)"
)


def srun_arguments(parts: Sequence[tuple[Part, Sequence[str]]], command: Sequence[str]) -> list[str]:
    """One step over parts of one job, each with its own options. Ranks follow the order of the components."""
    words: list[str] = []
    for part, options in parts:
        words += [":", f"--jobid={part.job}"]
        words += [] if part.het_group is None else [f"--het-group={part.het_group}"]
        words += [f"--nodes={len(part.nodes)}", f"--ntasks={part.tasks}"]
        words += [f"--nodelist={hostlist.compress(part.nodes)}", *options]
    return [*words[1:], *command]


def srun_environment(environment: Mapping[str, str], het_size: int) -> dict[str, str]:
    """`het_size` is the number of the job's components; 0 for a plain job."""
    kept = {name: value for name, value in environment.items() if not _SHAPE_VARIABLE.fullmatch(name)}
    return kept | ({"SLURM_HET_SIZE": str(het_size)} if het_size else {})
