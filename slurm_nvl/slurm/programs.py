"""Finding Slurm's own programs, for the code that hands its process or its streams over to one."""

from __future__ import annotations

import os
from collections.abc import Mapping

from slurm_nvl.slurm.errors import SlurmMissingError

SHIM_FOLDER_VARIABLE = "NVL_SHIMS"  # set inside a run, where that folder leads PATH


def locate(program: str, environ: Mapping[str, str] = os.environ) -> str:
    """The path of Slurm's own `program`, never of a run's shim for it."""
    for folder in environ.get("PATH", os.defpath).split(os.pathsep):
        path = os.path.join(folder, program)
        if folder != environ.get(SHIM_FOLDER_VARIABLE) and os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    raise SlurmMissingError(
        f"Slurm's {program} is not on PATH.\nRun this on a login node, or load the site's Slurm module."
    )
