from dataclasses import replace

import pytest

from slurm_nvl.model.faults import Fault
from slurm_nvl.model.nodes import Node
from slurm_nvl.model.run_messages import AgentStatus
from slurm_nvl.model.run_timing import Timing
from slurm_nvl.model.runspec import RunSettings
from slurm_nvl.model.slices import SlicePlan
from slurm_nvl.model.tag import JobTag
from slurm_nvl.policy.recovery import batch_signals, ladder, moves, release_nodes
from slurm_nvl.policy.recovery.faults import all_clear, broken_attempt, find_faults
from slurm_nvl.policy.recovery.ladder import Context
from slurm_nvl.slurm.het_jobs import can_cancel_component
from tests.unit.run.states import FIRST, SECOND, SPEC, agent, agents, running

QUICK = replace(SPEC, settings=RunSettings(patience_seconds=7))
TIMING = Timing.of(QUICK)


def causes(state, presence, nodes=(), **launch):
    faults = find_faults(QUICK, state, presence, {node.name: node for node in nodes}, **launch)
    return {fault.node: fault.cause for fault in faults}


def after(cause, *nodes, spec=SPEC):
    faults = [Fault(node, cause, "") for node in nodes]
    return ladder.recover(spec, running(spec), faults, Context(1000.0)).state


@pytest.mark.parametrize(
    ("flags", "reason", "expected"),
    [
        ({"allocated", "drain"}, "nvl: Xid 79", {"b2": "drain"}),
        ({"allocated", "drain"}, "maintenance", {}),
        ({"allocated", "not_responding"}, "", {}),
        ({"down"}, "Not responding", {"b2": "down"}),
    ],
)
def test_only_a_down_node_or_a_drain_of_nvls_is_a_fault(flags, reason, expected):
    assert causes(running(), agents(running()), [Node("b2", frozenset(flags), reason)]) == expected


def test_a_starting_node_has_more_time_than_a_running_one():
    presence = agents(running(), b2=AgentStatus(silent_for=20))
    assert causes(running(), presence) == {"b2": "silent"}
    assert causes(running(), presence, starting={"b2"}) == {}
    assert causes(running(), presence, starting={"b2"}, unstartable={"b2"}) == {"b2": "silent"}


def test_nodes_that_crash_together_are_reported_together_but_not_awaited_for_long():
    def found(first, second):
        return set(causes(running(), agents(running(), b1=agent("b1", first), b2=agent("b2", second))))

    assert (found(7.1, 6.5), found(7.7, 7.1), found(9.1, 4)) == (set(), {"b1", "b2"}, {"b1"})


@pytest.mark.parametrize("patience", [2, 7, 21, 60])
@pytest.mark.parametrize("slices", [1, 128])
def test_tasks_have_stopped_before_their_node_can_count_as_crashed(patience, slices):
    spec = replace(SPEC, plan=SlicePlan(slices, 16, 2), settings=RunSettings(patience_seconds=patience))
    timing = Timing.of(spec)
    assert timing.heartbeat < timing.overdue < timing.leaderless <= timing.lease < timing.fenced - 0.4
    assert timing.fenced <= patience * 1.000001 <= timing.outage * 1.000001


def test_a_restart_waits_for_every_old_rank():
    state = after("verdict", "b1")
    retired = agent("b1", clear_for=1, retired=True)
    assert all_clear(state, agents(state, b1=retired), TIMING)
    assert not all_clear(state, agents(state, b1=retired, a2=agent("a2", clear_for=0)), TIMING)
    assert not all_clear(state, agents(state, b1=agent("b1", 3, connected=False)), TIMING)
    assert all_clear(state, agents(state, b1=agent("b1", 7.1, connected=False)), TIMING)


def test_a_lost_script_breaks_the_attempt_and_a_freeze_does_not():
    state = running()
    head = agent("a1", script=0, generation=1)
    assert not broken_attempt(state, agents(state, a1=head, b2=agent("b2", froze=0)))
    assert "lost track" in broken_attempt(state, agents(state, a1=agent("a1", generation=1)))


def test_the_batch_host_and_a_second_node_are_never_shed():
    assert release_nodes.surplus(after("silent", "b1", "b2"), SECOND, (), False).sheddable == ("b2",)
    moved = after("silent", "a1", "a2", "a3")
    assert set(FIRST.nodes) - set(release_nodes.surplus(moved, FIRST, (), False).sheddable) == {"a1", "a4"}


@pytest.mark.parametrize(
    ("site", "kept"),
    [
        ({"SLURM_VERSION": "24.11.5"}, set()),
        ({"SLURM_VERSION": "24.11.5", "SchedulerParameters": "bf_continue,whole_hetjob"}, {"b1"}),
        ({"SLURM_VERSION": "26.05.5"}, {"b1"}),
        ({}, {"b1"}),
    ],
)
def test_a_moved_slices_component_goes_whole_only_where_that_is_safe(site, kept):
    state = replace(after("silent", "b1", "b2", "b3"), site=site)
    assert (
        set(SECOND.nodes)
        - set(release_nodes.surplus(state, SECOND, (), can_cancel_component(site)).sheddable)
        == kept
    )
    assert "b4" not in release_nodes.surplus(state, SECOND, {"b4"}, can_cancel_component(site)).sheddable


def test_a_live_batch_host_is_never_reported_as_released():
    assert release_nodes.reported(JobTag(), after("verdict", "a1", "a2", "b2"), FIRST, ()) == JobTag(
        released=("a2",)
    )


def test_a_follower_avoids_recent_failures_and_ends_with_the_run():
    spec = replace(SPEC, slice_options=("--exclude=x[1-2]", "--qos=high"), signal="USR1@90")
    state = replace(ladder.settle(after("silent", "b1"), (), 0), end_time=9000)

    def options(now):
        return set(moves.follower_options(spec, state, SECOND._replace(account="physics"), now))

    assert options(1500) > {
        "--account=physics",
        "--exclude=a1,b1,x[1-2]",
        "--qos=high",
        "--time=125",
        "--signal=USR1@90",
    }
    assert "--exclude=a1,x[1-2]" in options(5000)


def test_a_batch_signal_is_sent_once_in_place_of_a_dead_batch_host():
    spec = replace(SPEC, signal="B:USR1@90")
    state = replace(ladder.settle(after("silent", "a1"), (), 0), end_time=1000)
    presence = agents(state, a2=agent("a2", script=1))
    assert batch_signals.with_signals(spec, state, presence, 900).signals == ()
    warned = batch_signals.with_signals(spec, state, presence, 911)
    assert warned.signals == batch_signals.with_signals(spec, warned, presence, 912).signals == (10,)
