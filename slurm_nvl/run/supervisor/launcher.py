"""Keeping an agent on every node in service."""

from __future__ import annotations

import contextlib
import os
import subprocess
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from slurm_nvl import runtime
from slurm_nvl.model.run_messages import Presence
from slurm_nvl.model.run_state import RunState
from slurm_nvl.run import processes
from slurm_nvl.run.folder import RunFolder
from slurm_nvl.slurm import steps
from slurm_nvl.slurm.programs import locate

_MOST_TRIES = 3
_RECONNECT_SECONDS = 2.5  # an agent that is alive finds a new supervisor sooner than this
_STUCK_SECONDS = 10.0  # since the last agent of a step came up; one dead node can hold up the others
_PROLOG_SECONDS = 45.0  # before the first one does
_MOST_SRUNS = 64
_LEAVING_SECONDS = 1.0
_TRIAL_SECONDS = 3.0
_OPTIONS = (
    *("--job-name=nvl-agent", "--overlap", "--mpi=none", "--cpu-bind=none", "--input=none", "--chdir=/"),
    *("--no-kill", "--kill-on-bad-exit=0", "--wait=0", "--export=ALL", "--quiet", "--mem=0"),
)


@dataclass
class _Launch:
    srun: subprocess.Popen[bytes]
    stuck_at: float


class Launcher:
    def __init__(self, folder: RunFolder) -> None:
        self.starting: set[str] = set()  # new to the run, and not yet heard from
        self.unstartable: set[str] = set()
        self._folder = folder
        self._tries: Counter[str] = Counter()
        self._latest: dict[str, _Launch] = {}
        self._sruns: list[subprocess.Popen[bytes]] = []
        self._needed_until = 0.0

    def welcome(self, nodes: Iterable[str]) -> None:
        for node in nodes:
            self.starting.add(node)
            self.unstartable.discard(node)
            del self._tries[node]

    def review(self, state: RunState, presence: Mapping[str, Presence], now: float) -> None:
        self._sruns = [srun for srun in self._sruns if srun.poll() is None]
        self._latest = {node: self._latest[node] for node in state.in_service if node in self._latest}
        wanted = []
        for node in state.in_service:
            agent, latest = presence[node], self._latest.get(node)
            if agent.connected:
                self.starting.discard(node)
                if latest:
                    latest.stuck_at = self._needed_until = now + _STUCK_SECONDS
                    del self._latest[node]
                self.unstartable.discard(node)
                del self._tries[node]
            elif latest is None:
                if node in self.starting or agent.silent_for > _RECONNECT_SECONDS:
                    wanted.append(node)
            elif self._tries[node] < _MOST_TRIES:
                if now > latest.stuck_at or latest.srun.returncode is not None:
                    wanted.append(node)
            elif latest.srun.returncode is not None and node in self.starting:
                self.unstartable.add(node)
        command = [*runtime.command(), "agent", self._folder.path, str(state.incarnation)]
        if not (wanted or self._latest) and now > self._needed_until:
            self.abandon()  # an srun takes memory for each of its nodes
        for group in list(self._groups(state, wanted))[: max(0, _MOST_SRUNS - len(self._sruns))]:
            launch = _Launch(self._start(state, group, command), now + _PROLOG_SECONDS)
            self._latest |= dict.fromkeys(group, launch)
            self._tries.update(group)

    def takes_steps(self, state: RunState) -> bool:
        """Try a step on the active nodes. A new slurmctld refuses those that have not yet answered it."""
        by_job: dict[int, list[str]] = {}
        for part in state.slices:
            by_job.setdefault(state.job_of(part), []).extend(part.active)
        trials = [self._start(state, nodes, ["true"]) for nodes in by_job.values()]
        for trial in trials:
            try:
                trial.wait(_TRIAL_SECONDS)
            except subprocess.TimeoutExpired:
                processes.kill_with_children(trial.pid)
        return all(trial.returncode == 0 for trial in trials)

    def close(self) -> None:
        """At the run's end. An srun that has lost a node would wait for it for half a minute."""
        deadline = time.monotonic() + _LEAVING_SECONDS
        for srun in self._sruns:
            with contextlib.suppress(subprocess.TimeoutExpired):
                srun.wait(max(0.0, deadline - time.monotonic()))
        self.abandon()

    def abandon(self) -> None:
        """Leave the agents running. An srun that stayed would kill them all if this node were let go."""
        for srun in self._sruns:
            if srun.poll() is None:
                processes.kill_with_children(srun.pid)

    def _groups(self, state: RunState, nodes: Iterable[str]) -> Iterable[list[str]]:
        """One step for the job; after a failure one for each slice; then one for each node."""
        slice_of = state.slice_of()
        groups: dict[tuple[int, object], list[str]] = {}
        for node in nodes:
            tries, part = self._tries[node], slice_of[node]
            groups.setdefault((tries, (state.job_of(part), part.job, node)[tries]), []).append(node)
        return groups.values()

    def _start(self, state: RunState, nodes: Iterable[str], command: list[str]) -> subprocess.Popen[bytes]:
        parts = state.step_parts(dict.fromkeys(nodes, 1))
        environment = steps.srun_environment(os.environ, state.het_size_of(parts[0]))
        with open(self._folder.log, "ab") as log:
            srun = subprocess.Popen(
                [locate("srun"), *steps.srun_arguments([(part, _OPTIONS) for part in parts], command)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment | {processes.AGENT_VARIABLE: "1"},
                start_new_session=True,
            )
        self._sruns.append(srun)
        return srun
