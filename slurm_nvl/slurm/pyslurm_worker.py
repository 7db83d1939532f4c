"""The process that holds pyslurm. It answers calls by name until its owner goes away."""

from __future__ import annotations

import contextlib
import math
import time
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from slurm_nvl.model.jobs import ENDED_STATES, Job, Reservation
from slurm_nvl.model.nodes import Node
from slurm_nvl.slurm.pyslurm_records import job_record, node_record, reservation_record

_RESERVATION_FLAGS = ["IGNORE_RUNNING_JOBS", "FLEX", "NO_JOB_HOLD_AFTER_END"]


class Refused(NamedTuple):
    """The call to slurmctld failed."""

    errno: int
    message: str


class Unable(NamedTuple):
    """pyslurm itself failed: on a job name that is not UTF-8, say."""

    message: str


class PyslurmCalls:
    def __init__(self, pyslurm: Any) -> None:
        self._api = pyslurm

    def nodes(self) -> dict[str, Node]:
        """Like sinfo, leaves out a node that is in no partition."""
        return {node.name: node_record(node) for node in self._api.Nodes.load().values() if node.partitions}

    def jobs(self, ended: bool) -> list[Job]:
        found = (job for job in self._api.Jobs.load().values() if ended or job.state not in ENDED_STATES)
        return sorted(map(job_record, found), key=lambda job: job.id)

    def reservations(self) -> list[Reservation]:
        return [reservation_record(each) for each in self._api.Reservations.load().values()]

    def reserve(self, name: str, nodes: str, user: str, delay: float, seconds: float) -> None:
        start = int(time.time()) + math.floor(delay)
        period = {"start_time": start, "end_time": start + 60 * math.ceil(seconds / 60)}
        self._api.Reservation(name, nodes=nodes, users=[user], flags=_RESERVATION_FLAGS, **period).create()

    def unreserve(self, name: str) -> None:
        self._api.Reservation(name).delete()

    def requeue(self, job_id: int) -> None:
        self._api.Job(job_id).requeue()


def serve(descriptor: int) -> None:
    import pyslurm  # reads slurm.conf, and exits if it dislikes it

    calls = PyslurmCalls(pyslurm)
    with Connection(descriptor) as owner, contextlib.suppress(EOFError):
        owner.send("ready")
        while True:
            name, arguments = owner.recv()
            try:
                answer = getattr(calls, name)(*arguments)
            except pyslurm.RPCError as error:
                answer = Refused(error.errno, str(error))
            except Exception as error:
                answer = Unable(f"{type(error).__name__}: {error}")
            owner.send(answer)
