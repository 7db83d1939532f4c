"""Finding the event logs that runs leave in their owners' folders."""

from __future__ import annotations

import contextlib
import glob
import os
import pwd
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from slurm_nvl import event_log
from slurm_nvl.capacity.runs import RecordedRecovery, RunRecord, SliceStay, digest
from slurm_nvl.errors import NvlError
from slurm_nvl.model.events import LOG_NAME
from slurm_nvl.model.runspec import RunSettings
from slurm_nvl.settings import load_section
from slurm_nvl.slurm.client import SlurmClient
from slurm_nvl.slurm.errors import SlurmError


@dataclass(frozen=True)
class RunLogs:
    runs: Sequence[RunRecord] = ()
    unreadable: int = 0

    @property
    def stays(self) -> list[SliceStay]:
        return [stay for run in self.runs for stay in run.stays]

    @property
    def recoveries(self) -> list[RecordedRecovery]:
        return sorted((one for run in self.runs for one in run.recoveries), key=lambda one: one.time)


def read(slurm: SlurmClient, places: Sequence[str], since: float, now: float) -> RunLogs:
    """The runs under `places`; with none, those of every user whose folder can be read."""
    name, running = "*", set()
    with contextlib.suppress(SlurmError):  # logs can be read anywhere
        cluster, jobs = slurm.config()["ClusterName"], slurm.jobs()
        name, running = glob.escape(cluster), {job.id for job in jobs if job.state == "RUNNING"}
    patterns = _under(places) if places else (f"{root}/{name}/*/{LOG_NAME}" for root in _state_dirs())
    runs, unreadable = [], 0
    found = (os.path.split(path) for pattern in patterns for path in glob.glob(pattern))
    # A link to another run's folder must not count that run twice.
    for path in sorted({os.path.join(os.path.realpath(folder), log) for folder, log in found}):
        events = event_log.read_foreign(path)
        if events is None:
            unreadable += 1
        elif events:
            until = now if events[-1].job in running else min(now, events[-1].time)
            if (run := digest(events, since, until)).stays:
                runs.append(run)
    return RunLogs(runs, unreadable)


def _under(places: Sequence[str]) -> Iterator[str]:
    """A place is a log, a run's folder, a cluster's folder, or a state folder."""
    for place in places:
        if not os.path.exists(place):
            raise NvlError(f"cannot read {place}: No such file or directory.")
        if os.path.isdir(place):
            yield from (os.path.join(glob.escape(place), *"*" * depth, LOG_NAME) for depth in range(3))
        else:
            yield glob.escape(place)


def _state_dirs() -> set[str]:
    """Patterns. A directory service may list no users but the one who asks."""
    pattern = glob.escape(load_section("run", RunSettings).state_dir).replace("{user}", "*")
    if not pattern.startswith("~"):
        return {pattern}
    homes = {os.path.expanduser("~"), *(user.pw_dir for user in pwd.getpwall())}
    return {glob.escape(home) + pattern[1:] for home in homes}
