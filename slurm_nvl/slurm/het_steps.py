"""Where a heterogeneous job shows through to the tasks of its steps."""

from __future__ import annotations

from slurm_nvl.model.run_state import Part

# What srun tells the tasks of a heterogeneous step once for each component.
_OF_ITS_OPTIONS = (
    "CPUS_PER_GPU GPUS GPU_FREQ GPUS_PER_NODE GPUS_PER_SOCKET MEM_PER_GPU TRES_PER_TASK TRES_BIND"
)
_OF_ITS_JOB = (
    "JOB_ACCOUNT JOB_CPUS_PER_NODE JOB_ID JOB_NODELIST JOB_PARTITION JOB_QOS JOB_RESERVATION "
    "JOB_SEGMENT_SIZE MEM_PER_CPU MEM_PER_NODE"
)


def het_variables(parts: int) -> list[str]:
    """The variables by which the tasks of a step of so many parts could tell that it is heterogeneous."""
    names = [f"{name}_{kind}" for name in _OF_ITS_OPTIONS.split() for kind in ("HET", "PACK")]
    names += [f"{name}_PACK" for name in _OF_ITS_JOB.split()]
    groups = range(parts if parts > 1 else 0)
    return [
        "SLURM_HET_SIZE",
        "SLURM_PACK_SIZE",
        *(f"SLURM_{name}_GROUP_{at}" for at in groups for name in names),
    ]


def task_numbers_in_file_names(part: Part, index: int | None, task: int, rank: int) -> set[int]:
    """What releases put for %t. `task` counts within the part, and `index` is its place in its srun, if any.

    Slurm adds the index, which is -1 for a lone part of a heterogeneous job. 24.11 adds it to the rank.
    """
    if index is None:
        return {task if part.het_group is None else (task - 1) % 2**32}
    return {index + task, index + rank}
