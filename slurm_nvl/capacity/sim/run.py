"""A simulated job: what it holds, how far it has come, and where its node-seconds went."""

from __future__ import annotations

import math
from dataclasses import dataclass

from slurm_nvl.capacity.jobs import TraceJob
from slurm_nvl.capacity.sim.supervision import Supervision
from slurm_nvl.model.run_state import RunState
from slurm_nvl.model.slices import SlicePlan


@dataclass(slots=True, eq=False)
class SliceNodes:
    rack: int
    active: list[int]
    spares: list[int]
    index: int  # of the slice that it holds, or held until that moved


class Run:
    def __init__(self, order: int, job: TraceJob, plan: SlicePlan, supervised: bool, interval: float) -> None:
        """`interval` is the time between checkpoints for a job that states none."""
        scale = job.nodes / plan.nodes  # a job that was rounded to whole slices keeps its GPU-hours
        self.order = order  # its place in the queue, which a requeue keeps
        self.job = job
        self.plan = plan
        self.supervised = supervised
        self.checkpoint_interval = interval if job.checkpoint_interval is None else job.checkpoint_interval
        self.limit = max(job.limit, job.runtime) * scale
        self.remaining = job.runtime * scale  # from its last checkpoint
        self.slowdown = 1.0

        self.slices: list[SliceNodes] = []
        self.followers: list[Follower] = []  # slices that wait for another rack
        self.attempt = 0  # raised to void the events that an earlier one scheduled
        self.earlier: RunState | None = None  # its supervisor's, before its last requeue
        self.supervision: Supervision | None = None  # made at the first fault, since most runs have none
        self.evictions = 0
        self.dying = False  # Slurm is about to requeue it

        self.queued_at = job.submit
        self.started_at = math.inf
        self.working_from = math.inf
        self.struck_at = math.inf  # by a fault that it has not recovered from
        self.expected_end = math.inf
        self.finished_at = math.inf

        self.waited = 0.0
        self.useful = self.slowed = self.active = self.spare = 0.0  # node-seconds
        self._billed_until = job.submit

    def bill(self, now: float) -> None:
        """Call before any change to the nodes that it holds."""
        elapsed, self._billed_until = now - self._billed_until, now
        for part in self.slices:
            self.active += len(part.active) * elapsed
            self.spare += len(part.spares) * elapsed

    def unsaved(self, now: float) -> float:
        """The seconds of work that a stop would throw away."""
        worked = max(0.0, now - self.working_from)
        return worked % self.checkpoint_interval if self.checkpoint_interval else worked

    def checkpoints(self, now: float) -> int:
        """How many it has saved."""
        done = self.useful / self.plan.nodes + max(0.0, now - self.working_from)
        return int(done / self.checkpoint_interval + 1e-9) if self.checkpoint_interval else 0

    def stop(self, now: float, *, keep_all: bool = False) -> None:
        kept = max(0.0, now - self.working_from) - (0.0 if keep_all else self.unsaved(now))
        progress = kept / self.slowdown
        self.remaining = max(0.0, self.remaining - progress)
        self.useful += progress * self.plan.nodes
        self.slowed += (kept - progress) * self.plan.nodes
        self.working_from = math.inf
        self.attempt += 1

    @property
    def lost(self) -> float:
        """Node-seconds of work done twice, of restarting, and of standing still."""
        return max(0.0, self.active - self.useful - self.slowed)


@dataclass(slots=True, eq=False)
class Follower:
    """The request for one slice's new rack."""

    run: Run
    plan: SlicePlan
    limit: float
    queued_at: float
    index: int
