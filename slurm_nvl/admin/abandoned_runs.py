"""Runs that nobody is in charge of: the batch host crashed before an agent that could take over was up.

Under --no-kill, Slurm leaves such a job RUNNING until its time limit.
"""

from __future__ import annotations

from collections.abc import Sequence

from slurm_nvl.model.tag import JobTag, split_comment
from slurm_nvl.slurm import allocation, node_admin
from slurm_nvl.slurm.errors import SlurmError
from slurm_nvl.slurm.node_admin import Allocation

_NOT_REQUEUEABLE = "Requested operation is presently disabled"


def without_batch_step(jobs: Sequence[Allocation]) -> list[Allocation]:
    """The first components of runs that have lost their batch host, and have no follower to stand in."""
    tags = {job.job: split_comment(job.comment)[1] or JobTag() for job in jobs}
    followed = {tag.follows for tag in tags.values()}
    return [
        job
        for job in jobs
        if job.job == job.leader and job.state == "running" and job.batch_host not in ("", *job.nodes)
        if tags[job.job].supervised and not tags[job.job].follows and job.job not in followed
    ]


def find(jobs: Sequence[Allocation]) -> list[Allocation]:
    """Those of them in which nothing runs. Agents are tasks of a step, so a run that lives has one."""
    return [
        leader
        for leader in without_batch_step(jobs)
        if not node_admin.has_steps([job.job for job in jobs if job.leader == leader.job])
    ]


def clear(job: int) -> str:
    """Do as Slurm would have without --no-kill, and say which it was."""
    try:
        allocation.requeue(job, allocation.CRASH_CLEARING_SECONDS)
    except SlurmError as error:
        if _NOT_REQUEUEABLE not in str(error):
            raise
        allocation.cancel([job])
        return "cancelled"
    return "requeued"
