"""What a run does about its faults. Each function takes a state and returns the next."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from slurm_nvl.model import hostlist
from slurm_nvl.model.run_state import RunState, Slice
from slurm_nvl.model.runspec import RunSpec
from slurm_nvl.policy.recovery.faults import Fault
from slurm_nvl.policy.recovery.ladder import Rung, choose_rung
from slurm_nvl.slurm.allocation import Component


class News(NamedTuple):
    """An event that is yet to be recorded."""

    kind: str
    message: str
    details: Mapping[str, Any] = {}


@dataclass(frozen=True)
class Circumstances:
    now: float
    script_ended: bool = False
    one_world: bool = False  # the script has run an MPI step
    doubtful: Container[str] = ()  # nodes whose agents are overdue


@dataclass(frozen=True)
class Decision:
    state: RunState
    news: list[News] = field(default_factory=list)
    give_up: Rung | None = None  # REQUEUE or FAIL
    reason: str = ""


def place(spec: RunSpec, component: Component, rack_of: Mapping[str, str]) -> Slice:
    """A component's nodes as a slice. The first ones are active, so that the batch host is rank 0's."""
    required = set(hostlist.expand(spec.required_nodes))
    nodes = sorted(component.nodes, key=lambda node: (node not in required, hostlist.natural_key(node)))
    size = spec.plan.size
    rack = rack_of.get(nodes[0], "?")
    return Slice(rack, component.job, component.het_group, _in_order(nodes[:size]), tuple(nodes[size:]))


def first_state(
    spec: RunSpec, leader: Component, slices: Sequence[Slice], earlier: RunState | None
) -> RunState:
    """A run at its start, or after Slurm has requeued it."""
    attempt = earlier.attempt + (earlier.phase in ("running", "ended")) if earlier else 0
    return RunState(
        job=leader.job,
        token=spec.token,
        incarnation=leader.restarts,
        batch_host=leader.batch_host,
        slices=tuple(slices),
        hot=spec.recovery == "hot",
        attempt=max(attempt, leader.restarts),
        recoveries=earlier.recoveries if earlier else 0,
        generation=earlier.generation if earlier else 0,
        end_time=leader.end_time,
    )


def recover(spec: RunSpec, state: RunState, faults: Sequence[Fault], facts: Circumstances) -> Decision:
    """Take the faulty nodes out of service, and climb the ladder for each slice that has lost one."""
    news: list[News] = []
    slices = []
    rungs: dict[int, Rung] = {}
    for index, part in enumerate(state.slices):
        own = [fault for fault in faults if fault.node in part.nodes]
        news += _fault_news(part, own)
        causes: dict[str, str] = {fault.node: fault.cause for fault in own}
        lost = [node for node in part.active if node in causes]
        spares = sorted((n for n in part.spares if n not in causes), key=lambda n: n in facts.doubtful)
        part = replace(part, spares=tuple(spares), failed=part.failed | causes)
        if lost:
            usable = 0 if any(fault.rack_wide for fault in own) else len(spares)
            rungs[index] = _rung(spec, state, len(lost), usable, facts)
        slices.append(part)

    failed_at = state.failed_at | {fault.node: facts.now for fault in faults}
    state = replace(state, slices=tuple(slices), failed_at=failed_at)
    for worst in (Rung.FAIL, Rung.REQUEUE):
        if index_of := [index for index, rung in rungs.items() if rung is worst]:
            return give_up(spec, state, _why_no_way_on(spec, state, state.slices[index_of[0]], facts), news)
    for index, rung in rungs.items():
        slices[index], told = _swap(slices[index]) if rung is Rung.SWAP else _leave(slices[index], facts.now)
        news += told
    if not rungs:
        return Decision(state, news)

    under_way = state.phase == "running"
    state = replace(state, slices=tuple(slices))
    state = replace(state, recoveries=state.recoveries + (under_way or Rung.MOVE in rungs.values()))
    keeps_running = (
        under_way
        and state.hot
        and not (facts.script_ended or facts.one_world)
        and state.members[0] in state.slices[0].active[:1]
    )
    return Decision(state if keeps_running else stop_script(state), news)


def restart(spec: RunSpec, state: RunState, reason: str) -> Decision:
    """Run the script again on the same nodes."""
    if spec.recovery == "off" or state.recoveries >= spec.max_recoveries:
        return give_up(spec, state, reason)
    state = replace(stop_script(state), recoveries=state.recoveries + 1)
    return Decision(state, [News("restart", f"{reason}; the script will run again")])


def why_not_swap(spec: RunSpec, state: RunState, node: str) -> str:
    """Why a swap by hand is refused. It never climbs the ladder: a slow node beats the queue."""
    if node not in state.active:
        return f"{node} is not one of the job's active nodes, {hostlist.compress(state.active)}."
    part = state.slice_of()[node]
    if not part.spares:
        return f"rack {part.rack} has no spare left to replace {node}.\n`scontrol requeue` finds other racks."
    if state.recoveries >= spec.max_recoveries:
        return f"the job has used up --max-recoveries={spec.max_recoveries}."
    return ""


def give_up(spec: RunSpec, state: RunState, reason: str, news: Iterable[News] = ()) -> Decision:
    """The last rungs: back to the queue if the job may go there, and else the end."""
    if state.recoveries >= spec.max_recoveries:
        reason = f"{reason}, and --max-recoveries={spec.max_recoveries} is used up"
        return Decision(stop_script(state), list(news), Rung.FAIL, reason)
    state = replace(stop_script(state), recoveries=state.recoveries + 1)
    if spec.requeue:
        return Decision(state, list(news), Rung.REQUEUE, reason)
    return Decision(state, list(news), Rung.FAIL, f"{reason}, and the job may not be requeued")


def stop_script(state: RunState) -> RunState:
    """Raising the attempt is what tells every agent to kill the old one."""
    attempt = state.attempt + (state.phase == "running")
    return replace(state, phase="starting", attempt=attempt, successors={})


def settle(state: RunState, held: Container[str], now: float) -> RunState:
    """Hand the ranks to the active nodes. `held` are the nodes that Slurm still counts as the run's."""
    if state.phase == "running":
        pairs = enumerate(zip(state.members, state.active, strict=True))
        gone = {old: position for position, (old, new) in pairs if old != new}
        state = replace(state, successors=state.successors | gone)
    else:
        # Slurm numbers a step's tasks in the order of the nodes' names.
        slices = tuple(replace(part, active=_in_order(part.active)) for part in state.slices)
        lingering = bool(state.members) and any(
            cause == "silent" and node in held for node, cause in state.failed.items()
        )
        state = replace(state, slices=slices, phase="running", lingering=lingering)
        state = replace(state, restarted_at=now if state.members else 0.0)
    return replace(state, members=state.active, generation=state.generation + 1)


def move_in(state: RunState, index: int, part: Slice) -> RunState:
    """Give a moving slice its new nodes. One that failed long ago has been repaired, and starts afresh."""
    state = with_slice(state, index, replace(part, failed=state.slices[index].failed))
    slices = (
        replace(old, failed={node: cause for node, cause in old.failed.items() if node not in part.nodes})
        for old in state.slices
    )
    successors = {node: position for node, position in state.successors.items() if node not in part.nodes}
    return replace(state, slices=tuple(slices), successors=successors)


def with_slice(state: RunState, index: int, part: Slice) -> RunState:
    return replace(state, slices=(*state.slices[:index], part, *state.slices[index + 1 :]))


def _rung(spec: RunSpec, state: RunState, lost: int, spares: int, facts: Circumstances) -> Rung:
    if state.phase == "starting" and lost <= spares:
        return Rung.SWAP  # nothing is running, so nothing is lost, and the spares bound the loop
    return choose_rung(
        lost=lost,
        spares=spares,
        can_move=not _why_no_move(spec, facts),
        can_requeue=spec.requeue,
        recoveries_left=spec.max_recoveries - state.recoveries,
    )


def _why_no_move(spec: RunSpec, facts: Circumstances) -> str:
    if spec.recovery == "off" or not spec.settings.move_wait_seconds:
        return "moves are off"
    if spec.plan.count == 1 and not spec.anchored:
        return "it is the job's only slice"  # a follower would leave the job holding two racks for one
    return "MPI steps cannot span a follower job" if facts.one_world else ""


def _why_no_way_on(spec: RunSpec, state: RunState, part: Slice, facts: Circumstances) -> str:
    lost = hostlist.compress(node for node in part.active if node in part.failed)
    if state.recoveries >= spec.max_recoveries or spec.recovery == "off":
        return f"{lost} failed"
    return (
        f"rack {part.rack} has no spare for {lost}, and its slice cannot move ({_why_no_move(spec, facts)})"
    )


def _swap(part: Slice) -> tuple[Slice, list[News]]:
    spares = list(part.spares)
    heirs = {node: spares.pop(0) for node in part.active if node in part.failed}
    left = f"{len(spares)} spare{'s' * (len(spares) != 1)} left in rack {part.rack}"
    news = [
        News("swap", f"{spare} replaces {node}; {left}", {"node": node, "spare": spare, "rack": part.rack})
        for node, spare in heirs.items()
    ]
    return replace(part, active=tuple(heirs.get(n, n) for n in part.active), spares=tuple(spares)), news


def _leave(part: Slice, now: float) -> tuple[Slice, list[News]]:
    return replace(part, job=0, het_group=None, active=(), spares=(), moving_since=now), []


def _fault_news(part: Slice, faults: Iterable[Fault]) -> list[News]:
    return [
        News(
            "fault",
            f"{'' if fault.node in part.active else 'spare '}{fault.node} {fault.symptom}",
            {
                "node": fault.node,
                "rack": part.rack,
                "cause": fault.cause,
                "active": fault.node in part.active,
            },
        )
        for fault in faults
    ]


def _in_order(nodes: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(nodes, key=hostlist.natural_key))
