"""Nodes as an administrator sees them: their records, the jobs that hold them, and changing their state."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from slurm_nvl.model import hostlist
from slurm_nvl.model.nodes import Node
from slurm_nvl.slurm.command import TIMEOUT_SECONDS, run, table

_NODE_COLUMNS = ("NodeList", "StateComplete", "Reason", "TimeStamp", "Comment", "NodeAddr", "Port")
_JOB_COLUMNS = ("JobID", "HetJobID", "State", "NodeList", "BatchHost", "Comment")


class Allocation(NamedTuple):
    """A job, or one component of a heterogeneous job."""

    job: int
    leader: int  # the first component's id; a plain job's own
    state: str  # running, completing, ...
    nodes: tuple[str, ...]  # of a completing job, those that have not finished
    batch_host: str = ""
    comment: str = ""


def records(node: str = "", timeout: float = TIMEOUT_SECONDS) -> dict[str, Node]:
    """Every node's record, or one node's, for which slurmctld has a far cheaper call."""
    argv = ["sinfo", "--all", "--Node", *([f"--nodes={node}"] if node else [])]
    return {row["NodeList"]: _record(row) for row in table(argv, _NODE_COLUMNS, timeout)}


def _record(row: dict[str, str]) -> Node:
    state = frozenset(row["StateComplete"].lower().split("+"))
    record = Node(row["NodeList"], state, "", 0, row["Comment"], row["NodeAddr"], _number(row["Port"]))
    # 24.11 without accounting leaves the reason on a resumed node until its next job.
    if record.is_out and row["Reason"] != "none":
        return record._replace(reason=row["Reason"], since=_number(row["TimeStamp"]))
    return record


def allocations(timeout: float = TIMEOUT_SECONDS) -> list[Allocation]:
    """The jobs that hold nodes."""
    argv = ["squeue", "--all", "--states=running,suspended,stopped,configuring,completing"]
    return [
        Allocation(
            _number(row["JobID"]),
            _number(row["HetJobID"]) or _number(row["JobID"]),
            row["State"].lower(),
            tuple(hostlist.expand(row["NodeList"])),
            row["BatchHost"],
            row["Comment"],
        )
        for row in table(argv, _JOB_COLUMNS, timeout)
    ]


def has_steps(jobs: Sequence[int]) -> bool:
    """Whether srun has a step running in any of these jobs or components."""
    rows = table(["squeue", "--all", "--steps", f"--jobs={','.join(map(str, jobs))}"], ["StepID"])
    return any(not row["StepID"].endswith((".batch", ".extern")) for row in rows)


def update(nodes: Sequence[str], timeout: float = TIMEOUT_SECONDS, **fields: str) -> None:
    """Set `state`, `reason` or `comment`. The states drain and down need a reason."""
    changes = [f"{key}={value}" for key, value in fields.items()]
    run(["scontrol", "update", f"nodename={hostlist.compress(nodes)}", *changes], timeout=timeout)


def _number(text: str) -> int:
    return int(text) if text.strip().isdecimal() else 0
