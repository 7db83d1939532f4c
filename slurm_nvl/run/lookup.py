"""Finding a run from outside it, and describing it."""

from __future__ import annotations

import os
import pwd
from dataclasses import dataclass
from typing import Any

from slurm_nvl.errors import NvlError
from slurm_nvl.model.events import Event
from slurm_nvl.model.run_state import RunState
from slurm_nvl.model.runspec import RunSettings
from slurm_nvl.model.tag import split_comment
from slurm_nvl.run.folder import RunFolder
from slurm_nvl.slurm import allocation, cluster
from slurm_nvl.slurm.allocation import Component

_SWAP_SECONDS = 120.0


@dataclass(frozen=True)
class Run:
    job: int
    folder: RunFolder
    state: RunState | None  # None until the job first starts
    events: list[Event]
    components: dict[int, Component]  # as Slurm has them now; empty once it has forgotten the job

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
        if state is None or state.incarnation != leader.restarts:
            return "starting"
        if state.over or state.settled:
            return {"requeued": "pending"}.get(state.phase, state.phase)
        return "moving" if state.moving else "recovering" if state.members else "starting"

    def to_dict(self) -> dict[str, Any]:
        state = self.state
        slices = [
            {
                **part.summary(),
                "job": part.job or None,
                "follower": part.job in state.followers,
                "failed": part.failed,
            }
            for part in (state.slices if state else ())
            if state and self.phase != "pending"
        ]
        return {
            "job": self.job,
            "phase": self.phase,
            "slurm_state": self.slurm_state or None,
            "restarts": state.attempt if state else 0,
            "recoveries": state.recoveries if state else 0,
            "slices": slices,
            "events": [event.to_dict() for event in self.events],
        }


def find(job: int, settings: RunSettings) -> Run:
    """The run that a job belongs to: the id may be a component's or a follower's."""
    user, job = allocation.owner(job) or (pwd.getpwuid(os.getuid()).pw_name, job)
    components = allocation.components([job])
    tag = split_comment(components[job].comment)[1] if job in components else None
    if tag and tag.follows and tag.follows < job:
        return find(tag.follows, settings)
    try:
        folder = RunFolder.of_job(settings.state_dir, user, cluster.config()["ClusterName"], job)
        os.stat(folder.file("state.json"))
    except PermissionError:
        raise NvlError(f"job {job} is {user}'s, and you may not read its state.") from None
    except (FileNotFoundError, KeyError):
        if tag and tag.supervised:
            return Run(job, folder, None, [], components)
        if components:
            raise NvlError(
                f"job {job} is an ordinary job, without slices or spares.\nSee `squeue -j {job}`."
            ) from None
        raise NvlError(f"Slurm knows no job {job}, and you have no run of that id.") from None
    return Run(job, folder, folder.state(), folder.events(), components)


def swap(run: Run, node: str) -> str:
    """Have a spare take a node's place, and return the spare."""
    if run.phase in ("pending", "ended"):
        raise NvlError(f"job {run.job} is not running: it is {run.phase}.")
    answer = run.folder.ask_supervisor({"swap": node}, _SWAP_SECONDS)
    if "error" in answer:
        raise NvlError(answer["error"])
    return str(answer["spare"])
