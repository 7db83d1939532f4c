"""What slurmdbd remembers: nodes going out of service, and jobs."""

from __future__ import annotations

import os
import re
import time

from slurm_nvl.slurm.command import run
from slurm_nvl.slurm.errors import SlurmError, SlurmMissingError

_TIMEOUT_SECONDS = 300.0  # a year of a busy cluster takes slurmdbd a while
_EVENT = re.compile(
    r"^(?P<NodeName>[^|\s]+)\|(?P<TimeStart>\d+)\|(?P<TimeEnd>\d+|Unknown|None)\|(?P<State>[^|]*)\|(?P<Reason>.*)$",
    re.MULTILINE,
)
_JOB_COLUMNS = ("JobID", "Submit", "Start", "ElapsedRaw", "NNodes", "Timelimit", "Comment", "JobName")


def node_events(since: float) -> list[dict[str, str]]:
    """Each time that a node was down or drained, by the names of sacctmgr's columns."""
    # sacctmgr has no delimiter but |, so the one column of free text goes last.
    columns = ",".join(_EVENT.groupindex)
    query = ["show", "event", "event=node", f"start={_local(since)}", f"format={columns}"]
    output = _ask(["sacctmgr", "--parsable2", "--noheader", *query])
    return [match.groupdict() for match in _EVENT.finditer(output)]


def recorded_since() -> float | None:
    """When slurmdbd first heard of this cluster, or the oldest time that it has not purged."""
    query = ["show", "event", "event=cluster", "all_time", "format=TimeStart"]
    starts = _ask(["sacctmgr", "--parsable2", "--noheader", *query]).split()
    return min((float(start) for start in starts if start.isdigit()), default=None)


def jobs(since: float, nodes: str) -> list[dict[str, str]]:
    """Every start of a job on `nodes`, a host list, by the names of sacct's columns."""
    mark = f"|{os.urandom(8).hex()}|"  # names and comments can hold any character
    options = ["--allusers", "--allocations", "--duplicates", "--noconvert", "--noheader", "--parsable"]
    query = [f"--starttime={_local(since)}", "--endtime=now", f"--nodelist={nodes}"]
    output = _ask(["sacct", *options, f"--delimiter={mark}", *query, f"--format={','.join(_JOB_COLUMNS)}"])
    cells, width = output.split(mark)[:-1], len(_JOB_COLUMNS)
    return [
        dict(zip(_JOB_COLUMNS, map(str.strip, cells[start : start + width]), strict=True))
        for start in range(0, len(cells), width)
    ]


def running_jobs() -> set[int]:
    """The jobs that have no end to account for yet. This one asks slurmctld."""
    return set(map(int, run(["squeue", "--all", "--noheader", "--states=running", "--format=%A"]).split()))


def _local(moment: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(moment))


def _ask(argv: list[str]) -> str:
    try:
        return run(argv, timeout=_TIMEOUT_SECONDS)
    except SlurmMissingError:
        raise
    except SlurmError as error:
        cause = str(error).partition("\n")[0]
        raise SlurmError(
            f"{cause}\nThis needs slurmdbd. Without it, give a file, or nvl's own logs with --faults=logs."
        ) from None
