"""Reading nodes, jobs and reservations, and acting on them.

`Backend` does it all with Slurm's commands. Another back end subclasses it, overrides what it can do
better, and is chosen in `connect`. Every method raises SlurmError, or SlurmDownError if it got no answer.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from slurm_nvl.model import hostlist
from slurm_nvl.settings import load_section
from slurm_nvl.slurm.command import SlurmError, run, table
from slurm_nvl.slurm.records import JobRecord, NodeRecord, Reservation, clock_seconds
from slurm_nvl.slurm.settings import SlurmSettings

_NODE_COLUMNS = ("NodeList", "StateComplete", "features_act", "Gres", "Reason")
_TEXT_COLUMNS = {
    "state": "State",
    "user": "UserName",
    "name": "Name",
    "comment": "Comment",
    "admin_comment": "admin_comment",
    "reason": "Reason",
    "partition": "Partition",
    "account": "Account",
    "qos": "QOS",
    "reservation": "Reservation",
    "nodes": "NodeList",
    "required_nodes": "ReqNodes",
    "excluded_nodes": "ExcNodes",
    "planned_nodes": "SchedNodes",
    "features": "Feature",
    "tres": "tres-alloc",
    "tres_per_node": "tres-per-node",
    "licenses": "Licenses",
    "dependency": "Dependency",
}
_NUMBER_COLUMNS = {
    "id": "JobId",
    "het_leader": "HetJobId",
    "het_offset": "HetJobOffset",
    "priority": "PriorityLong",
    "nice": "Nice",
    "restarts": "RestartCnt",
    "node_count": "NumNodes",
    "max_nodes": "MaxNodes",
    "eligible_time": "EligibleTime",
    "start_time": "StartTime",
}
_OTHER_COLUMNS = ("ArrayJobId", "ArrayTaskId", "BatchFlag", "Requeue", "TimeLimit")
_SEGMENT_COLUMN = "SegmentSize"
_FIRST_TASK = re.compile(r"[0-9]+")
_SEVERAL_TASKS = re.compile(r"[0-9]+[-,]")
_RESERVATION = re.compile(
    r"^ReservationName=(.+?) StartTime=([0-9]+) EndTime=(\S+) Duration=\S+ Nodes=(\S*)", re.MULTILINE
)
# The job may outlive the reservation (flex), and is not held if the reservation ends first.
_RESERVATION_FLAGS = "ignore_jobs,flex,no_hold_jobs_after_end"
_FOREVER = 2**32
_NO_LIMIT = 365 * 86400  # what a job without one may show once it runs


class Backend:
    def nodes(self) -> dict[str, NodeRecord]:
        nodes = {}
        for row in table(["sinfo", "--all", "--exact"], _NODE_COLUMNS):
            state = frozenset(row["StateComplete"].lower().split("+"))
            features = frozenset(filter(None, row["features_act"].split(",")))
            reason = "" if row["Reason"] == "none" else row["Reason"]
            for name in hostlist.expand(row["NodeList"]):
                nodes[name] = NodeRecord(name, state, features, row["Gres"], reason)
        return nodes

    def jobs(self, refs: Collection[str] = (), ended: bool = False) -> list[JobRecord]:
        """The named jobs, or all, in the order of their ids. `ended` adds those that have lately ended."""
        columns = [*_TEXT_COLUMNS.values(), *_NUMBER_COLUMNS.values(), *_OTHER_COLUMNS]
        columns += [_SEGMENT_COLUMN] * self._tells_segments
        states = ["--states=all"] * ended
        rows = {row["JobId"]: row for row in _squeue(columns, refs, *states)}
        # squeue folds a requeued task into its array's waiting record. Its --array undoes that, but
        # prints a row for every task, so it is first asked only which records there are.
        if arrays := {row["ArrayJobId"] for row in rows.values() if _SEVERAL_TASKS.match(row["ArrayTaskId"])}:
            tasks = _squeue(("JobId", "ArrayJobId", "ArrayTaskId"), refs or arrays, "--array", *states)
            first = {
                row["JobId"]: f"{row['ArrayJobId']}_{row['ArrayTaskId']}"
                for row in reversed(tasks)
                if row["ArrayJobId"] in arrays and (row["JobId"] in arrays or row["JobId"] not in rows)
            }
            if first.keys() - rows.keys():
                # A folded row bears the requeued task's name. If the array's next task starts just now,
                # no new row replaces it, and it is better to miss the waiting record for one reading.
                rows = {job: row for job, row in rows.items() if job not in first}
                rows |= {row["JobId"]: row for row in _squeue(columns, first.values(), "--array", *states)}
        return sorted(map(_job, rows.values()), key=lambda job: job.id)

    def reservations(self) -> list[Reservation]:
        return parse_reservations(run(["scontrol", "--oneliner", "show", "reservation"]))

    def reserve(self, name: str, nodes: Collection[str], user: str, delay: float, seconds: float) -> None:
        """Keep nodes, from `delay` seconds on, for those of a user's jobs that name the reservation.

        Jobs on the nodes run on. A job that names it is neither killed nor held when it ends.
        """
        place = [f"reservationname={name}", f"nodes={hostlist.compress(nodes)}", f"users={user}"]
        period = [f"starttime=now+{math.floor(delay)}", f"duration={math.ceil(seconds / 60)}"]
        run(["scontrol", "create", "reservation", *place, *period, f"flags={_RESERVATION_FLAGS}"])

    def unreserve(self, name: str) -> None:
        """Slurm refuses while a job that has not ended names the reservation."""
        run(["scontrol", "delete", f"reservationname={name}"])

    def bind(self, ref: str, reservation: str) -> None:
        """Make a job name a reservation; an empty name takes it out again."""
        self._update(ref, f"reservation={reservation}")

    def requeue(self, ref: str, even_if_ended: bool = False) -> None:
        run(["scontrol", "requeue", *([] if even_if_ended else ["incomplete"]), ref])

    def make_eligible(self, ref: str) -> None:
        """Spare a requeued job Slurm's delay. It must have left its nodes, or Slurm sets the delay anew."""
        # Not "now": a node refuses a job in the very second in which it ended it.
        self._update(ref, "starttime=now+1")

    def cancel(self, ref: str) -> None:
        run(["scancel", ref])

    def signal(self, ref: str, number: int, batch_only: bool) -> None:
        """As --signal does: to the batch shell alone, or to every step but that."""
        run(["scancel", f"--signal={number}", *["--batch"] * batch_only, ref])

    def notify(self, job_id: int, message: str) -> None:
        """Write a line into a running job's output. Takes root, SlurmUser or the job's owner."""
        run(["scontrol", "notify", str(job_id), message])

    def set_comment(self, job: JobRecord, comment: str) -> None:
        """Of this record alone, not of the job's other components."""
        self._update(f"{job.ref}+{job.het_offset}" if job.het_leader else job.ref, f"comment={comment}")

    def set_admin_comment(self, ref: str, comment: str) -> None:
        self._update(ref, f"admincomment={comment}")

    def script(self, job_id: int) -> str:
        return run(["scontrol", "write", "batch_script", str(job_id), "-"])

    def _update(self, ref: str, change: str) -> None:
        run(["scontrol", "update", f"jobid={ref}", change])

    @functools.cached_property
    def _tells_segments(self) -> bool:
        return _SEGMENT_COLUMN in run(["squeue", "--helpFormat"])


def connect() -> Backend:
    if load_section("slurm", SlurmSettings).backend == "pyslurm":
        from slurm_nvl.slurm.pyslurm_backend import shared_backend

        return shared_backend()
    return Backend()


def parse_reservations(text: str) -> list[Reservation]:
    return [
        Reservation(name, "" if nodes == "(null)" else nodes, int(start), _number(end) or _FOREVER)
        for name, start, end, nodes in _RESERVATION.findall(text)
    ]


def _squeue(columns: Sequence[str], refs: Collection[str], *options: str) -> list[dict[str, str]]:
    chosen = [f"--jobs={','.join(refs)}"] * bool(refs)
    try:
        return table(["squeue", "--all", "--local", *chosen, *options], columns)
    except SlurmError as error:
        if "Invalid job id" not in str(error):
            raise
        return []


def _job(row: Mapping[str, str]) -> JobRecord:
    task = _FIRST_TASK.match(row["ArrayTaskId"])
    limit = clock_seconds(row["TimeLimit"])
    values: dict[str, Any] = {field: row[column] for field, column in _TEXT_COLUMNS.items()}
    values.update((field, _number(row[column])) for field, column in _NUMBER_COLUMNS.items())
    return JobRecord(
        **values,
        array_task=f"{row['ArrayJobId']}_{task[0]}" if task else "",
        batch=row["BatchFlag"] != "0",
        requeue=row["Requeue"] != "0",
        segment=_number(row[_SEGMENT_COLUMN]) if _SEGMENT_COLUMN in row else None,
        time_limit_seconds=limit if limit < _NO_LIMIT else math.inf,
    )


def _number(text: str) -> int:
    return int(text) if text.removeprefix("-").isdigit() else 0
