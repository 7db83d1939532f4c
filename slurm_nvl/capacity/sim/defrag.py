"""Asks nvl's defrag planner about the simulated cluster."""

from __future__ import annotations

import time
from collections import defaultdict, deque
from collections.abc import Iterator

from slurm_nvl.capacity.sim.floor import Placement, Room
from slurm_nvl.capacity.sim.policies import Rules
from slurm_nvl.capacity.sim.run import Follower, Run
from slurm_nvl.capacity.sim.scheduler import Scheduler, Waiting
from slurm_nvl.model.durations import HOUR
from slurm_nvl.model.racks import Rack
from slurm_nvl.model.snapshot import PendingJob, RunningJob, Snapshot
from slurm_nvl.policy.defrag.plan import Plan
from slurm_nvl.policy.defrag.planner import plan as plan_defrag

# When to ask again after a refusal. Every minute, as the daemon does, would make a year take an hour.
_RETRY_SECONDS = 600.0
_RETRY_SHARE = 0.2  # of the time for which this job has been refused, if that is longer

Clearing = tuple[Waiting, list[Run], Placement]  # who is served, the victims, and where it then starts


class Defragmenter:
    """Serves the first job in line, and followers. A job's priority is the time that it has waited."""

    def __init__(self, rules: Rules, scheduler: Scheduler) -> None:
        self._rules, self._scheduler, self._floor = rules, scheduler, scheduler.floor
        size = rules.rack_size
        self._names = [str(node) for node in range(rules.racks * size)]
        self._racks = tuple(
            Rack(str(rack), tuple(self._names[rack * size : (rack + 1) * size]))
            for rack in range(rules.racks)
        )
        self._spent: deque[tuple[float, float]] = deque()  # when, and GPU-hours
        self._evicted_by: dict[int, set[int]] = defaultdict(set)
        self._refused: Waiting | None = None
        self._refused_since = self._retry_at = 0.0

    def next_pass(self, now: float) -> float | None:
        """When to look, if there is anything to look at."""
        if not (blocked := self._blocked()):
            return None
        soonest = now + self._rules.defrag.interval_seconds
        return max(soonest, self._retry_at) if blocked == [self._refused] else soonest

    def clearings(self, now: float) -> Iterator[Clearing]:
        """Carry out each before asking for the next."""
        for waiting in self._blocked():
            if isinstance(waiting, Follower) and waiting not in waiting.run.followers:
                continue  # its run was a victim in this pass
            if self._could_fit(waiting) and (plan := self._plan(waiting, now)):
                yield self._adopt(waiting, plan, now)
            else:
                self._refuse(waiting, now)

    def _refuse(self, waiting: Waiting, now: float) -> None:
        if waiting is not self._refused:
            self._refused, self._refused_since = waiting, now
        self._retry_at = now + max(_RETRY_SECONDS, _RETRY_SHARE * (now - self._refused_since))

    def _blocked(self) -> list[Waiting]:
        free, first = self._floor.free, self._scheduler.first
        candidates = dict.fromkeys([*filter(None, [first]), *self._scheduler.followers])
        return [one for one in candidates if one.plan.nodes <= free.total and not free.holds(one.plan)]

    def _could_fit(self, waiting: Waiting) -> bool:
        """With every preemptible job gone. If not, the planner need not be asked."""
        counts = list(self._floor.free.counts)
        for run in self._scheduler.running.values():
            if run.job.preemptible:
                for part in run.slices:
                    counts[part.rack] += len(part.active) + len(part.spares)
        return sum(count // waiting.plan.size for count in counts) >= waiting.plan.count

    def _plan(self, waiting: Waiting, now: float) -> Plan | None:
        while self._spent and self._spent[0][0] < now - HOUR:
            self._spent.popleft()
        run = waiting if isinstance(waiting, Run) else waiting.run
        promised = self._scheduler.promised_racks(waiting, now)
        pending = PendingJob(
            run.order,
            (waiting.plan.size,) * waiting.plan.count,
            waiting.plan.spares,
            priority=int(run.waited + now - waiting.queued_at),
            excluded=frozenset(node for rack in promised for node in self._racks[rack].nodes),
            protected=frozenset({run.order, *self._evicted_by.get(run.order, ())}),
        )
        snapshot = Snapshot(
            self._racks,
            frozenset(self._names[node] for node in self._floor.down),
            tuple(self._describe(other, now) for other in self._scheduler.running.values()),
            (pending,),
            spent_gpu_hours=sum(cost for _, cost in self._spent),
        )
        return next(iter(plan_defrag(snapshot, self._rules.defrag, time.monotonic).plans), None)

    def _describe(self, run: Run, now: float) -> RunningJob:
        costs = self._rules.costs
        return RunningJob(
            run.order,
            tuple(self._names[node] for part in run.slices for node in part.active + part.spares),
            run.plan.nodes * costs.gpus_per_node,
            preemptible=run.job.preemptible and not run.dying,
            seconds_since_checkpoint=run.unsaved(now),
            restart_seconds=costs.restart_seconds,
            seconds_running=now - run.started_at,
            seconds_left=max(0.0, run.expected_end - now),
            priority=int(run.waited),
            moves=run.evictions,
            slices=(run.plan.size,) * run.plan.count,
        )

    def _adopt(self, waiting: Waiting, plan: Plan, now: float) -> Clearing:
        self._refused = None
        self._spent.append((now, plan.cost_gpu_hours))
        for victim in plan.victims:
            self._evicted_by[victim].add(plan.job)
        given = [0] * self._rules.racks
        for node in plan.nodes:
            given[int(node) // self._rules.rack_size] += 1
        victims = [self._scheduler.running[victim] for victim in plan.victims]
        return waiting, victims, Room(given, self._rules.rack_size).place(waiting.plan)
