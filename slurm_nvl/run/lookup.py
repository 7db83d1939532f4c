"""Finding a run from outside it."""

from __future__ import annotations

import os
import pwd
from dataclasses import dataclass

from slurm_nvl.errors import NvlError
from slurm_nvl.model.events import Event
from slurm_nvl.model.jobs import Job
from slurm_nvl.model.run_state import RunState
from slurm_nvl.model.runspec import RunSettings
from slurm_nvl.model.tag import split_comment
from slurm_nvl.run.folder import RunFolder
from slurm_nvl.slurm import het_jobs
from slurm_nvl.slurm.client import SlurmClient

_SWAP_SECONDS = 120.0


@dataclass(frozen=True)
class FoundRun:
    job: int
    folder: RunFolder
    state: RunState | None  # None until the job first starts
    events: list[Event]
    components: dict[int, Job]  # as Slurm has them now; empty once it has forgotten the job

    @property
    def slurm_state(self) -> str:
        return self.components[self.job].state if self.job in self.components else ""

    @property
    def phase(self) -> str:
        """pending, starting, running, recovering, moving or ended."""
        state, leader = self.state, self.components.get(self.job)
        if leader and leader.state == "PENDING":
            return "pending"
        if leader is None or not leader.alive:
            return "pending" if leader and state and state.phase == "requeued" else "ended"
        if state is None or state.requeue_count != leader.restarts:
            return "starting"
        if state.over or state.settled:
            return {"requeued": "pending"}.get(state.phase, state.phase)
        return "moving" if state.moving else "recovering" if state.members else "starting"


def find(slurm: SlurmClient, job: int, settings: RunSettings) -> FoundRun:
    """The run that a job belongs to: the id may be a component's or a follower's."""
    components = het_jobs.components(slurm, [job])
    if whole := next(
        (part.whole_id for part in components.values() if part.whole_id != job and part.het_leader), 0
    ):
        return find(slurm, whole, settings)
    user = next((part.user for part in components.values()), "") or pwd.getpwuid(os.getuid()).pw_name
    tag = split_comment(components[job].comment)[1] if job in components else None
    if tag and tag.follows and tag.follows < job:
        return find(slurm, tag.follows, settings)
    try:
        folder = RunFolder.of_job(settings.state_dir, user, slurm.config()["ClusterName"], job)
        state, events = folder.history()
    except PermissionError:
        raise NvlError(f"job {job} is {user}'s, and you may not read its state.") from None
    except (FileNotFoundError, KeyError):
        state, events = None, []
    if state or (tag and tag.supervised):
        return FoundRun(job, folder, state, events, components)
    if components:
        raise NvlError(f"job {job} is an ordinary job, without slices or spares.\nSee `squeue -j {job}`.")
    raise NvlError(f"Slurm knows no job {job}, and you have no run of that id.")


def swap(run: FoundRun, node: str) -> str:
    """Have a spare take a node's place, and return the spare."""
    if run.phase in ("pending", "ended"):
        raise NvlError(f"job {run.job} is not running: it is {run.phase}.")
    answer = run.folder.ask_supervisor({"swap": node}, _SWAP_SECONDS)
    if "error" in answer:
        raise NvlError(answer["error"])
    return str(answer["spare"])
