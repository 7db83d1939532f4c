"""Running a command on one of a run's nodes, beside whatever runs there."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from typing import NoReturn

from slurm_nvl.errors import NvlError
from slurm_nvl.model import hostlist
from slurm_nvl.model.run_state import Part
from slurm_nvl.model.words import printable
from slurm_nvl.run.environment import client_environment
from slurm_nvl.run.lookup import FoundRun, holder
from slurm_nvl.slurm import steps
from slurm_nvl.slurm.client import SlurmClient
from slurm_nvl.slurm.programs import become, locate

_OPTIONS = ("--job-name=nvl-exec", "--overlap", "--mem=0", "--mpi=none", "--cpu-bind=none", "--quiet")


def execute(slurm: SlurmClient, run: FoundRun, node: str | None, command: Sequence[str]) -> NoReturn:
    """Become an srun of `command` on an active node or a spare; by default on the script's."""
    state = run.state
    if state is None or run.phase in ("pending", "ended") or not state.active:
        raise NvlError(f"job {run.job} is not running: it is {run.phase}.")
    node = node or state.active[0]
    if node not in state.in_service:
        others = printable(hostlist.compress(state.in_service))
        raise NvlError(f"{node} does not serve job {run.job}.\nName one of {others}.")
    if not (job := holder(slurm, run, node)):
        raise NvlError(f"Slurm says that job {run.job} does not hold {printable(node)}.")
    part = Part(job.whole_id, job.het_group, (node,), 1)
    het_size = 0 if job.het_group is None else state.het_size
    options = [*_OPTIONS, *["--pty"] * (os.isatty(0) and os.isatty(1))]
    # srun would take a `:` among the command's own words for the start of another component.
    words = steps.srun_arguments([(part, options)], ["/bin/sh", "-c", f"exec {shlex.join(command)}"])
    environment = steps.srun_environment(client_environment(os.environ), het_size)
    become(locate("srun"), ["srun", *words], environment, None)
