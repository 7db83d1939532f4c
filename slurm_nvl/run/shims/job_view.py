"""What Slurm would have on record if the run were an ordinary job."""

from __future__ import annotations

from typing import NamedTuple

from slurm_nvl.run.environment import script_environment
from slurm_nvl.run.folder import RunFolder


class JobView(NamedTuple):
    job: int
    parts: frozenset[int]  # the ids of its components and followers
    fields: dict[str, str]  # by scontrol's names


def of_run(folder: RunFolder) -> JobView:
    state, spec = folder.state(), folder.spec()
    seen = script_environment(folder.batch_step().environment, spec, state, folder, "")
    nodes = len(state.members)
    fields = {
        "JobId": str(state.job),
        "Partition": seen["SLURM_JOB_PARTITION"],
        "NodeList": seen["SLURM_JOB_NODELIST"],
        "BatchHost": state.members[0],
        "NumNodes": str(nodes),
        "NumCPUs": str(nodes * int(seen["SLURM_CPUS_ON_NODE"])),
        "NumTasks": seen.get("SLURM_NTASKS", str(nodes)),
        "Restarts": str(state.attempt),
        "Command": spec.script_path or "(null)",
    }
    return JobView(state.job, frozenset({state.job, *(part.job for part in state.slices)}), fields)
