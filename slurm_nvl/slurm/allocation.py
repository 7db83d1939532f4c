"""A running job's allocation: what it holds, and the changes that its owner may make."""

from __future__ import annotations

import re
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from slurm_nvl.model import hostlist
from slurm_nvl.slurm import cluster
from slurm_nvl.slurm.command import run, table
from slurm_nvl.slurm.errors import SlurmError
from slurm_nvl.slurm.releases import Release

_COLUMNS = (
    "JobID",
    "HetJobOffset",
    "State",
    "NodeList",
    "RestartCnt",
    "EndTime",
    "BatchHost",
    "Comment",
    "EligibleTime",
)
_OWNERSHIP = {"Account": "account", "QOS": "qos"}
_SITE_SETTINGS = (
    "JobFileAppend",
    "KillOnBadExit",
    "WaitTime",
    "MpiDefault",
    "PluginDir",
    "SchedulerParameters",
    "BOOT_TIME",
    "SLURM_VERSION",
)
_ALIVE = frozenset({"RUNNING", "CONFIGURING", "SUSPENDED", "RESIZING", "SIGNALING", "STOPPED"})
_ALREADY_PENDING = "Job is pending execution"
_PARKED_SECONDS = 300 * 86400
# After a crash, a slurmstepd waits a minute for its dead child, and the job cannot leave its node.
CRASH_CLEARING_SECONDS = 65
_UNKNOWN_JOB = "Invalid job id"
_NAMES_EACH_COMPONENT = Release(26, 5)
_FORGETS_ENDED_COMPONENTS = Release(26, 5)


@dataclass(frozen=True)
class Component:
    """A plain job, or one part of a heterogeneous one."""

    job: int
    het_group: int | None
    state: str
    nodes: tuple[str, ...]
    restarts: int = 0
    end_time: int = 0  # 0 without a time limit
    batch_host: str = ""
    comment: str = ""
    eligible_time: int = 0

    @property
    def waits_alone(self) -> bool:
        """Of a running job: Slurm has requeued this later component without the rest."""
        return bool(self.het_group) and self.state == "PENDING"

    @property
    def alive(self) -> bool:
        return self.state in _ALIVE


def components(jobs: Iterable[int]) -> dict[int, Component]:
    """Every part of these jobs, by its own id. A job that Slurm has forgotten is left out."""
    rows = []
    for job in jobs:  # one at a time: for a list, squeue fetches the whole queue
        try:
            rows += table(["squeue", "--states=all", f"--jobs={job}"], _COLUMNS)
        except SlurmError as error:
            if _UNKNOWN_JOB not in str(error):
                raise
    return {
        int(row["JobID"]): Component(
            job=int(row["JobID"]),
            het_group=int(row["HetJobOffset"]) if row["HetJobOffset"].isdigit() else None,
            state=row["State"],
            nodes=tuple(hostlist.expand(row["NodeList"])),
            restarts=int(row["RestartCnt"]),
            end_time=int(row["EndTime"]) if row["EndTime"].isdigit() else 0,
            batch_host=row["BatchHost"],
            comment=row["Comment"],
            eligible_time=int(row["EligibleTime"]) if row["EligibleTime"].isdigit() else 0,
        )
        for row in rows
    }


def owner(job: int) -> tuple[str, int] | None:
    """The job's user, and the id by which the whole job is known."""
    try:
        rows = table(["squeue", "--states=all", f"--jobs={job}"], ["UserName", "HetJobID"])
    except SlurmError as error:
        if _UNKNOWN_JOB in str(error):
            return None
        raise
    if not rows:
        return None
    return rows[0]["UserName"], int(rows[0]["HetJobID"]) if rows[0]["HetJobID"].isdigit() else job


def ownership_options(job: int) -> list[str]:
    """The account and QOS that the job really has, which may be defaults or an admin's change."""
    row = table(["squeue", "--states=all", f"--jobs={job}"], list(_OWNERSHIP))[-1]
    return [f"--{option}={row[column]}" for column, option in _OWNERSHIP.items() if row[column]]


def site_settings() -> dict[str, str]:
    config = cluster.config()
    return {name: config.get(name, "") for name in _SITE_SETTINGS}


def controller_start(site: Mapping[str, str]) -> int:
    """When slurmctld last started, or was reconfigured."""
    return int(site["BOOT_TIME"]) if site.get("BOOT_TIME", "").isdigit() else 0


def address_of(node: str) -> str:
    """How Slurm itself reaches a node; its name need not resolve."""
    rows = table(["sinfo", "--all", "--Node", f"--nodes={node}"], ["NodeAddr"])
    return rows[0]["NodeAddr"] if rows else node


def submit(options: Sequence[str], script: str) -> int:
    return int(run(["sbatch", "--parsable", *options], stdin=script).strip().splitlines()[-1].split(";")[0])


def set_comment(component: Component, comment: str) -> None:
    _update(_alone(component), f"comment={comment}")


def set_time_limit(job: int, minutes: str) -> None:
    _update(str(job), f"timelimit={minutes}")


def set_end_time(job: int, moment: int) -> None:
    _update(str(job), f"endtime=uts{moment}")


def can_cancel_alone(component: Component, site: Mapping[str, str]) -> bool:
    """Whether the rest of the job, and slurmctld, would survive it.

    Cancelling the first component cancels them all, and with whole_hetjob so does cancelling any.
    From 26.05, slurmctld does not restore an ended component's node bitmap when it restarts or is
    reconfigured, and then crashes at the job's next srun.
    """
    if component.het_group is None:
        return True
    whole = re.search("whole_(hetjob|pack)", site.get("SchedulerParameters", ""), re.IGNORECASE)
    is_safe = "SLURM_VERSION" in site and Release.parse(site["SLURM_VERSION"]) < _FORGETS_ENDED_COMPONENTS
    return component.het_group > 0 and is_safe and not whole


def allow_requeue(component: Component) -> None:
    """When a component loses its last node, Slurm requeues it alone if it may, and else ends it."""
    _update(_alone(component), "requeue=1")


def park(component: Component) -> None:
    """Keep backfill from saving a rack for a component that waits alone, and so can never start."""
    _update(_alone(component), f"starttime=now+{_PARKED_SECONDS}")


def reunite(parts: Mapping[int, Component], job: int, incarnation: int) -> None:
    """Slurm may have requeued or ended only the first component. Make the others share its fate."""
    leader = parts.get(job)
    others = [part for part in parts.values() if part.het_group]
    if leader is None or leader.alive:
        return
    if leader.restarts == incarnation:
        if any(part.alive or part.state == "PENDING" for part in others):
            cancel([job])
    elif any(part.alive for part in others):
        requeue(job, CRASH_CLEARING_SECONDS)
    elif any(part.eligible_time > time.time() + _PARKED_SECONDS / 2 for part in others):
        _update(str(job), f"starttime=now+{CRASH_CLEARING_SECONDS}")


def can_shrink(component: Component) -> bool:
    """scontrol refuses to resize by an id that stands for several records, as a het job's does."""
    return component.het_group != 0 or cluster.release() >= _NAMES_EACH_COMPONENT


def shrink(component: Component, keep: Iterable[str]) -> None:
    name = str(component.job)
    if component.het_group == 0:
        rows = table(["squeue", f"--jobs={component.job}"], ["JobID", "SLUID"])
        name = next((row["SLUID"] for row in rows if row["JobID"] == name), name)
    with tempfile.TemporaryDirectory() as scratch:  # scontrol leaves two scripts where it runs
        run(["scontrol", "update", f"jobid={name}", f"nodelist={hostlist.compress(keep)}"], cwd=scratch)


def cancel(jobs: Iterable[int]) -> None:
    if ids := [str(job) for job in jobs]:
        run(["scancel", "--quiet", *ids])


def requeue(job: int, delay_seconds: float) -> None:
    try:
        run(["scontrol", "requeue", str(job)])
    except SlurmError as error:
        if _ALREADY_PENDING not in str(error):  # said of one component, while the others are requeued
            raise
    # Slurm would wait two minutes. A time that is past when the nodes are done is reset to that.
    _update(str(job), f"starttime=now+{delay_seconds:.0f}")


def _alone(component: Component) -> str:
    return f"{component.job}+0" if component.het_group == 0 else str(component.job)


def _update(job: str, setting: str) -> None:
    run(["scontrol", "update", f"jobid={job}", setting])
