"""The prolog of an srun that went round the shim, by its full path or on a PATH that was reset.

Only a run of one slice needs it. In any other, such an srun cannot find the components, and fails.
"""

from __future__ import annotations

import os

from slurm_nvl.errors import NvlError
from slurm_nvl.run.folder import RunFolder


def main(folder: RunFolder, words: list[str], environment: dict[str, str]) -> int:
    if environment.get("SLURM_JOB_ID") == os.path.basename(folder.path):  # not a job that this one submitted
        raise NvlError(
            "Slurm's own srun was called, so this step may land on a spare or a failed node.\n"
            'Call srun by its bare name, after `export PATH="$NVL_SHIMS:$PATH"`.'
        )
    return 0
