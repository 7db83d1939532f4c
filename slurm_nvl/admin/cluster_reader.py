"""One reading of the cluster. Each part is asked of Slurm when it is first needed, and only once."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from enum import IntEnum
from typing import Generic, TypeVar

from slurm_nvl.clock import Clock
from slurm_nvl.model.cluster_state import ClusterState
from slurm_nvl.model.drain_limits import DrainLimits
from slurm_nvl.model.jobs import ENDED_STATES, Job
from slurm_nvl.model.whole_jobs import gather
from slurm_nvl.policy.drains.cluster_health import ClusterHealth
from slurm_nvl.slurm.client import SlurmClient

Answer = TypeVar("Answer")


class JobScope(IntEnum):
    """Each includes those before it."""

    ON_NODES = 1
    QUEUED = 2
    ENDED = 3  # lately


class ClusterReader:
    """Several threads may share it."""

    def __init__(self, slurm: SlurmClient, clock: Clock, widest: JobScope = JobScope.ON_NODES) -> None:
        """`widest` is the most that any of its users will ask for."""
        self._clock = clock
        self._nodes, self._racks = _Once(slurm.nodes), _Once(slurm.racks)
        self._reservations = _Once(slurm.reservations)
        self._jobs = _Once(
            slurm.jobs_on_nodes
            if widest is JobScope.ON_NODES
            else lambda: slurm.jobs(ended=widest is JobScope.ENDED)
        )

    def jobs(self, scope: JobScope) -> list[Job]:
        if scope is JobScope.ON_NODES:
            return [job for job in self._jobs() if job.alive or job.state == "COMPLETING"]
        return [job for job in self._jobs() if scope is JobScope.ENDED or job.state not in ENDED_STATES]

    def cluster(self, scope: JobScope) -> ClusterState:
        with ThreadPoolExecutor() as pool:
            nodes, reservations = pool.submit(self._nodes), pool.submit(self._reservations)
            jobs = gather(self.jobs(scope))
            return ClusterState(self._clock.time(), jobs, nodes.result(), reservations.result())

    def health(self, limits: DrainLimits) -> ClusterHealth:
        return ClusterHealth(self._nodes(), self._racks(), limits, self._clock.time())


class _Once(Generic[Answer]):
    """A request that failed is made again by whoever needs it next."""

    def __init__(self, ask: Callable[[], Answer]) -> None:
        self._ask, self._lock = ask, threading.Lock()
        self._answer: Answer | None = None

    def __call__(self) -> Answer:
        with self._lock:
            if self._answer is None:
                self._answer = self._ask()
            return self._answer
