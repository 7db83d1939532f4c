"""Changing the tag in a job's comment, which the supervisor and `nvl checkpointed` both write."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from slurm_nvl.model.jobs import Job
from slurm_nvl.model.tag import JobTag, split_comment
from slurm_nvl.slurm import het_jobs
from slurm_nvl.slurm.client import SlurmClient

_TRIES = 3


def change_tag(slurm: SlurmClient, job: Job, **values: Any) -> None:
    """Set these keys, and keep whatever else the comment holds by now.

    Slurm can only replace a comment whole, so it is read just before the write, and again after it.
    """
    for _ in range(_TRIES):
        now = het_jobs.components(slurm, [job.whole_id]).get(job.id)
        if now is None:
            return
        tag = split_comment(now.comment)[1] or JobTag()
        if (new := replace(tag, **values)) == tag:
            return
        slurm.set_comment(now, new.attach(now.comment))


def report_nodes(slurm: SlurmClient, job: Job, comment: str) -> None:
    """Write only the failed nodes of `comment`, whose other words may be a minute old."""
    tag = split_comment(comment)[1] or JobTag()
    change_tag(slurm, job, silent=tag.silent, released=tag.released)
