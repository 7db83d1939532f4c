"""Passes: see the plans under way through, plan anew, and again."""

from __future__ import annotations

import time
from collections.abc import Callable
from math import inf
from typing import NoReturn

from slurm_nvl.admin import cluster_state, journal
from slurm_nvl.admin.defrag_executor import Executor
from slurm_nvl.errors import NvlError
from slurm_nvl.model.cluster_state import SchedulerState
from slurm_nvl.model.events import Event
from slurm_nvl.model.signals import Signal, parse_warning
from slurm_nvl.model.whole_jobs import WholeJob
from slurm_nvl.policy.defrag import snapshot as survey
from slurm_nvl.policy.defrag import steps, words
from slurm_nvl.policy.defrag.planner import plan
from slurm_nvl.policy.defrag.settings import DefragSettings
from slurm_nvl.slurm.client import SlurmClient


class Daemon:
    """The caller holds the journal's lock."""

    def __init__(self, slurm: SlurmClient, settings: DefragSettings, report: Callable[[Event], None]) -> None:
        self.slurm, self.settings = slurm, settings
        self.executor = Executor(slurm, settings, report)

    def run_pass(self, until: float = inf) -> None:
        """Racks held for a starved job are left for a later pass to release."""
        self._follow(until=0)
        self._start_plans()
        self._follow(until)

    def _follow(self, until: float) -> None:
        """Advance the plans under way until they are done, or must wait beyond the time `until`."""
        operations = self.executor.journal.operations
        while operations:
            if self.executor.advance(cluster_state.look(self.slurm, ended=True), self._halt()):
                continue
            if all(op.hold_seconds is not None and op.bound for op in operations) or time.time() >= until:
                return
            time.sleep(self.settings.poll_seconds)

    def _start_plans(self) -> None:
        executor, settings = self.executor, self.settings
        seen = cluster_state.read(self.slurm)
        executor.journal.forget_all_but(seen.cluster.jobs, seen.cluster.now)
        if not settings.observe_only:
            executor.sweep(seen.cluster)
        if not journal.is_paused(settings.state_dir) and survey.may_have_work(seen.cluster):
            self._adopt_plans(seen)
        executor.save()

    def _adopt_plans(self, seen: SchedulerState) -> None:
        executor, settings, memory = self.executor, self.settings, self.executor.journal
        snapshot = survey.snapshot(seen, memory, settings)
        jobs = {job.id: job for job in seen.cluster.jobs.values()}
        for chosen in plan(snapshot, settings, time.monotonic).plans:
            ref, victims = jobs[chosen.job].ref, list(chosen.victims)
            details = {key: value for key, value in chosen.to_dict().items() if key != "job"}
            if not settings.observe_only:
                signals = {victim: self._signal(jobs[victim]) for victim in victims}
                operation = steps.operation_for(chosen, snapshot, seen, signals, settings)
                executor.record(chosen.job, "plan", f"will {words.deed(chosen)}", **details)
                memory.operations.append(operation)
            elif memory.observed.get(ref) != victims:
                executor.record(chosen.job, "observe", f"would {words.deed(chosen)}", **details)
                memory.observed[ref] = victims

    def _signal(self, job: WholeJob) -> Signal | None:
        own = job.tag.signal or cluster_state.script_option(self.slurm, job, "signal")
        return parse_warning(own or self.settings.default_signal)

    def _halt(self) -> str:
        if journal.is_paused(self.settings.state_dir):
            return "is no longer served: defrag is paused"
        return "is no longer served: defrag only observes" * self.settings.observe_only


def run_once(slurm: SlurmClient, settings: DefragSettings, report: Callable[[Event], None]) -> None:
    daemon = Daemon(slurm, settings, report)
    daemon.run_pass()
    if refusals := daemon.executor.refusals:
        raise NvlError(f"{refusals[0]}\nDefrag needs the rights of a Slurm operator; see `nvl defrag log`.")


def run_forever(
    slurm: SlurmClient,
    settings: DefragSettings,
    report: Callable[[Event], None],
    complain: Callable[[str], None],
) -> NoReturn:
    """Outlives a controller that is down. What was cut short is read back from the journal."""
    while True:
        next_pass = time.time() + settings.interval_seconds
        try:
            Daemon(slurm, settings, report).run_pass(until=next_pass)
        except NvlError as error:
            complain(str(error))
        time.sleep(max(next_pass - time.time(), 0))
