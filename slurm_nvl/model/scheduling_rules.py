"""The site's rules for who may run where, and for how a job may be preempted."""

from __future__ import annotations

from typing import NamedTuple

from slurm_nvl.model.jobs import Job


class Partition(NamedTuple):
    name: str
    nodes: str  # a host list
    tier: int = 1
    grace_seconds: float = 0
    up: bool = True
    qos: str = ""
    default: bool = False
    max_time: str = "UNLIMITED"
    default_time: str = "NONE"
    topology: str = ""  # its own, by name in topology.yaml


class QosRules(NamedTuple):
    grace_seconds: float = 0
    exempt_seconds: float | None = None  # PreemptExemptTime; None leaves it to slurm.conf


class WallLimit(NamedTuple):
    """What one QOS or association allows."""

    qos: str  # empty for an association
    account: str
    minutes: int | None
    metered: bool  # it limits nodes times minutes, so a longer limit could hold the job back


class Quota(NamedTuple):
    """What is left under one limit on running jobs. An empty user, QOS or account list means any."""

    name: str
    tres: str  # node or gres/gpu
    left: int
    user: str = ""
    qos: str = ""
    accounts: frozenset[str] = frozenset()

    def covers(self, job: Job, partition_qos: str) -> bool:
        return (
            self.user in ("", job.user)
            and self.qos in ("", job.qos, partition_qos)
            and (not self.accounts or job.account in self.accounts)
        )
