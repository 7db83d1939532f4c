"""What slurmctld last said of a run's jobs and nodes. It is asked sparingly."""

from __future__ import annotations

import time

from slurm_nvl.model.nodes import Node
from slurm_nvl.model.run_state import RunState
from slurm_nvl.slurm import allocation, cluster
from slurm_nvl.slurm.allocation import Component
from slurm_nvl.slurm.errors import SlurmError

_POLLS_FOR_EACH_LOOK = 12  # nothing announces a new time limit
_ECHO_SECONDS = 30.0  # a script that fails this soon after an outage may have failed of it


class View:
    def __init__(self, components: dict[int, Component], poll_seconds: float) -> None:
        self.components = components
        self.nodes: dict[str, Node] = {}
        self.reachable = True
        self._poll_seconds = poll_seconds
        self._asked = self._outage = float("-inf")
        self._looked = time.monotonic()
        self._excused_start = 0
        self._ended: set[int] = set()  # followers that need no more asking about

    @property
    def since_outage(self) -> float:
        return time.monotonic() - self._outage

    @property
    def held(self) -> set[str]:
        return {node for part in self.components.values() if part.alive for node in part.nodes}

    def controller_start(self, state: RunState) -> int:
        """When slurmctld started afresh, if it has since the run began; else 0."""
        try:
            started = allocation.controller_start(allocation.site_settings())
        except SlurmError:
            return int(time.time())
        return started if started > allocation.controller_start(state.site) else 0

    def had_outage(self, state: RunState) -> bool:
        """Whether slurmctld was away or started afresh just now. True once for each outage."""
        started = self.controller_start(state)
        is_recent = started > max(self._excused_start, time.time() - _ECHO_SECONDS)
        if not is_recent and self.since_outage > _ECHO_SECONDS:
            return False
        self._outage, self._excused_start = float("-inf"), started
        return True

    def poll(self, state: RunState, with_jobs: bool) -> None:
        """Ask, if it is time to."""
        now = time.monotonic()
        if now - self._asked < (self._poll_seconds if self.reachable else 1.0):
            return
        stale = now - self._looked > _POLLS_FOR_EACH_LOOK * self._poll_seconds
        self.look(state, with_jobs or stale or not self.reachable)

    def look(self, state: RunState, with_jobs: bool = True) -> bool:
        """Ask now, and say whether slurmctld answered."""
        was_reachable = self.reachable
        try:
            if with_jobs:
                followers = [job for job in state.followers if job not in self._ended]
                self.components = allocation.components([state.job, *followers])
                known = ((job, self.components.get(job)) for job in followers)
                self._ended |= {job for job, it in known if not it or not (it.alive or it.state == "PENDING")}
                self._looked = time.monotonic()
            self.nodes = cluster.nodes(state.in_service) if state.in_service else {}
            self.reachable = True
        except SlurmError:
            self.reachable = False
        self._asked = time.monotonic()
        if not (self.reachable and was_reachable):
            self._outage = self._asked
        return self.reachable


def is_alive(components: dict[int, Component], job: int, incarnation: int) -> bool:
    """Whether the job still runs, and has not been requeued since."""
    leader = components.get(job)
    return leader is not None and leader.alive and leader.restarts == incarnation
