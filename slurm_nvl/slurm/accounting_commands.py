"""The command client's questions to slurmdbd: the QOS, nodes going out of service, and past jobs."""

from __future__ import annotations

import re
import time

from slurm_nvl.model.durations import parse_slurm_time
from slurm_nvl.model.scheduling_rules import QosRules
from slurm_nvl.slurm.command import Commands, cell_mark, run
from slurm_nvl.slurm.errors import SlurmError, SlurmMissingError

_HISTORY_TIMEOUTS = 10  # a year of a busy cluster takes slurmdbd a while
_SACCTMGR = ("sacctmgr", "--parsable2", "--noheader", "show")
# sacctmgr has no delimiter but |, so the one column of free text goes last.
_EVENT = (
    r"(?m)^(?P<NodeName>[^|\s]+)\|(?P<TimeStart>\d+)\|(?P<TimeEnd>\d+|Unknown|None)"
    r"\|(?P<State>[^|]*)\|(?P<Reason>.*)$"
)
_JOB_COLUMNS = ("JobID", "Submit", "Start", "ElapsedRaw", "NNodes", "Timelimit", "Comment", "JobName")


class AccountingCommands(Commands):
    def qos_rules(self) -> dict[str, QosRules]:
        lines = self._run(*_SACCTMGR, "qos", "format=Name,GraceTime,PreemptExemptTime").splitlines()
        return {
            name: QosRules(parse_slurm_time(grace) or 0, parse_slurm_time(exempt))
            for name, grace, exempt in (line.rsplit("|", 2) for line in lines)
        }

    def node_events(self, since: float) -> list[dict[str, str]]:
        event = re.compile(_EVENT)
        query = ["event=node", f"start={_local(since)}", f"format={','.join(event.groupindex)}"]
        return [match.groupdict() for match in event.finditer(self._history(*_SACCTMGR, "event", *query))]

    def recorded_since(self) -> float | None:
        starts = self._history(*_SACCTMGR, "event", "event=cluster", "all_time", "format=TimeStart").split()
        return min((float(start) for start in starts if start.isdigit()), default=None)

    def past_jobs(self, since: float, nodes: str) -> list[dict[str, str]]:
        mark, width = cell_mark(), len(_JOB_COLUMNS)
        options = ["--allusers", "--allocations", "--duplicates", "--noconvert", "--noheader", "--parsable"]
        options += [f"--delimiter={mark}", f"--format={','.join(_JOB_COLUMNS)}"]
        query = [f"--starttime={_local(since)}", "--endtime=now", f"--nodelist={nodes}"]
        cells = self._history("sacct", *options, *query).split(mark)[:-1]
        return [
            dict(zip(_JOB_COLUMNS, map(str.strip, cells[start : start + width]), strict=True))
            for start in range(0, len(cells), width)
        ]

    def _history(self, *argv: str) -> str:
        try:
            return run(argv, timeout=self._timeout * _HISTORY_TIMEOUTS)
        except SlurmMissingError:
            raise
        except SlurmError as error:
            cause = str(error).partition("\n")[0]
            advice = "This needs slurmdbd. Without it, give a file, or nvl's own logs with --faults=logs."
            raise SlurmError(f"{cause}\n{advice}") from None


def _local(moment: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(moment))
