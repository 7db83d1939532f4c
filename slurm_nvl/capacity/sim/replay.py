"""One policy on one set of jobs and faults, event by event."""

from __future__ import annotations

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import NamedTuple

from slurm_nvl.capacity.faults import FaultHistory
from slurm_nvl.capacity.jobs import TraceJob
from slurm_nvl.capacity.sim.defrag import Defragmenter
from slurm_nvl.capacity.sim.floor import Floor, Placement
from slurm_nvl.capacity.sim.policies import Policy, Rules, shape
from slurm_nvl.capacity.sim.run import Follower, Run, SliceNodes
from slurm_nvl.capacity.sim.scheduler import Scheduler, Waiting
from slurm_nvl.capacity.sim.supervision import Supervision
from slurm_nvl.model.grouping import grouped
from slurm_nvl.model.slices import SlicePlan
from slurm_nvl.policy.recovery.ladder import Decision, Rung

SAMPLES = 200


class Incident(NamedTuple):
    time: float
    kind: str  # swap, move, requeue or eviction
    job: int  # its index
    node_seconds: float = 0.0  # what an eviction cost


class Sample(NamedTuple):
    """How many nodes did what, at one time."""

    time: float
    active: int
    spare: int
    idle: int
    down: int


class Replay:
    def __init__(self, policy: Policy, rules: Rules, jobs: Sequence[TraceJob], faults: FaultHistory) -> None:
        self.policy, self.rules, self.seconds = policy, rules, faults.end
        self.floor = Floor(rules.racks, rules.rack_size)
        self.scheduler = Scheduler(self.floor)
        self.runs: list[Run] = []
        self.too_large = 0  # jobs that even a healthy, empty cluster cannot hold
        self.incidents: list[Incident] = []
        self.recovery_times: list[float] = []  # from a fault until the job works again
        self.samples: list[Sample] = []
        self.idle = self.down = self.usable = 0.0  # node-seconds
        self.now = 0.0

        self._costs = rules.costs
        self._owner: dict[int, tuple[Run, SliceNodes]] = {}
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._tickets = itertools.count()  # events of one instant happen in the order of their making
        self._shape = cache(lambda nodes: shape(nodes, policy, rules))
        self._whole = Floor(rules.racks, rules.rack_size).free
        self._defragmenter = Defragmenter(rules, self.scheduler) if policy is Policy.DEFRAG else None
        self._defrag_due = 0.0
        self._arrivals = enumerate(jobs)
        self._expect_faults(faults)
        self._expect_arrival()

    def play(self, progress: Callable[[float], None] = lambda share: None) -> Replay:
        """Run to the end. `progress` hears of each further share that is done."""
        events = self._events
        for step in range(1, SAMPLES + 1):
            until = self.seconds * step / SAMPLES
            while events and events[0][0] <= until:
                self._advance(events[0][0])
                while events and events[0][0] <= self.now:
                    heapq.heappop(events)[2]()
                for waiting, placement, for_long in self.scheduler.starts(self.now):
                    self._start(waiting, placement, for_long)
                if self._defragmenter:
                    self._expect_defrag(self._defragmenter)
            self._advance(until)
            self._sample()
            progress(1 / SAMPLES)
        for run in self.scheduler.running.values():
            run.bill(self.now)
            run.stop(self.now, keep_all=True)
        for run in self.runs:
            if run.finished_at > self.now and run.order not in self.scheduler.running:
                run.waited += self.now - run.queued_at
        return self

    # The clock

    def _at(self, when: float, action: Callable[[], None]) -> None:
        if when <= self.seconds:
            heapq.heappush(self._events, (when, next(self._tickets), action))

    def _advance(self, now: float) -> None:
        elapsed, self.now = now - self.now, now
        unit = self.rules.unit(self.policy)
        self.idle += self.floor.free.total * elapsed
        self.down += len(self.floor.down) * elapsed
        self.usable += self.floor.healthy.slices(unit) * unit * elapsed

    def _sample(self) -> None:
        held = [part for run in self.scheduler.running.values() for part in run.slices]
        active, spare = sum(len(part.active) for part in held), sum(len(part.spares) for part in held)
        self.samples.append(Sample(self.now, active, spare, self.floor.free.total, len(self.floor.down)))

    # A job's life

    def _expect_arrival(self) -> None:
        if arrival := next(self._arrivals, None):
            self._at(arrival[1].submit, partial(self._arrive, *arrival))

    def _arrive(self, order: int, job: TraceJob) -> None:
        run = Run(order, job, *self._shape(job.nodes), self._costs.checkpoint_seconds)
        if self._whole.holds(run.plan):
            self.runs.append(run)
            self.scheduler.enqueue(run)
        else:
            self.too_large += 1
        self._expect_arrival()

    def _start(self, waiting: Waiting, placement: Placement, for_long: bool) -> None:
        run = waiting if isinstance(waiting, Run) else waiting.run
        run.bill(self.now)
        for index, (rack, count) in enumerate(placement, 0 if isinstance(waiting, Run) else waiting.index):
            nodes = self.floor.take(rack, count, for_long=for_long)
            active = run.plan.size if run.supervised else count
            part = SliceNodes(rack, nodes[:active], nodes[active:], index)
            run.slices.append(part)
            self._owner.update(dict.fromkeys(nodes, (run, part)))
        if isinstance(waiting, Follower):
            run.followers.remove(waiting)
            self._supervision(run).move_in(waiting.index, nodes, self.now)
            self.incidents.append(Incident(self.now, "move", run.order))
            self._resume(run, self._costs.move_seconds + self._costs.restart_seconds)
            return
        size = self.rules.slice_size
        split = self.policy is Policy.ANYWHERE and any(count % size for _, count in placement)
        run.slowdown = self._costs.split_slowdown if split and run.job.nodes >= size else 1.0
        run.waited += self.now - run.queued_at
        run.started_at, run.expected_end = self.now, self.now + run.limit * run.slowdown
        self.scheduler.running[run.order] = run
        self._resume(run, self._costs.restart_seconds if run.attempt else 0.0)

    def _resume(self, run: Run, delay: float) -> None:
        if not run.followers:
            run.working_from = self.now + delay
            if run.struck_at <= self.now:
                self.recovery_times.append(run.working_from - run.struck_at)
                run.struck_at = math.inf
            end = run.working_from + run.remaining * run.slowdown
            run.expected_end = max(run.expected_end, end)
            self._at(end, partial(self._finish, run, run.attempt))

    def _finish(self, run: Run, attempt: int) -> None:
        if attempt == run.attempt:
            run.stop(self.now, keep_all=True)
            run.finished_at = self.now
            self._vacate(run)

    def _vacate(self, run: Run) -> None:
        run.bill(self.now)
        for part in run.slices:
            self._release(part)
        run.earlier = run.supervision.state if run.supervision else run.earlier
        run.slices, run.dying, run.supervision = [], False, None
        del self.scheduler.running[run.order]

    def _release(self, part: SliceNodes) -> None:
        nodes = part.active + part.spares
        for node in nodes:
            del self._owner[node]
        self.floor.give_back(part.rack, nodes)

    def _halt(self, run: Run) -> None:
        run.stop(self.now)
        run.dying = True
        while run.followers:
            self.scheduler.withdraw(run.followers.pop())

    def _requeue(self, run: Run) -> None:
        """Slurm has to notice the dead node first; nvl only spares its runs the delay that follows."""
        self._halt(run)
        self.incidents.append(Incident(self.now, "requeue", run.order))
        delay = 0.0 if run.supervised else self._costs.stock_requeue_seconds
        self._at(self.now + self._costs.stock_notice_seconds, partial(self._back_to_queue, run, delay))

    def _back_to_queue(self, run: Run, delay: float) -> None:
        self._vacate(run)
        run.queued_at = self.now
        self._at(self.now + delay, partial(self.scheduler.enqueue, run))

    # Faults

    def _expect_faults(self, faults: FaultHistory) -> None:
        failures = grouped((max(0.0, outage.start), int(outage.node)) for outage in faults.outages)
        for when, nodes in failures.items():
            self._at(when, partial(self._fail, nodes))
        for outage in faults.outages:
            self._at(outage.end, partial(self._repair, int(outage.node)))

    def _repair(self, node: int) -> None:
        self.floor.repair(node)
        self.scheduler.replan()

    def _fail(self, nodes: Iterable[int]) -> None:
        struck: dict[Run, list[int]] = defaultdict(list)
        for node in nodes:
            self.floor.fail(node)
            if node in self._owner:
                run, part = self._owner.pop(node)
                run.bill(self.now)
                if run.supervised and not run.dying:
                    self._supervision(run)
                (part.spares if node in part.spares else part.active).remove(node)
                struck[run].append(node)
        for run, failed in struck.items():
            if run.dying:
                continue
            if run.supervision:
                self._recover(run, run.supervision, failed)
            else:
                run.struck_at = min(run.struck_at, self.now)
                self._requeue(run)
        self.scheduler.replan()

    def _supervision(self, run: Run) -> Supervision:
        if run.supervision is None:
            components = [part.active + part.spares for part in run.slices]
            run.supervision = Supervision(run.plan, self.rules, components, run.earlier, run.started_at)
        return run.supervision

    def _recover(self, run: Run, supervision: Supervision, failed: list[int]) -> None:
        before = supervision.state
        decision = supervision.recover(failed, run.checkpoints(self.now), self.now)
        if not any(event.details["active"] for event in decision.events if event.kind == "fault"):
            return
        run.struck_at = min(run.struck_at, self.now)
        if decision.give_up:
            self._give_up(run, decision)
            return
        # A move can still end in a requeue, which would need the last checkpoint.
        run.stop(self.now, keep_all=decision.state.phase == "running" and not decision.state.moving)
        self.incidents += [Incident(self.now, "swap", run.order) for e in decision.events if e.kind == "swap"]
        newest = {part.index: part for part in run.slices}
        for index, (old, new) in enumerate(zip(before.slices, decision.state.slices, strict=True)):
            if new.moving_since and not old.moving_since:
                self._move(run, newest[index], supervision.given_back(old))
            elif not new.moving_since:
                newest[index].active, newest[index].spares = [*map(int, new.active)], [*map(int, new.spares)]
        self._resume(run, self._costs.swap_seconds + self._costs.restart_seconds)

    def _move(self, run: Run, part: SliceNodes, given_back: set[int]) -> None:
        nodes = part.active + part.spares
        part.active, part.spares = [], [node for node in nodes if node not in given_back]
        self._release(SliceNodes(part.rack, [], [node for node in nodes if node in given_back], part.index))
        plan = SlicePlan(1, run.plan.size, run.plan.spares, run.plan.min_spares)
        follower = Follower(run, plan, run.expected_end - self.now, self.now, part.index)
        run.followers.append(follower)
        self.scheduler.followers.append(follower)
        self._at(self.now + self.rules.move_wait_seconds, partial(self._stop_waiting, follower))

    def _stop_waiting(self, follower: Follower) -> None:
        if follower in follower.run.followers:
            self._give_up(follower.run, self._supervision(follower.run).give_up())

    def _give_up(self, run: Run, decision: Decision) -> None:
        if decision.give_up is Rung.FAIL:  # its owner is taken to submit it again at once
            run.supervision = run.earlier = None
        self._requeue(run)

    # Defrag

    def _expect_defrag(self, defragmenter: Defragmenter) -> None:
        when = defragmenter.next_pass(self.now)
        if when is not None and not self.now < self._defrag_due <= when:
            self._defrag_due = when
            self._at(when, partial(self._defragment, defragmenter))

    def _defragment(self, defragmenter: Defragmenter) -> None:
        if self.now != self._defrag_due:
            return  # an earlier pass took this one's place
        for served, victims, placement in defragmenter.clearings(self.now):
            for victim in victims:
                cost = (victim.unsaved(self.now) + self._costs.restart_seconds) * victim.plan.nodes
                self.incidents.append(Incident(self.now, "eviction", victim.order, cost))
                victim.evictions += 1
                self._halt(victim)
                self._back_to_queue(victim, 0.0)
            self.scheduler.withdraw(served)
            self.scheduler.replan()
            self._start(served, placement, for_long=False)
