"""`nvl checkpointed`: a job says that it has just saved."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator

import click

from slurm_nvl.cli.output import warn
from slurm_nvl.cli.why import job_name
from slurm_nvl.errors import NvlError, UsageError
from slurm_nvl.run import checkpoint
from slurm_nvl.slurm.connect import connect


@click.command()
@click.argument("job", required=False, callback=job_name)
def checkpointed(job: str | None) -> None:
    """Say that this job has just saved its work.

    Call it from one rank after each checkpoint. Defrag then knows what a requeue would cost, and a job
    that it has warned is requeued at once. Inside a job, a failure is only a warning, so that it never
    ends a script under `set -e`.
    """
    if job:
        checkpoint.stamp(connect(), job, time.time())
        return
    if not (own := os.environ.get("SLURM_JOB_ID")):
        raise UsageError("this is not inside a Slurm job.\nName one: nvl checkpointed JOB.")
    with _warning_only():
        checkpoint.note_progress(os.environ)
    with _warning_only():
        checkpoint.stamp(connect(), own, time.time())


@contextlib.contextmanager
def _warning_only() -> Iterator[None]:
    try:
        yield
    except NvlError as error:
        warn(str(error))
